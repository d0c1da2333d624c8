"""The cache on disk. It holds small records, and wheels, Pythons and environments up to a cap."""

import atexit
import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from torch_repro._common.errors import ReproError
from torch_repro._common.files import Records, locked, scan
from torch_repro._common.text import format_size

T = TypeVar("T")

OnDelete = Callable[[Path], bool]
"""This frees what an entry holds outside its folder, such as an image. False means it cannot."""

_SPARE_DISK = 200_000_000


class Entry(msgspec.Struct, frozen=True):
    """The receipt of a folder. It is written last, so a folder without one is unfinished."""

    name: str
    size: int
    links_to: tuple[str, ...] = ()  # the entries that it is made of
    checksum: str = msgspec.field(default="", name="seal")
    size_elsewhere: int = msgspec.field(default=0, name="elsewhere")


class Cache:
    """A process holds a shared lock on an entry that it uses, and a second lock to make one."""

    def __init__(self, location: Path, cap: int, on_delete: OnDelete = lambda _: True) -> None:
        # Everything lies in a folder of our own, so `location` may hold other people's files.
        self.root = location.absolute() / "torch-repro-v1"
        self.models = self.root / "models"
        self.cap = cap
        self._on_delete = on_delete
        self._receipts = Records(self.root / "receipts", Entry)

    def records(self, table: str, kind: type[T]) -> Records[T]:
        return Records(self.root / "records" / table, kind)

    def folder(self, name: str) -> Path:
        return self.root / "entries" / name

    def has(self, name: str) -> bool:
        return self._receipts.get(name) is not None and self.folder(name).is_dir()

    @contextmanager
    def reserve(self, names: Sequence[str]) -> Iterator[None]:
        """Keep entries from eviction, whether or not they exist yet, and count them as used."""
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(locked(self._lock(name, "use"), shared=True))
            try:
                yield
            finally:
                for name in names:
                    now = time.time_ns()  # the kernel's own clock for files is too coarse
                    with suppress(FileNotFoundError):
                        os.utime(self.folder(name), ns=(now, now))

    @contextmanager
    def use(
        self,
        name: str,
        make: Callable[[Path], int | None],
        links_to: Sequence[str] = (),
        is_intact: Callable[[Path], bool] = lambda _: True,
    ) -> Iterator[Path]:
        """Reserve an entry and yield its folder. One process makes it, if it is absent or changed.

        `make` fills the folder, and returns the size of whatever it keeps elsewhere.
        """
        folder = self.folder(name)
        with self.reserve([name, *links_to]):
            with locked(self._lock(name, "make")):
                entry = self._receipts.get(name)
                if not (entry and folder.is_dir() and is_intact(folder) and self._verify(entry)):
                    self._delete(name)
                    folder.mkdir(parents=True, exist_ok=True)
                    try:
                        size_elsewhere = make(folder) or 0
                    except BaseException:
                        self._delete(name)
                        raise
                    self._verify(Entry(name, 0, tuple(links_to), size_elsewhere=size_elsewhere))
            yield folder

    @contextmanager
    def adding_to(self, name: str) -> Iterator[None]:
        """Let one process add to an entry that it uses. The entry stays valid if that is killed."""
        with locked(self._lock(name, "make")):
            self._receipts.put(name, Entry(name, scan(self.folder(name)).size))
            try:
                yield
            finally:
                self._verify(Entry(name, 0))

    def _verify(self, entry: Entry) -> bool:
        """Return False if an entry has changed. Otherwise update its size, which bytecode grows."""
        found = scan(self.folder(entry.name))
        if entry.checksum and entry.checksum != found.checksum:
            return False
        size = entry.size_elsewhere + (found.unshared_size if entry.links_to else found.size)
        renewed = replace(entry, size=max(size, entry.size), checksum=found.checksum)
        if renewed != entry:
            self._receipts.put(entry.name, renewed)
        return True

    @contextmanager
    def scratch(self, name: str | None = None) -> Iterator[Path]:
        """Yield a temporary folder. If its users are killed, the next trim deletes it."""
        name = name or f"scratch-{uuid.uuid4().hex}"
        try:
            with self.reserve([name]):
                self.folder(name).mkdir(parents=True, exist_ok=True)
                yield self.folder(name)
        finally:
            self._evict(name)

    @cached_property
    def process_scratch(self) -> Path:
        """A folder that is deleted at exit. Installers' caches go here, since they hold URLs."""
        stack = ExitStack()
        atexit.register(stack.close)
        return stack.enter_context(self.scratch())

    def names(self) -> list[str]:
        return [folder.name for folder in (self.root / "entries").glob("*")]

    def nearest(self, version: Version, *kinds: str) -> Iterator[Path]:
        """Yield the folders of finished entries named KIND-VERSION-KEY, nearest version first."""

        def distance(name: str) -> list[int]:
            numbers = zip(Version(name.split("-")[-2]).release, version.release, strict=False)
            return [abs(other - own) for other, own in numbers]

        names = [name for name in self.names() if name.rsplit("-", 2)[0] in kinds]
        return map(self.folder, filter(self.has, sorted(names, key=distance)))

    def entries(self) -> list[Entry]:
        """The finished entries, least recently used first."""
        last_used = {}
        for name in sorted(self.names()):
            with suppress(FileNotFoundError):
                if entry := self._receipts.get(name):
                    last_used[entry] = self.folder(name).stat().st_mtime_ns
        return sorted(last_used, key=lambda entry: last_used[entry])

    def size(self) -> int:
        return sum(entry.size for entry in self.entries()) + scan(self.root / "records").size

    @contextmanager
    def make_room(self, needed: int) -> Iterator[None]:
        """Evict until `needed` more bytes fit under the cap and on the disk, and hold that room."""
        with self.scratch(f"room-{needed}-{uuid.uuid4().hex}"):
            if needed:
                self._evict_for(needed)
            try:
                yield
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise self._too_full(needed) from None
                raise

    def _evict_for(self, needed: int) -> None:
        self._clear_unfinished()
        promised = sum(int(name.split("-")[1]) for name in self.names() if name.startswith("room-"))
        self.trim(self.cap - promised)
        shortfall = promised + _SPARE_DISK - shutil.disk_usage(self.root).free
        if shortfall > 0:
            self.trim(self.size() - shortfall)
        if shutil.disk_usage(self.root).free < needed:
            raise self._too_full(needed)

    def _too_full(self, needed: int) -> ReproError:
        free = shutil.disk_usage(self.root).free
        size = format_size(needed)
        amount = f"About {size}" if needed > free else f"More than the {size} expected"
        return ReproError(
            f"{amount} is needed in {self.root.parent}, and {format_size(free)} is free.",
            "Free some space, or set TORCH_REPRO_CACHE to a folder on a larger disk.",
        )

    def trim(self, limit: int) -> None:
        """Evict the least recently used entries that are idle, until `limit` bytes are left.

        An entry that cannot be deleted, such as an image on another engine, is not counted.
        """
        self._clear_unfinished()
        entries = self.entries()
        remaining = {entry.name: entry.size for entry in entries}
        limit = max(0, limit - scan(self.root / "records").size)
        for entry in entries:
            if sum(remaining.values()) <= limit:
                break
            # An entry's bytes are freed only when the entries that link to it are gone too.
            users = [other.name for other in entries if entry.name in other.links_to]
            for name in [*users, entry.name]:
                if name in remaining:
                    if not self._evict(name):
                        break
                    del remaining[name]

    def prune(self, keep: int, records_too: bool) -> int:
        """Return the bytes freed. `records_too` also deletes the models that scripts fetched."""
        before = self.size()
        self.trim(min(keep, self.cap))
        if records_too:
            shutil.rmtree(self.models, ignore_errors=True)
            shutil.rmtree(self.root / "records", ignore_errors=True)
        return before - self.size()

    def _clear_unfinished(self) -> None:
        for name in self.names():
            if not self.has(name):
                self._evict(name, only_unfinished=True)

    def _evict(self, name: str, *, only_unfinished: bool = False) -> bool:
        """Return False if the entry is in use, or is finished and `only_unfinished` is set."""
        with locked(self._lock(name, "use"), wait=False) as is_idle:
            if not is_idle or (only_unfinished and self.has(name)):
                return False
            if self._delete(name):
                self._lock(name, "make").unlink(missing_ok=True)
                self._lock(name, "use").unlink()
            return True

    def _delete(self, name: str) -> bool:
        if not self._on_delete(self.folder(name)):
            return False
        self._receipts.remove(name)
        shutil.rmtree(self.folder(name), ignore_errors=True)
        return True

    def _lock(self, name: str, purpose: str) -> Path:
        return self.root / "locks" / f"{name}.{purpose}"
