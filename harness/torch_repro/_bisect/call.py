"""The Python call for `bisect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert, listed, versions
from torch_repro._bisect import bisect as _bisect
from torch_repro._bisect.answer import Answer
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._intake.opening import open_repro


def bisect(
    path: AnyPath,
    *,
    seen_on: str | None = None,
    oldest: str | None = None,
    newest: str | None = None,
    releases: Sequence[str] = (),
    exhaustive: bool = False,
    package: str | None = None,
    torch: str | None = None,
    results: AnyPath | None = None,
    **options: Unpack[Keywords],
) -> Answer:
    """Find the releases that have the bug of a script or report; with `command`, of a project."""
    given = versions(seen_on=seen_on, oldest=oldest, newest=newest, torch=torch)
    search = {"exhaustive": bool(exhaustive), "package": package or "torch"}
    checked = check([path], options, **search, **given, releases=listed(releases))
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        found = _bisect.bisect(intake.repro, checked, progress, Path(results) if results else None)
    if found.interrupted:
        raise KeyboardInterrupt
    return convert(found.as_json(), Answer)
