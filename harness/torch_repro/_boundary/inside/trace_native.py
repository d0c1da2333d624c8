"""A watcher that notes which of torch's C++ functions run, on x86-64 Linux.

It puts a breakpoint at the start of each, in this process's own memory, and takes it away at its
first hit. trace_operators.py does the same for a single step. It notes:

- `entered`: a function, its size, and its depth, which counts the operators under way;
- `thrown`: the function and file of a failed check, on any system. The run needs
  TORCH_SHOW_CPP_STACKTRACES for that.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import signal
import sys
import threading
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from .symbols import Symbol, symbols_of

LIBRARY = re.compile(r"^(\w+)-\w+ \S+ 0+ \S+ \S+ +(.*/libtorch_(?:cpu|cuda|python)\.so)$", re.M)
WATCHED = re.compile(
    rb"_ZZ*(NK?(2at(6native|4meta|8autocast|9functorch)|5torch8autograd|3sdp|4c10d)"
    rb"|L?\d+THP(Engine|Function))"
)
FAILED_CHECK = re.compile(r"raised from (\S+) at \S*?/((?:aten/src|torch/csrc|c10)/[\w/.-]+):\d+")
TRAP = 0xCC
SA_SIGINFO, SA_NODEFER = 0x4, 0x40000000
PLACE_OF_RIP = 168  # in the ucontext_t that a handler gets
MOST_FRAMES = 256
Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class SignalAction(ctypes.Structure):
    _fields_ = (
        ("handler", Handler),
        ("mask", ctypes.c_ulong * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def byte_at(address: int) -> ctypes.c_ubyte:
    return ctypes.c_ubyte.from_address(address)


class Breakpoints:
    def __init__(self, note: Callable[..., None]) -> None:
        self.note = note
        self.libc = ctypes.PyDLL(None)
        self.libraries: list[list[Symbol]] = []
        if sys.platform == "linux" and os.uname().machine == "x86_64":
            with open("/proc/self/maps") as maps:
                loaded = {path: int(base, 16) for base, path in LIBRARY.findall(maps.read())[::-1]}
            self.libraries = [symbols_of(path, base) for path, base in loaded.items()]
        self.symbols = sorted(symbol for library in self.libraries for symbol in library)
        self.addresses = [symbol.address for symbol in self.symbols]
        self.first_bytes: dict[int, int] = {}
        self.thread = threading.get_ident()
        self.first_depth = 0
        self.depths_of_files: dict[str, int] = {}
        self.action = SignalAction(Handler(self.on_trap), flags=SA_SIGINFO | SA_NODEFER)

    def set(self) -> None:
        for library in self.libraries:
            starts = [s.address for s in library if s.file and is_watched(s.mangled)]
            if starts and self.make_writable(starts[0], starts[-1]):
                self.first_bytes.update({start: byte_at(start).value for start in starts})
        if self.first_bytes:
            self.first_depth = self.depth()
            self.libc.sigaction(signal.SIGTRAP, ctypes.byref(self.action), None)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # another thread may yet be trapped
        for start in self.first_bytes:
            byte_at(start).value = TRAP

    def clear(self, error: BaseException | None) -> None:
        for start, first_byte in self.first_bytes.items():
            byte_at(start).value = first_byte
        while error and not FAILED_CHECK.search(str(error)):
            error = error.__cause__ or error.__context__
        check = FAILED_CHECK.search(str(error))
        if check:
            self.note({"thrown": {"name": check[1], "file": check[2]}})

    def make_writable(self, first: int, last: int) -> bool:
        """The pages are private, so the library's file does not change."""
        start = first - first % mmap.PAGESIZE
        access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        size = ctypes.c_size_t(last + 1 - start)
        return not self.libc.mprotect(ctypes.c_void_p(start), size, access)

    def on_trap(self, _signal: int, _info: int, context: int) -> None:
        """Put the function's first byte back, and go on from there."""
        next_instruction = ctypes.c_uint64.from_address(context + PLACE_OF_RIP)
        next_instruction.value -= 1
        start = next_instruction.value
        byte_at(start).value = self.first_bytes[start]
        symbol = self.symbol_at(start)
        entered = {"name": symbol.name, "file": symbol.file, "size": symbol.size}
        self.note({"entered": {**entered, "depth": self.depth_of(symbol)}})

    def depth_of(self, symbol: Symbol) -> int:
        """A kernel's worker thread has no operator on its stack, so it takes its file's depth."""
        if threading.get_ident() != self.thread and symbol.name.startswith("at::"):
            return self.depths_of_files.get(symbol.file, MOST_FRAMES)
        self.depths_of_files[symbol.file] = self.depth() - self.first_depth
        return self.depths_of_files[symbol.file]

    def depth(self) -> int:
        """Every call of an operator from C++ goes through a function in at::_ops."""
        stack = (ctypes.c_uint64 * MOST_FRAMES)()
        callers = map(self.symbol_at, stack[: self.libc.backtrace(stack, MOST_FRAMES)])
        return sum(s.name.endswith("::call") for s in callers if s and b"2at4_ops" in s.mangled)

    def symbol_at(self, address: int) -> Any:
        place = bisect(self.addresses, address)
        symbol = self.symbols[place - 1] if place else None
        return symbol if symbol and address <= symbol.address + symbol.size else None


def is_watched(mangled: bytes) -> bool:
    """A function's cold part is jumped to, and so has no frame of its own."""
    return bool(WATCHED.match(mangled)) and b".cold" not in mangled


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    import_module("torch")
    breakpoints = Breakpoints(note)
    breakpoints.set()
    try:
        yield
    finally:
        breakpoints.clear(sys.exc_info()[1])
