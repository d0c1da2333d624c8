"""Whether two sets of noisy figures differ, are the same, or cannot be told apart."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median

TOLERANCE = 0.2
FEWEST_ROUNDS, MOST_ROUNDS = 5, 40
CONFIDENCE = 0.95
"""Of the interval that is shown, which must lie within the tolerance for "same"."""
_CONFIDENCE_IN_A_CHANGE = 0.999
"""A search tests dozens of pairs, each after every round, and none may pass by luck."""
_TRIM = 0.2
TIMES = "\N{MULTIPLICATION SIGN}"


class Likeness(StrEnum):
    DIFFERENT = "different"
    SAME = "same"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Comparison:
    verdict: Likeness
    ratio: float | None = None  # after over before
    interval: tuple[float, float] | None = None
    reason: str = ""  # why it is unknown, in our words up to a colon, and then in the run's
    next_step: str = ""
    needs_more_runs: bool = False
    on_one_thread: bool = False  # since the machine was busy

    def __str__(self) -> str:
        verdict = "cannot tell" if self.verdict is Likeness.UNKNOWN else self.verdict
        if not self.ratio or not self.interval:
            return verdict
        low, high = map(format_ratio, self.interval)
        return f"{verdict}, {self.size} ({CONFIDENCE:.0%} interval {low} to {high})"

    @property
    def size(self) -> str:
        return format_ratio(self.ratio or 1) + " on one thread" * self.on_one_thread


def format_ratio(ratio: float) -> str:
    return f"{ratio:.0f}{TIMES}" if ratio >= 100 else f"{ratio:#.3g}{TIMES}"


def compare_figures(
    before: Sequence[float], after: Sequence[float], tolerance: float = TOLERANCE, floor: float = 0
) -> Comparison:
    """Yuen's trimmed t-test on the logarithms of positive figures, so that outliers do no harm.

    A change has a ratio beyond the tolerance, and is surely more than half of that. A difference
    below `floor`, in the figures' own unit, is none whatever its ratio.
    """
    from scipy.stats import trim_mean, ttest_ind  # it takes a second to import

    if min(len(before), len(after)) < FEWEST_ROUNDS:
        return Comparison(Likeness.UNKNOWN, reason="there were too few runs", needs_more_runs=True)
    old, new = list(map(math.log, before)), list(map(math.log, after))
    shift = float(trim_mean(new, _TRIM) - trim_mean(old, _TRIM))
    with warnings.catch_warnings(action="ignore"):  # of figures that never vary
        test = ttest_ind(new, old, equal_var=False, trim=_TRIM)

    def error(confidence: float) -> float:
        low, high = test.confidence_interval(confidence)
        return float(high - low) / 2 if high > low else 0

    margin = math.log1p(max(tolerance, floor / min(median(before), median(after))))
    shown, ratio = error(CONFIDENCE), math.exp(shift)
    interval = (math.exp(shift - shown), math.exp(shift + shown))
    if abs(shift) + shown <= margin:
        return Comparison(Likeness.SAME, ratio, interval)
    if abs(shift) > margin and abs(shift) - error(_CONFIDENCE_IN_A_CHANGE) > margin / 2:
        return Comparison(Likeness.DIFFERENT, ratio, interval)
    reason = f"after {len(before)} runs of each, the ratio may lie on either side of the tolerance"
    step = "Quieten the machine, give the script more work, or choose another --tolerance."
    return Comparison(Likeness.UNKNOWN, ratio, interval, reason, step, needs_more_runs=True)
