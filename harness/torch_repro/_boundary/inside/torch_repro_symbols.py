"""Read the name, source file and address of each C++ function in a loaded library.

A local symbol follows the name of its file. Any other takes the file of its `.cold` part, which is
local, or else the file that lies on both sides of it.
"""

from __future__ import annotations

import mmap
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

SECTION = struct.Struct("<IIQQQQI20x")  # name, type, flags, address, offset, size, its strings
SYMBOL = struct.Struct("<IBxHQQ")  # name, binding and kind, section, address, size
SYMBOL_TABLE, LOCAL_FILE, LOCAL_FUNCTION, FUNCTION = 2, 4, 2, 2
OF_TORCH = re.compile(rb"_ZZ*(NK?(2at|5torch|3sdp|4c10d)|L?\d+THP)")
PART_OF_NAME = re.compile(rb"(?:_ZZ*(?:NK?)?)?L?(\d+)")
SOURCE_PATH = re.compile(rb"/((?:aten/src|torch/csrc)/[\w/.-]+\.(?:cpp|cu))\0")
CPU_VARIANT = re.compile(r"\.[A-Z0-9]+\.cpp$")  # as in Activation.cpp.AVX2.cpp


class Symbol(NamedTuple):
    address: int
    size: int
    mangled: bytes
    file: str  # a path in the repository if that is known, or a base name, or empty

    @property
    def name(self) -> str:
        """Such as at::native::relu. A lambda or a template's member has the name around it."""
        parts, is_nested = [], self.mangled.lstrip(b"_Z").startswith(b"N")
        length = PART_OF_NAME.match(self.mangled)
        while length:
            at = length.end() + int(length[1])
            parts.append(self.mangled[length.end() : at].decode())
            length = PART_OF_NAME.match(self.mangled, at) if is_nested else None
        return "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))


def symbols_of(library: str, base: int) -> list[Symbol]:
    """List torch's own functions by address. A stripped library has none."""
    with open(library, "rb") as stream:
        image = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    start, count, of_names = struct.unpack_from("<40xQ12xHH", image)
    sections = list(SECTION.iter_unpack(image[start : start + count * SECTION.size]))
    found: list[tuple[int, int, bytes, str]] = []
    files: Counter[str] = Counter()
    paths: set[str] = set()
    for name, kind, _, _, offset, size, strings in sections:
        if text_at(image, sections[of_names][4] + name) == b".rodata":
            paths = {path.decode() for path in SOURCE_PATH.findall(image, offset, offset + size)}
        if kind == SYMBOL_TABLE:
            found = list(read_table(image, offset, size, sections[strings][4], files))
    full = full_paths(files, paths)
    return [Symbol(base + a, size, name, full.get(f, "")) for a, size, name, f in with_files(found)]


def text_at(image: mmap.mmap, start: int) -> bytes:
    return image[start : image.find(b"\0", start)]


def read_table(
    image: mmap.mmap, offset: int, size: int, strings: int, files: Counter[str]
) -> Iterator[tuple[int, int, bytes, str]]:
    file = ""
    for name, info, section, address, length in SYMBOL.iter_unpack(image[offset : offset + size]):
        if info == LOCAL_FILE:
            file = text_at(image, strings + name).decode()
            files[file] += 1
        elif section and info & 0xF == FUNCTION and OF_TORCH.match(image, strings + name):
            own_file = file if info == LOCAL_FUNCTION else ""
            yield address, length, text_at(image, strings + name), own_file


def with_files(found: list[tuple[int, int, bytes, str]]) -> list[tuple[int, int, bytes, str]]:
    cold = {name.partition(b".")[0]: file for _, _, name, file in found if b".cold" in name}
    found = sorted((a, size, name, file or cold.get(name, "")) for a, size, name, file in found)
    last, between = "", []
    for place, (_, _, _, file) in enumerate(found):
        if not file:
            between.append(place)
            continue
        for unknown in between if file == last else ():
            found[unknown] = (*found[unknown][:3], file)
        last, between = file, []
    return found


def full_paths(files: Counter[str], paths: set[str]) -> dict[str, str]:
    """The messages of checks hold some paths. One is taken if no other file has its base name."""
    by_name = defaultdict(list)
    for path in paths:
        by_name[path.rpartition("/")[2], "/native/cpu/" in path].append(path)
    full = {}
    for file, count in files.items():
        name = CPU_VARIANT.sub("", file)
        known = by_name[name, name != file]
        full[file] = known[0] if count == len(known) == 1 else name
    return full
