"""A watcher that notes the time, and the rise in peak memory, of each line of the user's.

A thread samples the main one. What happens while a package is imported is left out.
"""

from __future__ import annotations

import resource
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

INTERVAL = 0.005


def own_line(frame: Any, own_file: Callable[[str], str | None]) -> tuple[str, int] | None:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        name = own_file(frame.f_code.co_filename)
        if name and frame.f_lineno:
            return name, frame.f_lineno
        frame = frame.f_back
    return None


def usage() -> dict[str, float]:
    return {"time": perf_counter(), "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


@contextmanager
def watching(_: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    costs: dict[tuple[str, int], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    main, is_over = threading.get_ident(), threading.Event()

    def sample() -> None:
        before = usage()
        while not is_over.wait(INTERVAL):
            place, now = own_line(sys._current_frames().get(main), settings["own_file"]), usage()
            if place:
                for quantity in now:
                    costs[place][quantity] += now[quantity] - before[quantity]
            before = now

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield
    finally:
        is_over.set()
        sampler.join()
        for place, cost in costs.items():
            note({"place": place, **cost})
