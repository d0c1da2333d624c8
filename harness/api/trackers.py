"""How a script's output, time or memory is found on a release, and compared across two."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from statistics import median

from packaging.version import Version

from harness.api.measure import measure, measured_run
from harness.backends.base import Job
from harness.core.errors import ReproError
from harness.core.gauge import Gauge
from harness.core.noise import Comparison, Likeness
from harness.core.outcome import Outcome
from harness.core.printed import (
    ChangedLine,
    changed_lines,
    how_to_steady,
    is_cut_short,
    printed_number,
    same_number,
)
from harness.core.repro import Repro
from harness.core.text import shorten
from harness.session import Session

_TRIALS = 3
"""The runs that must agree on each side of a change in output, unless --repeat asks for more."""


@dataclass
class _Tracker(ABC):
    session: Session
    repro: Repro
    first_runs: dict[Version, Outcome] = field(default_factory=dict, init=False)
    skipped: dict[Version, str] = field(default_factory=dict, init=False)  # and why

    def runs_on(self, release: Version) -> bool:
        if release not in self.first_runs:
            with self.session.progress.task(f"torch {release}"):
                outcome = self.first_runs[release] = self._first_run(release)
            if reason := self._why_useless(outcome):
                self.skipped[release] = reason
                self.session.progress.finish(f"torch {release}: {reason}")
        return release not in self.skipped

    def compare(self, before: Version, after: Version) -> Comparison:
        found = self._compare(before, after)
        self.session.progress.finish(f"{before} → {after}: {found}")
        return found

    @abstractmethod
    def _first_run(self, release: Version) -> Outcome: ...

    @abstractmethod
    def _why_useless(self, outcome: Outcome) -> str: ...

    @abstractmethod
    def _compare(self, before: Version, after: Version) -> Comparison: ...


@dataclass
class OutputTracker(_Tracker):
    number: re.Pattern[str] | None  # picks the one figure that is compared
    tolerance: float | None
    _steady: set[Version] = field(default_factory=set, init=False)

    def changed_lines(self, before: Version, after: Version) -> list[ChangedLine]:
        return self._differences(self.first_runs[before], self.first_runs[after])

    def figure(self, release: Version) -> float | None:
        text = printed_number(self.first_runs[release], self.number) if self.number else None
        return float(text) if text and math.isfinite(float(text)) else None

    def format(self, value: float) -> str:
        return f"{value:.10g}"

    def _first_run(self, release: Version) -> Outcome:
        return self._run(release, trial=0)

    def _why_useless(self, outcome: Outcome) -> str:
        if not outcome.passed:
            return outcome.headline
        if self.number and not printed_number(outcome, self.number):
            return "it printed no figure that --number matches"
        if not self.number and is_cut_short(outcome):
            return "it printed more than is kept, so print less or pick a figure with --number"
        return ""

    def _compare(self, before: Version, after: Version) -> Comparison:
        if not self._steady:
            self._require_steady(before)
        if not self.changed_lines(before, after):
            return Comparison(Likeness.SAME)
        self._require_steady(before)
        self._require_steady(after)
        return Comparison(Likeness.DIFFERENT)

    def _require_steady(self, release: Version) -> None:
        if release in self._steady:
            return
        for trial in range(1, max(_TRIALS, self.repro.bug.repeat)):
            with self.session.progress.task(f"torch {release}, run {trial + 1}"):
                again = self._run(release, trial)
            if reason := self._why_useless(again):
                cause = f"{self.repro.name} ran on torch {release}, but not every time: {reason}"
                raise ReproError(cause, "Try again, or leave that release out with --releases.")
            if varying := self._differences(self.first_runs[release], again):
                one, other = (shorten(line or "", 80) for line in varying[0])
                cause = f"The output varies from run to run on torch {release}"
                raise ReproError(
                    f"{cause}: {one!r}, and then {other!r}.", how_to_steady(self.repro.source)
                )
        self._steady.add(release)

    def _differences(self, one: Outcome, other: Outcome) -> list[ChangedLine]:
        if not self.number:
            return changed_lines(one, other, self.tolerance)
        old, new = printed_number(one, self.number), printed_number(other, self.number)
        return (
            [] if old and new and same_number(old, new, self.tolerance) else [ChangedLine(old, new)]
        )

    def _run(self, release: Version, trial: int) -> Outcome:
        spec = self.session.spec(release, self.repro.needs)
        return self.session.run(Job(self.repro, spec, self.session.limits, trial))


@dataclass
class FigureTracker(_Tracker):
    """A release's first run installs it and warms the disk's cache, and so is not counted."""

    gauge: Gauge
    values: dict[Version, list[float]] = field(default_factory=dict, init=False)

    @property
    def number(self) -> re.Pattern[str] | None:
        return self.gauge.number

    @property
    def margin(self) -> str:
        """The largest difference that is no change, in words."""
        readings = (self.gauge.read(run) for run in self.first_runs.values())
        floor = max(reading.floor for reading in readings if reading)
        share = f"{100 * self.gauge.tolerance:.3g}%"
        smallest = min(map(median, filter(None, self.values.values())))
        return (
            f"{share} or {self.format(floor)}" if floor > smallest * self.gauge.tolerance else share
        )

    def figure(self, release: Version) -> float | None:
        return median(values) if (values := self.values.get(release)) else None

    def format(self, value: float) -> str:
        return self.gauge.format(value)

    def _first_run(self, release: Version) -> Outcome:
        return measured_run(self.session, self.repro, release)

    def _why_useless(self, outcome: Outcome) -> str:
        return "" if self.gauge.read(outcome) else self.gauge.why_unread(outcome)

    def _compare(self, before: Version, after: Version) -> Comparison:
        measured = measure(self.session, self.repro, (before, after), [self.gauge])
        for release in (before, after):
            values = [reading.value for reading in measured.readings(self.gauge, release)]
            self.values.setdefault(release, []).extend(values)
        return measured.compare(self.gauge)
