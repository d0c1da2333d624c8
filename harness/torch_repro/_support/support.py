"""Find the releases that pass a project's tests, for `support` and `matrix --project`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords, check, listed, refuse_keywords, versions
from torch_repro._api.record import shipped_record
from torch_repro._common.errors import InputError, explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_nonempty
from torch_repro._common.versions import format_ranges
from torch_repro._install.builds import on_one_build
from torch_repro._install.costs import Estimate
from torch_repro._install.project import declared_torch
from torch_repro._intake.opening import open_repro
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.header import SIGNATURES
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._support.answer import Support, TestResult
from torch_repro._support.search import (
    FAILED,
    is_allowed,
    next_releases,
    release_verdict,
    skips_itself,
)
from torch_repro._uses.of_repro import oldest_with_all, uses_of_repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import refuse_emulation
from torch_repro._verdict.outcome import Ending, Outcome, holds_test
from torch_repro._verdict.verdict import Verdict


@dataclass(frozen=True)
class Survey:
    """The runs of a project's tests, and what they show about the torch that it declares."""

    session: Session
    repro: Repro
    estimate: Estimate
    releases: list[Version]  # every release in the range, whether it ran or not
    declared: SpecifierSet | None  # None if the project does not require torch
    allowed: Sequence[str]
    runs: dict[Version, Outcome]

    @cached_property
    def verdicts(self) -> dict[Version, Verdict]:
        return {release: release_verdict(run, self.allowed) for release, run in self.runs.items()}

    def having(self, wanted: Verdict) -> list[Version]:
        return [release for release, found in self.verdicts.items() if found is wanted]

    @property
    def supported(self) -> list[Version]:
        return self.having(Verdict.PASSED)

    @property
    def claimed(self) -> list[Version]:
        return _claimed(self.releases, self.declared)

    @property
    def all_claimed(self) -> list[Version]:
        """The declared releases, including those outside the range."""
        return _claimed(self.session.releases, self.declared)

    @property
    def broken(self) -> list[Version]:
        return [release for release in self.having(FAILED) if release in self.claimed]

    @cached_property
    def stopped(self) -> list[Version]:
        """The declared releases on which the command started, and did not get to a result."""
        runs = {r: self.runs[r] for r in self.having(Verdict.CANNOT_RUN) if r in self.claimed}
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
        """It says whether the claim is true, and then names the oldest release that works."""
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
        if self.verdicts.get(previous) is FAILED:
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
        if self.holds and (above := [r for r in self.having(FAILED) if r > self.supported[0]]):
            notes.append(f"Its tests fail on {self.ranges(above)}, which it does not declare.")
        if self.broken and self.supported and self.broken[-1] < self.supported[0]:
            notes.append(
                f"Declare torch>={self.supported[0]}, or mend the tests on older releases."
            )
        never = [test for test in self.never_passing if not is_allowed(test, self.allowed)]
        if failing := [test for test in never if FAILED in self.test_verdicts[test].values()]:
            step = "If torch is not the cause, excuse it with `support --allow-failing`."
            notes.append(f"{failing[0]} passes on no release that was run. {step}")
        for name in self.allowed:
            if not any(is_allowed(test, [name]) for test in self.tests):
                notes.append(f"--allow-failing {name} names no test.")
        return notes

    @cached_property
    def tests(self) -> dict[str, dict[Version, Outcome]]:
        """The outcome of each test on each release. A command other than pytest is one test."""
        ids = dict.fromkeys(test for run in reversed(self.runs.values()) for test in run.tests)
        stopped = {t for run in self.runs.values() for t in run.tests if "::" not in t}
        parents = {name for name in stopped if any(holds_test(name, test) for test in ids)}
        tests = [test for test in ids if test not in parents] or [self.repro.name]
        runs = {r: run if run.tests else Bug().read(run) for r, run in self.runs.items()}
        return {test: {r: run.for_test(test) for r, run in runs.items()} for test in tests}

    @cached_property
    def test_verdicts(self) -> dict[str, dict[Version, Verdict]]:
        return {test: {r: Bug().judge(row[r]) for r in row} for test, row in self.tests.items()}

    @cached_property
    def never_passing(self) -> list[str]:
        """The tests that fail or skip themselves on every release where tests ran."""
        tested = [r for r, run in self.runs.items() if run.tests or r in self.missed]
        return [
            test
            for test, row in self.tests.items()
            if all(row[r].ending is Ending.RAISED or row[r].name == "skipped" for r in tested)
            and not any(outcome.passed for outcome in row.values())
        ]

    @property
    def answer(self) -> Support:
        def result(test: str, release: Version) -> TestResult:
            verdict = self.test_verdicts[test][release]
            detail = self.tests[test][release].text
            return {"verdict": "failed" if verdict is FAILED else verdict.value, "detail": detail}

        return Support(
            summary=self.summary,
            holds=self.holds,
            declared=None if self.declared is None else str(self.declared),
            supported=list(map(str, self.supported)),
            oldest_supported=str(self.supported[0]) if self.supported else None,
            broken=list(map(str, self.broken)),
            tests={test: {str(r): result(test, r) for r in self.runs} for test in self.tests},
            notes=self.notes,
            complete=not self.missed and not self.stopped,
            releases=list(map(str, self.runs)),
            failing=list(map(str, self.having(FAILED))),
            never_passing=self.never_passing,
            **self.session.usage,
        )


