"""The operators that account for a change in a script's time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

_PREFIX = "aten::"  # the profiler of torch before 1.7 leaves it out
_SMALLEST_SHARE = 0.1
_MOST = 5


@dataclass(frozen=True)
class OperatorTime:
    """Seconds in the operator itself, without those that it calls."""

    name: str
    before: float
    after: float

    @property
    def change(self) -> float:
        return self.after - self.before

    @property
    def without_label(self) -> "OperatorTime":
        """The profiler also lists the blocks that a script labels, with any text that it likes."""
        return self if self.name.startswith("aten.") else replace(self, name="(outside aten)")


def account_for(
    change: float, before: Mapping[str, float], after: Mapping[str, float]
) -> list[OperatorTime]:
    """The largest changes, in seconds. Empty unless the profiles show half of the measured one."""
    if (sum(after.values()) - sum(before.values())) / change < 0.5:
        return []
    prefixed = {name for name in (*before, *after) if name.startswith(_PREFIX)}
    old, new = (_by_name(profile, prefixed) for profile in (before, after))
    times = [OperatorTime(name, old.get(name, 0), new.get(name, 0)) for name in {**old, **new}]
    times.sort(key=lambda time: abs(time.change), reverse=True)
    return [time for time in times[:_MOST] if abs(time.change / change) >= _SMALLEST_SHARE]


def _by_name(profile: Mapping[str, float], prefixed: set[str]) -> dict[str, float]:
    return {
        (_PREFIX + name if _PREFIX + name in prefixed else name).replace("::", "."): seconds
        for name, seconds in profile.items()
    }
