"""Read what an x86-64 shared library imports and exports, and write one that only exports.

This uses `struct`: on libtorch_cpu alone, pyelftools takes 2 seconds and LIEF takes 700 MB.
"""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

_MAGIC = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size, section of its strings
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBxHQ8x")  # name, binding and kind, section, address
_TAG = struct.Struct("<QQ")
_RELOCATION = struct.Struct("<QIIq")  # address, type, symbol, addend
_NEEDED_FILE = struct.Struct("<2xHIII")  # count of versions, name, to the first, to the next file
_NEEDED_VERSION = struct.Struct("<6xHII")  # number, name, to the next
_DEFINED_VERSION = struct.Struct("<HHHHIIIII")

_SHT_SYMTAB, _SHT_DYNAMIC, _SHT_DYNSYM = 2, 6, 11
_SHT_VERNEED, _SHT_VERSYM = 0x6FFFFFFE, 0x6FFFFFFF
_DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_RELA, _DT_RELASZ, _DT_RELAENT = 1, 5, 6, 7, 8, 9
_DT_STRSZ, _DT_SYMENT, _DT_SONAME, _DT_RPATH = 10, 11, 14, 15
_DT_GNU_HASH, _DT_VERSYM = 0x6FFFFEF5, 0x6FFFFFF0
_DT_VERDEF, _DT_VERDEFNUM = 0x6FFFFFFC, 0x6FFFFFFD
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_SHARED_OBJECT, _X86_64 = 3, 62
_READ_EXECUTE, _READ_WRITE = 5, 6
_GLOBAL, _WEAK = 1, 2
_R_SYMBOL, _R_RELATIVE = 1, 8
_PAGE = 4096


class Kind(IntEnum):
    UNKNOWN = 0  # the linker saw no definition
    DATA = 1
    FUNCTION = 2


class Symbol(NamedTuple):
    name: str
    kind: int
    version: str = ""
    library: str = ""  # only an import with a version says where it comes from


