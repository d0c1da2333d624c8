"""A watcher that notes an error's message without the words that may come from the user's data.

A word stays only as part of a phrase that the script, torch or Python itself spells out. The
settings are the `message` and the `script`.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from ..._runner.inside.supervisor import elf

PHRASE = 3
"""Fewer words than these could be in torch's code by chance."""
NUMBER = re.compile(r"(?<![A-Za-z_\d])\d")
LIBRARIES: tuple[str, ...] = ("libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_python.so")
if os.environ.get("CUDA_VISIBLE_DEVICES") != "":  # a thin build for the CPU lacks these
    LIBRARIES += ("libc10_cuda.so", "libtorch_cuda.so")


def public_texts(script: str) -> Iterator[bytes]:
    yield script.encode(errors="replace")
    libraries = [Path(sys.executable)]
    for folder in getattr(find_spec("torch"), "submodule_search_locations", None) or ():
        for place, folders, files in os.walk(folder):
            folders[:] = [name for name in folders if name != "include"]  # a thin build lacks it
            yield from (Path(place, name).read_bytes() for name in files if name.endswith(".py"))
        libraries += [file for name in LIBRARIES for file in Path(folder, "lib").glob(name)]
    for library in libraries:
        yield elf.section(str(library), ".rodata")


def public_part(message: str, texts: Iterator[bytes]) -> str:
    words = message.split()
    phrases = {
        start: " ".join(words[start : start + PHRASE]).encode(errors="replace")
        for start in range(len(words) - PHRASE + 1)
    }
    found: set[int] = set()
    for text in texts:
        found.update([start for start in phrases.keys() - found if phrases[start] in text])
    public = {start + offset for start in found for offset in range(PHRASE)}
    kept = (w if i in public and not NUMBER.search(w) else "…" for i, w in enumerate(words))
    return re.sub("…( …)+", "…", " ".join(kept))


@contextmanager
def watching(
    script: str, settings: dict[str, str], note: Callable[[dict[str, object]], None]
) -> Iterator[None]:
    note({"message": public_part(settings["message"], public_texts(settings["script"]))})
    yield
