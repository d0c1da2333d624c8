"""Have the kernel hold some system calls until the supervisor answers them: seccomp_unotify(2)."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import re
import struct
from collections.abc import Iterable
from contextlib import suppress

from .linux import forbid_new_privileges, libc, number_here, system_call

SET_FILTER, NEW_LISTENER, KEEP_SPECULATION, WAIT_KILLABLE = 1, 8, 4, 32
ALLOW, NOTIFY, ABSENT = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
NUMBER, ARCHITECTURE, ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
X32_CALLS = 0x40000000
RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
CONTINUE, WAKE_ON_THIS_CORE = 1, 1
NOTICE, ANSWER = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI")
OLDEST_LINUX = (5, 5)  # it brought CONTINUE
LONGEST_PATH = 4096

EMPTY_PATH = 0x1000
UNWATCHED = -77
"""A stat() or a read that gives this as its folder is let through; see torch_repro_unwatched.py."""
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

Instruction = bytes


def instruction(code: int, value: int, if_true: int = 0, if_false: int = 0) -> Instruction:
    return struct.pack("=HBBI", code, if_true, if_false, value & 0xFFFFFFFF)


def when(test: int, value: int, *then: Instruction) -> list[Instruction]:
    return [instruction(test, value, if_false=len(then)), *then]


def program(held: Iterable[int], absent: Iterable[int]) -> bytes:
    allow, notify, refuse = (instruction(RETURN, action) for action in (ALLOW, NOTIFY, ABSENT))
    native = number_here(0xC000003E, 0xC00000B7) or 0
    steps = [instruction(LOAD, ARCHITECTURE), instruction(IF_EQUAL, native, if_true=1), refuse]
    steps += [instruction(LOAD, NUMBER), *when(IF_AT_LEAST, X32_CALLS, refuse)]
    steps += when(
        IF_EQUAL,
        number_here(262, 79) or 0,  # fstatat, which is also how the C library makes an fstat()
        instruction(LOAD, ARGUMENTS + 8 * 3),
        *when(IF_ANY_BIT, EMPTY_PATH, allow),
        instruction(LOAD, ARGUMENTS),
        *when(IF_EQUAL, UNWATCHED, allow),
        notify,
    )
    steps += when(
        IF_EQUAL,
        number_here(257, 56) or 0,  # openat
        instruction(LOAD, ARGUMENTS + 8 * 2),
        *when(IF_ANY_BIT, WRITING, notify),
        instruction(LOAD, ARGUMENTS),
        *when(IF_EQUAL, UNWATCHED, allow),
        notify,
    )
    for number in held:
        steps += when(IF_EQUAL, number, notify)
    for number in absent:
        steps += when(IF_EQUAL, number, refuse)
    return b"".join([*steps, allow])


def install(held: Iterable[int], absent: Iterable[int]) -> int:
    """Filter the calls of this thread and its children. Returns the listener, or raises OSError."""
    seccomp = number_here(317, 277)
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if not seccomp or release < OLDEST_LINUX:
        raise OSError(errno.ENOSYS, "this kernel cannot hand system calls over")
    forbid_new_privileges()
    code = program(held, absent)
    buffer = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    flags = NEW_LISTENER | KEEP_SPECULATION
    with suppress(OSError):  # before Linux 5.19, a signal can interrupt a call that is being judged
        return system_call(seccomp, SET_FILTER, flags | WAIT_KILLABLE, header)
    return system_call(seccomp, SET_FILTER, flags, header)


def hasten(listener: int) -> None:
    """From Linux 6.6 on, the two processes can take turns on one core, which is much quicker."""
    libc.ioctl(listener, ctypes.c_ulong(SET_FLAGS), ctypes.c_ulong(WAKE_ON_THIS_CORE))


def read_memory(thread: int, address: int, size: int) -> bytes:
    """The result is shorter if the memory ends. Raises OSError if none of it can be read."""
    # Not process_vm_readv(), which Docker before 23 forbids.
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, min(size, LONGEST_PATH), address)
    finally:
        os.close(memory)


class Call:
    """One system call, whose thread waits for the answer."""

    def __init__(self, listener: int) -> None:
        """Raises OSError if the thread has been interrupted meanwhile."""
        notice = bytearray(NOTICE.size)
        fcntl.ioctl(listener, RECEIVE, notice)
        self._listener = listener
        self.arguments: list[int]
        self._id, self.thread, self.number, *self.arguments = NOTICE.unpack(notice)

    def integer(self, index: int) -> int:
        return ctypes.c_int(self.arguments[index]).value

    def memory(self, address: int, size: int) -> bytes:
        return read_memory(self.thread, address, size) if address and size else b""

    def text(self, index: int) -> str:
        return os.fsdecode(self.memory(self.arguments[index], LONGEST_PATH).partition(b"\0")[0])

    def answer(self, error: int | None) -> None:
        """None lets the call go ahead. A number, or 0 for success, is returned in its place."""
        answer = ANSWER.pack(self._id, 0, -(error or 0), CONTINUE if error is None else 0)
        fcntl.ioctl(self._listener, SEND, answer)
