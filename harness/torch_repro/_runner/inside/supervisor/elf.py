"""Read a 64-bit ELF file's sections and symbols. Any other file seems to have none."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from contextlib import suppress

MAGIC = b"\x7fELF\x02\x01"
HEADER = struct.Struct("<6s34xQ12xHH")  # magic; the sections' offset, count and table of names
SECTION = struct.Struct("<I20xQQ24x")  # name, offset, size
SYMBOL = struct.Struct("<IB3xQQ")  # name, binding and kind, address, size
ALL_SYMBOLS, EXPORTS = (".symtab", ".strtab"), (".dynsym", ".dynstr")
FUNCTION, LOCAL_FUNCTION, LOCAL_FILE = 2, 2, 4
DAMAGED = (OSError, ValueError, IndexError, struct.error)


def section(path: str, name: str) -> bytes:
    with suppress(*DAMAGED), open(path, "rb") as stream:
        image = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        magic, start, count, of_names = HEADER.unpack_from(image)
        if magic != MAGIC:
            return b""
        sections = list(SECTION.iter_unpack(image[start : start + count * SECTION.size]))
        _, offset, size = sections[of_names]
        names = image[offset : offset + size]
        for at, offset, size in sections:
            if names.startswith(name.encode() + b"\0", at):
                return image[offset : offset + size]
    return b""


def symbols(path: str, table: tuple[str, str]) -> Iterator[tuple[bytes, int, int, int]]:
    """Yield the name, kind, address and size of each function, and of each source file."""
    entries, names = (section(path, name) for name in table)
    with suppress(*DAMAGED):
        for at, kind, address, size in SYMBOL.iter_unpack(entries):
            if kind == LOCAL_FILE or (address and kind & 0xF == FUNCTION):
                yield names[at : names.index(0, at)], kind, address, size
