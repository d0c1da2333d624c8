"""The Python calls for the table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, listed, refuse_keywords, versions
from torch_repro._answer.window import Window
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._results.folder import ResultsFolder
from torch_repro._results.table import make_table
from torch_repro._script.header import SIGNATURES
from torch_repro._table import matrix as _matrix
from torch_repro._table.answer import Matrix, Row
from torch_repro._table.cluster import matrix_on_slurm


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
    refuse_keywords(options.keys() & {"arguments", "command", "cuda_as_cpu", "repeat", *SIGNATURES})
    interpreter = os.fspath(python) if python else None
    bounds = versions(oldest=oldest, newest=newest)
    checked = check(scripts, options, python=interpreter, releases=listed(releases), **bounds)
    with explaining_disk_errors():
        if slurm:
            answer, _ = matrix_on_slurm(checked, Progress(), Path(results), slurm_options)
        else:
            answer, _ = _matrix.matrix(checked, Progress(), Path(results))
    return answer


def read_results(folder: AnyPath = "results") -> list[Row]:
    """Return a row for each repro and each kind of device on which it has run."""
    return [
        Row(
            name=row.name,
            title=row.title,
            lane=device,
            summary=results.summary,
            windows=[
                Window(
                    last_good=str(window.last_good) if window.last_good else None,
                    first_bad=str(window.first_bad),
                    last_bad=str(window.last_bad),
                    fixed_in=str(window.fixed_in) if window.fixed_in else None,
                )
                for window in results.history.windows
            ],
            verdicts={str(release): found for release, found in results.history.verdicts.items()},
        )
        for row in make_table(ResultsFolder(Path(folder)).read_existing()).rows
        for device, results in row.lanes.items()
        if results.cells
    ]
