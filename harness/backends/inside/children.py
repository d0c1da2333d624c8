"""The peak memory of the processes that this one starts, without what they share with it."""

from __future__ import annotations

import _thread
import builtins
import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from time import sleep, thread_time

RSS_UNIT = 1 if sys.platform == "darwin" else 1024
POLL_SECONDS = 0.02
POLLING_SHARE = 0.02  # of a core, at most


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


def private_bytes(process: str) -> int:
    sizes = re.findall(r"Private_Dirty: +(\d+)", read(f"/proc/{process}/smaps_rollup"))
    return 1024 * sum(map(int, sizes))


class Children:
    def __init__(self) -> None:
        self.sampled = 0
        if sys.platform == "linux":
            _thread.start_new_thread(self.sample, ())  # threading would list it to the script

    def sample(self) -> None:
        """A size must last for two looks: until it runs its program, a new process has ours."""
        previous = 0
        while True:
            started = thread_time()
            size = sum(map(private_bytes, descendants("self")))
            self.sampled, previous = max(self.sampled, min(size, previous)), size
            sleep(max(POLL_SECONDS, (thread_time() - started) / POLLING_SHARE))

    def peak_bytes(self) -> int:
        """The system knows the largest child that has ended, however brief its peak was."""
        child, own = map(resource.getrusage, (resource.RUSAGE_CHILDREN, resource.RUSAGE_SELF))
        return max(self.sampled, (child.ru_maxrss - own.ru_maxrss) * RSS_UNIT)
