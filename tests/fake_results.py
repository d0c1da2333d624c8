"""Results folders for tests, made from measured histories or from a few words."""

import json
from pathlib import Path

from packaging.version import Version
from replay import CASES, REAL_RELEASES, outcome, truth_of

from torch_repro._common.versions import minor_of
from torch_repro._results.cell import Cell
from torch_repro._results.folder import FileHeader, ResultsFolder
from torch_repro._results.table import make_table
from torch_repro._verdict.outcome import Emulation, Ending, Outcome

REPROS = Path(__file__).parent.parent / "repros"
TIMED_OUT = Outcome(Ending.TIMED_OUT, message="stopped")
HALF = "RuntimeError: expected scalar type Half but found Float"
UNSCALE = "ValueError: Attempting to unscale FP16 gradients."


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


def emulated(torch, result="passes", *, workaround=False, hash="h", **facts):
    """A failure is raised by an operator in statement 1, and a pass gets beyond it."""
    seen = {"reached": ((1, 1),)}
    if result != "passes":
        seen = {"raised_in": "call", "error": "the bug", "failed_at": ((1, 1),)}
    where = {"device": "emulated-cuda", "cuda": "11.3", "hardware": "Pretend V100", "hash": hash}
    return cell(torch, result, workaround=workaround, emulation=Emulation(**seen | facts), **where)


def sample(error, first="1.6", last="99", also=(), hash="h"):
    """Emulated cells for the newest patch of each minor release from 1.6, and for `also`."""
    newest = {minor_of(release): release for release in REAL_RELEASES if release >= Version("1.6")}
    return [
        emulated(
            release, error if Version(first) <= release <= Version(last) else "passes", hash=hash
        )
        for release in sorted({*newest.values(), *map(Version, also)})
    ]


def with_emulated_lane(path):
    """One row that has run on the CPU too, one that needs CUDA, and one that has no use for it."""
    folder = ResultsFolder(path)
    folder.add_releases(REAL_RELEASES)
    error = HALF.replace(": ", ": It failed in the TorchScript interpreter.\nRuntimeError: ")
    on_cpu = [cell("1.11.0", error), cell("1.12.0")]
    cells = sample(error, "1.9.0", "1.11.0", also=["1.9.0", "1.12.0"])
    cured = [emulated(own.torch, workaround=True) for own in cells]
    script = (REPROS / "jit_two_fc.py").read_text()
    folder.add_cells("two_fc", header(script), on_cpu + cells + cured)
    script = script_with(title="Half gradients cannot be unscaled", devices=["cuda"])
    folder.add_cells("unscale", header(script), sample(UNSCALE))
    folder.add_cells("cpu_only", header(script_with(devices=["cpu"])), [cell("2.5.1")])
    return folder


def measured(path):
    folder = ResultsFolder(path)
    folder.add_releases(REAL_RELEASES)
    for case in CASES:
        cells = [cell(release, result) for release, result in truth_of(case).items()]
        folder.add_cells(case, header((REPROS / f"{case}.py").read_text()), cells)
    return folder
