"""Which release to run next. A pure function of the history: it keeps no state and does no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from packaging.version import Version

from harness.core.history import History
from harness.core.odds import Choice, Outlook, check_gap, find_edge, find_failure
from harness.core.outcome import Ending
from harness.core.verdict import Kind, Verdict, remedy
from harness.core.versions import minor_of

OLDER, NEWER = -1, +1
COARSE = 4
"""A first look tries one minor release in this many."""
CRASH_TRIALS, FLAKY_CRASH_TRIALS = 3, 10
_RATE_TRIALS = 20
_UNHINTED = 4
"""A hint tends to lie near its window's ends. Any other failure counts as this many minors in."""
_SPOT_MINORS = {OLDER: (1,), NEWER: (2, 3)}
_NEWEST = "checking the newest release that can run"


@dataclass(frozen=True)
class Step:
    release: Version
    purpose: str = field(compare=False)
    scout: bool = False
    """To be run on a small build, whose outcome is a sighting and never part of the history."""


def plan(history: History, exhaustive: bool = False, outlook: Outlook | None = None) -> list[Step]:
    """The runs that are wanted now, the most urgent first. Empty when the search is over.

    The outlook chooses among runs. Whatever it holds, each boundary is run on both sides.
    """
    outlook, newest = outlook or Outlook(), history.releases[-1]
    if history.hint and history.hint not in history.trials:
        steps = [Step(history.hint, "checking the hint")]
        return steps + [Step(newest, _NEWEST)] * (newest not in {history.hint, *history.trials})
    if unsettled := [r for r in history.passes if len(history.trials[r]) < history.sought.repeat]:
        return [Step(release, "repeating, since a pass may be luck") for release in unsettled]
    if exhaustive:
        untried = [r for r in reversed(history.releases) if r not in history.trials]
        steps = [Step(release, "running every release") for release in untried]
    elif _is_hopeless(history):
        return []
    elif steps := list(_older_pass(history, outlook)):
        steps += [Step(newest, _NEWEST)] * (newest not in history.trials)
    else:
        steps = list((_boundaries if history.reference else _scan)(history, outlook))
    return steps or list(_repeats(history))


def _steps(choice: Choice, purpose: str) -> Iterator[Step]:
    yield Step(choice.release, purpose, choice.scout)
    if choice.then:
        yield Step(choice.then, purpose)


def _is_hopeless(history: History) -> bool:
    """Whether the newest release failed for a reason that every other would share."""
    newest = history.outcomes.get(history.releases[-1])
    return bool(newest and remedy(newest) and not history.ran and not history.suspects)


def _older_pass(history: History, outlook: Outlook) -> Iterator[Step]:
    """A missing API that is sought counts as the bug once an older release has passed."""
    if history.suspects and (suspect := history.suspects[0]) != history.reference:
        older = [release for release in history.releases if release < suspect]
        for release in _landmarks(older):
            if release not in history.trials and release not in history.inferred:
                yield Step(release, "looking for an older release that passes")
                return


def _scan(history: History, outlook: Outlook) -> Iterator[Step]:
    """Look for a failure. Until the script has run somewhere, a coarse look is all that it gets."""
    purpose, coarse = "looking for a failure", _landmarks(history.releases)
    untried = [
        release
        for release in history.releases
        if release not in history.trials
        and history.inferred.get(release) is not Verdict.CANNOT_RUN
        and (history.ran or release in coarse or not _is_hemmed_in(history, release))
    ]
    if history.releases[-1] in untried:
        yield Step(history.releases[-1], purpose)
    elif untried:
        first_look = [] if history.ran else [release for release in untried if release in coarse]
        yield from _steps(find_failure(history, outlook, first_look or untried), purpose)


def _landmarks(releases: Sequence[Version]) -> list[Version]:
    """The newest release, then the first of every few minors, where regressions land."""
    firsts = [next(group) for _, group in groupby(releases, minor_of)]
    return [*releases[-1:], *firsts[::-1][COARSE::COARSE], *firsts[:1]]


