"""Which release tells the most for its cost. Odds decide the order of runs, never an answer."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

from packaging.version import Version

from harness.core.history import History
from harness.core.versions import minor_of

Cost = Callable[[Version], float]
"""What a run on a release would cost, in any unit."""

# How often a patch release fixes a bug, or brings one, for each minor release that does.
_PATCH_FIXES = 0.5
_PATCH_BREAKS = 0.1
# The chance that the minor release after a hint fixes its bug, and that the hint's own brought it.
_NEXT_MINOR_FIXES = 1 / 3
_SAME_MINOR_BREAKS = 1 / 2
# Few bugs reach the oldest release, since few scripts can run there.
_NO_BOUNDARY = 0.1
_LIKELY = 0.7


def find_boundary(
    history: History, cost: Cost, releases: Sequence[Version], minors_so_far: int
) -> list[Version]:
    """The best run for finding how many of `releases` behave like the first.

    The rest are untried, except that the last may be known to differ. If the boundary probably
    lies next to the best run, the release on its other side is returned too.
    """
    odds = _end_odds(releases, minors_so_far)
    if releases[-1] in history.trials:
        odds[-1] = 0
    elif history.matches(releases[0]):
        odds[-1] *= _NO_BOUNDARY
    total = sum(odds)
    odds = [chance / total for chance in odds]
    ended_before = [0.0, *accumulate(odds)]

    def bits_per_cost(index: int) -> float:
        # Both sides of the boundary must be run in the end, so those cost nothing extra.
        not_at_boundary = 1.001 - odds[index - 1] - odds[index]
        return _entropy(ended_before[index]) / (cost(releases[index]) * not_at_boundary)

    untried = [index for index, release in enumerate(releases) if release not in history.trials]
    best = max(untried, key=bits_per_cost)
    for neighbour in (best - 1, best + 1):
        if neighbour in untried and odds[min(neighbour, best)] > _LIKELY:
            return [releases[best], releases[neighbour]]
    return [releases[best]]


def find_failure(history: History, cost: Cost, untried: Sequence[Version]) -> Version:
    """The run that is likeliest, for its cost, to land in a window of which nothing is known."""
    releases = history.releases
    informative = set(history.informative)
    odds = dict.fromkeys(releases, 0.0)
    for start, first in enumerate(releases):
        starts_here = 1 + 2 * start / len(releases)  # people bring recent bugs more often
        if start > 0 and minor_of(releases[start - 1]) == minor_of(first):
            starts_here *= _PATCH_BREAKS

        possible_ends = []
        for release, chance in zip(releases[start:], _end_odds(releases[start:], 1), strict=True):
            if release in informative:
                break
            possible_ends.append((release, starts_here * chance))

        reaches_here = 0.0
        for release, chance in reversed(possible_ends):
            reaches_here += chance
            odds[release] += reaches_here
    return max(untried, key=lambda release: odds[release] / cost(release))


def _end_odds(releases: Sequence[Version], minors_so_far: int) -> list[float]:
    """For each release, the chance that a window which holds the first one ends with it."""
    odds = []
    still_open = 1.0
    for release, following in pairwise(releases):
        going_forward = following > release
        if minors_so_far:
            hazard = 1 / (5 + minors_so_far / 2)  # most windows are short, and a few very long
        else:
            hazard = _NEXT_MINOR_FIXES if going_forward else _SAME_MINOR_BREAKS
        if minor_of(release) == minor_of(following):
            hazard *= _PATCH_FIXES if going_forward else _PATCH_BREAKS
        else:
            minors_so_far += 1
        odds.append(still_open * hazard)
        still_open -= odds[-1]
    return [*odds, still_open]


def _entropy(chance: float) -> float:
    return -sum(p * math.log2(p) for p in (chance, 1 - chance) if p > 0)
