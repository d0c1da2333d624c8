"""Results folders for tests, made from measured histories or from a few words."""

from pathlib import Path

from replay import CASES, REAL_RELEASES, outcome, truth_of

from harness.core.outcome import Ending, Outcome
from harness.results.cell import Cell
from harness.results.folder import FileHeader, ResultsFolder

REPROS = Path(__file__).parent.parent / "repros"
TIMED_OUT = Outcome(Ending.TIMED_OUT, message="stopped")


def header(script="import torch", **fields):
    defaults = {"day": "2026-01-01", "revision": 1, "hash": "h", "workaround_hash": "h"}
    return FileHeader(script=script, **defaults | fields)


def cell(torch, result="passes", **fields):
    run = outcome(result) if isinstance(result, str) else result
    happened = {
        name: getattr(run, name) for name in ("ending", "status", "name", "message", "statements")
    }
    where = {"device": "cpu", "python": "3.11.0", "hardware": "Test CPU", "backend": "venv"}
    return Cell(torch=str(torch), **happened, **where | {"hash": "h", "day": "2026-01-01"} | fields)


def measured(path):
    folder = ResultsFolder(path)
    folder.add_releases(REAL_RELEASES)
    for case in CASES:
        cells = [cell(release, result) for release, result in truth_of(case).items()]
        folder.add_cells(case, header((REPROS / f"{case}.py").read_text()), cells)
    return folder
