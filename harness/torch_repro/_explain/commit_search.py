"""Find the commit at which the curing functions' verdict turns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from torch_repro._explain.commit_turn import last_turn
from torch_repro._explain.commit_versions import Versions
from torch_repro._history.between import Between, Step
from torch_repro._history.commit import Commit

_MOST_STRETCHES = 24


@dataclass(frozen=True)
class Candidate:
    commit: Commit
    in_newer: bool = True  # otherwise only the older release has it, from its own branch
    is_proven: bool = False
    merged_by: int | None = None  # the pull request of the merge that brought it


def find_turn(between: Between, scopes: Sequence[Versions], is_fix: bool) -> list[Candidate]:
    """Return the commits that are proven, or else the candidates. The likeliest comes first.

    A function may turn the verdict only because of what it calls, which is the bad release's code
    and not the commit's. So each scope after the first takes more functions from the commit. If a
    wider one contradicts a turn, or no turn is proven, the search goes on with the next.
    """
    searches = [_Search(between, versions, is_fix) for versions in scopes]
    unproven: list[Candidate] = []
    for place, search in enumerate(searches):
        found = search.run()
        wider = searches[place + 1 :]
        if _is_proven(found) and not any(other.contradicts(found[0]) for other in wider):
            return found
        unproven = unproven or [replace(candidate, is_proven=False) for candidate in found]
    return unproven


@dataclass(frozen=True)
class _Search:
    between: Between
    versions: Versions
    is_fix: bool

    def run(self) -> list[Candidate]:
        older, newer = self.between.older, self.between.newer
        gained = self._along(newer, older, in_newer=True)
        if _is_proven(gained):
            return gained
        lost = self._along(older, newer, in_newer=False)
        return self._reverted_by(lost[0].commit) + lost if _is_proven(lost) else gained + lost

    def contradicts(self, found: Candidate) -> bool:
        commit, ends_passing = found.commit, self.is_fix == found.in_newer
        steps = self.between.steps(commit.hash, commit.parents[0], self.versions.paths)
        return any(
            self.versions.passes(step.after, _label(step)) is (not ends_passing)
            or self.versions.passes(step.before, _label(step, is_parent=True)) is ends_passing
            for step in steps
        )

    def _reverted_by(self, commit: Commit) -> list[Candidate]:
        """If only the older release's branch reverted a commit, the newer release still has it."""
        between = self.between
        undone = between.repository.commit_at_hand(commit.reverts) if commit.reverts else None
        if not undone or not undone.parents:
            return []
        if between.steps(undone.hash, between.newer, self.versions.paths):
            return []  # the newer release lacks it too
        found = self._along(undone.hash, undone.parents[0], in_newer=True)
        return found if _is_proven(found) else []

    def _along(self, tip: str, other: str, in_newer: bool) -> list[Candidate]:
        """Search the commits that `tip` has and `other` lacks."""
        versions, ends_passing = self.versions, self.is_fix == in_newer
        every = self.between.steps(tip, other, versions.paths)
        if not (steps := list(self._changing(every))):
            return []
        states = [(steps[0].before, _label(steps[0], is_parent=True))]
        states += [(step.after, _label(step)) for step in steps]

        def has_turned(number: int) -> bool | None:
            passes = versions.passes(*states[number])
            return None if passes is None else passes == ends_passing

        reverts = [number for number, step in enumerate(steps, 1) if step.commit.reverts]
        while has_turned(len(steps)) is not False:
            turn = last_turn(len(states), has_turned, reverts)
            number = turn[-1]
            if len(turn) > 1 or number == 0 or not has_turned(number):
                # The likeliest is next to the version that passes: any other may have the bug.
                left = [Candidate(steps[n - 1].commit, in_newer) for n in turn if n > 0]
                return left[::-1] if ends_passing else left
            if versions.confirm_pass(*states[number if ends_passing else number - 1]):
                return [self._within(steps[number - 1].commit, in_newer)]
        return []

    def _changing(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Yield the steps that make a new version.

        Parsing each version of a busy file would take minutes. So where a short stretch of a long
        row ends as it began, and holds no revert, it is passed over.
        """
        key, short = self.versions.key, ceil(len(steps) / _MOST_STRETCHES)
        stretches = [steps] if steps else []
        while stretches:
            stretch = stretches.pop()
            differs = key(stretch[0].before) != key(stretch[-1].after)
            if len(stretch) == 1:
                yield from stretch if differs else ()
            elif differs or len(stretch) > short or any(step.commit.reverts for step in stretch):
                stretches += stretch[len(stretch) // 2 :], stretch[: len(stretch) // 2]

    def _within(self, commit: Commit, in_newer: bool) -> Candidate:
        """Look into a merge, for the branch's own commit that turns the verdict."""
        for branch in commit.parents[1:]:
            if _is_proven(found := self._along(branch, commit.parents[0], in_newer)):
                return replace(found[0], merged_by=found[0].merged_by or commit.pull_request)
        return Candidate(commit, in_newer, is_proven=True)


def _is_proven(found: Sequence[Candidate]) -> bool:
    return bool(found) and found[0].is_proven


def _label(step: Step, is_parent: bool = False) -> str:
    return f"commit {(step.commit.parents[0] if is_parent else step.commit.hash)[:10]}"
