"""One run's wall and observer, as the supervisor and its child each see them."""

from __future__ import annotations

import array
import errno
import json
import os
import select
import shutil
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from . import calls, landlock, linux, namespaces, seccomp
from .access import Access
from .files import Files
from .left_out import LeftOut
from .network import Network

REFUSALS_AT_ONCE = 3
"""This many refusals are kept between two events of the report, and so for each test."""
LOOPBACK_ONLY = {
    "GLOO_SOCKET_IFNAME": "lo",
    "TP_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PET_LOCAL_ADDR": "localhost",  # torchrun's --local-addr
}


class Sandbox:
    """The supervisor makes it and forks. The child calls `enter`, and the supervisor `attach`."""

    def __init__(
        self, job: dict[str, Any], root: str, script: str, processes: Callable[[], Iterable[int]]
    ) -> None:
        self.access = Access(job, root)
        self.listener: int | None = None  # None where system calls cannot be observed
        self._report = f"{root}/report"
        self._refusals: dict[int, list[tuple[str, str]]] = {}  # by the report's size at the time
        is_copy = script in self.access.writable
        self.left_out = LeftOut(job.get("stub_trace"), job.get("environment_copy"))
        self.files = Files(self.access, script, is_copy, self._refuse, self.left_out)
        self._network = Network(self.access, processes, self._refuse)
        self._observer = calls.Observer(
            self.access, self.files, self._network, processes, self._refuse
        )
        self._ours, self._childs = socket.socketpair()

    def variables(self, given: dict[str, str]) -> dict[str, str]:
        """Adjust the run's variables, so that they lead to no folder or network that it lacks."""
        folders = given.get("PATH", os.defpath).split(os.pathsep)
        path = os.pathsep.join(f for f in folders if self.access.may_read(os.path.realpath(f)))
        is_offline = self.access.wall and not self.access.has_network
        return {**(LOOPBACK_ONLY if is_offline else {}), **given, "PATH": path}

    def enter(self) -> bool:
        """Confine this process, or raise OSError. Returns whether it is observed."""
        self._ours.close()
        wall = self.access.wall
        if wall == "namespaces":
            namespaces.enter(self.access)
        if wall in ("namespaces", "landlock"):
            linux.drop_privileges()
        if wall == "landlock":
            landlock.enter(self.access)
        with self._childs:
            self._childs.sendall(b"?")
            may_be_read = self._childs.recv(1) == b"y"
            is_observed = may_be_read and self._send_listener()
        if wall == "landlock" and not is_observed:
            raise OSError("Landlock alone leaves the network open")
        return is_observed

    def attach(self, child: int) -> None:
        self._childs.close()
        with self._ours, suppress(OSError):  # a child that fails prints the reason itself
            self._ours.recv(1)
            self._ours.sendall(b"y" if can_read_memory(child) else b"n")
            for _, _, data in self._ours.recvmsg(1, socket.CMSG_SPACE(4))[1]:
                self.listener = array.array("i", data)[0]
                seccomp.hasten(self.listener)

    def serve(self, seconds: float) -> None:
        """Answer the calls that wait, and those that follow closely, for so long at most."""
        assert self.listener is not None
        waiting = select.poll()
        waiting.register(self.listener, select.POLLIN)
        deadline = time.monotonic() + seconds
        while waiting.poll(1) == [(self.listener, select.POLLIN)] and time.monotonic() < deadline:
            with suppress(OSError):  # the thread was interrupted or killed
                call = seccomp.Call(self.listener)
                call.answer(self._observer.judge(call))

    def judge_afterwards(self, audit: str, output: str) -> None:
        """Judge what an unobserved run wrote down; see torch_repro_audit.py.

        Other programs write nothing down, so for them there is only the wall's error in the output.
        """
        for line in audit.splitlines():
            with suppress(ValueError):  # the process was killed as it wrote
                action, target = json.loads(line)
                if action == "connect":
                    host, port = target.split()
                    self._network.reach(os.getpid(), host, int(port), has_ended=True)
                elif action == "look_up_host":
                    self._network.look_up_host(target)
                elif action in ("write", "make", "change", "replace") or (
                    action in calls.ONLY_LOOKING and not self.files.is_routine(target)
                ):
                    getattr(self.files, action)(target)
        for line in output.splitlines() if self.access.wall else ():
            if os.strerror(errno.EROFS) in line:
                self._refuse("write", f"a file ({line.strip()[:200]})")
            if os.strerror(errno.ENETUNREACH) in line and not self.access.has_network:
                self._refuse("connect", f"the network ({line.strip()[:200]})")

    def close(self) -> dict[str, object]:
        """Clean up, and return what the run used and was refused."""
        if self.listener is not None:
            os.close(self.listener)
        made = sorted(self.files.made)
        for path in made if self.access.wall == "landlock" else ():
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                os.unlink(path)
        refusals = [
            {"action": action, "target": quote(target), "report_size": size}
            for size, refused in self._refusals.items()
            for action, target in refused
            if target not in self._network.excused
        ]
        return {
            "refusals": refusals,
            "seen": {quote(path): state for path, state in self.files.seen.items()},
            "links": {quote(name): quote(path) for name, path in self.files.links.items()},
            "changed": list(map(quote, self.files.changed)),
        }

    def _refuse(self, action: str, target: str) -> None:
        size = os.path.getsize(self._report) if os.path.isfile(self._report) else 0
        refused = self._refusals.setdefault(size, [])
        if len(refused) < REFUSALS_AT_ONCE and (action, target) not in refused:
            refused.append((action, target))

    def _send_listener(self) -> bool:
        """Another thread sends it, since this one's sendmsg() would wait for the supervisor."""
        made: SimpleQueue[list[int]] = SimpleQueue()

        def send() -> None:
            for listener in made.get():
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))
                self._childs.sendmsg([b"!"], [rights])
                os.close(listener)

        sender = threading.Thread(target=send)
        sender.start()
        listeners = []
        with suppress(OSError):
            listeners.append(seccomp.install(calls.HELD_CALLS, calls.ABSENT_CALLS))
        made.put(listeners)
        sender.join()
        return bool(listeners)


def quote(path: str) -> str:
    """JSON cannot hold the bytes of a name that is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def can_read_memory(child: int) -> bool:
    """A fork has this module at the same address. Some systems let nobody read another process."""
    try:
        return sys.platform == "linux" and bool(seccomp.read_memory(child, id(seccomp), 1))
    except OSError:
        return False
