import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from torch_repro._common.progress import Progress
from torch_repro._runner.base import Environment, Job
from torch_repro._runner.session import Session
from torch_repro._runner.walls import WALLS, try_wall
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs, load_repro

ROUNDS = 15
SCRIPTS = {"empty": "pass", "import torch": "import torch"}


def confinement(torch: str = "2.7.1") -> None:
    """The median time of a run behind each wall, with its supervisor, and under plain Python."""
    with Session(Options(device="cpu", backend="venv"), Progress()) as session:
        spec = session.spec(Version(torch), Needs())
        with session.environment(spec) as environment, tempfile.TemporaryDirectory() as folder:
            for name, code in SCRIPTS.items():
                Path(folder, "script.py").write_text(code)
                job = Job(load_repro(Path(folder, "script.py")), spec, session.limits)
                print(name, compare(environment, job), sep=": ")


def compare(environment: Environment, job: Job) -> str:
    about = structs.replace(job.repro.about, untrusted=True)
    report = replace(job, repro=replace(job.repro, about=about))
    python = Path(environment.bytecode, "venv/bin/python")
    ways: dict[str, Callable[[], object]] = {
        "plain Python": partial(subprocess.check_call, [python, job.repro.path])
    }
    for wall in (wall for wall in WALLS if try_wall(wall).works):
        ways[wall] = partial(replace(environment, wall=wall).run, job)
        ways[f"{wall}, as a report"] = partial(replace(environment, wall=wall).run, report)
    seconds: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(ROUNDS):
        for way, run in ways.items():
            started = time.perf_counter()
            run()
            seconds[way].append(time.perf_counter() - started)
    return "; ".join(f"{way} {1000 * statistics.median(seconds[way]):.0f} ms" for way in ways)
