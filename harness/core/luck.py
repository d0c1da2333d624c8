"""How far a pass can be trusted when the bug does not show in every run."""

import math
from dataclasses import dataclass

from packaging.version import Version

from harness.core.history import History, Window
from harness.core.verdict import Kind

_ONE_WINDOW_ODDS = 20
"""How much more often a bug goes on than it is fixed and comes back."""


@dataclass(frozen=True)
class Rate:
    reproduced: int
    runs: int

    def chance_of_missing(self, runs: int) -> float:
        """That so many further runs all pass, over every true rate that fits what was seen."""
        passed = self.runs - self.reproduced
        return math.prod((passed + 1 + done) / (self.runs + 2 + done) for done in range(runs))


def rate_of(history: History) -> Rate | None:
    """Over the releases that have the bug. None if nothing suggests that it is flaky."""
    runs = [run for stretch in history.bug_groups for r in stretch for run in history.runs[r]]
    kinds = [history.sought.kind(run) for run in runs]
    passed = kinds.count(Kind.PASSED)
    reproduced = sum(
        kind in (Kind.FAILED, Kind.MISSING_API)
        and (not history.sought.is_strict or history.sought.accepts(run))
        for run, kind in zip(runs, kinds, strict=True)
    )
    flaky = runs and (passed or history.sought.repeat > 1)
    return Rate(reproduced, reproduced + passed) if flaky else None


def luck_of(history: History, window: Window) -> dict[Version, float]:
    """For the pass at each end of a flaky bug's window, the chance that it was luck."""
    rate, ends = rate_of(history), ((window.last_good, -1), (window.fixed_in, +1))
    return {end: _chance_of_luck(history, rate, end, way) for end, way in ends if rate and end}


def _chance_of_luck(history: History, rate: Rate, passing: Version, direction: int) -> float:
    """That the window really goes on through `passing`, the release beside one of its ends.

    It might end at any release further out, each as likely as the next before the runs there.
    """
    odds, passes = 0.0, 0
    for release in history.releases[history.releases.index(passing) :: direction]:
        if history.kinds.get(release) in (Kind.MISSING_API, Kind.FAILED):
            odds += _ONE_WINDOW_ODDS * rate.chance_of_missing(passes) * history.matches(release)
            break
        passes += sum(run.passed for run in history.runs.get(release, ()))
        odds += rate.chance_of_missing(passes)
    return odds / (1 + odds)
