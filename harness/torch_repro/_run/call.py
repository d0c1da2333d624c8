"""The Python call for `run`."""

from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.versions import parse_version
from torch_repro._intake.opening import open_repro
from torch_repro._run import run as _run
from torch_repro._run.answer import Probe


def run(path: AnyPath, torch: str, **options: Unpack[Keywords]) -> Probe:
    """Run a script or report on one release; with `command`, a project."""
    checked = check([path], options, torch=parse_version(torch, "torch"))
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        done = _run.run(intake.repro, checked, progress)
    return convert(done.as_json()["probes"], list[Probe])[0]
