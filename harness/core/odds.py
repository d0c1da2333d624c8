"""Which release tells the most for its cost. Odds decide the order of runs, never an answer."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from packaging.version import Version

from harness.core.history import History
from harness.core.outcome import Outcome
from harness.core.verdict import Kind
from harness.core.versions import minor_of

_PATCH_FIXES, _PATCH_BREAKS = 0.5, 0.1
"""How often a patch release ends a window, or starts one, for each minor release that does."""
_NEXT_FIXES, _OWN_BREAKS = 1 / 3, 1 / 2
"""The chance that the minor after a hint fixes its bug, and that the hint's own brought it."""
_SCOUT_ERRS = 0.02
_ENDLESS = 0.1
"""Few bugs reach the oldest release, since few scripts can run there."""


@dataclass(frozen=True)
class Outlook:
    """What a run would cost on each release, in any unit, and what scouts have seen."""

    cost: Callable[[Version], float] = lambda _: 1
    scout_cost: Callable[[Version], float] = lambda _: math.inf
    sightings: Mapping[Version, Outcome] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    release: Version
    scout: bool = False
    then: Version | None = None
    """The release that will probably be wanted next."""


def _hazard(one: Version, other: Version, minors_behind: int) -> float:
    """The chance that a window ends between two neighbours. Most are short, and a few very long."""
    patch, first = (_PATCH_FIXES, _NEXT_FIXES) if other > one else (_PATCH_BREAKS, _OWN_BREAKS)
    at_a_minor = 1 / (5 + minors_behind / 2) if minors_behind else first
    return at_a_minor * (patch if minor_of(one) == minor_of(other) else 1)


def _endings(line: Sequence[Version], minors_behind: int) -> Iterator[float]:
    """For each release of a line, the chance that a window which holds the first ends with it."""
    lasting = 1.0
    for one, other in pairwise(line):
        yield (ending := lasting * _hazard(one, other, minors_behind))
        lasting -= ending
        minors_behind += minor_of(one) != minor_of(other)
    yield lasting


def find_edge(
    history: History, outlook: Outlook, line: Sequence[Version], minors_behind: int
) -> Choice:
    """The best run for finding how far the releases of `line` behave like its first.

    The others are untried, except that the last may be known to differ.
    """
    odds = list(_endings(line, minors_behind))
    if line[-1] in history.trials:
        odds[-1] = 0
    elif history.matches(line[0]):
        odds[-1] *= _ENDLESS
    for place, release in enumerate(line):
        if (alike := _sighted_alike(history, outlook, line[0], release)) is not None:
            odds = [p if (i >= place) == alike else p * _SCOUT_ERRS for i, p in enumerate(odds)]
    total = sum(odds)
    odds = [p / total for p in odds]
    ended = [0.0, *accumulate(odds)]
    untried = [place for place, release in enumerate(line) if release not in history.trials]

    def waste(place: int) -> float:
        """Both sides of the edge must be run in the end, so those cost nothing extra."""
        return outlook.cost(line[place]) * (1.001 - odds[place - 1] - odds[place])

    def worth(place: int, cost: float) -> float:
        return _bits(ended[place]) / cost

    best = max(untried, key=lambda place: worth(place, waste(place)))
    if unseen := [place for place in untried if line[place] not in outlook.sightings]:
        scout = max(unseen, key=lambda place: worth(place, outlook.scout_cost(line[place])))
        if worth(scout, outlook.scout_cost(line[scout])) > worth(best, waste(best)):
            return Choice(line[scout], scout=True)
    partners = [place for place in (best - 1, best + 1) if odds[min(place, best)] > 0.7]
    return Choice(line[best], then=next((line[p] for p in partners if p in untried), None))


def check_gap(
    history: History,
    outlook: Outlook,
    known: Version,
    gap: Sequence[Version],
    spots: Sequence[Version],
) -> Choice | None:
    """The run, if any, that must come before a gap is taken to behave like `known`."""
    for release in gap:
        if _sighted_alike(history, outlook, known, release) is False:
            return Choice(release)
    if not spots or any(_sighted_alike(history, outlook, known, spot) for spot in spots):
        return None
    real = min((r for r in spots if minor_of(r) == minor_of(spots[0])), key=outlook.cost)
    unseen = [spot for spot in spots if spot not in outlook.sightings]
    scout = min(unseen, key=outlook.scout_cost, default=None)
    if scout and outlook.scout_cost(scout) < outlook.cost(real):
        return Choice(scout, scout=True)
    return Choice(real)


def _sighted_alike(
    history: History, outlook: Outlook, known: Version, release: Version
) -> bool | None:
    """None if no scout has told anything of an untried release."""
    if release in history.trials or release not in outlook.sightings:
        return None
    supposed = history.record(release, outlook.sightings[release])
    return None if supposed.kinds[release] is Kind.BLOCKED else supposed.alike(known, release)


def _bits(chance: float) -> float:
    return -sum(p * math.log2(p) for p in (chance, 1 - chance) if p > 0)


def find_failure(history: History, outlook: Outlook, untried: Sequence[Version]) -> Choice:
    """The run that is likeliest, for its cost, to land in a window of which nothing is known."""
    seen = History(
        history.releases, history.sought, None, {r: [o] for r, o in outlook.sightings.items()}
    )
    sighted = seen.kinds
    for release in seen.suspects:
        if release in untried and sighted[release] is Kind.FAILED:
            return Choice(release)

    releases = history.releases
    odds = dict.fromkeys(untried, 0.0)
    for start, first in enumerate(releases):
        weight = 1 + 2 * start / len(releases)  # people bring recent bugs more often
        if start and minor_of(releases[start - 1]) == minor_of(first):
            weight *= _PATCH_BREAKS
        window = []
        for release, ending in zip(releases[start:], _endings(releases[start:], 1), strict=True):
            if history.kinds.get(release, Kind.BLOCKED) is not Kind.BLOCKED:
                break
            if sighted.get(release, Kind.BLOCKED) is not Kind.BLOCKED:
                weight *= _SCOUT_ERRS
            window.append((release, weight * ending))
        reaching = 0.0
        for release, chance in reversed(window):
            reaching += chance
            if release in odds:
                odds[release] += reaching

    choices = {Choice(release): odds[release] / outlook.cost(release) for release in untried}
    for release in untried:
        if release not in sighted:
            choices[Choice(release, scout=True)] = odds[release] / outlook.scout_cost(release)
    return max(choices, key=choices.__getitem__)
