"""Which release to run next. A pure function of the history: it keeps no state and does no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from packaging.version import Version

from harness.core.history import History
from harness.core.outcome import Ending
from harness.core.verdict import Kind, Verdict, remedy

OLDER, NEWER = -1, +1
COARSE = 4
"""A first look tries one minor release in this many."""
CRASH_TRIALS, FLAKY_CRASH_TRIALS = 3, 10


@dataclass(frozen=True)
class Step:
    release: Version
    purpose: str
    runs_left: int = 1
    """About how many runs its question still needs, this one included."""


def plan(history: History, exhaustive: bool = False) -> list[Step]:
    """The next run for each open question, the most urgent first. Empty when the search is over."""
    if history.hint and history.hint not in history.trials:
        return [Step(history.hint, "checking the hint", 7)]
    if exhaustive:
        untried = [r for r in reversed(history.releases) if r not in history.trials]
        steps = [Step(release, "running every release") for release in untried]
    elif _is_hopeless(history):
        return []
    else:
        steps = list(_older_pass(history))
        steps = steps or list(_boundaries(history) if history.reference else _scan(history))
    return steps or list(_repeats(history))


def _is_hopeless(history: History) -> bool:
    """Whether the newest release failed for a reason that every other would share."""
    newest = history.outcomes.get(history.releases[-1])
    return bool(newest and remedy(newest) and not history.ran and not history.suspects)


def _older_pass(history: History) -> Iterator[Step]:
    """A missing API that is sought counts as the bug once an older release has passed."""
    if history.suspects and (suspect := history.suspects[0]) != history.reference:
        older = [release for release in history.releases if release < suspect]
        for release in _landmarks(older, COARSE):
            if release not in history.trials and release not in history.inferred:
                yield Step(release, "looking for an older release that passes", 6)
                return


def _scan(history: History) -> Iterator[Step]:
    """Look for a failure from the newest release back, coarse before fine."""
    coarse = _landmarks(history.releases, COARSE)
    finer = [*_landmarks(history.releases, 2), *_landmarks(history.releases, 1)]
    for release in [*coarse, *finer, *reversed(history.releases)]:
        if release in history.trials or history.inferred.get(release) is Verdict.CANNOT_RUN:
            continue
        if history.ran or release in coarse or not _is_hemmed_in(history, release):
            yield Step(release, "looking for a failure", 8)
            return


def _landmarks(releases: Sequence[Version], stride: int) -> list[Version]:
    """The newest release, then the first of every `stride`-th minor, where regressions land."""
    firsts = [next(group) for _, group in groupby(releases, _minor)]
    return [*releases[-1:], *firsts[::-1][stride::stride], *firsts[:1]]


def _is_hemmed_in(history: History, release: Version) -> bool:
    """Whether the script started on both sides of a release and was stopped in the same way."""
    started = [r for r, o in history.outcomes.items() if o.ending is not Ending.NOT_STARTED]
    older, newer = [r for r in started if r < release], [r for r in started if r > release]
    return bool(older and newer) and history.alike(older[-1], newer[0])


def _boundaries(history: History) -> Iterator[Step]:
    """Both ends of each window, the reference's first, and the newest release that can run."""
    for stretch in sorted(history.bug_stretches, key=lambda s: history.reference not in s):
        origin = history.reference if history.reference in stretch else stretch[-1]
        assert origin
        yield from _walk(history, origin, NEWER, "looking for the fix")
        yield from _walk(history, origin, OLDER, "looking for the start")

    purpose = "checking the newest release that can run"
    newest = next(r for r in reversed(history.releases) if history.kinds.get(r) is not Kind.BLOCKED)
    if newest not in history.trials:
        yield Step(newest, purpose)
    elif history.kinds[newest] is Kind.MISSING_API and not history.matches(newest):
        yield from _walk(history, newest, OLDER, purpose, until=history.ran[-1])


def _walk(
    history: History, origin: Version, direction: int, purpose: str, until: Version | None = None
) -> Iterator[Step]:
    """Move away from `origin` up to the first pass, and yield the first run that is needed.

    Strides double as they leave the origin, since most windows are short and a plain binary
    search would jump over a fix into another window. Once a stride overshoots, it bisects.
    """
    known, gap = origin, list[Version]()
    for release in history.releases[history.releases.index(origin) :: direction][1:]:
        kind = history.kinds.get(release)
        if kind is None:
            gap.append(release)
        if kind is None or kind is Kind.BLOCKED:
            continue
        if gap and not history.alike(known, release):
            next_one = _stride(history, origin, known, gap) if known == origin else None
            yield Step(next_one or _split(known, gap, release), purpose, len(gap).bit_length())
            return
        if _stride(history, origin, known, gap):
            break
        if kind is Kind.PASSED or release == until:
            return
        if not history.matches(release):
            further = [r for r in history.ran if r != release and (r > release) == (direction > 0)]
            if kind is Kind.MISSING_API and not further:
                return
            if not history.alike(known, release):
                origin = release
        known, gap = release, []
    if gap:
        yield Step(_stride(history, origin, known, gap) or gap[-1], purpose, 2)


def _stride(
    history: History, origin: Version, known: Version, gap: list[Version]
) -> Version | None:
    """The release as many minors ahead of `known` as lie behind it; None if the gap is shorter."""
    if known == origin:
        return gap[0] if gap else None
    behind = len({_minor(r) for r in (origin, *history.between(origin, known), known)}) - 1
    ahead = _entries(known, gap)[max(behind, 1) - 1 :]
    return ahead[0] if ahead else None


def _split(known: Version, gap: list[Version], far: Version) -> Version:
    """Bisect by minor releases first, since most boundaries fall between two of them."""
    if entries := _entries(known, gap):
        return entries[(len(entries) - 1) // 2]
    return gap[-1] if _minor(far) != _minor(known) else gap[(len(gap) - 1) // 2]


def _entries(known: Version, gap: list[Version]) -> list[Version]:
    """The releases at which a walk from `known` enters another minor."""
    return [next(group) for minor, group in groupby(gap, _minor) if minor != _minor(known)]


def _minor(release: Version) -> tuple[int, int]:
    return release.major, release.minor


def _repeats(history: History) -> Iterator[Step]:
    """A crash may be luck, and so may a pass beside one: run both sides of its boundaries again."""
    flaky = any(len({run.passed for run in runs}) > 1 for runs in history.trials.values())
    wanted = FLAKY_CRASH_TRIALS if flaky else CRASH_TRIALS
    for window in history.windows:
        for good, bad in ((window.last_good, window.first_bad), (window.fixed_in, window.last_bad)):
            if history.outcomes[bad].ending is Ending.SIGNALLED:
                for release in filter(None, (good, bad)):
                    if (left := wanted - len(history.trials[release])) > 0:
                        yield Step(release, "repeating, since a crash may be luck", left)
