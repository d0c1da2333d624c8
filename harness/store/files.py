"""Files that are whole or absent, and locks that die with their process."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from harness.core.work import pause


def fingerprint(*parts: object) -> str:
    """A short, stable name for some values."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:24]


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        with open(draft := Path(folder, "draft"), "wb") as stream:
            stream.write(content)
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


def disk_usage(folder: Path, *, unshared_only: bool = False) -> int:
    """Real bytes on disk. Hard links count once, or with `unshared_only` not at all."""
    blocks = {}
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            try:
                stat = os.lstat(os.path.join(parent, name))
            except FileNotFoundError:
                continue
            if not (unshared_only and stat.st_nlink > 1 and name not in folders):
                blocks[stat.st_ino] = stat.st_blocks
    return 512 * sum(blocks.values())
