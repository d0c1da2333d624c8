"""The call for `bisect --track`, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert, listed, versions
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._intake.opening import open_repro
from torch_repro._track import track as _track
from torch_repro._track.request import parse_track


@dataclass(frozen=True, kw_only=True)
class Change:
    before: str
    after: str
    ratio: float | None
    """After over before. None for output."""
    interval: tuple[float, float] | None
    lines: list[dict[str, str | None]]
    """For output, the `before` and `after` of each line that differs."""
    reason: str
    """Why it is undecided, if it is."""
    blame: dict[str, Any] | None
    """For a change: whether torch is the `cause`, or some `others`, and that as `text`."""


@dataclass(frozen=True, kw_only=True)
class Tracking:
    summary: str
    changes: list[Change]
    """Between adjacent releases, oldest first."""
    unplaced: list[Change]
    """Over several releases: those between do not run, or the change is gradual."""
    undecided: list[Change]
    left_out: list[dict[str, Any]]
    """For each pair with lines that differ only in noise: `before`, `after` and those `lines`."""
    figures: dict[str, float]
    """By release: seconds, bytes, or the printed figure."""
    skipped: dict[str, str]
    """The releases that could not be compared, and why."""
    notes: list[str]
    complete: bool


def track(
    path: AnyPath,
    quantity: Literal["output", "time", "memory"],
    *,
    number: str | None = None,
    tolerance: float | None = None,
    oldest: str | None = None,
    newest: str | None = None,
    releases: Sequence[str] = (),
    exhaustive: bool = False,
    **options: Unpack[Keywords],
) -> Tracking:
    """Find the releases that changed what a script prints, its time or its peak memory."""
    wanted, bounds = (
        parse_track(quantity, number, tolerance),
        versions(oldest=oldest, newest=newest),
    )
    checked = check([path], options, exhaustive=exhaustive, releases=listed(releases), **bounds)
    with explaining_disk_errors(), open_repro(checked, Progress()) as intake:
        found = _track.track(intake.repro, wanted, checked, Progress())
    return convert(found.as_json(), Tracking)
