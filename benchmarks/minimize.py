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
from torch_repro._reduce.candidates import Failure, Judge, Side
from torch_repro._reduce.layout import count_lines
from torch_repro._reduce.reduce import reduce
from torch_repro._reduce.reduction import Reduction
from torch_repro._runner.base import Job
from torch_repro._runner.walls import local_wall
from torch_repro._script.options import Options
from torch_repro._script.repro import load_repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Outcome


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
            ours = reduce(repro, Options(device="cpu"), Progress(), Version(bad), Version(good))
        _show(ours.code, ours.runs)
        if patience:
            with timed("pysource-minimize, with a new process for each run"):
                _theirs(ours, is_warm=False, seconds=patience * ours.seconds)
        if warm:
            with timed("pysource-minimize, with our warm processes"):
                _theirs(ours, is_warm=True, seconds=math.inf)


def _theirs(ours: Reduction, is_warm: bool, seconds: float) -> None:
    rival = import_module("pysource_minimize")
    session, repro, deadline = ours.session, ours.repro, time.monotonic() + seconds
    outcomes: list[Outcome] = []
    accepted = [repro.source]

    def side(release: Version) -> Side:
        spec = session.spec(release, repro.needs)
        job = Job(repro, spec, session.limits, is_edited=True)
        environment = stack.enter_context(session.environment(spec))
        if is_warm:
            environment = stack.enter_context(environment.warm(job))

        def run(job: Job) -> Outcome:
            outcomes.append(environment.run(job))
            return outcomes[-1]

        return Side(job, run)

    def checker(code: str) -> bool:
        if time.monotonic() > deadline:
            raise TimeoutError
        if holds := judge.holds(code):
            accepted.append(code)
        return holds

    assert ours.good
    assert local_wall(), "its candidates could write anywhere"
    with ExitStack() as stack, suppress(TimeoutError):
        judge = Judge(
            Failure(Bug.of(repro), repro.source, ours.failure), side(ours.bad), side(ours.good)
        )
        judge.allow_seconds(60)
        accepted.append(rival.minimize(repro.source, checker))
    state = "stopped unfinished at " if time.monotonic() > deadline else ""
    _show(accepted[-1], len(outcomes), state)


def _show(code: str, runs: int, state: str = "") -> None:
    print(textwrap.indent(code, "    ").rstrip())
    print(f"  {state}{count_lines(code)} lines, after {runs} runs", flush=True)
