"""A watcher that notes the time and the peak memory of a script's own work.

Loading torch, or any other installed module, is left out wherever it happens: releases differ
in what they import, and in how late. So is starting CUDA.
"""

from __future__ import annotations

import os
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib.machinery import ModuleSpec
from time import perf_counter, process_time
from typing import Any, NamedTuple

from . import children

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
IS_METERED = "TORCH_REPRO_METERED"
RESETS = (
    "reset_peak_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
)


class Usage(NamedTuple):
    wall_seconds: float
    queued_seconds: float  # the time that the main thread waited for a free core
    cpu_seconds: float
    threads_seconds: float  # the CPU time of all threads but the main one
    peak_bytes: float
    childrens_faults: float

    @classmethod
    def so_far(cls) -> Usage:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * children.RSS_UNIT
        cpu, threads = sum(os.times()[:4]), process_time() - children.thread_time()
        return cls(perf_counter(), queued_seconds(), cpu, threads, peak, children.faults_of_ended())

    def without(self, other: Usage) -> Usage:
        return Usage(*(whole - part for whole, part in zip(self, other)))

    @property
    def seconds(self) -> float:
        """Leave out the wait for other programs, but count a wait for the script's own threads."""
        on_all_cores = min(self.cpu_seconds / CORES, self.wall_seconds)
        return max(self.wall_seconds - self.queued_seconds, on_all_cores)

    def is_crowded(self, sampling_seconds: float) -> bool:
        """Whether other programs held up several threads, which then also wait for each other."""
        has_threads = self.threads_seconds - sampling_seconds > max(0.05, 0.1 * self.seconds)
        return has_threads and self.seconds < 0.75 * self.wall_seconds


def queued_seconds() -> float:
    try:
        with open("/proc/self/schedstat") as counts:
            return int(counts.read().split()[1]) / 1e9
    except OSError:
        return 0.0


def is_installed(module: ModuleSpec) -> bool:
    path = module.origin or ""
    return path.startswith(STANDARD_LIBRARY) or "/site-packages/" in path


class Meter:
    def __init__(self) -> None:
        self.left_out = [Usage.so_far()]
        self.main_thread = threading.get_ident()
        self.is_leaving_out = False
        self.gpu_bytes = 0

    @property
    def own(self) -> Usage:
        usage = Usage.so_far()
        for cost in self.left_out:
            usage = usage.without(cost)
        return usage

    @contextmanager
    def leaving_out(self) -> Iterator[None]:
        if self.is_leaving_out or threading.get_ident() != self.main_thread:
            yield
            return
        self.is_leaving_out, before = True, Usage.so_far()
        try:
            yield
        finally:
            self.is_leaving_out = False
            self.left_out.append(Usage.so_far().without(before))

    @contextmanager
    def without_imports(self) -> Iterator[None]:
        # Unlike __import__, this is called only for a module that is not loaded yet.
        machinery: Any = sys.modules["_frozen_importlib"]
        load = machinery._load_unlocked

        def load_and_cost(spec: ModuleSpec) -> object:
            if spec.name != "torch" and (self.is_leaving_out or not is_installed(spec)):
                return load(spec)
            with self.leaving_out():
                module = load(spec)
                if spec.name == "torch":
                    self.follow_gpu(module)
                return module

        machinery._load_unlocked = load_and_cost
        try:
            yield
        finally:
            machinery._load_unlocked = load

    def follow_gpu(self, torch: Any) -> None:
        """Read the allocator's peak before the script resets it, and leave CUDA's start out."""
        packages = [getattr(torch, name, None) for name in ("cuda", "accelerator")]
        for owner in [*packages, *(getattr(package, "memory", None) for package in packages)]:
            for name in getattr(owner, "__dict__", {}).keys() & RESETS:
                setattr(owner, name, self.reading_first(getattr(owner, name)))
        cuda: Any = packages[0]
        start: Any = getattr(cuda, "_lazy_init", None)

        def start_and_cost() -> None:
            cuda._lazy_init = start
            with self.leaving_out():
                start()
                cuda.synchronize()  # the first call makes the device's context

        if start:
            cuda._lazy_init = start_and_cost

    def reading_first(self, reset: Callable[..., object]) -> Callable[..., object]:
        @wraps(reset)
        def read_and_reset(*arguments: object, **named: object) -> object:
            self.read_gpu()
            return reset(*arguments, **named)

        return read_and_reset

    def read_gpu(self) -> int:
        cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
        if getattr(cuda, "_initialized", False):
            count = cuda.device_count() if hasattr(cuda, "device_count") else 1
            peaks = map(cuda.max_memory_allocated, range(count)) if count > 1 else ()
            self.gpu_bytes = max(self.gpu_bytes, sum(peaks) or cuda.max_memory_allocated())
        return self.gpu_bytes


@contextmanager
def watching(script: str, _: object, note: Callable[[dict[str, object]], None]) -> Iterator[None]:
    """launch.py waits for the GPU before the block ends, so its kernels are timed too."""
    process, started, meter = os.getpid(), children.Children(), Meter()
    is_nested = IS_METERED in os.environ
    os.environ[IS_METERED] = "1"
    try:
        with meter.without_imports():
            yield
    finally:
        if not is_nested:
            os.environ.pop(IS_METERED, None)
        if os.getpid() == process:
            own = meter.own
            memory = {"bytes": own.peak_bytes + started.peak_bytes(), "gpu_bytes": meter.read_gpu()}
            memory["has_unseen_children"] = started.are_unseen(own.childrens_faults > 0)
            is_crowded = own.is_crowded(started.cpu_seconds)
            about = {"is_crowded": is_crowded, "is_nested": is_nested}
            note({"seconds": own.seconds, **about, **memory})