class Library:
    """A shared library on disk. Opening any other file raises ValueError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            magic, *fields = _HEADER.unpack(self._read(0, _HEADER.size))
            if not magic.startswith(_MAGIC):
                raise ValueError(f"{path.name} is not a 64-bit library")
            offset, count = fields[5], fields[11]
            self._sections = list(_SECTION.iter_unpack(self._read(offset, count * _SECTION.size)))
            table, strings = self._section(_SHT_DYNAMIC)
            tags = list(_TAG.iter_unpack(table))
        except (struct.error, IndexError) as error:
            raise ValueError(f"{path.name} is damaged") from error
        self.needs = [_text(strings, at) for tag, at in tags if tag == _DT_NEEDED]
        self.names = {path.name, *(_text(strings, at) for tag, at in tags if tag == _DT_SONAME)}

    def exports(self) -> Iterator[str]:
        table, strings = self._section(_SHT_DYNSYM)
        return (_text(strings, at) for at, _, section, _ in _SYMBOL.iter_unpack(table) if section)

    def functions(self, names: re.Pattern[str]) -> list[tuple[str, int]]:
        """The name and address of each matching function that it defines, exported or not."""
        table, strings = self._section(_SHT_SYMTAB)
        found = (
            (_text(strings, at), address)
            for at, info, section, address in _SYMBOL.iter_unpack(table)
            if section and info & 0xF == Kind.FUNCTION
        )
        return [(name, address) for name, address in found if names.fullmatch(name)]

    def imports(self) -> Iterator[Symbol]:
        """The symbols without which the library cannot be loaded."""
        table, strings = self._section(_SHT_DYNSYM)
        numbers = memoryview(self._section(_SHT_VERSYM)[0]).cast("H")
        versions = self._needed_versions()
        for index, (at, info, section, _) in enumerate(_SYMBOL.iter_unpack(table)):
            if not section and info >> 4 == _GLOBAL:
                version, library = versions.get(numbers[index] if numbers else 0, ("", ""))
                yield Symbol(_text(strings, at), info & 0xF, version, library)

    def _needed_versions(self) -> dict[int, tuple[str, str]]:
        """Map each version's number to its name, and to the library that must define it."""
        table, strings = self._section(_SHT_VERNEED)
        versions = {}
        start, to_next_file = 0, len(table)
        while to_next_file:
            count, library, to_first, to_next_file = _NEEDED_FILE.unpack_from(table, start)
            at = start + to_first
            for _ in range(count):
                number, name, to_next = _NEEDED_VERSION.unpack_from(table, at)
                versions[number] = (_text(strings, name), _text(strings, library))
                at += to_next
            start += to_next_file
        return versions

    def _section(self, wanted: int) -> tuple[bytes, bytes]:
        """A section, and the strings that it points into."""
        for kind, offset, size, link in self._sections:
            if kind == wanted:
                strings = b"" if kind == _SHT_VERSYM else self._read(*self._sections[link][1:3])
                return self._read(offset, size), strings
        return b"", b""

    def _read(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(size)


def _text(strings: bytes, start: int) -> str:
    return strings[start : strings.index(0, start)].decode("latin-1")


class _Pointer(NamedTuple):
    address: int
    target: int
    symbol: str


class LibraryWriter:
    """A library that is being built. Add all writable data first, and then code and constants.

    An address is an offset in the file, and also from wherever the library is loaded.
    """

    def __init__(self, name: str, needs: Sequence[str]) -> None:
        """The loader will look for the libraries in `needs` in this library's folder."""
        self._name = name
        self._needs = needs
        self._image = bytearray(_HEADER.size + 4 * _SEGMENT.size)
        self._tags_size = (len(needs) + 16) * _TAG.size
        self._tags_at = self.add(bytes(self._tags_size))
        self._code_at = 0
        self._pointers: list[_Pointer] = []

    @property
    def next_address(self) -> int:
        return _round_up(len(self._image), 16)

    def add(self, content: bytes) -> int:
        address = self.next_address
        self._image += bytes(address - len(self._image)) + content
        return address

    def start_code(self) -> None:
        self._code_at = _round_up(len(self._image), _PAGE)
        self._image += bytes(self._code_at - len(self._image))

    def point(self, address: int, target: int = 0, symbol: str = "") -> None:
        """Have the loader store a pointer: into this library, or `target` bytes past a symbol."""
        self._pointers.append(_Pointer(address, target, symbol))

    def finish(self, addresses: Mapping[Symbol, int]) -> bytes:
        """Return the whole file, which exports these symbols."""
        imports = sorted({pointer.symbol for pointer in self._pointers} - {""})
        buckets = 4 * len(addresses) + 1
        exports = sorted(addresses, key=lambda symbol: _gnu_hash(symbol.name) % buckets)
        versions = [self._name, *sorted({symbol.version for symbol in exports} - {""})]
        names = ["", "$ORIGIN", *self._needs, *versions, *imports, *(s.name for s in exports)]
        strings, at = bytearray(), {}
        for name in names:
            at[name] = len(strings)
            strings += name.encode("latin-1") + b"\0"

        symbols = [bytes(_SYMBOL.size)]
        symbols += [_SYMBOL.pack(at[name], _WEAK << 4, 0, 0) for name in imports]
        symbols += [
            _SYMBOL.pack(at[s.name], _GLOBAL << 4 | s.kind, 1, addresses[s]) for s in exports
        ]
        # The library's own name is version 1, which stands for none. A version may have that name.
        numbers = [0, *[1] * len(imports)]
        numbers += [versions.index(s.version, 1) + 1 if s.version else 1 for s in exports]
        relocations = b"".join(
            _RELOCATION.pack(p.address, _R_SYMBOL, imports.index(p.symbol) + 1, p.target)
            if p.symbol
            else _RELOCATION.pack(p.address, _R_RELATIVE, 0, p.target)
            for p in self._pointers
        )
        tags = {
            _DT_SONAME: at[self._name],
            _DT_RPATH: at["$ORIGIN"],
            _DT_STRTAB: self.add(bytes(strings)),
            _DT_STRSZ: len(strings),
            _DT_SYMTAB: self.add(b"".join(symbols)),
            _DT_SYMENT: _SYMBOL.size,
            _DT_GNU_HASH: self.add(_hash_table(exports, buckets, first=1 + len(imports))),
            _DT_VERSYM: self.add(struct.pack(f"<{len(numbers)}H", *numbers)),
            _DT_VERDEF: self.add(b"".join(_defined_versions(versions, at))),
            _DT_VERDEFNUM: len(versions),
            _DT_RELA: self.add(relocations),
            _DT_RELASZ: len(relocations),
            _DT_RELAENT: _RELOCATION.size,
        }
        self._write_headers([*((_DT_NEEDED, at[name]) for name in self._needs), *tags.items()])
        return bytes(self._image)

    def _write_headers(self, tags: Iterable[tuple[int, int]]) -> None:
        segments = [
            (_PT_LOAD, _READ_WRITE, 0, self._code_at, _PAGE),
            (_PT_LOAD, _READ_EXECUTE, self._code_at, len(self._image) - self._code_at, _PAGE),
            (_PT_DYNAMIC, _READ_WRITE, self._tags_at, self._tags_size, 8),
            (_PT_GNU_STACK, _READ_WRITE, 0, 0, 16),  # or the stack would be made executable
        ]
        identity = (_MAGIC, _SHARED_OBJECT, _X86_64, 1)
        no_sections = (0, 0, 0)
        sizes = (_HEADER.size, _SEGMENT.size, len(segments), *no_sections)
        headers = _HEADER.pack(*identity, 0, _HEADER.size, 0, 0, *sizes)
        for kind, access, start, size, alignment in segments:
            headers += _SEGMENT.pack(kind, access, start, start, start, size, size, alignment)
        self._image[: len(headers)] = headers
        for index, tag in enumerate(tags):
            _TAG.pack_into(self._image, self._tags_at + index * _TAG.size, *tag)


def _defined_versions(versions: Sequence[str], at: Mapping[str, int]) -> Iterator[bytes]:
    for number, name in enumerate(versions, 1):
        is_base = number == 1
        to_name, to_next = 20, 0 if number == len(versions) else _DEFINED_VERSION.size
        yield _DEFINED_VERSION.pack(
            1, is_base, number, 1, _elf_hash(name), to_name, to_next, at[name], 0
        )


def _hash_table(exports: Sequence[Symbol], size: int, first: int) -> bytes:
    """A GNU hash table for symbols sorted by bucket. Its Bloom filter passes every name."""
    hashes = [_gnu_hash(symbol.name) for symbol in exports]
    buckets, chain = [0] * size, []
    for index, value in enumerate(hashes):
        buckets[value % size] = buckets[value % size] or first + index
        ends_bucket = index + 1 == len(hashes) or hashes[index + 1] % size != value % size
        chain.append(value & ~1 | ends_bucket)
    return struct.pack(f"<4Iq{size + len(chain)}I", size, first, 1, 0, -1, *buckets, *chain)


def _gnu_hash(name: str) -> int:
    value = 5381
    for byte in name.encode("latin-1"):
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value


def _elf_hash(name: str) -> int:
    value = 0
    for byte in name.encode("latin-1"):
        value = (value << 4) + byte
        value = (value ^ (value & 0xF0000000) >> 24) & 0x0FFFFFFF
    return value


def _round_up(size: int, step: int) -> int:
    return size + -size % step
