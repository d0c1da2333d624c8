"""One script on one release, or on an interpreter that the user has."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from packaging.version import Version

from harness.backends.existing import existing_environment
from harness.backends.machine import local_gpu
from harness.core import summary
from harness.core.errors import InputError, UnavailableError
from harness.core.header import Device
from harness.core.history import History
from harness.core.outcome import Ending
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.verdict import Verdict
from harness.core.versions import find_release
from harness.jobs.runner import Runner, Trial, not_started, require_device, run_unchanged
from harness.jobs.settings import Settings
from harness.jobs.setup import NO_GPU, NO_GPU_STEP


@dataclass(frozen=True)
class Run:
    repro: Repro
    torch: str | None
    """None if the user's interpreter has no torch that imports."""
    trial: Trial
    """Of several, the one that says the most."""
    verdicts: list[Verdict]
    device: Device
    backend: str
    downloaded_bytes: int = 0

    @property
    def verdict(self) -> Verdict:
        return min(self.verdicts, key=list(Verdict).index)

    @property
    def notes(self) -> list[str]:
        reproduced, runs = self.verdicts.count(Verdict.REPRODUCED), len(self.verdicts)
        bug, outcome = self.repro.bug, self.trial.outcome
        differs = bool(bug.reported) and not outcome.passed and not bug.is_reported(outcome)
        notes = [
            summary.STAND_IN * self.repro.about.stand_in,
            f"It reproduced in {reproduced} of {runs} runs." * (runs > 1),
            f"The report's error is: {bug.reported}" * (self.repro.from_report and differs),
            summary.next_step(outcome),
        ]
        return list(filter(None, notes))


def run_on_release(repro: Repro, wanted: Version, settings: Settings, progress: Progress) -> Run:
    runner = Runner(settings.for_devices(repro.about.devices), progress)
    release = find_release(runner.releases, wanted, "--torch")
    with progress.task(f"torch {release}"), runner.bench() as bench:
        judged = _judged(repro, lambda number: runner.trial(repro, release, number, bench=bench))
    where = runner.device, runner.backend.name
    return Run(repro, str(release), *judged, *where, progress.downloaded_bytes)


def run_on_interpreter(repro: Repro, python: str, settings: Settings) -> Run:
    """Nothing is stored: the user's packages can change without a version changing."""
    wanted = settings.for_devices(repro.about.devices).device
    device: Device = "cuda" if wanted != "cpu" and local_gpu() else "cpu"
    if wanted not in (None, device):
        raise InputError(NO_GPU, NO_GPU_STEP)
    try:
        require_device(repro, device)
        found = existing_environment(python, on_gpu=device == "cuda")
        judged = _judged(repro, lambda _: Trial(run_unchanged(found, repro, settings.limits)))
    except UnavailableError as error:
        judged = Trial(not_started(error)), [Verdict.CANNOT_RUN]
    torch = judged[0].outcome.setup.get("torch", "").partition("+")[0] or None
    return Run(repro, torch, *judged, device, "existing")


def _judged(repro: Repro, take: Callable[[int], Trial]) -> tuple[Trial, list[Verdict]]:
    bug = repro.bug
    # One run cannot tell a rewording from another error, and a header's error is often reworded.
    bug = bug if repro.from_report else replace(bug, reported="")
    trials, history = list[Trial](), History([only := Version("0")], bug)
    for number in range(bug.repeat):
        trials.append(trial := take(number))
        history = history.record(only, trial.outcome)
        if trial.outcome.ending is Ending.NOT_STARTED:
            break
    trials = [replace(t, outcome=read) for t, read in zip(trials, history.runs[only], strict=True)]
    verdicts = [bug.judge(trial.outcome) for trial in trials]
    return trials[verdicts.index(min(verdicts, key=list(Verdict).index))], verdicts
