"""The answers of `matrix`, `survey`, `plan`, `merge` and `publish`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from torch_repro._answer.blocks import Block, Code, Heading, Paragraph, Summary, Table, paragraphs
from torch_repro._answer.window import Window
from torch_repro._answer.wording import ON_DEVICE
from torch_repro._common.text import format_size, join_names
from torch_repro._results.lane import LANES, WHAT_IT_IS
from torch_repro._script.header import EMULATED, Device
from torch_repro._verdict.summary import VERDICTS
from torch_repro._verdict.verdict import Verdict

Plan = dict[Device, list[str]]
"""For each device, the shards that have work, written as for --shard."""
News = Literal["newly broken", "newly fixed", "changed"]


@dataclass(frozen=True)
class Gap:
    """A cell that was left as "not run"."""

    repro: str | None
    """It is None for all the cells that a lost shard had left to do."""
    torch: str
    detail: str
    impossible: bool = False


@dataclass(frozen=True, kw_only=True)
class Matrix:
    written: int
    """The number of new cells."""
    gaps: list[Gap]
    device: str
    backend: str
    downloaded_bytes: int
    orphans: list[str] = field(default_factory=list, compare=False)
    """The paths of the results files that have no script."""


@dataclass(frozen=True, kw_only=True)
class Surveyed:
    added: list[str]
    """The releases that the record has gained."""
    gaps: list[Gap]
    device: str
    backend: str
    downloaded_bytes: int


@dataclass(frozen=True, kw_only=True)
class Change:
    """A changed verdict. For a new cell, `was_on` is the release before it."""

    news: News
    repro: str
    lane: str
    torch: str
    verdict: Verdict
    was: Verdict
    was_on: str


@dataclass(frozen=True, kw_only=True)
class Merge:
    changes: list[Change]
    outdated: list[str]
    """These repros had cells from an older script, which were left out."""


@dataclass(frozen=True, kw_only=True)
class Publication:
    repros: int
    out: Path


@dataclass(frozen=True, kw_only=True)
class Row:
    """One repro on one kind of device, in a folder of results."""

    name: str
    title: str
    lane: str
    summary: str
    windows: list[Window]
    verdicts: dict[str, Verdict]
    """The verdict of each release that was run."""


def matrix_blocks(answer: Matrix, results: Path) -> Iterator[Block]:
    place = f"{ON_DEVICE[answer.device]} ({answer.backend} back end)"
    size = format_size(answer.downloaded_bytes)
    yield Summary(f"Wrote {answer.written} cells to {results}, {place}, and downloaded {size}.")
    yield from paragraphs(dict.fromkeys(f"Not run on {g.torch}: {g.detail}" for g in answer.gaps))


def survey_blocks(answer: Surveyed, results: Path) -> Iterator[Block]:
    added = f"torch {join_names(answer.added)}" if answer.added else "no release"
    yield Summary(f"Added {added} to the record in {results}.")
    yield from paragraphs(f"Not surveyed on {gap.torch}: {gap.detail}" for gap in answer.gaps)


def plan_blocks(answer: Plan) -> Iterator[Block]:
    yield Code("\n".join(f"{device}={json.dumps(shards)}" for device, shards in answer.items()))


def merge_blocks(answer: Merge) -> Iterator[Block]:
    if not answer.changes:
        yield Paragraph("No verdict changed.")
    for news in get_args(News):
        if rows := [_cells_of(change) for change in answer.changes if change.news == news]:
            yield Heading(news.capitalize())
            yield Table(rows, ["Repro", "Device", "Now", "Before"])
    if any(change.lane == LANES[EMULATED] for change in answer.changes):
        yield Paragraph(WHAT_IT_IS)


def publication_blocks(answer: Publication) -> Iterator[Block]:
    yield Summary(f"Published {answer.repros} repros: open {answer.out / 'index.html'}")


def _cells_of(change: Change) -> list[str]:
    now = f"{VERDICTS[change.verdict]} on {change.torch}"
    return [change.repro, change.lane, now, f"{VERDICTS[change.was]} on {change.was_on}"]
