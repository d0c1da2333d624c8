"""A watcher that notes the time and the peak memory of a script's own work.

Loading torch, or any other installed module, is left out wherever it happens: releases differ
in what they import, and in how late.
"""

from __future__ import annotations

import os
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from time import perf_counter
from typing import Any, NamedTuple

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Usage(NamedTuple):
    wall_seconds: float
    queued_seconds: float  # for which the main thread was ready, and every core was taken
    cpu_seconds: float
    peak_bytes: float

    @classmethod
    def so_far(cls) -> Usage:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
        return cls(perf_counter(), queued_seconds(), sum(os.times()[:4]), peak)

    def without(self, other: Usage) -> Usage:
        return Usage(*(whole - part for whole, part in zip(self, other)))

    @property
    def seconds(self) -> float:
        """Without the wait for other programs. A wait for the script's own threads still counts."""
        on_all_cores = min(self.cpu_seconds / CORES, self.wall_seconds)
        return max(self.wall_seconds - self.queued_seconds, on_all_cores)


def queued_seconds() -> float:
    try:
        with open("/proc/self/schedstat") as counts:
            return int(counts.read().split()[1]) / 1e9
    except OSError:
        return 0.0


def is_installed(module: ModuleSpec) -> bool:
    path = module.origin or ""
    return path.startswith(STANDARD_LIBRARY) or "/site-packages/" in path


@contextmanager
def costing_imports(costs: list[Usage]) -> Iterator[None]:
    """Add the cost of each outermost import of an installed module to `costs`."""
    # Unlike __import__, this is called only for a module that is not loaded yet.
    machinery: Any = sys.modules["_frozen_importlib"]
    load, main_thread = machinery._load_unlocked, threading.get_ident()
    is_importing = False

    def load_and_cost(spec: ModuleSpec) -> object:
        nonlocal is_importing
        if is_importing or threading.get_ident() != main_thread or not is_installed(spec):
            return load(spec)
        is_importing, before = True, Usage.so_far()
        try:
            return load(spec)
        finally:
            is_importing = False
            costs.append(Usage.so_far().without(before))

    machinery._load_unlocked = load_and_cost
    try:
        yield
    finally:
        machinery._load_unlocked = load


def gpu_peak_bytes() -> int:
    cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
    return int(cuda.max_memory_allocated()) if getattr(cuda, "_initialized", False) else 0


@contextmanager
def watching(script: str, _: object, note: Callable[[dict[str, object]], None]) -> Iterator[None]:
    """launch.py waits for the GPU before the block ends, so its kernels are timed too."""
    process, left_out = os.getpid(), [Usage.so_far()]
    try:
        with costing_imports(left_out):
            yield
    finally:
        if os.getpid() == process:
            own = Usage.so_far()
            for cost in left_out:
                own = own.without(cost)
            note({"seconds": own.seconds, "bytes": own.peak_bytes, "gpu_bytes": gpu_peak_bytes()})
