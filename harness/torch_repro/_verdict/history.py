"""Turn the runs so far into a verdict for each release, and the windows that have the bug."""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise

from packaging.version import Version

from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import skip_unproven_pass
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.verdict import Evidence, Verdict, remedy

OLDER, NEWER = -1, +1
_ONE_WINDOW_ODDS = 20
"""A bug is taken to last this many times more often than it is fixed and comes back."""


@dataclass(frozen=True)
class Window:
    """These releases have the bug. A neighbour in the search is None unless it passed."""

    last_good: Version | None
    first_bad: Version
    last_bad: Version
    fixed_in: Version | None

    @property
    def boundaries(self) -> list[tuple[Version, Version]]:
        """List the adjacent pairs, older first, of which one passes and the other has the bug."""
        pairs = ((self.last_good, self.first_bad), (self.last_bad, self.fixed_in))
        return [(before, after) for before, after in pairs if before and after]


@dataclass(frozen=True)
class History:
    releases: Sequence[Version]  # these lie within the search's bounds, oldest first
    bug: Bug = field(default_factory=Bug)
    hint: Version | None = None
    trials: Mapping[Version, Sequence[Outcome]] = field(default_factory=dict)
    left_out: Sequence[Version] = ()  # these releases exist, but are not part of the search
    # During a search, an emulated run without an error counts as a pass until one fails, and an
    # error in the script's own line is followed, since that may lead to a pass.
    is_searching: bool = False

    def record(self, release: Version, outcome: Outcome) -> "History":
        runs = (*self.trials.get(release, ()), outcome)
        return replace(self, trials={**self.trials, release: runs})

    def without(self, releases: Collection[Version]) -> "History":
        return replace(self, trials={r: t for r, t in self.trials.items() if r not in releases})

    def between(self, one: Version, other: Version) -> Sequence[Version]:
        low, high = sorted(bisect_left(self.releases, release) for release in (one, other))
        return self.releases[low + 1 : high]

    def left_out_between(self, one: Version, other: Version) -> list[Version]:
        low, high = sorted((one, other))
        return [release for release in self.left_out if low < release < high]

    def beyond(self, release: Version, direction: int) -> Sequence[Version]:
        """List the releases that are OLDER or NEWER, the nearest first."""
        return self.releases[bisect_left(self.releases, release) :: direction][1:]

    def neighbour(self, release: Version, direction: int) -> Version | None:
        return next(iter(self.beyond(release, direction)), None)

    def nearest_pass(self, release: Version, direction: int) -> Version | None:
        return next((r for r in self.beyond(release, direction) if r in self.passes), None)

    @cached_property
    def failing_tests(self) -> list[str]:
        """List the tests whose failure may be the bug.

        Those that pass somewhere come first, and the first one is followed.
        """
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
        """Return each release's trials as `Bug.read` interprets them, oldest release first."""
        test = self.failing_tests[0] if self.failing_tests else None
        trials = sorted(self.trials.items())
        read = {release: [self.bug.read(run, test) for run in runs] for release, runs in trials}
        emulated = (run for runs in read.values() for run in runs if run.emulation)
        failures = [run for run in emulated if self.bug.accepts(run)]
        if self.is_searching and not failures:
            return read
        return {r: [skip_unproven_pass(run, failures) for run in runs] for r, runs in read.items()}

    @cached_property
    def outcomes(self) -> dict[Version, Outcome]:
        """Choose one run to stand for each tried release. One failure outweighs any passes."""
        return {release: max(runs, key=self._weight) for release, runs in self.runs.items()}

    def outcome_to_publish(self, release: Version) -> Outcome:
        """Choose as `outcomes` does, but leave an emulated run unjudged.

        What such a run proves depends on other releases, so the table judges it on reading.
        """
        test = self.failing_tests[0] if self.failing_tests else None
        runs = (self.bug.read_ending(run, test) for run in self.trials[release])
        return max(runs, key=self._weight)

    def _weight(self, outcome: Outcome) -> tuple[bool, bool, bool]:
        failed = self.bug.evidence(outcome) is Evidence.FAILED
        return failed, failed and self.bug.accepts(outcome), outcome.passed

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
    def own_errors(self) -> list[Version]:
        """List the releases that fail in the script's own line, if nothing says that is the bug."""
        found = {r: run for r, run in self.outcomes.items() if run.raised_by == "script"}
        if self.passes or self.is_searching or self.hint in found:
            return []
        return [r for r, run in found.items() if r in self.ran and not self.bug.names(run)]

    @cached_property
    def suspects(self) -> list[Version]:
        """List the releases whose failure may be the bug: the hint first, and then the newest."""
        found = [release for release in reversed(self.outcomes) if self._is_suspect(release)]
        return sorted(found, key=lambda release: release != self.hint)

    @cached_property
    def reference(self) -> Version | None:
        """Return the release whose failure defines the bug."""
        return next(filter(self._can_be_the_bug, self.suspects), None)

    def matches(self, release: Version) -> bool:
        """Tell whether a release fails as the reference does, in any wording."""
        if self.reference is None or not self._can_be_the_bug(release):
            return False
        return self.bug.matches(self.outcomes[release], self.outcomes[self.reference])

    def alike(self, one: Version, other: Version) -> bool:
        """Tell whether two releases behave so alike that those between them may be inferred."""
        first, second = self.outcomes[one], self.outcomes[other]
        if self.matches(one) != self.matches(other):
            return False
        if self.matches(one):
            return self.bug.has_signature or first.wording == second.wording
        return self.bug.same_failure(first, second)

    @cached_property
    def bug_groups(self) -> list[list[Version]]:
        """List the tried releases of each window.

        Without a signature, a group that shares no wording with the reference's group is left out.
        """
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
        """Return the release that fixed a crash by raising an ordinary exception in its place.

        So may a report's failed assertion in torch end, if the same statement now raises.
        """
        after, last = self.neighbour(window.last_bad, NEWER), self.outcomes[window.last_bad]
        if after not in self.outcomes or not self.bug.is_ordinary_error(self.outcomes[after]):
            return None
        is_assertion = self.bug.shown == "assertion"
        is_replaced = is_assertion and last.statements == self.outcomes[after].statements
        return after if last.ending is Ending.SIGNALLED or is_replaced else None

    def follows_crash(self, release: Version) -> bool:
        """Tell whether a release raises the same exception as the release that fixed a crash."""
        fixes = (self.raises_from(window) for window in self.windows)
        return any(fix and fix <= release and self.alike(fix, release) for fix in fixes)

    @cached_property
    def boundaries(self) -> list[tuple[Version, Version]]:
        return [pair for window in self.windows for pair in window.boundaries]

    @cached_property
    def verdicts(self) -> dict[Version, Verdict]:
        """Give the verdict of each release that was tried, oldest first."""
        verdicts = {r: evidence.default_verdict for r, evidence in self.evidence.items()}
        return verdicts | dict.fromkeys(self.reproduced, Verdict.REPRODUCED)

    @cached_property
    def inferred(self) -> dict[Version, Verdict]:
        """Infer the verdicts of untried releases.

        A release gets one if it lies between two that behave alike, or before a needed API came.
        """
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
        """Return the longest stretch of untried releases that could hide a window or a fix."""

        def may_hide(release: Version) -> bool:
            return (
                release not in self.trials and self.inferred.get(release) is not Verdict.CANNOT_RUN
            )

        stretches = [list(group) for hides, group in groupby(self.releases, may_hide) if hides]
        return max(reversed(stretches), key=len, default=[])

    @cached_property
    def failure_rate(self) -> tuple[int, int] | None:
        """Count the failures and the runs on bad releases. Return None unless the bug is flaky."""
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
        """For the pass at each end of a flaky window, give the chance that it has the bug too."""
        chances = {}
        for passing, direction in ((window.last_good, OLDER), (window.fixed_in, NEWER)):
            if passing and self.failure_rate:
                chances[passing] = self._false_pass_chance(passing, direction, *self.failure_rate)
        return chances

    def _releases_with(self, *wanted: Evidence) -> list[Version]:
        return [release for release, evidence in self.evidence.items() if evidence in wanted]

    def _false_pass_chance(self, start: Version, direction: int, failures: int, runs: int) -> float:
        """Assume that the window is equally likely to end at each release further out."""

        def chance_of(passes: int) -> float:
            """Give the chance that a bad release passes so often, averaged over likely rates."""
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
        """Tell whether a release failed. A missing API counts only if an older release passed."""
        if self.evidence[release] is Evidence.MISSING_API:
            return bool(self.passes) and self.passes[0] < release
        return self.evidence[release] is Evidence.FAILED and release not in self.own_errors

    def _matching_groups(self) -> list[list[Version]]:
        """Group the matching releases, and split wherever another result lies or could hide."""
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
