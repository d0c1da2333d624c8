"""Find the function at an address of a library, and spell its name as C++ does."""

from __future__ import annotations

import ctypes
import re
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress

from .elf import ALL_SYMBOLS, EXPORTS, symbols

START_OF_NAME = re.compile(rb"_Z+(N?)K?(St)?")
PART_OF_NAME = re.compile(rb"L?(\d+)")


def addresses_of(path: str, exports: Iterable[str]) -> dict[str, int]:
    wanted = {name.encode(): name for name in exports}
    return {wanted[name]: at for name, _, at, _ in symbols(path, EXPORTS) if name in wanted}


def names_at(path: str, addresses: Iterable[int]) -> dict[int, str]:
    """A stripped library names only its exports, so some addresses may be left out."""
    wanted, found = sorted(addresses), {}
    for table in (ALL_SYMBOLS, EXPORTS):
        for name, _, start, size in symbols(path, table):
            for address in wanted[bisect_left(wanted, start) : bisect_left(wanted, start + size)]:
                found[address] = name
    return {address: demangled(name) for address, name in found.items()}


def demangled(name: bytes) -> str:
    """torch links to libstdc++, so every environment has it. It refuses the longest names."""
    if name.startswith(b"_Z"):
        with suppress(OSError):
            demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
            demangle.restype = ctypes.c_char_p
            name = demangle(name, None, None, None) or name
    return leading_name(name)


def leading_name(name: bytes) -> str:
    """Read the start of a mangled name, such as at::native::relu. Any other is given whole.

    A lambda or a template's member gets the name around it.
    """
    start = START_OF_NAME.match(name)
    if not start:
        return name.decode(errors="replace")
    parts, is_nested = [b"std"] if start[2] else [], bool(start[1])
    length = PART_OF_NAME.match(name, start.end())
    while length:
        end = length.end() + int(length[1])
        parts.append(name[length.end() : end])
        length = PART_OF_NAME.match(name, end) if is_nested else None
    named = (part for part in parts if not part.startswith(b"_GLOBAL__N"))
    return b"::".join(named).decode(errors="replace")
