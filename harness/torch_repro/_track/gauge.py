"""A run's time or memory, as we measured it or as the script printed it."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch_repro._common.text import format_size
from torch_repro._track.printed import printed_number
from torch_repro._verdict.noise import TOLERANCE, Agreement, Contrast, compare_figures
from torch_repro._verdict.outcome import Outcome

BRIEFEST_SECONDS = 0.05
# Smaller differences come from starting threads and paging in libraries, or from rounding.
_FLOOR_SECONDS, _FLOOR_BYTES, _FLOOR_GPU_BYTES = 0.01, 20_000_000, 1_000_000


class Reading(NamedTuple):
    value: float  # above zero, so that it has a ratio
    floor: float = 0  # a smaller difference is none
    is_too_small: bool = False


@dataclass(frozen=True)
class Gauge:
    quantity: Literal["time", "memory"]
    number: re.Pattern[str] | None = None  # picks a printed figure, in place of our own
    tolerance: float = TOLERANCE

    def read(self, outcome: Outcome) -> Reading | None:
        """None if the run failed, or gave no figure."""
        if not outcome.passed:
            return None
        if self.number:
            return _read_printed(printed_number(outcome, self.number))
        if not outcome.watched:
            return None
        noted = outcome.watched[-1]  # see inside/measure.py
        if self.quantity == "time":
            seconds = max(noted["seconds"], 1e-6)
            return Reading(seconds, _FLOOR_SECONDS, seconds < BRIEFEST_SECONDS)
        if noted["gpu_bytes"]:
            return Reading(noted["gpu_bytes"], _FLOOR_GPU_BYTES)
        if noted.get("has_unseen_children"):
            return None
        return Reading(max(noted["bytes"], 1e6), _FLOOR_BYTES)

    def is_crowded(self, outcome: Outcome) -> bool:
        """Whether other programs may have distorted the figure."""
        return self.quantity == "time" and any(n.get("is_crowded") for n in outcome.watched)

    def name(self, outcomes: Iterable[Outcome]) -> str:
        """What the figures of these runs are of."""
        on_gpu = any(note.get("gpu_bytes") for run in outcomes for note in run.watched)
        return "GPU memory" if self.quantity == "memory" and on_gpu else self.quantity

    def why_unread(self, outcome: Outcome) -> str:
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
            reason, step = "the figure is printed as zero", "Print more digits, or do more work."
        else:
            reason = f"the script's own work, under {BRIEFEST_SECONDS} s, is too brief to time"
            step = "Repeat the work in a loop, for about a second."
        return Contrast(Agreement.UNKNOWN, reason=reason, next_step=step)


def _read_printed(text: str | None) -> Reading | None:
    if text is None or not 0 <= float(text) < math.inf:
        return None
    if float(text):
        return Reading(float(text))
    # "0.00" is anything up to 0.005, and that bound keeps a ratio from being overstated.
    decimals = len(text.partition(".")[2])
    return Reading(0.5 / 10**decimals, is_too_small=True)
