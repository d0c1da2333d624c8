"""What the runs so far say about one bug: a verdict for each release, and the bug's windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from packaging.version import Version

from harness.core.outcome import Outcome
from harness.core.sought import Sought
from harness.core.suite import of_test
from harness.core.verdict import Kind, Verdict, is_foreign

OLDER, NEWER = -1, +1


@dataclass(frozen=True)
class Window:
    """A stretch of releases that have the bug. A boundary needs a pass on the adjacent release."""

    last_good: Version | None
    first_bad: Version
    last_bad: Version
    fixed_in: Version | None


@dataclass(frozen=True)
class History:
    releases: Sequence[Version]
    """Those within the search's bounds, oldest first."""
    sought: Sought = field(default_factory=Sought)
    hint: Version | None = None
    trials: Mapping[Version, Sequence[Outcome]] = field(default_factory=dict)
    """Every run of each release."""

    def record(self, release: Version, outcome: Outcome) -> "History":
        runs = (*self.trials.get(release, ()), outcome)
        return replace(self, trials={**self.trials, release: runs})

    def between(self, one: Version, other: Version) -> Sequence[Version]:
        low, high = sorted((self._places[one], self._places[other]))
        return self.releases[low + 1 : high]

    def beyond(self, release: Version, direction: int) -> Sequence[Version]:
        return self.releases[self._places[release] :: direction][1:]

    @cached_property
    def informative(self) -> list[Version]:
        return [release for release, kind in self.kinds.items() if kind is not Kind.BLOCKED]

    def neighbour(self, release: Version, direction: int) -> Version | None:
        place = self._places[release] + direction
        return self.releases[place] if 0 <= place < len(self.releases) else None

    @cached_property
    def failing_tests(self) -> list[str]:
        """The tests whose failure may be the bug. The first is followed: one that can pass."""

        def failing(release: Version) -> list[str]:
            cells = (
                of_test(run, test) for run in self.trials.get(release, ()) for test in run.tests
            )
            wanted = (Kind.FAILED, Kind.MISSING_API) if release == self.hint else (Kind.FAILED,)
            return [
                c.test for c in cells if self.sought.kind(c) in wanted and self.sought.accepts(c)
            ]

        runs = [run for runs in self.trials.values() for run in runs if run.tests]
        if not runs:
            return []
        anywhere = (
            test for release in sorted(self.trials, reverse=True) for test in failing(release)
        )
        found = dict.fromkeys((self.hint and failing(self.hint)) or anywhere)
        return sorted(found, key=lambda test: not any(of_test(run, test).passed for run in runs))

    @cached_property
    def runs(self) -> dict[Version, list[Outcome]]:
        """The trials as the signature reads them, oldest release first."""
        test = next(iter(self.failing_tests), None)
        return {
            r: [self.sought.read(run, test) for run in self.trials[r]] for r in sorted(self.trials)
        }

    @cached_property
    def outcomes(self) -> dict[Version, Outcome]:
        """The run that speaks for each release tried. One failure outweighs any passes."""

        def weight(outcome: Outcome) -> tuple[bool, bool, bool]:
            failed = self.sought.kind(outcome) is Kind.FAILED
            return failed, failed and self.sought.accepts(outcome), outcome.passed

        return {release: max(runs, key=weight) for release, runs in self.runs.items()}

    @cached_property
    def kinds(self) -> dict[Version, Kind]:
        return {release: self.sought.kind(outcome) for release, outcome in self.outcomes.items()}

    @cached_property
    def passes(self) -> list[Version]:
        return [release for release, kind in self.kinds.items() if kind is Kind.PASSED]

    @cached_property
    def ran(self) -> list[Version]:
        """The releases on which the script passed or really failed."""
        return [r for r, kind in self.kinds.items() if kind in (Kind.PASSED, Kind.FAILED)]

    @cached_property
    def suspects(self) -> list[Version]:
        """The releases whose failure is the one sought, the hint first, and then the newest."""

        telling = (r for r, kind in self.kinds.items() if kind is not Kind.BLOCKED)
        newest = max(telling, default=None)

        def sought(release: Version) -> bool:
            kind = self.kinds[release]
            outcome, told = self.outcomes[release], self.sought
            if kind not in (Kind.FAILED, Kind.MISSING_API) or not told.accepts(outcome):
                return False
            named = told.is_strict or told.is_reported(outcome)
            gone = release == newest and is_foreign(outcome)
            return kind is Kind.FAILED or named or gone or release == self.hint

        return sorted(filter(sought, reversed(self.outcomes)), key=lambda r: r != self.hint)

    @cached_property
    def reference(self) -> Version | None:
        """The release whose failure defines the bug."""
        return next(filter(self._is_evidence, self.suspects), None)

    def matches(self, release: Version) -> bool:
        """Whether a release fails as the reference does, in any wording."""
        if self.reference is None or not self._is_evidence(release):
            return False
        if self.sought.is_strict:
            return release in self.suspects
        return (
            self.kinds[release] is self.kinds[self.reference]
            and self.outcomes[release].signature == self.outcomes[self.reference].signature
        )

    def alike(self, one: Version, other: Version) -> bool:
        """Whether two releases behave so alike that those between them may be inferred."""
        a, b = self.outcomes[one], self.outcomes[other]
        if self.matches(one) or self.matches(other):
            same_words = self.sought.is_strict or a.wording == b.wording
            return self.matches(one) and self.matches(other) and same_words
        return self.kinds[one] is self.kinds[other] and a.signature == b.signature

    @cached_property
    def stretches(self) -> list[list[Version]]:
        """Matching releases, split wherever another result lies or could hide between them."""
        stretches: list[list[Version]] = [[]]
        for release in self.outcomes:
            current = stretches[-1]
            if not self.matches(release):
                if release in self.ran:
                    stretches.append([])
            elif not current or self._joins(current[-1], release):
                current.append(release)
            else:
                stretches.append([release])
        return [stretch for stretch in stretches if stretch]

    @cached_property
    def bug_groups(self) -> list[list[Version]]:
        """The reference's stretch and those that share a wording with it. The rest are similar."""
        if self.sought.is_strict:
            return self.stretches

        def wordings(stretch: list[Version]) -> set[str]:
            return {self.outcomes[release].wording for release in stretch}

        known = next((wordings(s) for s in self.stretches if self.reference in s), set())
        return [stretch for stretch in self.stretches if wordings(stretch) & known]

    @cached_property
    def windows(self) -> list[Window]:
        def passing(release: Version | None) -> Version | None:
            return release if release in self.passes else None

        return [
            Window(
                last_good=passing(self.neighbour(stretch[0], -1)),
                first_bad=stretch[0],
                last_bad=stretch[-1],
                fixed_in=passing(self.neighbour(stretch[-1], +1)),
            )
            for stretch in self.bug_groups
        ]

    @cached_property
    def verdicts(self) -> dict[Version, Verdict]:
        """For each release that was tried, oldest first."""
        bad = {release for stretch in self.bug_groups for release in stretch}
        return {
            release: Verdict.REPRODUCED if release in bad else kind.unless_the_bug
            for release, kind in self.kinds.items()
        }

    @cached_property
    def inferred(self) -> dict[Version, Verdict]:
        """For releases that were not tried: between two that are alike, or before an API came."""
        telling = [release for release, kind in self.kinds.items() if kind is not Kind.BLOCKED]
        guesses: dict[Version, Verdict] = {}
        if not self.ran:
            return guesses  # an API may have come and gone between two releases that lack it
        for older, newer in pairwise(telling):
            if self.alike(older, newer):
                guesses |= dict.fromkeys(self.between(older, newer), self.verdicts[older])
        if too_old := [release for release in telling if release < self.ran[0]]:
            guesses |= {r: Verdict.CANNOT_RUN for r in self.releases if r < too_old[-1]}
        return {r: verdict for r, verdict in guesses.items() if r not in self.trials}

    @cached_property
    def _places(self) -> dict[Version, int]:
        return {release: place for place, release in enumerate(self.releases)}

    def _is_evidence(self, release: Version) -> bool:
        """A missing API can be a bug only if it was taken away: an older release passed."""
        if self.kinds[release] is Kind.MISSING_API:
            return bool(self.passes) and self.passes[0] < release
        return self.kinds[release] is Kind.FAILED

    def _joins(self, older: Version, newer: Version) -> bool:
        untried = any(release not in self.trials for release in self.between(older, newer))
        return self.alike(older, newer) or not untried
