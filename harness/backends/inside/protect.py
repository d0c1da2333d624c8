"""Make paths read-only for this process and its children, on a Linux that allows it."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec must be repeated


def own_mounts(libc: ctypes.CDLL) -> bool:
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(NEW_MOUNTS):
        if libc.unshare(NEW_MOUNTS | NEW_USERS):
            return False
        try:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        except OSError:
            return False
    return not libc.mount(None, b"/", None, RECURSIVE | PRIVATE, None)


def protect(paths: list[str]) -> None:
    if not paths or sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    child = os.fork()  # a namespace that is only half granted cannot be left again
    if not child:
        os._exit(0 if own_mounts(libc) else 1)
    if os.waitpid(child, 0)[1] == 0 and own_mounts(libc):
        for path in map(os.fsencode, paths):
            flags = REMOUNT | BIND | READ_ONLY | (os.statvfs(path).f_flag & LOCKED_FLAGS)
            if not libc.mount(path, path, None, BIND | RECURSIVE, None):
                libc.mount(None, path, None, flags, None)
