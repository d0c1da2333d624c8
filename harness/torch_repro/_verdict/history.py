"""What the runs so far say about one bug: a verdict for each release, and the bug's windows."""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise

from packaging.version import Version

from torch_repro._verdict.bug import Bug, without_check
from torch_repro._verdict.emulation import unless_unproven
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.verdict import Evidence, Verdict, remedy

OLDER, NEWER = -1, +1
_ONE_WINDOW_ODDS = 20
"""How much more often a bug goes on than it is fixed and comes back."""


@dataclass(frozen=True)
class Window:
    """Releases that have the bug. Its neighbours in the search are None unless they passed."""

    last_good: Version | None
    first_bad: Version
    last_bad: Version
    fixed_in: Version | None

    @property
    def boundaries(self) -> list[tuple[Version, Version]]:
        """Adjacent releases, older first, of which one passes and the other has the bug."""
        pairs = ((self.last_good, self.first_bad), (self.last_bad, self.fixed_in))
        return [(before, after) for before, after in pairs if before and after]


@dataclass(frozen=True)
class History:
    releases: Sequence[Version]  # those within the search's bounds, oldest first
    bug: Bug = field(default_factory=Bug)
    hint: Version | None = None
    trials: Mapping[Version, Sequence[Outcome]] = field(default_factory=dict)
    left_out: Sequence[Version] = ()  # releases that exist, and are not part of the search
    is_searching: bool = False  # so an emulated run without an error is a pass, until one fails

    def record(self, release: Version, outcome: Outcome) -> "History":
        runs = (*self.trials.get(release, ()), outcome)
        return replace(self, trials={**self.trials, release: runs})

    def without(self, releases: Collection[Version]) -> "History":
        return replace(self, trials={r: t for r, t in self.trials.items() if r not in releases})

    def without_check(self) -> "History":
        """For code that checks nothing, whose passes mean something only beside a failure."""
        if self.windows:
            return self
        trials = {release: list(map(without_check, runs)) for release, runs in self.runs.items()}
        return replace(self, trials=trials)

    def between(self, one: Version, other: Version) -> Sequence[Version]:
        low, high = sorted(bisect_left(self.releases, release) for release in (one, other))
        return self.releases[low + 1 : high]

    def left_out_between(self, one: Version, other: Version) -> list[Version]:
        low, high = sorted((one, other))
        return [release for release in self.left_out if low < release < high]

    def beyond(self, release: Version, direction: int) -> Sequence[Version]:
        """The releases that are OLDER or NEWER, the nearest first."""
        return self.releases[bisect_left(self.releases, release) :: direction][1:]

    def neighbour(self, release: Version, direction: int) -> Version | None:
        return next(iter(self.beyond(release, direction)), None)

    def nearest_pass(self, release: Version, direction: int) -> Version | None:
        return next((r for r in self.beyond(release, direction) if r in self.passes), None)

    @cached_property
    def failing_tests(self) -> list[str]:
        """The tests whose failure may be the bug. The first is followed: one that can pass."""
        found = self._tests_failing_on(self.hint) if self.hint else []
        if not found:
            for release in sorted(self.trials, reverse=True):
                found += self._tests_failing_on(release)
        runs = [run for runs in self.trials.values() for run in runs if run.tests]

        def never_passes(test: str) -> bool:
            return not any(run.for_test(test).passed for run in runs)

        return sorted(dict.fromkeys(found), key=never_passes)

    @cached_property
    def runs(self) -> dict[Version, list[Outcome]]:
        """The trials as the bug's signature reads them, oldest release first."""
        test = self.failing_tests[0] if self.failing_tests else None
        trials = sorted(self.trials.items())
        read = {release: [self.bug.read(run, test) for run in runs] for release, runs in trials}
        emulated = (run for runs in read.values() for run in runs if run.emulation)
        failures = [run for run in emulated if self.bug.accepts(run)]
        if self.is_searching and not failures:
            return read
        return {r: [unless_unproven(run, failures) for run in runs] for r, runs in read.items()}

    @cached_property
    def outcomes(self) -> dict[Version, Outcome]:
        """The run that speaks for each release tried. One failure outweighs any passes."""

        def weight(outcome: Outcome) -> tuple[bool, bool, bool]:
            failed = self.bug.evidence(outcome) is Evidence.FAILED
            return failed, failed and self.bug.accepts(outcome), outcome.passed

        return {release: max(runs, key=weight) for release, runs in self.runs.items()}

    @cached_property
    def evidence(self) -> dict[Version, Evidence]:
        return {release: self.bug.evidence(outcome) for release, outcome in self.outcomes.items()}

    @cached_property
    def passes(self) -> list[Version]:
        return self._releases_with(Evidence.PASSED)

    @cached_property
    def lacking_api(self) -> list[Version]:
        return self._releases_with(Evidence.MISSING_API)

    @cached_property
    def ran(self) -> list[Version]:
        """List the releases on which the script passed or really failed."""
        return self._releases_with(Evidence.PASSED, Evidence.FAILED)

    @cached_property
    def informative(self) -> list[Version]:
        """List the releases on which the script passed, failed or met a missing API."""
        return self._releases_with(Evidence.PASSED, Evidence.FAILED, Evidence.MISSING_API)

    @cached_property
    def suspects(self) -> list[Version]:
        """The releases whose failure may be the bug: the hint first, and then the newest."""
        found = [release for release in reversed(self.outcomes) if self._is_suspect(release)]
        return sorted(found, key=lambda release: release != self.hint)

    @cached_property
    def reference(self) -> Version | None:
        """The release whose failure defines the bug."""
        return next(filter(self._can_be_the_bug, self.suspects), None)

    def matches(self, release: Version) -> bool:
        """Whether a release fails as the reference does, in any wording."""
        if self.reference is None or not self._can_be_the_bug(release):
            return False
        return self.bug.matches(self.outcomes[release], self.outcomes[self.reference])

    def alike(self, one: Version, other: Version) -> bool:
        """Whether two releases behave so alike that those between them may be inferred."""
        first, second = self.outcomes[one], self.outcomes[other]
        if self.matches(one) != self.matches(other):
            return False
        if self.matches(one):
            return self.bug.has_signature or first.wording == second.wording
        return self.bug.same_failure(first, second)

    @cached_property
    def bug_groups(self) -> list[list[Version]]:
        """Each window's tried releases. A group that shares no wording is only similar."""
        groups = self._matching_groups()
        if self.bug.has_signature or not groups:
            return groups

        def wordings(group: list[Version]) -> set[str]:
            return {self.outcomes[release].wording for release in group}

        known = next(wordings(group) for group in groups if self.reference in group)
        return [group for group in groups if wordings(group) & known]

    @cached_property
    def reproduced(self) -> list[Version]:
        return [release for group in self.bug_groups for release in group]

    @cached_property
    def windows(self) -> list[Window]:
        def if_passed(release: Version | None) -> Version | None:
            return release if release in self.passes else None

        return [
            Window(
                last_good=if_passed(self.neighbour(group[0], OLDER)),
                first_bad=group[0],
                last_bad=group[-1],
                fixed_in=if_passed(self.neighbour(group[-1], NEWER)),
            )
            for group in self.bug_groups
        ]

    def raises_from(self, window: Window) -> Version | None:
        """The release that fixed a crash by raising an ordinary exception in its place."""
        after = self.neighbour(window.last_bad, NEWER)
        if (
            after not in self.outcomes
            or self.outcomes[window.last_bad].ending is not Ending.SIGNALLED
        ):
            return None
        return after if self.bug.is_ordinary_error(self.outcomes[after]) else None

    def follows_crash(self, release: Version) -> bool:
        """Whether a release raises as the one that fixed a crash does."""
        fixes = (self.raises_from(window) for window in self.windows)
        return any(fix and fix <= release and self.alike(fix, release) for fix in fixes)

    @cached_property
    def boundaries(self) -> list[tuple[Version, Version]]:
        return [pair for window in self.windows for pair in window.boundaries]

    @cached_property
    def verdicts(self) -> dict[Version, Verdict]:
        """For each release that was tried, oldest first."""
        verdicts = {r: evidence.default_verdict for r, evidence in self.evidence.items()}
        return verdicts | dict.fromkeys(self.reproduced, Verdict.REPRODUCED)

    @cached_property
    def inferred(self) -> dict[Version, Verdict]:
        """For releases that were not tried: between two that are alike, or before an API came."""
        if not self.ran:
            return {}  # an API may have come and gone between two releases that lack it
        inferred: dict[Version, Verdict] = {}
        for older, newer in pairwise(self.informative):
            if self.alike(older, newer):
                inferred |= dict.fromkeys(self.between(older, newer), self.verdicts[older])
        too_old = [release for release in self.informative if release < self.ran[0]]
        if too_old:
            inferred |= dict.fromkeys(self.beyond(too_old[-1], OLDER), Verdict.CANNOT_RUN)
        return {r: inferred[r] for r in sorted(inferred) if r not in self.trials}

    @cached_property
    def widest_unexplored(self) -> list[Version]:
        """The longest run of releases that were not tried, and could hide a window or a fix."""

        def may_hide(release: Version) -> bool:
            return (
                release not in self.trials and self.inferred.get(release) is not Verdict.CANNOT_RUN
            )

        stretches = [list(group) for hides, group in groupby(self.releases, may_hide) if hides]
        return max(reversed(stretches), key=len, default=[])

    @cached_property
    def failure_rate(self) -> tuple[int, int] | None:
        """Failures and runs on the bad releases. None if nothing suggests that the bug is flaky."""
        runs = [run for release in self.reproduced for run in self.runs[release]]
        passes = sum(run.passed for run in runs)
        if not runs or (not passes and self.bug.repeat == 1):
            return None
        if self.bug.has_signature:
            failures = sum(self.bug.accepts(run) for run in runs)
        else:
            failures = sum(self.bug.evidence(run).is_failure for run in runs)
        return failures, failures + passes

    def false_pass_chances(self, window: Window) -> dict[Version, float]:
        """For the pass at each end of a flaky window, the chance that the bug is there too."""
        chances = {}
        for passing, direction in ((window.last_good, OLDER), (window.fixed_in, NEWER)):
            if passing and self.failure_rate:
                chances[passing] = self._false_pass_chance(passing, direction, *self.failure_rate)
        return chances

    def _releases_with(self, *wanted: Evidence) -> list[Version]:
        return [release for release, evidence in self.evidence.items() if evidence in wanted]

    def _false_pass_chance(self, start: Version, direction: int, failures: int, runs: int) -> float:
        """The window might end at any release further out, each as likely as the next."""

        def chance_of(passes: int) -> float:
            """That so many runs of a bad release all pass, over every rate that fits the runs."""
            return math.prod((runs - failures + 1 + i) / (runs + 2 + i) for i in range(passes))

        odds = 0.0
        passes = 0
        for release in (start, *self.beyond(start, direction)):
            if release in self.evidence and self.evidence[release].is_failure:
                if self.matches(release):
                    odds += _ONE_WINDOW_ODDS * chance_of(passes)
                break
            passes += sum(run.passed for run in self.runs.get(release, ()))
            odds += chance_of(passes)
        return odds / (1 + odds)

    def _tests_failing_on(self, release: Version) -> list[str]:
        runs = self.trials.get(release, ())
        older = [run for other, runs in self.trials.items() if other < release for run in runs]

        def is_suspect(test: Outcome) -> bool:
            if release == self.hint or self.bug.evidence(test) is Evidence.FAILED:
                return True
            return not remedy(test) and any(run.for_test(test.test).passed for run in older)

        tests = [run.for_test(name) for run in runs for name in run.tests]
        return [test.test for test in tests if self.bug.accepts(test) and is_suspect(test)]

    def _is_suspect(self, release: Version) -> bool:
        outcome = self.outcomes[release]
        if not self.bug.accepts(outcome):
            return False
        if self.evidence[release] is Evidence.FAILED:
            return True
        # A missing API is suspect if the user points to it, or if it ends a run of passes.
        if release == self.hint or self.bug.has_signature or self.bug.is_reported(outcome):
            return True
        older = [other for other in self.ran if other < release]
        return bool(older) and older[-1] in self.passes and not remedy(outcome)

    def _can_be_the_bug(self, release: Version) -> bool:
        """A missing API can be a bug only if it was taken away: an older release passed."""
        if self.evidence[release] is Evidence.MISSING_API:
            return bool(self.passes) and self.passes[0] < release
        return self.evidence[release] is Evidence.FAILED

    def _matching_groups(self) -> list[list[Version]]:
        """Matching releases, split wherever another result lies or could hide between them."""
        groups: list[list[Version]] = []
        previous = None
        for release in self.outcomes:
            if self.matches(release):
                if previous is None or self._may_differ_between(previous, release):
                    groups.append([])
                groups[-1].append(release)
                previous = release
            elif release in self.ran:
                previous = None
        return groups

    def _may_differ_between(self, older: Version, newer: Version) -> bool:
        has_gap = any(release not in self.trials for release in self.between(older, newer))
        return has_gap and not self.alike(older, newer)
