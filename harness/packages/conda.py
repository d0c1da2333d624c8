"""Programs from conda-forge, for machines that reach package registries and nothing else.

rattle.py does the work in a process of its own, which can be killed and gives its memory back.
"""

import os
import shutil
import struct
import sys
import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib.util import source_from_cache
from pathlib import Path

import msgspec

from harness.core.errors import NetworkError
from harness.core.progress import Progress
from harness.core.words import last_line
from harness.core.work import turn
from harness.packages.files import Target
from harness.packages.programs import run_program
from harness.packages.sources import Sources, redact
from harness.store.cache import Cache

# The first records the channel's address, login and all. The rest are thousands of small files.
_UNWANTED = ("conda-meta", "man", "share/man", "share/doc", "share/terminfo")
_LARGE_INSTALL = threading.Lock()
_THRIFTY = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "131072"}


class Package(msgspec.Struct, frozen=True):
    filename: str
    version: str
    build: str
    size: int


class Conda:
    def __init__(self, sources: Sources, cache: Cache, progress: Progress) -> None:
        self._sources, self._cache, self._progress = sources, cache, progress
        self.channel = os.environ.get("TORCH_REPRO_CONDA_CHANNEL") or "conda-forge"

    def builds_of(self, name: str) -> list[Package]:
        return self._ask(specs=[name], seconds=20)

    def install(
        self,
        specs: Sequence[str],
        prefix: Path,
        image: Target | None = None,
        place: str | None = None,
        constraints: Sequence[str] = (),
        large: bool = False,
    ) -> None:
        """With `image`, the packages are made to work at `place` on that target, not here.

        `large` installs take turns, since each may need 180 MB of memory.
        """
        with self._cache.scratch() as scratch, turn(_LARGE_INSTALL) if large else nullcontext():
            installed = self._ask(
                specs=specs,
                constraints=constraints,
                prefix=str(prefix),
                packages=str(scratch),
                place=place,
                image=image and image.machine,
            )
        self._progress.count(sum(package.size for package in installed))
        for folder in _UNWANTED:
            shutil.rmtree(prefix / folder, ignore_errors=True)
        if not image:
            _revive_bytecode(prefix)

    def _ask(self, **order: object) -> list[Package]:
        if self._sources.offline:
            raise NetworkError("uv is set to work offline.")
        order |= {
            "channel": self.channel,
            "proxies": dict(self._sources.proxies),
            "repodata": str(self._cache.process_scratch / "repodata"),
        }
        done = run_program(
            [sys.executable, "-P", Path(__file__).with_name("rattle.py")],
            msgspec.json.encode(order).decode(),
            os.environ | _THRIFTY,
        )
        if done.returncode:
            raise NetworkError(last_line(redact(done.stderr)) or "it was killed")
        return msgspec.json.decode(done.stdout, type=list[Package])


def _revive_bytecode(prefix: Path) -> None:
    """Give each module the time that its packaged bytecode names, or Python compiles it anew."""
    for folder, _, names in os.walk(prefix):
        for name in names if folder.endswith("__pycache__") else ():
            with suppress(OSError, ValueError, struct.error):
                source = source_from_cache(bytecode := os.path.join(folder, name))
                with open(bytecode, "rb", buffering=0) as stream:
                    by_hash, time, size = struct.unpack("<4xIII", stream.read(16))
                if not by_hash and size == os.path.getsize(source):
                    os.utime(source, (time, time))
