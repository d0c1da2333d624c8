"""The cells of a results folder that can stand for runs of a script."""

import re
from pathlib import Path

from packaging.version import Version

from harness.backends.supervisor import tuning_variables
from harness.core.bug import Bug
from harness.core.outcome import Ending
from harness.core.repro import Repro
from harness.core.verdict import Kind
from harness.jobs.runner import Runner
from harness.results.cell import Cell
from harness.results.folder import ResultsFolder

_AT_A_LIMIT = (Ending.TIMED_OUT, Ending.OUT_OF_MEMORY, Ending.HUNG)
_HARMLESS = re.compile(r"^OPENBLAS_|_NUM_THREADS$")
"""Machines often set these, which matter no more than the CPU that a cell came from."""


def matching_cells(results: Path, repro: Repro, runner: Runner) -> dict[Version, Cell]:
    """Those of the same code, device, GPU model and back end, unless the run is unusual."""
    settings, gpu = runner.settings, runner.backend.gpu
    other_kernels = [name for name in tuning_variables() if not _HARMLESS.search(name)]
    unusual = settings.index_url or other_kernels or any(repro.outside_files().values())
    wants_a_rate = repro.about.repeat > 1  # which a cell does not keep
    if settings.refresh or unusual or repro.command or wants_a_rate:
        return {}
    return {
        cell.release: cell
        for cell in ResultsFolder(results).cells_of(repro.behaviour_hash)
        if (cell.device, cell.backend) == (runner.device, runner.backend.name)
        and settings.cuda in (None, cell.cuda)
        and (not gpu or gpu.name == cell.hardware)
        and cell.ending not in _AT_A_LIMIT
        and not _may_have_matched(cell, repro.bug)
    }


def _may_have_matched(cell: Cell, bug: Bug) -> bool:
    """A cell's message has lost its paths, and a pattern may be looking for one."""
    failed = bug.kind(cell.outcome) is Kind.FAILED
    return bool(bug.pattern) and failed and not bug.accepts(cell.outcome)
