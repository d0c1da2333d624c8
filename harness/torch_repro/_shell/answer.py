"""What `shell` and `export` answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from torch_repro._answer.blocks import Block, Code, Summary

Format = Literal["requirements", "dockerfile"]


@dataclass(frozen=True, kw_only=True)
class ShellResult:
    """How a command ended. The fields are those of the command's JSON."""

    status: int
    """As a shell gives it: 128 plus the number of a signal, and 127 for an unknown command."""
    stdout: str
    stderr: str
    """Both are empty unless they were captured."""
    notes: list[str]
    missed: list[str]
    """The command asked a thin build for these in vain, so what it showed may be wrong."""
    torch: str
    build: str
    setup: dict[str, str]
    device: str
    backend: str
    downloaded_bytes: int = field(compare=False)


@dataclass(frozen=True, kw_only=True)
class Export:
    """An environment as a file. The fields are those of the command's JSON."""

    summary: str
    format: Format
    text: str
    torch: str
    python: str
    platform: str
    pins: dict[str, str]
    notes: list[str]
    """They say what the file leaves out, and are comments in it too."""


def export_blocks(found: Export) -> Iterator[Block]:
    yield Summary(found.summary)
    yield Code(found.text, "dockerfile" if found.format == "dockerfile" else "text")