def support(
    project: AnyPath,
    *,
    allow_failing: Sequence[str] = (),
    exhaustive: bool = False,
    oldest: str | None = None,
    newest: str | None = None,
    releases: Sequence[str] = (),
    **options: Unpack[Keywords],
) -> Support:
    """Check the torch that a project declares against its `command`, by default pytest."""
    refuse_keywords(options.keys() & {"arguments", "cuda_as_cpu", "repeat", *SIGNATURES})
    options.setdefault("command", ["pytest"])
    bounds = versions(oldest=oldest, newest=newest)
    checked = check([project], options, exhaustive=exhaustive, releases=listed(releases), **bounds)
    allowed = [allow_failing] if isinstance(allow_failing, str) else allow_failing
    with explaining_disk_errors(), open_repro(checked, Progress()) as intake:
        return survey(intake.repro, checked, Progress(), allowed).answer


@on_one_build
def survey(
    repro: Repro, options: Options, progress: Progress, allowed: Sequence[str] = ()
) -> Survey:
    """Search for the oldest release that passes, or run all if they are listed or `exhaustive`."""
    runs_all = options.exhaustive or bool(options.releases)

    def run_on(release: Version) -> Outcome:
        outcome = Runner.on(session, repro, release).run()
        progress.finish(f"torch {release}: {Bug().read(outcome).headline or 'passed'}")
        return outcome

    def wanted() -> list[Version]:
        if runs_all:
            return [release for release in releases if release not in runs]
        known = {release: release_verdict(run, allowed) for release, run in runs.items()}
        return next_releases(releases, _claimed(releases, declared), known, likely)

    reason = "a test that ends there without an error has not passed"
    refuse_emulation(options, "A project's table of tests", reason)
    declared = declared_torch(repro.path, options.extras)
    runs: dict[Version, Outcome] = {}
    with Session(options, progress) as session:
        releases = session.selected_releases
        if not runs_all and declared and not _claimed(releases, declared):
            cause = f"The project declares torch{declared}, and no release in the range is one."
            raise InputError(cause, "Widen the range, or correct the project's requirement.")
        likely = None if runs_all else _likely_bound(repro, releases)
        new = [r for r in wanted() if not session.stored(repro, session.spec(r, repro.needs))]
        estimate = session.estimate(new)
        if not options.dry_run:
            session.announce(estimate, "" if runs_all else "To begin with: ")
            while batch := wanted():
                runs |= session.for_each(batch, run_on)
    runs = dict(sorted(runs.items()))
    return Survey(session, repro, estimate, releases, declared, allowed, runs)


def _likely_bound(repro: Repro, releases: Sequence[Version]) -> Version | None:
    """Ask the record for the first release that has all that the project uses of torch."""
    record = shipped_record()
    oldest = oldest_with_all(uses_of_repro(repro, record), record)
    if not oldest or oldest <= releases[0]:
        return None
    return next((release for release in releases if release >= oldest), None)


def _claimed(releases: Sequence[Version], declared: SpecifierSet | None) -> list[Version]:
    return [] if declared is None else [r for r in releases if declared.contains(r, True)]
