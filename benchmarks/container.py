import statistics
import tempfile
import time
from pathlib import Path

from packaging.version import Version

from torch_repro._common.progress import Progress
from torch_repro._runner.base import Job
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import load_repro


def container(torch: str = "1.12.0", base_image: str | None = None, runs: int = 10) -> None:
    """What a run in a built image adds to the script's own time."""
    session = Session(Options(device="cpu", backend="docker", base_image=base_image), Progress())
    added = []
    with session, tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        for _ in range(runs + 1):  # the first builds the image
            script.write_text(f"import torch  # {time.time_ns()}, so that no outcome is stored\n")
            start = time.monotonic()
            repro = load_repro(script)
            spec = session.spec(Version(torch), repro.needs)
            outcome = session.run(Job(repro, spec, session.limits))
            assert outcome.passed, outcome.text
            added.append(time.monotonic() - start - outcome.seconds)
    print(
        f"added to a run: median {statistics.median(added[1:]):.2f} s, most {max(added[1:]):.2f} s"
    )
