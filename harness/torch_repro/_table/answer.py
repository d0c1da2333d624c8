"""What the table's commands answer."""

from dataclasses import dataclass

from torch_repro._answer.window import Window
from torch_repro._table.matrix import Gap
from torch_repro._verdict.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Matrix:
    written: int
    """The number of new cells."""
    gaps: list[Gap]
    device: str
    backend: str
    downloaded_bytes: int


@dataclass(frozen=True, kw_only=True)
class Row:
    """One repro on one kind of device, in a folder of results."""

    name: str
    title: str
    lane: str
    summary: str
    windows: list[Window]
    verdicts: dict[str, Verdict]
    """By release. One that was not run is absent."""
