"""Files that are whole or absent, and locks that die with their process."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from stat import S_ISDIR

import msgspec

from harness.core.work import pause

_HEADERS = (".h", ".hpp", ".cuh")


def fingerprint(*parts: object) -> str:
    """A short, stable name for some values."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:24]


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Unless `durable`, a power cut may damage the file. A sync takes seconds during an install."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        with open(draft := Path(folder, "draft"), "wb") as stream:
            stream.write(content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(path)


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold a lock. Yields whether it was got, which is always so when waiting.

    The holder of an exclusive lock may delete the file; whoever waited then locks the new one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
    while True:
        with open(path, "ab") as stream:
            try:
                fcntl.flock(stream, mode)
            except BlockingIOError:
                if not wait:
                    break
                pause()
                continue
            if os.fstat(stream.fileno()).st_nlink:
                yield True
                return
    yield False


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """An exclusive lock that leaves no file behind, for folders that people commit."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Survey:
    size: int
    """Real bytes on disk. Hard links count once."""
    unshared: int
    """The same without the files that have other links."""
    seal: str
    """Changes with any name, size or age in the subfolders, bytecode apart."""


def survey(folder: Path, quick: bool = False) -> Survey:
    """C headers, half of torch's files, are sealed by name alone. `quick` ignores their size."""
    walk = _Walk(quick)
    with suppress(FileNotFoundError):
        walk.visit(folder, None, sealed=False)
    seal = hashlib.sha256(repr(walk.facts).encode()).hexdigest()[:24]
    return Survey(512 * sum(walk.blocks.values()), 512 * walk.unshared, seal)


class _Walk:
    """A recursive closure would hold these megabytes until the next collection of garbage."""

    def __init__(self, quick: bool) -> None:
        self.quick, self.unshared = quick, 0
        self.blocks: dict[int, int] = {}
        self.facts: list[object] = []

    def visit(self, name: str | Path, parent: int | None, sealed: bool) -> None:
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
        try:
            for entry in sorted(os.scandir(descriptor), key=attrgetter("name")):
                is_header = entry.name.endswith(_HEADERS)
                if sealed and entry.name != "__pycache__":
                    self.facts.append(entry.name)
                if self.quick and is_header:
                    continue
                try:
                    stat = entry.stat(follow_symlinks=False)
                    if is_folder := S_ISDIR(stat.st_mode):
                        self.visit(entry.name, descriptor, entry.name != "__pycache__")
                except FileNotFoundError:
                    continue
                self.blocks[stat.st_ino] = stat.st_blocks
                if is_folder or stat.st_nlink == 1:
                    self.unshared += stat.st_blocks
                if sealed and not is_folder and not is_header:
                    self.facts += stat.st_mode, stat.st_size, stat.st_mtime_ns
        finally:
            os.close(descriptor)
