"""How a script's output, time or memory is found on a release, and compared across two."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from statistics import median

from packaging.version import Version

from torch_repro._common.errors import ReproError
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._track.gauge import Gauge
from torch_repro._track.measure import measure, measured_run
from torch_repro._track.outputs import OutputDiff, Outputs
from torch_repro._track.printed import Why, printed_number
from torch_repro._verdict.noise import Contrast
from torch_repro._verdict.outcome import Outcome


@dataclass
class _Tracker(ABC):
    session: Session
    repro: Repro
    specs: dict[Version, EnvSpec] = field(default_factory=dict, init=False)
    first_runs: dict[Version, Outcome] = field(default_factory=dict, init=False)
    skipped: dict[Version, str] = field(default_factory=dict, init=False)  # and why

    def runs_on(self, release: Version) -> bool:
        if release not in self.first_runs:
            spec = self.specs[release] = self.session.spec(release, self.repro.needs)
            outcome = self.first_runs[release] = self._first_run(spec)
            if reason := self._why_useless(outcome):
                self.skipped[release] = reason
                self.session.progress.finish(f"torch {release}: {reason}")
        return release not in self.skipped

    def compare(self, before: Version, after: Version) -> Contrast:
        found = self._compare(before, after)
        self.session.progress.finish(f"{before} → {after}: {found}")
        return found

    @abstractmethod
    def compare_specs(self, before: EnvSpec, after: EnvSpec) -> Contrast:
        """For environments other than the releases' own. It adds nothing to the answer."""

    @abstractmethod
    def _first_run(self, spec: EnvSpec) -> Outcome: ...

    @abstractmethod
    def _why_useless(self, outcome: Outcome) -> str: ...

    @abstractmethod
    def _compare(self, before: Version, after: Version) -> Contrast: ...


@dataclass
class OutputTracker(_Tracker):
    outputs: Outputs
    diffs: dict[tuple[Version, Version], OutputDiff] = field(default_factory=dict, init=False)

    @property
    def number(self) -> re.Pattern[str] | None:
        return self.outputs.number

    def look_alike(self, one: Version, other: Version) -> bool:
        """By the runs so far."""
        found = self.outputs.differences(self.specs[one], self.specs[other])
        return all(why is not Why.CHANGED for _, why in found)

    def figure(self, release: Version) -> float | None:
        text = printed_number(self.first_runs[release], self.number) if self.number else None
        return float(text) if text and math.isfinite(float(text)) else None

    def format(self, value: float) -> str:
        return f"{value:.10g}"

    def compare_specs(self, before: EnvSpec, after: EnvSpec) -> Contrast:
        return self.outputs.compare(before, after).comparison

    def _first_run(self, spec: EnvSpec) -> Outcome:
        return self.outputs.first_run(spec)

    def _why_useless(self, outcome: Outcome) -> str:
        return self.outputs.why_useless(outcome)

    def _compare(self, before: Version, after: Version) -> Contrast:
        diff = self.outputs.compare(self.specs[before], self.specs[after])
        if diff.is_all_noise:
            cause = f"The output cannot be compared, since {diff.comparison.reason}."
            raise ReproError(cause, diff.comparison.next_step)
        self.diffs[before, after] = diff
        return diff.comparison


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

    def compare_specs(self, before: EnvSpec, after: EnvSpec) -> Contrast:
        return measure(self.session, self.repro, (before, after), [self.gauge]).compare(self.gauge)

    def _first_run(self, spec: EnvSpec) -> Outcome:
        with self.session.progress.task(f"torch {spec.torch}"):
            return measured_run(self.session, self.repro, spec)

    def _why_useless(self, outcome: Outcome) -> str:
        return "" if self.gauge.read(outcome) else self.gauge.why_unread(outcome)

    def _compare(self, before: Version, after: Version) -> Contrast:
        specs = self.specs[before], self.specs[after]
        measured = measure(self.session, self.repro, specs, [self.gauge])
        for spec in specs:
            values = [reading.value for reading in measured.readings(self.gauge, spec)]
            self.values.setdefault(spec.torch, []).extend(values)
        return measured.compare(self.gauge)
