"""The search for every pair of adjacent releases between which something changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Protocol

from packaging.version import Version

from torch_repro._common.versions import minor_of
from torch_repro._verdict.noise import Agreement, Contrast


class Tracker(Protocol):
    """What is tracked, and how to find it out."""

    def runs_on(self, release: Version) -> bool:
        """It is asked many times, and remembers."""

    def compare(self, before: Version, after: Version) -> Contrast: ...


@dataclass(frozen=True)
class Step:
    before: Version
    after: Version
    comparison: Contrast

    @property
    def is_change(self) -> bool:
        return self.comparison.verdict is Agreement.DIFFERENT


def landmarks(releases: Sequence[Version]) -> list[Version]:
    """The two ends, and the first of each minor release.

    The ends alone would miss a change that was later undone, as most regressions are.
    """
    firsts = [new for old, new in pairwise(releases) if minor_of(old) != minor_of(new)]
    return sorted({releases[0], *firsts, releases[-1]})


def find_steps(
    releases: Sequence[Version], start: Sequence[Version], tracker: Tracker, tolerance: float
) -> list[Step]:
    """Compare each release of `start` with the next, and bisect where they differ.

    The steps cover all that runs, oldest first. A change spans more than two releases only if
    those between do not run, or if it is gradual.
    """
    pairs = pairwise(_running(releases, start, tracker))
    steps = [step for pair in pairs for step in _bisect(*pair, releases, tracker)]
    if len(steps) > 1 and _may_add_up(steps, tolerance):
        first, last = steps[0].before, steps[-1].after
        overall = Step(first, last, tracker.compare(first, last))
        if overall.is_change:
            return [overall]
    return steps


def _running(
    releases: Sequence[Version], start: Sequence[Version], tracker: Tracker
) -> Iterator[Version]:
    """Those of `start` that run, and beyond the outermost of them, their neighbours that do."""
    index = None
    for release in filter(tracker.runs_on, start):
        if index is None:
            older = reversed(releases[: releases.index(release)])
            yield from sorted(takewhile(tracker.runs_on, older))
        index = releases.index(release)
        yield release
    if index is not None:
        yield from takewhile(tracker.runs_on, releases[index + 1 :])


def _bisect(
    before: Version, after: Version, releases: Sequence[Version], tracker: Tracker
) -> list[Step]:
    whole = Step(before, after, tracker.compare(before, after))
    if not whole.is_change:
        return [whole]
    between = [release for release in releases if before < release < after]
    # Most changes come with a minor release, so its predecessor is the likeliest to settle it.
    is_minor = minor_of(before) != minor_of(after)
    best = len(between) - 1 if is_minor else len(between) // 2
    nearest_first = sorted(between, key=lambda release: abs(between.index(release) - best))
    middle = next(filter(tracker.runs_on, nearest_first), None)
    if middle is None:
        return [whole]
    parts = _bisect(before, middle, releases, tracker) + _bisect(middle, after, releases, tracker)
    return parts if any(part.is_change for part in parts) else [whole]


def _may_add_up(steps: Sequence[Step], tolerance: float) -> bool:
    """Whether steps that are each too small to count could make a change together."""
    if any(step.is_change for step in steps):
        return False
    ratios = [ratio for step in steps if (ratio := step.comparison.ratio)]
    return len(ratios) < len(steps) or abs(math.log(math.prod(ratios))) > math.log1p(tolerance)
