"""Atomic writes, file locks, small JSON records, and the size and checksum of a folder."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_IMODE, S_IRWXG, S_IRWXO, S_ISGID
from typing import Generic, NamedTuple, TypeVar

import msgspec

from torch_repro._common.threads import cancellable_sleep

T = TypeVar("T")


def fingerprint(*parts: object) -> str:
    """A short, stable hash of some values. It covers the names of a dataclass's fields too."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:24]


def shipped(name: str) -> Path:
    """The path of a data file, which lies inside the installed package or else in the checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "_data" / name
    return in_wheel if in_wheel.exists() else package.parents[1] / name


def make_private(folder: Path) -> None:
    """Close a folder to other users. A set-group-ID folder stays open to its group."""
    found = folder.stat()
    others = S_IRWXO if found.st_mode & S_ISGID else S_IRWXO | S_IRWXG
    if found.st_mode & others and found.st_uid == os.geteuid():
        with suppress(OSError):  # some file systems have no modes
            folder.chmod(S_IMODE(found.st_mode) & ~others)


def write_atomically(
    path: Path, content: bytes, *, durable: bool = True, mode: int | None = None
) -> None:
    """`durable` syncs the file so that it survives a power cut, which can take seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as stream:
                stream.write(content)
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            if mode is not None:
                draft.chmod(mode)
            draft.replace(path)
    except OSError as error:  # the original error names the draft, or no file at all
        raise OSError(error.errno, error.strerror, path) from error


def write_new(path: Path, content: bytes, *, may_be_empty: bool = False) -> None:
    """Write a file that does not exist, or raise FileExistsError. A failed write is undone.

    With `may_be_empty`, an existing empty file is accepted, such as one that mktemp has made.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    is_filled = may_be_empty and path.exists() and not path.stat().st_size
    stream = path.open("ab" if is_filled else "xb")
    try:
        with stream:
            stream.write(content)
    except OSError:
        with suppress(OSError):
            if is_filled:
                os.truncate(path, 0)
            else:
                path.unlink()
        raise


class Records(Generic[T]):
    """One JSON file for each key. A damaged file reads as absent, since it can be made again."""

    def __init__(self, folder: Path, kind: type[T]) -> None:
        self._folder = folder
        self._kind = kind

    def get(self, key: str) -> T | None:
        try:
            return msgspec.json.decode((self._folder / f"{key}.json").read_bytes(), type=self._kind)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None

    def put(self, key: str, value: T) -> None:
        write_atomically(self._folder / f"{key}.json", msgspec.json.encode(value), durable=False)

    def remove(self, key: str) -> None:
        (self._folder / f"{key}.json").unlink(missing_ok=True)


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold a lock, and yield whether it was acquired. With `wait`, that is always True.

    The holder of an exclusive lock may delete the file. A waiting process then locks a new file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    while True:
        with open(path, "ab") as stream:
            try:
                fcntl.flock(stream, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    break
                cancellable_sleep()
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


class Scan(NamedTuple):
    size: int  # real bytes on disk: hard links count once
    unshared_size: int  # without the files that have other links
    checksum: str  # covers names, modes, sizes and times in the subfolders, except bytecode


def scan(folder: Path) -> Scan:
    """Measure a folder. Do not change what the checksum covers: stored ones must still match."""
    sizes = {}
    unshared_size = 0
    listing: list[object] = []
    for entry, stat, is_checked in _walk(folder, is_checked=False):
        is_folder = entry.is_dir(follow_symlinks=False)
        sizes[stat.st_ino] = 512 * stat.st_blocks
        if is_folder or stat.st_nlink == 1:
            unshared_size += 512 * stat.st_blocks
        if is_checked and entry.name != "__pycache__":
            listing.append(entry.name)
            if not is_folder and not entry.name.endswith((".h", ".hpp", ".cuh")):
                listing += [stat.st_mode, stat.st_size, stat.st_mtime_ns]
    checksum = hashlib.sha256(repr(listing).encode()).hexdigest()[:24]
    return Scan(sum(sizes.values()), unshared_size, checksum)


def _walk(
    folder: Path | str, is_checked: bool
) -> Iterator[tuple[os.DirEntry[str], os.stat_result, bool]]:
    """Walk depth first, in order of name, and skip files that vanish meanwhile."""
    with suppress(FileNotFoundError):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            with suppress(FileNotFoundError):
                yield entry, entry.stat(follow_symlinks=False), is_checked
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, is_checked=entry.name != "__pycache__")
