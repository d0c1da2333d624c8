"""Judge the addresses that a run connects or sends to."""

from __future__ import annotations

import errno
import os
import re
import socket
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress

from .access import HOUSEKEEPING, Access
from .linux import system_call

FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)  # the last is netlink
DNS_PORT, DNS_HEADER = 53, 12
NAME_SERVICE = re.compile(r"/(run|var)/.*(nscd|nslcd|sss|systemd|avahi|winbind|samba)")
"""The C library asks these for users and hosts, and reads /etc when they do not answer."""
GPU_SERVICE = re.compile(r"/(run|tmp)/nvidia")
WAITING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}  # states in /proc/net
PIDFD_OPEN, PIDFD_GETFD, BIND_TO_DEVICE = 434, 438, 25


class Network:
    """Each method returns the error to fail the call with, or None."""

    def __init__(
        self,
        access: Access,
        processes: Callable[[], Iterable[int]],
        refuse: Callable[[str, str], None],
    ) -> None:
        self.excused: set[str] = set()  # refused addresses at which the run later served itself
        self._access, self._processes, self._refuse = access, processes, refuse
        self._is_limited = bool(access.wall) and not access.has_network
        self._abstract_names: set[bytes] = set()

    def open_socket(self, family: int) -> int | None:
        return errno.EAFNOSUPPORT if self._is_limited and family not in FAMILIES else None

    def bind_abstract(self, name: bytes) -> None:
        self._abstract_names.add(name)

    def listen(self, thread: int, descriptor: int) -> None:
        """Tie a run's server to loopback, since under Landlock other machines could reach it."""
        if self._is_limited and self._access.wall == "landlock":
            with suppress(OSError), borrow_socket(thread, descriptor) as server:
                server.setsockopt(socket.SOL_SOCKET, BIND_TO_DEVICE, b"lo")

    def reach_abstract(self, name: bytes) -> int | None:
        if self._access.wall and name not in self._abstract_names:
            return errno.ECONNREFUSED
        return None

    def reach_path(self, path: str, is_runs_own: bool) -> int | None:
        """Refuse other programs' sockets. One such as Docker's would do anything for the run."""
        access = self._access
        if is_runs_own or not access.wall or (access.has_gpu and GPU_SERVICE.match(path)):
            return None
        if NAME_SERVICE.match(path):
            return None if access.has_network else errno.ENOENT
        if os.path.exists(path) and not HOUSEKEEPING.match(path):
            self._refuse("socket", path)
        return errno.ENOENT

    def reach(self, thread: int, host: str, port: int, has_ended: bool = False) -> int | None:
        if not self._is_limited:
            return None
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if not re.match(r"(::ffff:)?(127\.|0\.0\.0\.0$)|(::1?|localhost)$", host):
            self._refuse("connect", address)
            return errno.ENETUNREACH
        others = servers(os.getpid(), port) - sockets_of(self._processes())
        if not others:
            return None
        if self._access.wall == "namespaces" and not has_ended and servers(thread, port):
            self.excused.add(address)
            return None
        self._refuse("connect", address)
        return errno.ECONNREFUSED

    def is_name_server(self, port: int) -> bool:
        return self._is_limited and port == DNS_PORT

    def ask_name_server(self, query: bytes) -> int:
        return self.look_up_host(name_in(query))

    def look_up_host(self, name: str) -> int:
        """torch.distributed asks for its own name and its peers', and needs no answer."""
        own_names = ("localhost", socket.gethostname().partition(".")[0].lower())
        is_own = name.endswith(".arpa") or name.partition(".")[0].lower() in own_names
        if self._is_limited and not is_own and not re.fullmatch(r"[\d.]+|.*:.*", name):
            self._refuse("connect", name or "a name server")
        return errno.ECONNREFUSED


def host_and_port(address: bytes) -> tuple[str, int]:
    """Read a struct sockaddr_in or sockaddr_in6."""
    family = family_of(address)
    packed = address[4:8] if family == socket.AF_INET else address[8:24]
    return socket.inet_ntop(family, packed), int.from_bytes(address[2:4], "big")


def family_of(address: bytes) -> int:
    return int(struct.unpack_from("=H", address)[0]) if len(address) >= 2 else socket.AF_UNSPEC


def name_in(query: bytes) -> str:
    """In a DNS query, each part of the name follows a byte that gives its length."""
    parts, rest = [], query[DNS_HEADER:]
    while rest and rest[0]:
        parts.append(rest[1 : 1 + rest[0]].decode("ascii", "replace"))
        rest = rest[1 + rest[0] :]
    return ".".join(parts)


def servers(process: int, port: int) -> set[str]:
    """The sockets that wait at a port, in the network that a process sees."""
    found = set()
    for table, waiting in WAITING.items():
        with suppress(OSError), open(f"/proc/{process}/net/{table}") as stream:
            for _, local, _, state, _, _, _, _, _, inode, *_ in map(str.split, stream):
                if state == waiting and local.endswith(f":{port:04X}"):
                    found.add(f"socket:[{inode}]")
    return found


def sockets_of(processes: Iterable[int]) -> set[str]:
    found = set()
    for process in processes:
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{process}/fd"):
                with suppress(OSError):
                    found.add(os.readlink(f"/proc/{process}/fd/{descriptor}"))
    return found


def borrow_socket(thread: int, descriptor: int) -> socket.socket:
    with open(f"/proc/{thread}/status") as stream:
        process = next(int(line.split()[1]) for line in stream if line.startswith("Tgid:"))
    handle = system_call(PIDFD_OPEN, process, 0)
    try:
        return socket.socket(fileno=system_call(PIDFD_GETFD, handle, descriptor, 0))
    finally:
        os.close(handle)
