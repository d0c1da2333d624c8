"""Write down where this process crashes, and let it die of the same signal.

Python cannot run in a signal handler, and a machine may have no compiler. So the handler is a list
of calls to the C library, assembled here for x86-64. It forks, and the process dies at once. Only
the fork walks the stack, so a fault or a deadlock in that cannot change how the run ends.

Each crash adds an event to the report, and a record to REPORT.crashes, which supervisor/crashes.py
reads: a heading, faulthandler's stacks, and the lines of backtrace_symbols_fd(3).
"""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import signal
import struct
import sys
from typing import Any

SIGNALS = (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)
PRINT_STACKS = signal.SIGWINCH  # a run has no terminal, and this does nothing once Python has ended
HEADING = b"Fatal Python error\n"  # faulthandler starts its own records so
MOST_FRAMES = 128
SECONDS = 3
STACK_SIZE = 1 << 17
APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_CLOEXEC

# These are the numbers of Linux on x86-64.
FORK, GETTID, TKILL = 57, 186, 200
LOCK_EX, SIG_SETMASK, SA_ONSTACK = 2, 2, 0x08000000
READ_WRITE, READ_EXECUTE, PRIVATE_ANONYMOUS = 3, 5, 0x22
SIGACTION = struct.Struct("Q128sQQ")  # the handler, the blocked signals, flags, restorer
ALL_SIGNALS = (1 << 64) - 1

RESULT, FILE = "rax", "rbx"
REGISTERS = {"rax": 0, "rdx": 2, "rbx": 3, "rsi": 6, "rdi": 7}
PUSH_RBX, POP_RBX_AND_RETURN = bytes.fromhex("53"), bytes.fromhex("5b c3")
SKIP_UNLESS_ZERO = bytes.fromhex("85c0 0f85")  # test eax, eax; jnz
# A DWARF CIE for a function that has pushed rbx, and the start of its FDE.
UNWIND_INFO = bytes.fromhex("10000000 00000000 01 00 01 78 10 0c0710 9001 8302 14000000 18000000")

libc = ctypes.CDLL(None)


def c(name: str, *arguments: int | bytes) -> int:
    """Call the C library now."""
    function = libc[name]
    function.restype = ctypes.c_long
    return int(function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))


def address_of(name: str) -> int:
    return ctypes.cast(libc[name], ctypes.c_void_p).value or 0


def allocate(content: bytes = b"", size: int = 4096, access: int = READ_WRITE) -> int:
    """This memory lies outside the heap, which a bug may corrupt, and it outlives Python."""
    size += len(content)
    address = c("mmap", 0, size, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0)
    if address == -1 or c("mprotect", ctypes.memmove(address, content, len(content)), size, access):
        raise OSError("no memory can be had for a signal handler")
    return address


def move(register: str, value: int | str) -> bytes:
    if isinstance(value, str):
        return bytes([0x48, 0x89, 0xC0 | REGISTERS[value] << 3 | REGISTERS[register]])
    return bytes([0x48, 0xB8 | REGISTERS[register]]) + struct.pack("Q", value)


def call(name: str, *arguments: int | str) -> bytes:
    """Assemble a call to the C library. An argument is a number or a register."""
    moves = b"".join(map(move, ("rdi", "rsi", "rdx"), arguments))
    return moves + move(RESULT, address_of(name)) + bytes.fromhex("ffd0")  # call rax


def recorder(frames: int) -> bytes:
    """Assemble what the fork does. An alarm ends it if it waits for another thread's lock."""
    blocked = ALL_SIGNALS ^ (1 << signal.SIGALRM - 1) ^ (1 << PRINT_STACKS - 1)
    steps = [
        call("signal", signal.SIGALRM, signal.SIG_DFL),
        call("sigprocmask", SIG_SETMASK, allocate(struct.pack("Q", blocked)), 0),
        call("alarm", SECONDS),
        call("close", 2),
        call("dup2", FILE, 2),
        call("write", FILE, allocate(HEADING), len(HEADING)),
        call("syscall", GETTID),
        call("syscall", TKILL, RESULT, PRINT_STACKS),
        call("backtrace", frames, MOST_FRAMES),
        call("backtrace_symbols_fd", frames, RESULT, FILE),
        call("_exit", 0),
    ]
    return b"".join(steps)


