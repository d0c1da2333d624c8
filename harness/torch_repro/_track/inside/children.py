"""Find the peak memory of child processes, without the pages that they share with this one."""

from __future__ import annotations

import _thread
import builtins
import os
import re
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic, process_time, sleep

RSS_UNIT = 1 if sys.platform == "darwin" else 1024
POLL_SECONDS = 0.02
LOOKING_SHARE = 0.02  # the share of a core that exact readings may take while memory is steady
LEAST_GROWTH = 5_000_000  # bytes
thread_time = getattr(time, "thread_time", process_time)  # macOS has it from Python 3.10
CAN_SAMPLE = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def read(path: str) -> str:
    with suppress(OSError), builtins.open(path) as stream:
        return stream.read()
    return ""


def descendants(process: str) -> Iterator[str]:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{process}/task"):
            for child in read(f"/proc/{process}/task/{thread}/children").split():
                yield child
                yield from descendants(child)


def total_bytes(processes: list[str], file: str, field: str) -> int:
    texts = (read(f"/proc/{process}/{file}") for process in processes)
    return 1024 * sum(
        int(size) for text in texts for size in re.findall(field + r":\s+(\d+)", text)
    )


def most_freed(processes: list[str]) -> int:
    """Return the most that any process is below its peak. The system records even a brief peak."""
    texts = (read(f"/proc/{process}/status") for process in processes)
    sizes = (re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", text) for text in texts)
    return 1024 * max((int(pair[0]) - int(pair[1]) for pair in sizes if len(pair) == 2), default=0)


def faults_of_ended() -> int:
    """Count the page faults of ended children. The count grows whenever one is waited for."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


class Children:
    def __init__(self) -> None:
        self.sampled = 0
        self.cpu_seconds = 0.0  # the CPU time that sampling has taken
        if CAN_SAMPLE:
            _thread.start_new_thread(self.sample, ())  # threading would list it to the script

    def sample(self) -> None:
        """Poll the resident size, which is quick, and read the private size when that grows.

        Growth must last two polls, since a new process has our memory until it starts its program.
        """
        previous = at_last_look = 0
        next_look = 0.0
        processes: list[str] = []
        while True:
            earlier, processes = set(processes), list(descendants("self"))
            settled = [process for process in processes if process in earlier]
            freed = most_freed(settled)
            resident = total_bytes(processes, "status", "RssAnon") + freed
            lasting, previous = min(resident, previous), resident
            at_last_look = min(at_last_look, lasting)
            has_grown = lasting - at_last_look > max(LEAST_GROWTH, self.sampled / 20)
            if has_grown or (lasting and monotonic() > next_look):
                started, at_last_look = thread_time(), lasting
                private = total_bytes(processes, "smaps_rollup", "Private_Dirty")
                self.sampled = max(self.sampled, private + min(freed, most_freed(settled)))
                next_look = monotonic() + (thread_time() - started) / LOOKING_SHARE
            self.cpu_seconds = thread_time()
            sleep(POLL_SECONDS)

    def are_unseen(self, have_ended: bool) -> bool:
        """Whether there were child processes, on a system that does not show their memory."""
        running = getattr(sys.modules.get("multiprocessing"), "active_children", list)
        return not CAN_SAMPLE and (have_ended or bool(running()))

    def peak_bytes(self) -> int:
        """The system knows the largest child that has ended, however brief its peak was."""
        child, own = map(resource.getrusage, (resource.RUSAGE_CHILDREN, resource.RUSAGE_SELF))
        return max(self.sampled, (child.ru_maxrss - own.ru_maxrss) * RSS_UNIT)
