"""Read the name, source file and address of each C++ function in a loaded library.

A local symbol follows the name of its file. Any other takes the file of its `.cold` part, which is
local, or else the file that lies on both sides of it.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from ..._runner.inside.supervisor import elf
from ..._runner.inside.supervisor.symbols import leading_name

OF_TORCH = re.compile(rb"_ZZ*(NK?(2at|5torch|3sdp|4c10d)|L?\d+THP)")
SOURCE_PATH = re.compile(rb"/((?:aten/src|torch/csrc)/[\w/.-]+\.(?:cpp|cu))\0")
CPU_VARIANT = re.compile(r"\.[A-Z0-9]+\.cpp$")  # as in Activation.cpp.AVX2.cpp


class Symbol(NamedTuple):
    address: int
    size: int
    mangled: bytes
    file: str  # a path in the repository if that is known, or a base name, or empty

    @property
    def name(self) -> str:
        return leading_name(self.mangled)


def symbols_of(library: str, base: int) -> list[Symbol]:
    """List torch's own functions by address. A stripped library has none."""
    found: list[tuple[int, int, bytes, str]] = []
    files: Counter[str] = Counter()
    file = ""
    for name, kind, address, size in elf.symbols(library, elf.ALL_SYMBOLS):
        if kind == elf.LOCAL_FILE:
            file = name.decode()
            files[file] += 1
        elif OF_TORCH.match(name):
            found.append((address, size, name, file if kind == elf.LOCAL_FUNCTION else ""))
    paths = {path.decode() for path in SOURCE_PATH.findall(elf.section(library, ".rodata"))}
    full = full_paths(files, paths)
    return [Symbol(base + a, size, name, full.get(f, "")) for a, size, name, f in with_files(found)]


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