def handler(number: int, report: str, event: bytes, exit_lock: int, in_fork: bytes) -> bytes:
    """The file's lock lasts as long as the fork. Other crashes and the supervisor wait for it."""
    steps = [
        PUSH_RBX,
        call("pthread_mutex_trylock", exit_lock),
        call("open", allocate(os.fsencode(f"{report}.crashes")), APPEND, 0o600),
        move(FILE, RESULT),
        call("flock", FILE, LOCK_EX),
        call("open", allocate(os.fsencode(report)), APPEND, 0o600),
        call("write", RESULT, allocate(event), len(event)),
        call("syscall", FORK),
        SKIP_UNLESS_ZERO + struct.pack("i", len(in_fork)) + in_fork,
        call("close", FILE),
        call("signal", number, signal.SIG_DFL),
        call("raise", number),
        POP_RBX_AND_RETURN,
    ]
    return b"".join(steps)


def install_handlers(report: str, rank: int | None) -> None:
    register_frame = ctypes.CDLL("libgcc_s.so.1")["__register_frame"]
    frames, exit_lock = allocate(size=8 * MOST_FRAMES), allocate()
    in_fork = recorder(frames)
    # No other thread may exit with a status of its own while a crash is being noted.
    c("__cxa_atexit", address_of("pthread_mutex_lock"), exit_lock, 0)
    faulthandler.register(PRINT_STACKS, file=2, all_threads=True)
    c("sigaltstack", struct.pack("3Q", allocate(size=STACK_SIZE), 0, STACK_SIZE), 0)
    for number in SIGNALS:
        event = json.dumps({"ending": "crashed", "name": number.name, "rank": rank}) + "\n"
        code = handler(number, report, event.encode(), exit_lock, in_fork)
        start, previous = allocate(code, access=READ_EXECUTE), allocate()
        unwind_info = allocate(UNWIND_INFO + struct.pack("QQ", start, len(code)))
        register_frame(ctypes.c_void_p(unwind_info))
        c("sigaction", number, 0, previous)
        if not ctypes.c_void_p.from_address(previous).value:  # a sanitizer keeps its own handler
            action = SIGACTION.pack(start, struct.pack("Q", ALL_SIGNALS), SA_ONSTACK, 0)
            c("sigaction", number, action, 0)
    c("backtrace", frames, MOST_FRAMES)  # its first call allocates


def note_python_stacks(report: str) -> None:
    if not faulthandler.is_enabled():
        faulthandler.enable(os.open(f"{report}.crashes", APPEND), all_threads=True)


def start(report: str, rank: int | None = None) -> None:
    """Where the handler cannot be had, only Python's stacks are written down."""
    if (sys.platform, os.uname().machine) != ("linux", "x86_64"):
        note_python_stacks(report)
        return
    was_enabled = faulthandler.is_enabled()  # as by -X faulthandler
    faulthandler.disable()  # it must come last, and then passes the signal on to ours
    try:
        install_handlers(report, rank)
    except (OSError, AttributeError):
        note_python_stacks(report)
    if was_enabled:
        faulthandler.enable()


class SpawnHook:
    """multiprocessing pickles this for each new Python, where it runs this file."""

    def __init__(self, report: str) -> None:
        self._report = report
        self._is_waiting = True

    def __reduce__(self) -> Any:
        return sys.modules["runpy"].run_path, (__file__, {"SPAWNED_FOR": self._report})

    def find_spec(self, *_: object, **__: object) -> None:
        """As a finder it finds nothing, and waits until multiprocessing is about to be used."""
        spawn: Any = sys.modules.get("multiprocessing.spawn")
        if self._is_waiting and hasattr(spawn, "get_preparation_data"):
            self._is_waiting, usual = False, spawn.get_preparation_data
            spawn.get_preparation_data = lambda name: {**usual(name), "torch_repro": self}


if "SPAWNED_FOR" in globals():
    start(globals()["SPAWNED_FOR"])