def _is_hemmed_in(history: History, release: Version) -> bool:
    """Whether the script started on both sides of a release and was stopped in the same way."""
    started = [r for r, o in history.outcomes.items() if o.ending is not Ending.NOT_STARTED]
    older, newer = [r for r in started if r < release], [r for r in started if r > release]
    return bool(older and newer) and history.alike(older[-1], newer[0])


def _boundaries(history: History, outlook: Outlook) -> Iterator[Step]:
    """The newest release that can run, and both ends of each window, the reference's first."""
    newest = next(r for r in reversed(history.releases) if history.kinds.get(r) is not Kind.BLOCKED)
    checks = [Step(newest, _NEWEST)] * (newest not in history.trials)
    if history.kinds.get(newest) is Kind.MISSING_API and not history.matches(newest):
        checks += _walk(history, outlook, newest, OLDER, _NEWEST, until=history.ran[-1])
    yield from checks
    for stretch in sorted(history.bug_stretches, key=lambda s: history.reference not in s):
        origin = history.reference if history.reference in stretch else stretch[-1]
        assert origin
        yield from _walk(history, outlook, origin, OLDER, "looking for the start")
        if not checks:  # their result may show that there is no fix to look for
            yield from _walk(history, outlook, origin, NEWER, "looking for the fix")


def _walk(
    history: History,
    outlook: Outlook,
    origin: Version,
    direction: int,
    purpose: str,
    until: Version | None = None,
) -> Iterator[Step]:
    """Move away from `origin` up to the first pass, and yield the first run that is needed."""

    def narrow(*line: Version) -> Iterator[Step]:
        head_start = 0 if origin == history.hint or until else _UNHINTED
        behind = head_start + _minors_apart(history, origin, line[0])
        return _steps(find_edge(history, outlook, line, behind), purpose)

    known, gap = origin, list[Version]()
    for release in history.releases[history.releases.index(origin) :: direction][1:]:
        kind = history.kinds.get(release)
        if kind is None:
            gap.append(release)
        if kind is None or kind is Kind.BLOCKED:
            continue
        if gap and not history.alike(known, release):
            yield from narrow(known, *gap, release)
            return
        spots = _spots(history, known, gap, release) if origin == history.hint else []
        if check := check_gap(history, outlook, known, gap, spots):
            yield from _steps(check, purpose)
            return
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
        yield from narrow(known, *gap)


def _spots(history: History, known: Version, gap: list[Version], far: Version) -> list[Version]:
    """One of these is looked at before the gap between two failures is inferred.

    Most windows are short, so a failure far from the hint may belong to another window.
    """
    assert history.hint
    apart = {r: _minors_apart(history, history.hint, r) for r in (known, *gap, far)}
    wanted = _SPOT_MINORS[NEWER if far > known else OLDER]
    if far == history.releases[-1] and not apart[known]:  # it was run whatever lay between
        return [r for r in gap if apart[r] in wanted] or [r for r in gap if apart[r]]
    return [] if {apart[known], apart[far]} & {*wanted} else [r for r in gap if apart[r] in wanted]


def _minors_apart(history: History, one: Version, other: Version) -> int:
    return len(set(map(minor_of, (one, *history.between(one, other), other)))) - 1


def _repeats(history: History) -> Iterator[Step]:
    """Run both sides of a boundary again: to measure a flaky bug, and since a crash may be luck."""
    flaky = any(len({run.passed for run in runs}) > 1 for runs in history.runs.values())
    for_a_crash = FLAKY_CRASH_TRIALS if flaky else CRASH_TRIALS
    for window in history.windows:
        for good, bad in ((window.last_good, window.first_bad), (window.fixed_in, window.last_bad)):
            crashed = history.outcomes[bad].ending is Ending.SIGNALLED
            repeat = history.sought.repeat
            wanted = {good: repeat, bad: max(repeat, _RATE_TRIALS) if repeat > 1 else 1}
            for release in filter(None, wanted):
                if len(history.trials[release]) < max(wanted[release], for_a_crash * crashed):
                    yield Step(release, "repeating, since one run may be luck")
