"""What the torch-repro command does, for Python programs. See docs/api.md.

The names in `__all__` are the whole public interface. The `harness` package is private. The calls
print nothing, and raise ReproError where the command would give an error.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from torch_repro import _system  # noqa: F401

# isort: split
from harness.api import bisect as _bisect
from harness.api import matrix as _matrix
from harness.api import run as _run
from harness.api.cluster import matrix_on_slurm
from harness.api.matrix import Gap
from harness.api.repros import open_repro
from harness.core.errors import InputError, ReproError, explaining_disk_errors
from harness.core.header import SIGNATURES
from harness.core.progress import Progress
from harness.core.verdict import Verdict
from harness.core.versions import parse_version
from harness.results.folder import ResultsFolder
from harness.results.table import make_table
from torch_repro._compare import Comparison, compare
from torch_repro._cross import Crossing, cross
from torch_repro._explain import Explanation, explain
from torch_repro._known import Known, KnownRepro, known
from torch_repro._options import AnyPath, Keywords, check, convert, listed, versions
from torch_repro._reduce import Reduction, reduce
from torch_repro._support import Support, support
from torch_repro._track import Tracking, track
from torch_repro._values import Answer, Matrix, Probe, Row, Window

__all__ = [
    "Answer",
    "Comparison",
    "Crossing",
    "Explanation",
    "Gap",
    "InputError",
    "Known",
    "KnownRepro",
    "Matrix",
    "Probe",
    "Reduction",
    "ReproError",
    "Row",
    "Support",
    "Tracking",
    "Verdict",
    "Window",
    "bisect",
    "compare",
    "cross",
    "explain",
    "known",
    "matrix",
    "read_results",
    "reduce",
    "run",
    "support",
    "track",
]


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


def run(path: AnyPath, torch: str, **options: Unpack[Keywords]) -> Probe:
    """Run a script or report on one release; with `command`, a project."""
    checked = check([path], options, torch=parse_version(torch, "torch"))
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        done = _run.run(intake.repro, checked, progress)
    return convert(done.as_json()["probes"], list[Probe])[0]


def matrix(
    *scripts: AnyPath,
    results: AnyPath = "results",
    oldest: str | None = None,
    newest: str | None = None,
    releases: Sequence[str] = (),
    python: AnyPath | None = None,
    slurm: bool = False,
    slurm_options: Sequence[str] = (),
    **options: Unpack[Keywords],
) -> Matrix:
    """Run scripts, by default those in repros/, wherever `results` lacks their cells."""
    if unusable := options.keys() & {"arguments", "command", "cuda_as_cpu", "repeat", *SIGNATURES}:
        raise TypeError(f"unexpected keyword argument {min(unusable)!r}")
    interpreter = os.fspath(python) if python else None
    bounds = versions(oldest=oldest, newest=newest)
    checked = check(scripts, options, python=interpreter, releases=listed(releases), **bounds)
    with explaining_disk_errors():
        if slurm:
            done = matrix_on_slurm(checked, Progress(), Path(results), slurm_options)
        else:
            done = _matrix.matrix(checked, Progress(), Path(results))
    return convert(done.as_json(), Matrix)


def read_results(folder: AnyPath = "results") -> list[Row]:
    """A row for each repro and each kind of device on which it has run."""
    return [
        Row(
            name=row.name,
            title=row.title,
            lane=device,
            summary=results.summary,
            windows=convert(results.history.windows, list[Window]),
            verdicts={str(release): found for release, found in results.history.verdicts.items()},
        )
        for row in make_table(ResultsFolder(Path(folder)).read_existing()).rows
        for device, results in row.lanes.items()
        if results.cells
    ]
