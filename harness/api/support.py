"""`matrix --project`: a project's tests on every release. Which torch does it really support?"""

from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from harness.backends.base import Job
from harness.core.bug import Bug
from harness.core.costs import Estimate
from harness.core.options import Options
from harness.core.outcome import Ending, Outcome
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.verdict import Verdict
from harness.session import Session


@dataclass(frozen=True)
class Support:
    session: Session
    repro: Repro
    estimate: Estimate
    runs: dict[Version, Outcome]

    @cached_property
    def missed(self) -> list[Version]:
        return [r for r, run in self.runs.items() if run.ending is Ending.TRANSIENT_ERROR]

    @cached_property
    def tests(self) -> dict[str, dict[Version, Outcome]]:
        """By test and release. A command other than pytest is one test."""
        ids = dict.fromkeys(test for run in reversed(self.runs.values()) for test in run.tests)
        files = {test.partition("::")[0] for test in ids if "::" in test}
        tests = [test for test in ids if test not in files] or [self.repro.name]
        return {test: {r: run.for_test(test) for r, run in self.runs.items()} for test in tests}

    @cached_property
    def verdicts(self) -> dict[str, dict[Version, str]]:
        def verdict(outcome: Outcome) -> str:
            found = Bug().judge(outcome)
            return "failed" if found is Verdict.REPRODUCED else found

        return {test: {r: verdict(row[r]) for r in row} for test, row in self.tests.items()}

    @cached_property
    def never_passing(self) -> list[str]:
        """Those that fail or skip themselves wherever tests run, and so say nothing of torch."""
        tested = [r for r, run in self.runs.items() if run.tests or r in self.missed]
        return [
            test
            for test, row in self.tests.items()
            if all(row[r].ending is Ending.RAISED or row[r].name == "skipped" for r in tested)
            and not any(outcome.passed for outcome in row.values())
        ]

    @cached_property
    def supported(self) -> list[Version]:
        """The releases on which some test passes, and the others pass too or skip themselves."""
        rows = [row for test, row in self.tests.items() if test not in self.never_passing]
        return [
            release
            for release in self.runs
            if any(row[release].passed for row in rows)
            and all(row[release].passed or row[release].name == "skipped" for row in rows)
        ]

    def as_json(self) -> dict[str, object]:
        tests = {
            test: {str(r): {"verdict": self.verdicts[test][r], "detail": row[r].text} for r in row}
            for test, row in self.tests.items()
        }
        return self.session.as_json() | {
            "complete": not self.missed,
            "releases": list(self.runs),
            "supported": self.supported,
            "never_passing": self.never_passing,
            "tests": tests,
        }


def support(repro: Repro, options: Options, progress: Progress) -> Support:
    def run_on(release: Version) -> Outcome:
        outcome = session.run(Job(repro, session.spec(release, repro.needs), session.limits))
        progress.finish(f"torch {release}: {Bug().read(outcome).headline or 'passed'}")
        return outcome

    with Session(options, progress) as session:
        releases = session.selected_releases
        wanted = [r for r in releases if not session.stored(repro, session.spec(r, repro.needs))]
        estimate = session.estimate(wanted)
        if options.dry_run:
            return Support(session, repro, estimate, {})
        progress.note(str(estimate))
        return Support(session, repro, estimate, session.for_each(releases, run_on))
