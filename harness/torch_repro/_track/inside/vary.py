"""A watcher that changes a run's circumstances, to show what in its output depends on them.

With the setting `fast_clock`, Python's clocks go faster. With `seed`, the global generators of
torch, NumPy and `random` start from that number.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..._runner.inside.seeds import seed_all

SPEED = 3
CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")


class FastClock:
    """It is no function, since a class that holds a function would bind it as a method."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock, self.start = clock, clock()

    def __call__(self) -> float:
        return self.start + SPEED * (self.clock() - self.start)


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    if "seed" in settings:
        seed_all(settings["seed"])
    if settings.get("fast_clock"):
        for name in (*CLOCKS, *(f"{clock}_ns" for clock in CLOCKS)):
            if hasattr(time, name):
                setattr(time, name, FastClock(getattr(time, name)))
    yield
    cudnn = getattr(sys.modules.get("torch.backends.cudnn"), "__cudnn_version", None)
    if cudnn:  # the script may have printed it, and no package has that number as its version
        note({"versions": {"cudnn": str(cudnn)}})
