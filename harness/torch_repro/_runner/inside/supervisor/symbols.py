"""Find the function at an address of a 64-bit ELF file, and spell its name as C++ does."""

from __future__ import annotations

import ctypes
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress

MAGIC = b"\x7fELF\x02\x01"
HEADER = struct.Struct("<6s34xQ12xH")  # its magic, and the offset and count of sections
SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, section of its strings
SYMBOL = struct.Struct("<IB3xQQ")  # name, binding and kind, address, size
ALL_SYMBOLS, EXPORTS, FUNCTION = 2, 11, 2


def functions(path: str, table: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield each function's name, address and size. A file that is no library has none."""
    with suppress(OSError, ValueError, IndexError, struct.error), open(path, "rb") as stream:

        def read(offset: int, size: int) -> bytes:
            stream.seek(offset)
            return stream.read(size)

        magic, start, count = HEADER.unpack(read(0, HEADER.size))
        if magic != MAGIC:
            return
        sections = list(SECTION.iter_unpack(read(start, count * SECTION.size)))
        for _, offset, size, link in (section for section in sections if section[0] == table):
            names = read(*sections[link][1:3])
            for at, info, address, length in SYMBOL.iter_unpack(read(offset, size)):
                if address and info & 0xF == FUNCTION:
                    yield names[at : names.index(0, at)], address, length


def addresses_of(path: str, exports: Iterable[str]) -> dict[str, int]:
    wanted = {name.encode(): name for name in exports}
    return {wanted[name]: at for name, at, _ in functions(path, EXPORTS) if name in wanted}


def names_at(path: str, addresses: Iterable[int]) -> dict[int, str]:
    """A stripped library names only its exports, so some addresses may be left out."""
    wanted, found = sorted(addresses), {}
    for table in (ALL_SYMBOLS, EXPORTS):
        for name, start, size in functions(path, table):
            for address in wanted[bisect_left(wanted, start) : bisect_left(wanted, start + size)]:
                found[address] = name
    return {address: demangled(name) for address, name in found.items()}


def demangled(name: bytes) -> str:
    """torch links to this library, so every environment has it."""
    with suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        name = (name.startswith(b"_Z") and demangle(name, None, None, None)) or name
    return name.decode(errors="replace")
