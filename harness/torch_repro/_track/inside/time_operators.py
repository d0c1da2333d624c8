"""A watcher that notes the seconds spent in each operator itself, by torch's own profiler."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


@contextmanager
def watching(script: str, _: object, note: Callable[..., None]) -> Iterator[None]:
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # so that a call lasts as long as its kernel
    torch: Any = import_module("torch")
    process, profile = os.getpid(), torch.autograd.profiler.profile()
    try:
        with profile:
            yield
    finally:
        if os.getpid() == process:
            totals = profile.key_averages()
            note({"seconds": {total.key: total.self_cpu_time_total / 1e6 for total in totals}})
