"""The processes that a run has started: their memory, and their end."""

from __future__ import annotations

import os
import re
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from .child import Child


def read(path: str) -> str:
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return ""


def descendants() -> dict[int, int]:
    """The processes below this one, and the resident bytes of each."""
    table = []
    if sys.platform == "linux":
        for name in filter(str.isdigit, os.listdir("/proc")):
            fields = read(f"/proc/{name}/stat").rpartition(")")[2].split()
            if fields:
                parent, pages = int(fields[1]), int(fields[21])
                table.append((int(name), parent, pages * resource.getpagesize()))
    else:
        import subprocess  # only here, since it is slow to import

        with subprocess.Popen(["ps", "-axo", "pid=,ppid=,rss="], stdout=subprocess.PIPE) as ps:
            rows = [list(map(int, row.split())) for row in ps.stdout or ()]
        table = [(pid, parent, size * 1024) for pid, parent, size in rows if pid != ps.pid]
    found: dict[int, int] = {}
    generation = {os.getpid(): 0}
    while generation:
        generation = {pid: size for pid, parent, size in table if parent in generation}
        found.update(generation)
    return found


def exceeds(limit: int) -> bool:
    """Resident size is quick to read, but counts libraries, and shared pages many times over."""

    def own(pid: int, resident: int) -> int:
        sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", read(f"/proc/{pid}/smaps_rollup"))
        return 1024 * sum(map(int, sizes)) if sizes else resident

    processes = descendants()
    return sum(processes.values()) > limit and sum(own(*item) for item in processes.items()) > limit


def memory_kills(contained: bool) -> list[str]:
    """The kernel's count of the processes that it killed for memory, here or on the machine."""
    cgroup = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
    counts = "".join(map(read, cgroup)) if contained else ""
    return re.findall(r"^oom_kill (\d+)", counts or read("/proc/vmstat"), re.MULTILINE)


def kill_descendants(child: Child) -> None:
    with suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        processes = descendants()
        if not processes:
            return
        for pid in processes:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
            with suppress(OSError):
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.005)
