"""Large things on disk, within a cap: unpacked wheels, Pythons, and environments made of them."""

import atexit
import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import platformdirs

from harness.core.errors import InputError, ReproError
from harness.core.sizes import format_size, parse_size
from harness.store.files import Survey, locked, survey
from harness.store.records import Records

T = TypeVar("T")

Release = Callable[[Path], bool]
"""Frees what an entry's folder stands for elsewhere, such as an image. False if it cannot now."""

DEFAULT_CAP = "20GB"
_SPARE_DISK = 200_000_000


@dataclass(frozen=True)
class Entry:
    """The receipt of a finished folder. It is written last, so without it the folder is debris."""

    name: str
    size: int
    links_to: tuple[str, ...] = ()
    """The entries that it is made of. Their bytes are freed only when it has gone too."""
    seal: str = ""
    elsewhere: int = 0
    """The part of its size that lies outside its folder."""


def _measured(entry: Entry, found: Survey) -> Entry:
    size = (found.unshared if entry.links_to else found.size) + entry.elsewhere
    return replace(entry, size=size, seal=found.seal)


class Cache:
    def __init__(self, location: Path, cap: int, release: Release = lambda _: True) -> None:
        # Everything lies in a folder of our own, so `location` may hold other people's files.
        self.root = location.absolute() / "torch-repro-v1"
        self.models = self.root / "models"
        self.cap, self._release = cap, release
        self._receipts = Records(self.root / "receipts", Entry)

    @classmethod
    def from_environment(cls, release: Release = lambda _: True) -> "Cache":
        location = os.environ.get("TORCH_REPRO_CACHE") or platformdirs.user_cache_dir("torch-repro")
        cap = os.environ.get("TORCH_REPRO_CACHE_SIZE") or DEFAULT_CAP
        cache = cls(Path(location).expanduser(), parse_size(cap, "TORCH_REPRO_CACHE_SIZE"), release)
        try:
            cache.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot keep the cache in {location}: {error.strerror}.",
                "Set TORCH_REPRO_CACHE to a folder that you can write to.",
            ) from None
        return cache

    def records(self, table: str, kind: type[T]) -> Records[T]:
        return Records(self.root / "records" / table, kind)

    def has(self, name: str) -> bool:
        return self._receipts.get(name) is not None and self._folder(name).is_dir()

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
                    with suppress(FileNotFoundError):
                        os.utime(self._folder(name), ns=(time.time_ns(),) * 2)

    def ensure(
        self,
        name: str,
        make: Callable[[Path], int | None],
        links_to: Sequence[str] = (),
        is_intact: Callable[[Path], bool] = lambda _: True,
        sealed: bool = True,
    ) -> Path:
        """The folder of a reserved entry. One process makes it, if it is absent or has changed.

        `make` fills the folder, and returns the size of whatever it keeps elsewhere.
        Looking for changes takes a tenth of a second, and is left out unless `sealed`.
        """
        folder = self._folder(name)
        with locked(self._lock(name, "make")):
            if not (self.has(name) and is_intact(folder) and (not sealed or self._check(name))):
                self._delete(name)
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    elsewhere = make(folder) or 0
                except BaseException:
                    self._delete(name)
                    raise
                entry = Entry(name, 0, tuple(links_to), elsewhere=elsewhere)
                self._receipts.put(name, _measured(entry, survey(folder)))
        return folder

    def _check(self, name: str) -> bool:
        """Whether an entry is as it was made. Its size is renewed, since bytecode accrues."""
        if not (entry := self._receipts.get(name)):
            return False
        found = survey(self._folder(name), quick=True)
        if entry.seal not in ("", found.seal):
            return False
        if (renewed := _measured(entry, found)).size > entry.size or not entry.seal:
            renewed = replace(renewed, size=max(renewed.size, entry.size))
            self._receipts.put(name, renewed)
        return True

    def scratch(self, prefix: str = "scratch") -> AbstractContextManager[Path]:
        """A temporary folder on the cache's disk. After a kill, the next trim clears it."""
        return self.shared_scratch(f"{prefix}-{uuid.uuid4().hex}")

    @contextmanager
    def shared_scratch(self, name: str) -> Iterator[Path]:
        """A temporary folder that lasts until the last of its users leaves."""
        try:
            with self.reserve([name]):
                self._folder(name).mkdir(parents=True, exist_ok=True)
                yield self._folder(name)
        finally:
            self._evict(name)

    @cached_property
    def process_scratch(self) -> Path:
        """For installers' caches, which hold addresses, and so perhaps a token."""
        stack = ExitStack()
        atexit.register(stack.close)
        return stack.enter_context(self.scratch())

    def names(self) -> list[str]:
        return [folder.name for folder in (self.root / "entries").glob("*")]

    def entries(self) -> list[Entry]:
        """The finished entries, least recently used first."""
        found = []
        for folder in (self.root / "entries").glob("*"):
            with suppress(FileNotFoundError):
                if entry := self._receipts.get(folder.name):
                    found.append((folder.stat().st_mtime_ns, entry.name, entry))
        return [entry for *_, entry in sorted(found)]

    def records_size(self) -> int:
        return survey(self.root / "records").size

    def size(self) -> int:
        return sum(entry.size for entry in self.entries()) + self.records_size()

    @contextmanager
    def room(self, needed: int) -> Iterator[None]:
        """Evict until `needed` more bytes fit under the cap and on the disk, and hold that room."""
        with self.scratch(f"room-{needed}"):
            if needed:
                self._make_room(needed)
            try:
                yield
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise self._too_full(needed) from None
                raise

    def _make_room(self, needed: int) -> None:
        self._clear_debris()
        promised = sum(int(name.split("-")[1]) for name in self.names() if name.startswith("room-"))
        self.trim(self.cap - promised)
        if (short := promised + _SPARE_DISK - shutil.disk_usage(self.root).free) > 0:
            self.trim(self.size() - short)
        if shutil.disk_usage(self.root).free < needed:
            raise self._too_full(needed)

    def _too_full(self, needed: int) -> ReproError:
        free = shutil.disk_usage(self.root).free
        wanted = (
            f"About {format_size(needed)}"
            if needed > free
            else f"More than the {format_size(needed)} expected"
        )
        return ReproError(
            f"{wanted} is needed in {self.root.parent}, and {format_size(free)} is free.",
            "Free some space, or set TORCH_REPRO_CACHE to a folder on a larger disk.",
        )

    def trim(self, limit: int) -> None:
        """Clear debris, then evict the least recently used down to `limit`, but nothing in use.

        What cannot be released, such as an image on another engine, stays and is not counted.
        """
        self._clear_debris()
        entries = self.entries()
        remaining = {entry.name: entry.size for entry in entries}
        limit -= self.records_size()
        for entry in entries:
            if sum(remaining.values()) <= max(limit, 0):
                break
            users = [other.name for other in entries if entry.name in other.links_to]
            for name in [*users, entry.name]:
                if name in remaining:
                    if not self._evict(name):
                        break
                    del remaining[name]

    def forget(self) -> None:
        """Drop the outcomes, every other record, and the models that scripts downloaded."""
        shutil.rmtree(self.models, ignore_errors=True)
        shutil.rmtree(self.root / "records", ignore_errors=True)

    def _clear_debris(self) -> None:
        for name in self.names():
            if not self.has(name):
                self._evict(name, only_debris=True)

    def _evict(self, name: str, *, only_debris: bool = False) -> bool:
        """False if the entry is wanted."""
        with locked(self._lock(name, "use"), wait=False) as idle:
            if not idle or (only_debris and self.has(name)):
                return False
            if self._delete(name):
                self._lock(name, "make").unlink(missing_ok=True)
                self._lock(name, "use").unlink()
            return True

    def _delete(self, name: str) -> bool:
        if not self._release(self._folder(name)):
            return False
        self._receipts.remove(name)
        shutil.rmtree(self._folder(name), ignore_errors=True)
        return True

    def _folder(self, name: str) -> Path:
        return self.root / "entries" / name

    def _lock(self, name: str, purpose: str) -> Path:
        return self.root / "locks" / f"{name}.{purpose}"
