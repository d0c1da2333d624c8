"""A project's tests on every release: which torch does it really support?"""

from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from harness.core.bug import Bug
from harness.core.costs import Estimate, estimate_installs
from harness.core.outcome import Ending, Outcome
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.threads import in_parallel
from harness.core.verdict import Verdict
from harness.core.versions import select_range
from harness.jobs.runner import Runner, Trial
from harness.jobs.settings import Settings
from harness.jobs.shards import Shard


@dataclass(frozen=True)
class Support:
    repro: Repro
    runs: dict[Version, Outcome]
    faults: list[Version]
    """The releases that a passing fault kept from running."""
    device: str
    backend: str
    downloaded_bytes: int

    @cached_property
    def cells(self) -> dict[str, dict[Version, Outcome]]:
        """By test and release. A command other than pytest is one test."""
        names = dict.fromkeys(name for run in reversed(self.runs.values()) for name in run.tests)
        files = {name.partition("::")[0] for name in names if "::" in name}
        tests = [name for name in names if name not in files]  # its tests stand for a file
        return {
            test: {release: run.for_test(test) for release, run in self.runs.items()}
            for test in tests or [self.repro.name]
        }

    @cached_property
    def verdicts(self) -> dict[str, dict[Version, Verdict]]:
        return {
            test: {release: Bug().judge(cell) for release, cell in cells.items()}
            for test, cells in self.cells.items()
        }

    @cached_property
    def never_passing(self) -> list[str]:
        """Those that fail or skip themselves wherever tests run, and so say nothing of torch."""
        telling = [
            release for release, run in self.runs.items() if run.tests or release in self.faults
        ]
        return [
            test
            for test, row in self.cells.items()
            if all(row[r].ending is Ending.RAISED or row[r].name == "skipped" for r in telling)
            and not any(cell.passed for cell in row.values())
        ]

    @cached_property
    def supported(self) -> list[Version]:
        """The releases on which some test passes, and the others pass too or skip themselves."""
        rows = [row for test, row in self.cells.items() if test not in self.never_passing]
        return [
            release
            for release in self.runs
            if any(row[release].passed for row in rows)
            and all(row[release].passed or row[release].name == "skipped" for row in rows)
        ]


class SupportMatrix:
    def __init__(
        self,
        repro: Repro,
        low: Version | None,
        high: Version | None,
        shard: Shard,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._repro, self._progress = repro, progress
        self._runner = Runner(settings, progress)
        self._releases = shard.of(select_range(self._runner.releases, low, high))
        self._costs = self._runner.costs(self._runner.releases)

    def estimate(self) -> Estimate:
        wanted = [r for r in self._releases if not self._runner.stored(self._repro, r)]
        return estimate_installs(wanted, self._costs, self._runner.cache.cap)

    def run(self) -> Support:
        def run_on(release: Version) -> Trial:
            with self._progress.task(f"torch {release}"):
                trial = self._runner.trial(self._repro, release)
            self._progress.finish(
                f"torch {release}: {Bug().read(trial.outcome).headline or 'passed'}"
            )
            return trial

        self._progress.note(str(self.estimate()))
        trials = in_parallel(run_on, self._releases, self._runner.at_once(self._costs))
        return Support(
            self._repro,
            {release: trial.outcome for release, trial in trials.items()},
            [release for release, trial in trials.items() if trial.is_fault],
            self._runner.device,
            self._runner.backend.name,
            self._progress.downloaded_bytes,
        )
