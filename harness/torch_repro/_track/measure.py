"""Measure a script's time and memory on two releases, in fresh processes that take turns."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from torch_repro._common.text import format_size, join_nonempty
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.processes import processes
from torch_repro._runner.runner import Runner
from torch_repro._runner.watcher import Watcher
from torch_repro._track.printed import printed_number
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.noise import MOST_ROUNDS, TOLERANCE, Agreement, Contrast, compare_figures
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.summary import next_step

_METER = Watcher(Path(__file__).parent / "inside/measure.py")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_BRIEFEST_SECONDS = 0.05
# Smaller differences come from starting threads and paging in libraries, or from rounding.
_FLOOR_SECONDS, _FLOOR_BYTES, _FLOOR_GPU_BYTES = 0.01, 20_000_000, 1_000_000


class Reading(NamedTuple):
    value: float  # always above zero, so that ratios exist
    floor: float = 0  # a smaller difference does not count
    is_too_small: bool = False


@dataclass(frozen=True)
class Gauge:
    """Reads a run's time or memory, as the meter noted it or as the script printed it."""

    quantity: Literal["time", "memory"]
    number: re.Pattern[str] | None = None  # picks a printed figure, in place of the meter's
    tolerance: float = TOLERANCE

    def read(self, outcome: Outcome) -> Reading | None:
        """Return None if the run failed, or gave no figure."""
        if not outcome.passed:
            return None
        if self.number:
            return _read_printed(printed_number(outcome, self.number))
        if not outcome.watched:
            return None
        noted = _totals(outcome)
        if self.quantity == "time":
            seconds = max(noted["seconds"], 1e-6)
            return Reading(seconds, _FLOOR_SECONDS, seconds < _BRIEFEST_SECONDS)
        if noted["gpu_bytes"]:
            return Reading(noted["gpu_bytes"], _FLOOR_GPU_BYTES)
        if noted.get("has_unseen_children"):
            return None
        return Reading(max(noted["bytes"], 1e6), _FLOOR_BYTES)

    def is_crowded(self, outcome: Outcome) -> bool:
        """Whether other programs may have distorted the figure."""
        return self.quantity == "time" and any(n.get("is_crowded") for n in outcome.watched)

    def name(self, outcomes: Iterable[Outcome]) -> str:
        """Name the quantity. On a GPU, memory is that of the GPU."""
        on_gpu = any(note.get("gpu_bytes") for run in outcomes for note in run.watched)
        return "GPU memory" if self.quantity == "memory" and on_gpu else self.quantity

    def why_unusable(self, outcome: Outcome) -> str:
        if self.read(outcome):
            return ""
        if not outcome.passed:
            return outcome.headline
        if self.number:
            return "it printed no figure of zero or more that --number matches"
        if outcome.watched:
            return "it starts other processes, whose memory this system does not show"
        return "it left through os._exit or exec, before it could be measured"

    def compare(self, before: Sequence[Reading], after: Sequence[Reading]) -> Contrast:
        readings = [*before, *after]
        if all(reading.is_too_small for reading in readings):
            return self._too_small()
        old, new = ([reading.value for reading in side] for side in (before, after))
        return compare_figures(old, new, self.tolerance, max(r.floor for r in readings))

    def format(self, value: float) -> str:
        if self.number:
            return f"{value:.0f}" if value >= 1000 else f"{value:.3g}"
        if self.quantity == "memory":
            return format_size(value)
        return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.0f} ms"

    def _too_small(self) -> Contrast:
        if self.number:
            cause, step = "the figure is printed as zero", "Print more digits, or do more work."
        else:
            cause = f"the script's own work, under {_BRIEFEST_SECONDS} s, is too brief to time"
            step = "Repeat the work in a loop, for about a second."
        return Contrast(Agreement.UNKNOWN, cause=cause, next_step=step)


def _totals(outcome: Outcome) -> dict[str, float]:
    """Join the notes of inside/measure.py, of which a project's command has one for each process.

    Ranks run side by side, and their launcher would count their imports. Without ranks, the
    outermost processes are taken to run in turn, and each has measured its own children.
    """
    ranks = {p.rank: p.notes[-1] for p in reversed(processes(outcome)) if p.rank is not None}
    notes = list(ranks.values()) or [n for n in outcome.watched if not n.get("is_nested")]
    join_times, join_sizes = (max, sum) if ranks else (sum, max)
    sizes = ("bytes", "gpu_bytes", "has_unseen_children")
    totals = {name: join_sizes([0, *(note.get(name, 0) for note in notes)]) for name in sizes}
    return totals | {"seconds": join_times([0, *(note["seconds"] for note in notes)])}


