"""Start a script's process, measure the memory of it and its children, and end them all."""

from __future__ import annotations

import os
import re
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from .sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    Become = Callable[[list[str], dict[str, str]], NoReturn]
    """It turns this process into a Python program, given its command line and its variables."""


def new_python(command: list[str], variables: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(sys.executable, [sys.executable, *command], variables)


class Child:
    """The script's process. subprocess.Popen would hang, since the exec awaits the supervisor."""

    def __init__(
        self, sandbox: Sandbox, folder: str, start: Callable[[bool], NoReturn], streams: list[int]
    ) -> None:
        """`start` is told whether the process is observed. It takes over the three `streams`."""
        self.status: int | None = None
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                for standard, descriptor in enumerate(streams):
                    os.dup2(descriptor, standard)
                for descriptor in set(streams):
                    os.close(descriptor)
                os.chdir(folder)
                start(sandbox.enter())
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        for descriptor in set(streams):
            os.close(descriptor)
        sandbox.attach(self.pid)

    def has_ended(self) -> bool:
        self.wait(os.WNOHANG)
        return self.status is not None

    def wait(self, options: int = 0) -> None:
        if self.status is None:
            pid, status = os.waitpid(self.pid, options)
            if pid:
                killed = os.WIFSIGNALED(status)
                self.status = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)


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
    """Check the quick resident size first. It overcounts, so an excess is measured again."""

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
