"""Decide whether two sets of noisy figures differ, are the same, or cannot be told apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import fmean, median, pvariance
from typing import NamedTuple, Self

from torch_repro._common.text import join_nonempty
from torch_repro._verdict.privacy import LEFT_OUT

TOLERANCE = 0.2
FEWEST_ROUNDS, MOST_ROUNDS = 5, 40
CONFIDENCE = 0.95
"""The confidence of the interval that is shown. For "same", all of it is within the tolerance."""
_CONFIDENCE_IN_A_CHANGE = 0.999
"""This is stricter, since a search tests dozens of pairs, and each of them after every round."""
_TRIM = 0.2
TIMES = "\N{MULTIPLICATION SIGN}"


class Agreement(StrEnum):
    DIFFERENT = "different"
    SAME = "same"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Contrast:
    """How the output, time or memory of one release compares with that of another."""

    verdict: Agreement
    ratio: float | None = None  # the later figure divided by the earlier
    interval: tuple[float, float] | None = None
    cause: str = ""  # why the verdict is unknown, in this tool's own words
    quote: str = ""  # what a run printed or raised, which may be private
    next_step: str = ""
    needs_more_runs: bool = False
    on_one_thread: bool = False  # the machine was busy, so the ratio was measured on one thread

    def __str__(self) -> str:
        verdict = "cannot tell" if self.verdict is Agreement.UNKNOWN else self.verdict
        if not self.ratio or not self.interval:
            return verdict
        low, high = map(format_ratio, self.interval)
        return f"{verdict}, {self.size} ({CONFIDENCE:.0%} interval {low} to {high})"

    @property
    def reason(self) -> str:
        return join_nonempty(": ", self.cause, self.quote)

    @property
    def without_quote(self) -> Self:
        """Leave out a run's words, and the advice that was drawn from them."""
        return replace(self, quote=LEFT_OUT, next_step="") if self.quote else self

    @property
    def size(self) -> str:
        return format_ratio(self.ratio or 1) + " on one thread" * self.on_one_thread


def format_ratio(ratio: float) -> str:
    return f"{ratio:.0f}{TIMES}" if ratio >= 100 else f"{ratio:#.3g}{TIMES}"


def compare_figures(
    before: Sequence[float], after: Sequence[float], tolerance: float = TOLERANCE, floor: float = 0
) -> Contrast:
    """Apply Yuen's trimmed t-test, which resists outliers, to the logarithms of positive figures.

    A change needs a ratio beyond the tolerance, and high confidence that it is beyond half of it.
    A difference below `floor`, in the figures' own unit, never counts.
    """
    if min(len(before), len(after)) < FEWEST_ROUNDS:
        return Contrast(Agreement.UNKNOWN, cause="there were too few runs", needs_more_runs=True)
    old, new = _Sample.of(before), _Sample.of(after)
    shift = new.mean - old.mean
    margin = math.log1p(max(tolerance, floor / min(median(before), median(after))))
    shown, ratio = _half_interval(old, new, CONFIDENCE), math.exp(shift)
    interval = (math.exp(shift - shown), math.exp(shift + shown))
    if abs(shift) + shown <= margin:
        return Contrast(Agreement.SAME, ratio, interval)
    if abs(shift) > max(margin, margin / 2 + _half_interval(old, new, _CONFIDENCE_IN_A_CHANGE)):
        return Contrast(Agreement.DIFFERENT, ratio, interval)
    cause = f"after {len(before)} runs of each, the ratio may lie on either side of the tolerance"
    step = "Quieten the machine, give the script more work, or choose another --tolerance."
    return Contrast(Agreement.UNKNOWN, ratio, interval, cause, next_step=step, needs_more_runs=True)


class _Sample(NamedTuple):
    """The trimmed mean of some figures' logarithms, and how uncertain that mean is."""

    mean: float
    variance: float
    freedom: int  # the degrees of freedom

    @classmethod
    def of(cls, figures: Sequence[float]) -> Self:
        cut = int(_TRIM * len(figures))
        kept = sorted(map(math.log, figures))[cut : len(figures) - cut]
        winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
        squares = pvariance(winsorized) * len(winsorized)
        return cls(fmean(kept), squares / (len(kept) * (len(kept) - 1)), len(kept) - 1)


def _half_interval(old: _Sample, new: _Sample, confidence: float) -> float:
    """Return half the width of Welch's interval for the difference of two means."""
    from mpmath import fp

    if not (variance := old.variance + new.variance):
        return 0
    freedom = 1 / sum((sample.variance / variance) ** 2 / sample.freedom for sample in (old, new))

    def excess(t: float) -> float:
        """The incomplete beta function gives the chance that Student's t lies beyond ±t."""
        tails = fp.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)
        return math.log(tails / (1 - confidence))

    quantile: float = fp.findroot(excess, (2, 2.5))
    return quantile * math.sqrt(variance)
