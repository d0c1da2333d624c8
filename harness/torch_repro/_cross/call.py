"""The call for `cross`, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert, listed, versions
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._cross import cross as _cross
from torch_repro._intake.opening import open_repro
from torch_repro._script.header import SIGNATURES
from torch_repro._verdict.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One error, which each of `saved_on` has with each of `loaded_on`."""

    saved_on: list[str]
    loaded_on: list[str]
    """Empty if it is the save that failed."""
    detail: str


@dataclass(frozen=True, kw_only=True)
class Crossing:
    summary: str
    grid: dict[str, dict[str, Verdict]]
    """By the release that saved, and then the one that loaded."""
    problems: list[Problem]
    notes: list[str]
    complete: bool


def cross(
    save: AnyPath,
    load: AnyPath,
    *,
    releases: Sequence[str] = (),
    oldest: str | None = None,
    newest: str | None = None,
    **options: Unpack[Keywords],
) -> Crossing:
    """Run `save` on each release, and `load` with each one's files on every release."""
    if unusable := options.keys() & {"arguments", "command", "extras", "repeat", *SIGNATURES}:
        raise TypeError(f"unexpected keyword argument {min(unusable)!r}")
    chosen = {"releases": listed(releases), **versions(oldest=oldest, newest=newest)}
    saving, loading = check([save], options, **chosen), check([load], options, **chosen)
    with (
        explaining_disk_errors(),
        open_repro(saving, Progress()) as saver,
        open_repro(loading, Progress()) as loader,
    ):
        found = _cross.cross(saver.repro, loader.repro, saving, Progress())
    return convert(found.as_json(), Crossing)
