"""One script on one release, or on an interpreter that the user has."""

from dataclasses import dataclass

from packaging.version import Version

from harness.backends.existing import existing_environment
from harness.backends.machine import local_gpu
from harness.core.errors import InputError, UnavailableError
from harness.core.header import Device
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.verdict import Verdict, judge_alone
from harness.core.versions import find_release
from harness.jobs.bisect import sought_pattern
from harness.jobs.runner import Runner, Trial, not_started, require_device, run_unchanged
from harness.jobs.settings import Settings
from harness.jobs.setup import NO_GPU, NO_GPU_STEP


@dataclass(frozen=True)
class Run:
    torch: str | None
    """None if the user's interpreter has no torch that imports."""
    trial: Trial
    verdict: Verdict
    device: Device
    backend: str
    downloaded_bytes: int = 0


def run_on_release(
    repro: Repro, wanted: Version, expect: str | None, settings: Settings, progress: Progress
) -> Run:
    pattern = sought_pattern(repro, expect)
    runner = Runner(settings.for_devices(repro.about.devices), progress)
    release = find_release(runner.releases, wanted, "--torch")
    with progress.task(f"torch {release}"):
        trial = runner.trial(repro, release)
    verdict = judge_alone(trial.outcome, pattern)
    backend = runner.backend.name
    return Run(str(release), trial, verdict, runner.device, backend, progress.downloaded_bytes)


def run_on_interpreter(repro: Repro, python: str, expect: str | None, settings: Settings) -> Run:
    """Nothing is stored: the user's packages can change without a version changing."""
    pattern = sought_pattern(repro, expect)
    wanted = settings.for_devices(repro.about.devices).device
    device: Device = "cuda" if wanted != "cpu" and local_gpu() else "cpu"
    if wanted not in (None, device):
        raise InputError(NO_GPU, NO_GPU_STEP)
    try:
        require_device(repro, device)
        environment = existing_environment(python, on_gpu=device == "cuda")
        outcome = run_unchanged(environment, repro, settings.limits)
    except UnavailableError as error:
        outcome = not_started(error)
    torch = outcome.setup.get("torch", "").partition("+")[0] or None
    return Run(torch, Trial(outcome), judge_alone(outcome, pattern), device, "existing")
