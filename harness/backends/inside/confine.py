"""Limits on where this process and its children may write, on a Linux that allows them.

As a program, it exits with 0 if the method that is named works here: python confine.py METHOD
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import tempfile
from pathlib import Path

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec must be repeated
AT_FDCWD, AT_RECURSIVE = -100, 0x8000
PR_SET_NO_NEW_PRIVS = 38
# These system calls have the same numbers on every architecture.
MOUNT_SETATTR, LANDLOCK_CREATE, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT = 442, 444, 445, 446
PATH_BENEATH = 1
WRITE_FILE = 1 << 1 | 1 << 14  # to write and to truncate
CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # to remove, make and move

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def system_call(*arguments: int | bytes) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    return checked(libc.syscall(*words))


def own_mounts() -> None:
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(NEW_MOUNTS):
        checked(libc.unshare(NEW_MOUNTS | NEW_USERS))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    checked(libc.mount(None, b"/", None, RECURSIVE | PRIVATE, None))


def protect(paths: list[str]) -> None:
    """Make some paths read-only, if the system allows it."""
    if not paths or sys.platform != "linux":
        return
    child = os.fork()  # a namespace that is only half granted cannot be left again
    if not child:
        try:
            own_mounts()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1] == 0:
        own_mounts()
        for path in map(os.fsencode, paths):
            flags = REMOUNT | BIND | READ_ONLY | (os.statvfs(path).f_flag & LOCKED_FLAGS)
            if not libc.mount(path, path, None, BIND | RECURSIVE, None):
                libc.mount(None, path, None, flags, None)


def own_shared_memory() -> None:
    """A new /dev/shm, for data loaders' workers, in which what the old one holds can be read.

    People keep data, temporary folders and caches there.
    """
    old = os.open("/dev/shm", os.O_RDONLY)
    checked(libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, None))
    for source in Path(f"/proc/self/fd/{old}").iterdir():
        target = Path("/dev/shm", source.name)
        if source.is_dir():
            target.mkdir()
        else:
            target.touch()
        if libc.mount(bytes(source), bytes(target), None, BIND | RECURSIVE, None):
            remove = target.rmdir if target.is_dir() else target.unlink
            remove()  # its owner has just deleted it
    os.close(old)


def with_mounts(folder: Path) -> None:
    """Make every mount read-only, but for the folder. Needs Linux 5.12, and namespaces."""

    def set_attributes(path: bytes, flags: int, add: int = 0, remove: int = 0) -> None:
        attributes = struct.pack("=4Q", add, remove, 0, 0)
        system_call(MOUNT_SETATTR, AT_FDCWD, path, flags, attributes, len(attributes))

    own_mounts()
    checked(libc.mount(bytes(folder), bytes(folder), None, BIND, None))
    set_attributes(b"/", AT_RECURSIVE, add=READ_ONLY)
    own_shared_memory()
    set_attributes(bytes(folder), 0, remove=READ_ONLY)
    set_attributes(b"/proc", 0, remove=READ_ONLY)  # CUDA names its threads there
    os.chdir(os.getcwd())  # it was entered through the mount that is now read-only


def with_landlock(folder: Path) -> None:
    """Needs Linux 6.2, and no privilege. It leaves /dev/shm open, and files' modes and times."""
    everything = WRITE_FILE | CHANGE_FOLDER
    allowed = {str(folder): everything, "/dev/shm": everything}
    allowed.update({"/dev": WRITE_FILE, "/proc": WRITE_FILE})
    rules = system_call(LANDLOCK_CREATE, struct.pack("=Q", everything), 8, 0)
    for path, access in allowed.items():
        parent = os.open(path, os.O_RDONLY)
        system_call(LANDLOCK_ADD_RULE, rules, PATH_BENEATH, struct.pack("=Qi", access, parent), 0)
        os.close(parent)
    checked(libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    system_call(LANDLOCK_RESTRICT, rules, 0)
    os.close(rules)


METHODS = {"mounts": with_mounts, "landlock": with_landlock}
"""Each lets this process write to one folder only, or raises OSError."""


def main(method: str) -> None:
    """The working folder is a scratch one, which must end up out of reach."""
    folder = tempfile.mkdtemp(dir=os.getcwd())
    METHODS[method](Path(folder))
    Path(folder, "inside").touch()
    try:
        Path("outside").touch()
    except OSError:
        return
    sys.exit("a file could be written outside the folder")


if __name__ == "__main__":
    main(sys.argv[1])
