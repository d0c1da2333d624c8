"""`reduce`, for Python programs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.versions import parse_version
from torch_repro._intake.opening import open_repro


@dataclass(frozen=True, kw_only=True)
class Reduction:
    summary: str
    script: str
    """The result, with its header."""
    lines_before: int
    lines_after: int
    runs: int
    bad: str
    good: str | None
    """None if no release is known to pass, so that the cuts went by the failure alone."""
    complete: bool
    """False if more might be cut, as when the budget ran out."""
    notes: list[str]


def reduce(
    path: AnyPath,
    bad: str,
    good: str | None = None,
    *,
    out: AnyPath | None = None,
    budget: float = 600,
    **options: Unpack[Keywords],
) -> Reduction:
    """Cut a script down to a minimal one that fails alike on `bad`, and passes on `good`.

    `out`, a new file, gets the best result even on Ctrl-C. If it cannot be written, the `script` of
    the ReproError holds the result.

    Without `yes` or `unconfined`, it refuses to run on a system that cannot confine a run.
    """
    from torch_repro._reduce import (
        reduce,  # libcst is slow to import
        reduction,  # libcst is slow to import
    )

    checked, progress = check([path], options), Progress()
    releases = parse_version(bad, "bad"), parse_version(good, "good") if good else None
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        if out:
            reduction.check_destination(Path(out))
        found = reduce.reduce(intake.repro, checked, progress, *releases, budget=budget)
        if out:
            reduction.save(found, Path(out))
    if found.interrupted:
        raise KeyboardInterrupt
    return convert(found.as_json(), Reduction)
