"""Find the commit at which the curing functions' verdict turns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from torch_repro._explain.commit_own_code import OwnCode, Proof
from torch_repro._explain.commit_turn import last_turn
from torch_repro._explain.commit_versions import Versions
from torch_repro._explain.suspects import Function
from torch_repro._history.between import Between, Step
from torch_repro._history.commit import Commit

_MOST_SEARCHES = 4
_MOST_COMPANIONS = 30
_MOST_COMPANION_FILES = 6


@dataclass(frozen=True)
class Candidate:
    commit: Commit
    in_newer: bool = True  # otherwise only the older release has it, from its own branch
    proof: Proof = Proof.NOT_TRIED
    merged_by: int | None = None  # the pull request of the merge that brought it
    unseen_later: int = 0  # this many later versions were not run, or gave no verdict


def find_turn(
    between: Between,
    versions_with: Callable[[Sequence[Function]], Versions],
    hosts: Sequence[OwnCode],
    others: Sequence[Function],
    is_fix: bool,
) -> list[Candidate]:
    """Return the commits that are proven, or else the candidates. The likeliest comes first.

    A function may turn the verdict only because of what it calls, which is the bad release's code
    and not the commit's. So if no turn is proven, the search is repeated with companions: `others`,
    and whatever else a proof took from its commit.
    """
    best: list[Candidate] = []
    tried: list[Sequence[Function]] = []
    companions: Sequence[Function] | None = []
    while companions is not None and len(tried) < _MOST_SEARCHES:
        tried.append(companions)
        versions = versions_with(companions)
        found = _Search(between, versions, hosts, is_fix).run()
        if found and found[0].proof in (Proof.HOLDS, Proof.UNCLEAR):
            return found  # more companions would not make code fit that does not
        if found and (not best or best[0].proof is Proof.FAILS):
            best = found
        learnt = sorted({f for host in hosts for f in host.taken} - {*versions.curing, *others})
        scopes = _scopes(versions.curing, [*learnt, *others])
        companions = next((scope for scope in scopes if scope not in tried), None)
    return best


def _scopes(curing: Sequence[Function], others: Sequence[Function]) -> list[list[Function]]:
    """Choose what is taken with the curing functions: their neighbours, and then the rest too."""
    own = [function.file for function in curing]
    files = list(dict.fromkeys(own + [function.file for function in others]))
    neighbours = [function for function in others if function.file in own]
    further = [f for f in others if f.file in files[:_MOST_COMPANION_FILES] and f.file not in own]
    return [scope[:_MOST_COMPANIONS] for scope in (neighbours, neighbours + further)]


@dataclass(frozen=True)
class _Search:
    between: Between
    versions: Versions
    hosts: Sequence[OwnCode]  # the first that gives verdicts decides
    is_fix: bool

    def run(self) -> list[Candidate]:
        older, newer = self.between.older, self.between.newer
        gained = self._along(newer, older, in_newer=True)
        if is_proven(gained):
            return gained
        lost = self._along(older, newer, in_newer=False)
        if not is_proven(lost):
            return gained + lost
        if gained:  # main may have had the same change as the older branch, and then lost it
            return [*gained, replace(lost[0], proof=Proof.NOT_TRIED)]
        return self._reverted_by(lost[0].commit) + lost

    def _reverted_by(self, commit: Commit) -> list[Candidate]:
        """If only the older release's branch reverted a commit, the newer release still has it."""
        between = self.between
        undone = between.repository.commit_at_hand(commit.reverts) if commit.reverts else None
        if not undone or not undone.parents:
            return []
        if between.steps(undone.hash, between.newer, self.versions.paths):
            return []  # the newer release lacks it too
        found = self._along(undone.hash, undone.parents[0], in_newer=True)
        return found if is_proven(found) else []

    def _along(self, tip: str, other: str, in_newer: bool) -> list[Candidate]:
        """Search the commits that `tip` has and `other` lacks."""
        versions, ends_passing = self.versions, self.is_fix == in_newer
        every = self.between.steps(tip, other, versions.paths)
        if not (steps := list(self._changing(every))):
            return []
        states = [(steps[0].before, _label(steps[0], is_parent=True))]
        states += [(step.after, _label(step)) for step in steps]

        def have_turned(numbers: Sequence[int]) -> Iterator[bool | None]:
            with closing(versions.verdicts(states[number] for number in numbers)) as verdicts:
                yield from (
                    None if passes is None else passes == ends_passing for passes in verdicts
                )

        def has_turned(number: int) -> bool | None:
            return next(have_turned([number]))

        reverts = [number for number, step in enumerate(steps, 1) if step.commit.reverts]
        while has_turned(len(steps)) is not False:
            turn, unseen = last_turn(len(states), have_turned, reverts)
            number = turn[-1]
            if len(turn) > 1 or number == 0 or not has_turned(number):
                # The likeliest is next to the version that passes: any other may have the bug.
                left = [Candidate(steps[n - 1].commit, in_newer) for n in turn if n > 0]
                return left[::-1] if ends_passing else left
            step = steps[number - 1]
            passing, failing = step.commit.hash, step.parent
            passing, failing = (passing, failing) if ends_passing else (failing, passing)
            proofs = (host.prove(passing, failing) for host in self.hosts)
            proof = next((p for p in proofs if p is not Proof.UNCLEAR), Proof.UNCLEAR)
            if proof is not Proof.UNSOUND:
                unseen += number < len(steps) and not has_turned(len(steps))
                return [self._within(step, Candidate(step.commit, in_newer, proof, None, unseen))]
            versions.discount(step.after if ends_passing else step.before)
        return []

    def _changing(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Yield the steps that make a new version.

        Parsing each version of a busy file would take minutes. So the row is cut where the
        definitions' text changes, and a stretch is halved only if it does not end as it began.
        """
        while steps:
            kept = self.versions.count_keeping(steps[0].before, (step.after for step in steps))
            stretch, steps = steps[: kept or 1], steps[kept or 1 :]
            yield from self._halving(stretch)

    def _halving(self, steps: Sequence[Step]) -> Sequence[Step]:
        if self.versions.key(steps[0].before) == self.versions.key(steps[-1].after):
            return []
        middle = len(steps) // 2
        return [*self._halving(steps[:middle]), *self._halving(steps[middle:])] if middle else steps

    def _within(self, step: Step, whole: Candidate) -> Candidate:
        """Look into a merge, for the branch's own commit that turns the verdict."""
        branches = [parent for parent in step.commit.parents if parent != step.parent]
        for branch in branches if whole.proof is Proof.HOLDS else ():
            if is_proven(found := self._along(branch, step.parent, whole.in_newer)):
                brought_by = step.commit.pull_request if branch != step.commit.parents[0] else None
                return replace(
                    found[0],
                    merged_by=found[0].merged_by or brought_by,
                    unseen_later=found[0].unseen_later + whole.unseen_later,
                )
        return whole


def is_proven(found: Sequence[Candidate]) -> bool:
    return bool(found) and found[0].proof is Proof.HOLDS


def _label(step: Step, is_parent: bool = False) -> str:
    return f"commit {(step.parent if is_parent else step.commit.hash)[:10]}"
