"""The answers of `doctor`, `cache` and `images`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch_repro._answer.blocks import (
    Block,
    Heading,
    Items,
    Line,
    Paragraph,
    Span,
    Summary,
    Table,
    paragraphs,
)
from torch_repro._common.text import format_size
from torch_repro._install.pins import Pin


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    found: str
    remedy: str
    ok: bool


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    checks: list[Check]


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    name: str
    size_bytes: int
    shared_bytes: int
    """The size of the entries that it links to, which other environments may use too."""


@dataclass(frozen=True, kw_only=True)
class CacheContents:
    path: Path
    size_bytes: int
    cap_bytes: int
    entries: list[CacheEntry]
    """The most recently used comes first."""


@dataclass(frozen=True, kw_only=True)
class PrunedCache(CacheContents):
    freed_bytes: int


@dataclass(frozen=True, kw_only=True)
class Image:
    tag: str
    size_bytes: int
    packages: list[str]


@dataclass(frozen=True, kw_only=True)
class ImageList:
    pins: list[Pin]
    built: list[Image]
    note: str | None
    """It says why the Docker engine could not be asked."""


@dataclass(frozen=True, kw_only=True)
class ImageBuild:
    image: str
    tag: str | None
    error: str | None


@dataclass(frozen=True, kw_only=True)
class ImageBuilds:
    images: list[ImageBuild]


def diagnosis_blocks(answer: Diagnosis) -> Iterator[Block]:
    rows: list[list[Line]] = []
    for check in answer.checks:
        mark = Span("✓", "good") if check.ok else Span("!", "warning")
        rows.append([(mark, Span(check.name, "strong")), check.found])
        if check.remedy:
            rows.append(["", Span(check.remedy, "faint")])
    yield Table(rows)


def cache_blocks(answer: CacheContents) -> Iterator[Block]:
    heading = "Most recently used first; they may share files:"
    if isinstance(answer, PrunedCache):
        heading = "Kept, since they are recent, in use, or on another engine:"
        yield Summary(f"Freed {format_size(answer.freed_bytes)}.")
    size, cap = format_size(answer.size_bytes), format_size(answer.cap_bytes)
    yield Paragraph(f"{answer.path} holds {size}; its cap is {cap}.")
    if environments := [e for e in answer.entries if e.name.startswith(("venv-", "image-"))]:
        yield Heading(heading)
        yield Table([[format_size(e.size_bytes + e.shared_bytes), e.name] for e in environments])


def image_list_blocks(answer: ImageList) -> Iterator[Block]:
    pins = [
        [pin.torch, pin.torchvision or "paired", pin.cuda, pin.python, " ".join(pin.extras)]
        for pin in answer.pins
    ]
    yield Heading("Pinned")
    yield Table(pins, ["torch", "torchvision", "CUDA", "Python", "extras"])
    yield Heading("Built")
    if answer.built:
        yield Table([[format_size(image.size_bytes), image.tag] for image in answer.built])
    else:
        yield Items([answer.note or "None yet."])


def image_build_blocks(answer: ImageBuilds) -> Iterator[Block]:
    yield from paragraphs(f"{build.image}: {build.tag or build.error}" for build in answer.images)
