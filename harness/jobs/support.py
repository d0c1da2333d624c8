"""A project's tests on every release: which torch does it really support?"""

from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from harness.core.estimate import Estimate, estimate_installs
from harness.core.outcome import Outcome
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.sought import Sought
from harness.core.suite import of_test
from harness.core.verdict import Verdict
from harness.core.versions import select_range
from harness.core.work import in_parallel
from harness.jobs.runner import Runner
from harness.jobs.settings import Settings
from harness.jobs.shards import Shard


@dataclass(frozen=True)
class Support:
    repro: Repro
    runs: dict[Version, Outcome]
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
            test: {release: of_test(run, test) for release, run in self.runs.items()}
            for test in tests or [self.repro.name]
        }

    @cached_property
    def verdicts(self) -> dict[str, dict[Version, Verdict]]:
        return {
            test: {release: Sought().judge_alone(cell) for release, cell in cells.items()}
            for test, cells in self.cells.items()
        }

    @cached_property
    def never_passing(self) -> list[str]:
        """These cannot tell one release from another."""
        return [test for test, row in self.verdicts.items() if Verdict.PASSED not in row.values()]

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


class Survey:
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
        def run_on(release: Version) -> Outcome:
            with self._progress.task(f"torch {release}"):
                outcome = self._runner.trial(self._repro, release).outcome
            self._progress.finish(
                f"torch {release}: {len(outcome.tests) or outcome.headline or 1} run"
            )
            return outcome

        self._progress.note(str(self.estimate()))
        runs = in_parallel(run_on, self._releases, self._runner.at_once(self._costs))
        where = self._runner.device, self._runner.backend.name
        return Support(self._repro, runs, *where, self._progress.downloaded_bytes)