def _read_printed(text: str | None) -> Reading | None:
    if text is None or not 0 <= float(text) < math.inf:
        return None
    if float(text):
        return Reading(float(text))
    # "0.00" is anything up to 0.005, and that bound keeps a ratio from being overstated.
    decimals = len(text.partition(".")[2])
    return Reading(0.5 / 10**decimals, is_too_small=True)


@dataclass(frozen=True)
class Measurement:
    runs: dict[EnvSpec, list[Outcome]]  # the runs in two environments, with "before" first
    on_one_thread: "Measurement | None" = None  # a repeat, for a change seen on a busy machine

    def readings(self, gauge: Gauge, spec: EnvSpec) -> list[Reading]:
        return [reading for run in self.runs[spec] if (reading := gauge.read(run))]

    def figures(self, gauge: Gauge) -> list[float | None]:
        """Return the medians, before and after."""
        values = ([reading.value for reading in self.readings(gauge, spec)] for spec in self.runs)
        return [median(each) if each else None for each in values]

    def compare(self, gauge: Gauge) -> Contrast:
        """A busy machine slows threads unevenly, so a change there must show on one thread too."""
        found = self._compare(gauge)
        if not self.needs_one_thread(gauge):
            return found
        again = self.on_one_thread.compare(gauge) if self.on_one_thread else None
        is_confirmed = again and again.verdict is Agreement.DIFFERENT
        if again and is_confirmed and ((again.ratio or 1) > 1) == ((found.ratio or 1) > 1):
            return replace(again, on_one_thread=True)
        cause = "other programs held up its threads, and one thread did not show the same change"
        return Contrast(Agreement.UNKNOWN, cause=cause, next_step="Try on a quiet machine.")

    def needs_one_thread(self, gauge: Gauge) -> bool:
        crowded = (median(map(gauge.is_crowded, runs)) for runs in self.runs.values())
        return any(crowded) and self._compare(gauge).verdict is Agreement.DIFFERENT

    def needs_more_runs(self, gauge: Gauge) -> bool:
        return self._compare(gauge).needs_more_runs

    def _compare(self, gauge: Gauge) -> Contrast:
        for spec, runs in self.runs.items():
            if unread := next((run for run in runs if not gauge.read(run)), None):
                return Contrast(
                    Agreement.UNKNOWN,
                    cause=f"a run on {spec.torch} gave no figure",
                    quote=gauge.why_unusable(unread),
                    next_step=next_step(unread),
                )
        before, after = (self.readings(gauge, spec) for spec in self.runs)
        return gauge.compare(before, after)


def measure(
    runners: Sequence[Runner], gauges: Sequence[Gauge], most_rounds: int = MOST_ROUNDS
) -> Measurement:
    """Add runs until each gauge has its answer. The caller must run nothing else meanwhile."""
    found = _take_turns(runners, gauges, most_rounds)
    if crowded := [gauge for gauge in gauges if found.needs_one_thread(gauge)]:
        single = [runner.with_env(_ONE_THREAD) for runner in runners]
        return replace(found, on_one_thread=_take_turns(single, crowded, most_rounds))
    return found


def measured_run(runner: Runner, label: str = "") -> Outcome:
    """Run once under the meter. A script that skipped its work is not counted as a pass."""
    with runner.session.progress.task(join_nonempty(", ", f"torch {runner.release}", label)):
        return Bug().read(runner.run(watcher=_METER, fresh=True))


def _take_turns(
    runners: Sequence[Runner], gauges: Sequence[Gauge], most_rounds: int
) -> Measurement:
    session, found = runners[0].session, Measurement({runner.spec: [] for runner in runners})
    with ExitStack() as in_use:
        for number in range(most_rounds):
            # Each goes first in turn, so that a machine that is warming up favours neither.
            for runner in reversed(runners) if number % 2 else runners:
                run, runs = measured_run(runner, f"run {number + 1}"), found.runs[runner.spec]
                if run.passed and not runs:
                    # Hold the environment, so that installing the other one cannot evict it.
                    spec = session.builds.apply(runner.spec)
                    in_use.enter_context(session.environment(spec, like=run))
                runs.append(run)
            if not any(map(found.needs_more_runs, gauges)):
                break
    return found
