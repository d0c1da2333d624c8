"""`support` and `matrix --project`: which releases pass a project's tests?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_nonempty
from torch_repro._common.versions import format_ranges
from torch_repro._install.builds import on_one_build
from torch_repro._install.costs import Estimate
from torch_repro._install.project import declared_torch
from torch_repro._runner.base import Job
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._support.search import Standing, is_allowed, next_releases, skips_itself, standing
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import refuse_emulation
from torch_repro._verdict.outcome import Ending, Outcome, holds_test
from torch_repro._verdict.verdict import Verdict


@dataclass(frozen=True)
class Support:
    session: Session
    repro: Repro
    estimate: Estimate
    releases: list[Version]  # all in the range, whether they ran or not
    declared: SpecifierSet | None  # None if the project does not require torch
    allowed: Sequence[str]
    runs: dict[Version, Outcome] = field(default_factory=dict)

    @cached_property
    def standings(self) -> dict[Version, Standing]:
        return {release: standing(run, self.allowed) for release, run in self.runs.items()}

    def having(self, wanted: Standing) -> list[Version]:
        return [release for release, found in self.standings.items() if found is wanted]

    @property
    def supported(self) -> list[Version]:
        return self.having(Standing.SUPPORTED)

    @property
    def claimed(self) -> list[Version]:
        return _claimed(self.releases, self.declared)

    @property
    def all_claimed(self) -> list[Version]:
        """Those outside the range too."""
        return _claimed(self.session.releases, self.declared)

    @property
    def broken(self) -> list[Version]:
        return [release for release in self.having(Standing.FAILS) if release in self.claimed]

    @cached_property
    def stopped(self) -> list[Version]:
        """The declared releases on which the command started, and did not get to a result."""
        runs = {r: self.runs[r] for r in self.having(Standing.UNKNOWN) if r in self.claimed}
        return [r for r, run in runs.items() if run.started and not skips_itself(run, self.allowed)]

    @property
    def holds(self) -> bool:
        """No declared release fails or is stopped, and one passes. With no claim, any will do."""
        wanted = self.releases if self.declared is None else self.claimed
        return not (self.broken or self.stopped or set(wanted).isdisjoint(self.supported))

    @property
    def is_open(self) -> bool:
        """Whether nothing refutes the claim, and yet it could not be checked."""
        is_out_of_range = self.declared is not None and not self.claimed
        return not self.broken and bool(self.missed or self.stopped or is_out_of_range)

    @cached_property
    def missed(self) -> list[Version]:
        return [r for r, run in self.runs.items() if run.ending is Ending.TRANSIENT_ERROR]

    def ranges(self, releases: Sequence[Version]) -> str:
        return format_ranges(self.session.releases, releases)

    @property
    def requirement(self) -> str:
        return f"torch{self.declared}" if self.declared else "any torch"

    @property
    def summary(self) -> str:
        """The verdict on the claim, and then the oldest release that works."""
        return join_nonempty(" ", self._about_the_claim(), self._about_the_bound())

    def _about_the_claim(self) -> str:
        if self.declared is None:
            return "The project does not declare which torch it needs."
        lead = f"The project declares {self.requirement}"
        if self.broken:
            return f"{lead}, and that is not true: its tests fail on {self.ranges(self.broken)}."
        if untested := self.stopped or [r for r in self.missed if r in self.claimed]:
            why = f"its tests could not run on {self.ranges(untested)}"
            return f"{lead}, and that could not be checked: {why}."
        if not self.claimed:
            return f"{lead}, and that was not checked: no such release was asked for."
        if not self.holds:
            return f"{lead}, and that could not be checked: no such release passed its tests."
        passed = [release for release in self.claimed if release in self.supported]
        if passed == self.all_claimed:
            return f"{lead}, and that is true of every such release."
        share = f"{len(passed)} of those {len(self.all_claimed)} releases"
        return f"{lead}, and that is true wherever its tests ran: on {share}."

    def _about_the_bound(self) -> str:
        if not self.supported:
            return "No release that was run is supported."
        oldest = self.supported[0]
        if oldest == self.releases[0]:
            return f"It works on {oldest}, the oldest release in the range."
        previous = max(release for release in self.session.releases if release < oldest)
        if self.standings.get(previous) is Standing.FAILS:
            return f"The oldest release that works is {oldest}."
        why = "could not be tested" if previous in self.runs else "was not run"
        return f"The oldest release known to work is {oldest}; {previous} {why}."

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.missed:
            notes.append(
                f"This is incomplete, since {self.ranges(self.missed)} could not be tried."
            )
        if untried := [release for release in self.claimed if release not in self.runs]:
            notes.append(f"Declared, but not run: {self.ranges(untried)}. --exhaustive runs them.")
        if outside := [release for release in self.all_claimed if release not in self.releases]:
            notes.append(f"Declared, but outside the range: {self.ranges(outside)}.")
        if self.holds and (
            above := [r for r in self.having(Standing.FAILS) if r > self.supported[0]]
        ):
            notes.append(f"Its tests fail on {self.ranges(above)}, which it does not declare.")
        if self.broken and self.supported and self.broken[-1] < self.supported[0]:
            notes.append(
                f"Declare torch>={self.supported[0]}, or mend the tests on older releases."
            )
        never = [test for test in self.never_passing if not is_allowed(test, self.allowed)]
        if failing := [test for test in never if "failed" in self.verdicts[test].values()]:
            step = "If torch is not the cause, excuse it with `support --allow-failing`."
            notes.append(f"{failing[0]} passes on no release that was run. {step}")
        for name in self.allowed:
            if not any(is_allowed(test, [name]) for test in self.tests):
                notes.append(f"--allow-failing {name} names no test.")
        return notes

    @cached_property
    def tests(self) -> dict[str, dict[Version, Outcome]]:
        """By test and release. A command other than pytest is one test."""
        ids = dict.fromkeys(test for run in reversed(self.runs.values()) for test in run.tests)
        stopped = {t for run in self.runs.values() for t in run.tests if "::" not in t}
        parents = {name for name in stopped if any(holds_test(name, test) for test in ids)}
        tests = [test for test in ids if test not in parents] or [self.repro.name]
        runs = {r: run if run.tests else Bug().read(run) for r, run in self.runs.items()}
        return {test: {r: run.for_test(test) for r, run in runs.items()} for test in tests}

    @cached_property
    def verdicts(self) -> dict[str, dict[Version, str]]:
        def verdict(outcome: Outcome) -> str:
            found = Bug().judge(outcome)
            return "failed" if found is Verdict.REPRODUCED else found

        return {test: {r: verdict(row[r]) for r in row} for test, row in self.tests.items()}

    @cached_property
    def never_passing(self) -> list[str]:
        """Those that fail or skip themselves wherever tests run."""
        tested = [r for r, run in self.runs.items() if run.tests or r in self.missed]
        return [
            test
            for test, row in self.tests.items()
            if all(row[r].ending is Ending.RAISED or row[r].name == "skipped" for r in tested)
            and not any(outcome.passed for outcome in row.values())
        ]

    def as_json(self) -> dict[str, object]:
        tests = {
            test: {str(r): {"verdict": self.verdicts[test][r], "detail": row[r].text} for r in row}
            for test, row in self.tests.items()
        }
        return self.session.as_json() | {
            "summary": self.summary,
            "complete": not self.missed and not self.stopped,
            "holds": self.holds,
            "declared": self.declared,
            "releases": list(self.runs),
            "supported": self.supported,
            "oldest_supported": min(self.supported, default=None),
            "broken": self.broken,
            "failing": self.having(Standing.FAILS),
            "never_passing": self.never_passing,
            "tests": tests,
            "notes": self.notes,
        }


@on_one_build
def support(
    repro: Repro, options: Options, progress: Progress, allowed: Sequence[str] = ()
) -> Support:
    """Search for the oldest release that passes, or run all if they are listed or `exhaustive`."""
    runs_all = options.exhaustive or bool(options.releases)

    def run_on(release: Version) -> Outcome:
        outcome = session.run(Job(repro, session.spec(release, repro.needs), session.limits))
        progress.finish(f"torch {release}: {Bug().read(outcome).headline or 'passed'}")
        return outcome

    def wanted() -> list[Version]:
        if runs_all:
            return [release for release in releases if release not in runs]
        known = {release: standing(run, allowed) for release, run in runs.items()}
        return next_releases(releases, _claimed(releases, declared), known)

    reason = "a test that ends there without an error has not passed"
    refuse_emulation(options, "A project's table of tests", reason)
    declared = declared_torch(repro.path, options.extras)
    runs: dict[Version, Outcome] = {}
    with Session(options, progress) as session:
        releases = session.selected_releases
        if not runs_all and declared and not _claimed(releases, declared):
            cause = f"The project declares torch{declared}, and no release in the range is one."
            raise InputError(cause, "Widen the range, or correct the project's requirement.")
        new = [r for r in wanted() if not session.stored(repro, session.spec(r, repro.needs))]
        estimate = session.estimate(new)
        if not options.dry_run:
            progress.note(str(estimate) if runs_all else f"To begin with: {estimate}")
            while batch := wanted():
                runs |= session.for_each(batch, run_on)
    runs = dict(sorted(runs.items()))
    return Support(session, repro, estimate, releases, declared, allowed, runs)


def _claimed(releases: Sequence[Version], declared: SpecifierSet | None) -> list[Version]:
    return [] if declared is None else [r for r in releases if declared.contains(r, True)]
