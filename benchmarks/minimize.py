import math
import tempfile
import textwrap
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated

from packaging.version import Version
from typer import Option

from benchmarks.buried import TRAINING, bury, timed
from torch_repro._common.progress import Progress
from torch_repro._reduce.answer import Reduction
from torch_repro._reduce.candidates import Judge
from torch_repro._reduce.reduce import reduce_repro, run_original
from torch_repro._reduce.tree import count_lines
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.walls import local_wall
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro, load_repro

_ON_CPU = Options(device="cpu")


def minimize(
    script: Path = TRAINING,
    buried: Annotated[str | None, Option(help="A repro to bury, in place of the script.")] = None,
    bad: str = "2.6.0",
    good: str = "2.5.1",
    patience: Annotated[float, Option(help="Stop it after so many times our time.")] = math.inf,
    warm: Annotated[bool, Option(help="Also lend it our warm processes, with no limit.")] = False,
) -> None:
    """Set `reduce` beside pysource-minimize, whose candidates must pass the same test."""
    with tempfile.TemporaryDirectory() as folder:
        if buried:
            (script := Path(folder, "train.py")).write_text(bury(buried))
        with timed("reduce"):
            repro = load_repro(script)
            ours = reduce_repro(repro, _ON_CPU, Progress(), Version(bad), Version(good))
        _show(ours.code, ours.runs)
        if patience:
            with timed("pysource-minimize, with a new process for each run"):
                _theirs(repro, ours, is_warm=False, seconds=patience * ours.seconds)
        if warm:
            with timed("pysource-minimize, with our warm processes"):
                _theirs(repro, ours, is_warm=True, seconds=math.inf)


def _theirs(repro: Repro, ours: Reduction, is_warm: bool, seconds: float) -> None:
    rival, deadline = import_module("pysource_minimize"), time.monotonic() + seconds
    accepted = [repro.source]

    def checker(code: str) -> bool:
        if time.monotonic() > deadline:
            raise TimeoutError
        if holds := judge.holds(code):
            accepted.append(code)
        return holds

    assert ours.good
    assert local_wall(), "its candidates could write anywhere"
    with Session(_ON_CPU, Progress()) as session, ExitStack() as stack, suppress(TimeoutError):
        original = run_original(session, repro, Version(ours.bad), Version(ours.good))
        runners = {}
        for release, run in original.outcomes.items():
            runner = Runner.on(session, repro, release)
            runners[release] = stack.enter_context(runner.open_edits(like=run, warm=is_warm))
        judge = Judge(original, runners)
        judge.allow_seconds(60)
        accepted.append(rival.minimize(repro.source, checker))
    state = "stopped unfinished at " if time.monotonic() > deadline else ""
    _show(accepted[-1], judge.runs, state)


def _show(code: str, runs: int, state: str = "") -> None:
    print(textwrap.indent(code, "    ").rstrip())
    print(f"  {state}{count_lines(code)} lines, after {runs} runs", flush=True)
