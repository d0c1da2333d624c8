"""The stricter wall: the run gets its own view of the files, and its own network."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import socket
import struct
from contextlib import suppress

from .access import Access
from .linux import checked, libc, number_here, system_call

NEW_MOUNTS, NEW_HOST_NAME, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USERS, NEW_NETWORK = 0x10000000, 0x40000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
DETACH = 2
LOCKED_OPTIONS = {"nosuid": 2, "nodev": 4, "noexec": 8}  # a remount must repeat them
KERNEL_SETTINGS = ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs")
STREAMS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
SET_INTERFACE_FLAGS, INTERFACE_UP = 0x8914, 1


def enter(access: Access) -> None:
    """Raises OSError where namespaces are refused, and leaves the process of no further use."""
    working_folder = os.getcwd()
    unshare(NEW_MOUNTS | NEW_IPC | (0 if access.has_network else NEW_NETWORK | NEW_HOST_NAME))
    mount(None, "/", RECURSIVE | PRIVATE)
    if access.hides_files:
        show_only_readable(access)
    else:
        replace_shared_memory()
    for path in access.writable.tops:
        mount(path, path, BIND | RECURSIVE)
    for path in filter(os.path.exists, KERNEL_SETTINGS):
        mount(path, path, BIND)
    # CUDA names its threads in /proc.
    own = [path for path in access.shared if not (access.hides_files and path in access.readable)]
    make_read_only(but={*access.writable.tops, *own, "/proc"})
    os.chdir(working_folder)  # it was entered through a mount that is now read-only
    if not access.has_network:
        start_loopback()


def unshare(kinds: int) -> None:
    """An ordinary user needs a user namespace too, and keeps their own ids in it."""
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(kinds) == 0:
        return
    checked(libc.unshare(kinds | NEW_USERS))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as stream:
            stream.write(text)


def mount(source: str | None, target: str, flags: int = 0, kind: bytes | None = None) -> None:
    checked(libc.mount(source and os.fsencode(source), os.fsencode(target), kind, flags, None))


def mount_empty(target: str) -> None:
    os.makedirs(target, exist_ok=True)
    mount("tmpfs", target, kind=b"tmpfs")


def bind(source: str, target: str, flags: int = RECURSIVE) -> None:
    os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
    if not os.path.exists(target):
        os.close(os.open(target, os.O_CREAT))
    mount(source, target, BIND | flags)


def show_only_readable(access: Access) -> None:
    """Move into a new root folder, which holds what the run may read and nothing else."""
    view, own_tmp = f"{access.root}/view", f"{access.root}/shared"
    os.mkdir(own_tmp)
    mount_empty(view)
    mount_empty(f"{view}/dev/shm")
    bind(own_tmp, f"{view}/tmp", flags=0)
    streams = {f"/dev/{name}": f"/proc/self/fd{number}" for name, number in STREAMS.items()}
    for place, target in {**access.links, **streams}.items():
        os.makedirs(os.path.dirname(view + place), exist_ok=True)
        with suppress(FileExistsError):
            os.symlink(target, view + place)
    for path in access.readable.tops:
        bind(path, view + path, flags=0 if path == access.root else RECURSIVE)
    for path in access.secrets.tops:
        if os.path.isdir(path):
            mount_empty(view + path)
        else:
            mount(os.devnull, view + path, BIND)
    os.chdir(view)
    system_call(number_here(155, 41) or -1, b".", b".")  # pivot_root
    checked(libc.umount2(b".", DETACH))
    os.chdir("/")


def replace_shared_memory() -> None:
    """Make a new /dev/shm that shows what the old one holds, since people keep data there."""
    old = os.open("/dev/shm", os.O_RDONLY)
    mount_empty("/dev/shm")
    for name in os.listdir(old):
        with suppress(FileNotFoundError, PermissionError):  # its owner has just deleted it
            bind(f"/proc/self/fd/{old}/{name}", f"/dev/shm/{name}")
    os.close(old)


def make_read_only(but: set[str]) -> None:
    with open("/proc/self/mountinfo", "rb") as stream:
        rows = [line.split(b" ") for line in stream]
    # Of several mounts at one place, the last hides the others.
    options_at = {unescape(row[4]): row[5].decode().split(",") for row in rows}
    for place, options in options_at.items():
        if place in but or "ro" in options:
            continue
        locked = sum(LOCKED_OPTIONS.get(option, 0) for option in options)
        try:
            mount(None, place, REMOUNT | BIND | READ_ONLY | locked)
        except OSError as error:
            is_out_of_reach = error.errno in (errno.EACCES, errno.ENOENT, errno.EINVAL)
            if not is_out_of_reach or place == "/":
                raise


def unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field))


def start_loopback() -> None:
    socket.sethostname("localhost")  # torch.distributed looks its own name up
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", INTERFACE_UP))
