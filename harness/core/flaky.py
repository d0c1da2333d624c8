"""How far a pass can be trusted when the bug does not show in every run."""

import math
from dataclasses import dataclass

from packaging.version import Version

from harness.core.history import NEWER, OLDER, History, Window

_ONE_WINDOW_ODDS = 20
"""How much more often a bug goes on than it is fixed and comes back."""


@dataclass(frozen=True)
class Rate:
    reproduced: int
    runs: int

    def chance_of_passing(self, runs: int) -> float:
        """That so many further runs all pass, over every true rate that fits what was seen."""
        passed = self.runs - self.reproduced
        return math.prod((passed + 1 + done) / (self.runs + 2 + done) for done in range(runs))


def failure_rate(history: History) -> Rate | None:
    """Over the releases that have the bug. None if nothing suggests that it is flaky."""
    bug = history.bug
    runs = [run for release in history.reproduced for run in history.runs[release]]
    passed = sum(run.passed for run in runs)
    if not runs or (not passed and bug.repeat == 1):
        return None
    if bug.has_signature:
        reproduced = sum(bug.accepts(run) for run in runs)
    else:
        reproduced = sum(bug.kind(run).is_failure for run in runs)
    return Rate(reproduced, reproduced + passed)


def false_pass_chances(history: History, window: Window) -> dict[Version, float]:
    """For the pass at each end of a flaky bug's window, the chance that the bug is there too."""
    rate = failure_rate(history)
    chances = {}
    for passing, direction in ((window.last_good, OLDER), (window.fixed_in, NEWER)):
        if rate and passing:
            chances[passing] = _false_pass_chance(history, rate, passing, direction)
    return chances


def _false_pass_chance(history: History, rate: Rate, passing: Version, direction: int) -> float:
    """The window might end at any release further out, each as likely as the next beforehand."""
    odds = 0.0
    passes = 0
    for release in (passing, *history.beyond(passing, direction)):
        if release in history.kinds and history.kinds[release].is_failure:
            if history.matches(release):
                odds += _ONE_WINDOW_ODDS * rate.chance_of_passing(passes)
            break
        passes += sum(run.passed for run in history.runs.get(release, ()))
        odds += rate.chance_of_passing(passes)
    return odds / (1 + odds)
