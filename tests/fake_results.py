"""Results folders for tests, made from measured histories or from a few words."""

import json
from pathlib import Path

from replay import CASES, REAL_RELEASES, outcome, truth_of

from harness.core.outcome import Ending, Outcome
from harness.results.cell import Cell
from harness.results.folder import FileHeader, ResultsFolder
from harness.results.table import make_table

REPROS = Path(__file__).parent.parent / "repros"
TIMED_OUT = Outcome(Ending.TIMED_OUT, message="stopped")


def script_with(**about):
    lines = "".join(f"# {key} = {json.dumps(value)}\n" for key, value in about.items())
    return f"# /// script\n# [tool.torch-repro]\n{lines}# ///\nimport torch\n"


def in_traceback(error):
    """As a user's own program would print it."""
    frames = 'File "/home/ann/train.py", line 9, in <module>\n    loss = step(batch)'
    return f"Epoch 3\nTraceback (most recent call last):\n  {frames}\n{error}\n"


def published():
    return make_table(ResultsFolder(REPROS.parent / "results").read())


def ways_to_ask(row):
    """Its title, each wording of its error, and each whole message in a traceback."""
    messages = [row.about.error, *(failure.text for failure in row.failures)]
    return [row.title, *row.errors, *(in_traceback(text) for text in messages if text)]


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
