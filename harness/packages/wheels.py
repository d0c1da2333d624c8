"""Each wheel is downloaded, checked and unpacked once. Environments link to its files."""

import hashlib
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness.cache import Cache
from harness.core.costs import UNPACKED_RATIO
from harness.core.errors import UnavailableError
from harness.core.progress import Progress
from harness.core.threads import check_cancelled, in_parallel
from harness.files import fingerprint
from harness.packages.files import File, Target
from harness.packages.index import Index, local_path
from harness.packages.resolver import Resolution
from harness.packages.uv import index_options, run_uv
from harness.packages.web import GarbledError

_AT_ONCE = 3
_CHUNK = 1 << 18


class WithdrawnError(UnavailableError):
    """A stored resolution names a file that no index offers now."""


class Wheels:
    def __init__(self, index: Index, cache: Cache, progress: Progress) -> None:
        self._index, self._cache, self._progress = index, cache, progress

    def entries(self, resolution: Resolution, target: Target) -> dict[str, File]:
        """The files of a resolution, by their names in the cache."""

        def name(file: File) -> str:
            built_for = None if file.is_wheel else (resolution.python, target)
            identity = fingerprint(
                file.filename, file.sha256 or (self._index.key, file.stamp), built_for
            )
            return f"wheel-{file.project}-{file.version}-{identity[:12]}"

        return {name(file): file for file in resolution.files}

    def versions_at_hand(self, project: str) -> set[str]:
        names = [name for name in self._cache.names() if name.startswith(f"wheel-{project}-")]
        return {name.split("-")[-2] for name in names if self._cache.has(name)}

    @contextmanager
    def unpacked(
        self, resolution: Resolution, target: Target, python: Path
    ) -> Iterator[list[Path]]:
        """A folder for each file, laid out like site-packages, with its commands under bin/."""
        entries = self.entries(resolution, target)
        with self._cache.reserve(list(entries)):
            missing = [file for name, file in entries.items() if not self._cache.has(name)]
            urls = {file: self._address(file) for file in missing}
            meter = _Meter(self._progress, missing)

            def make(file: File, folder: Path) -> None:
                with self._cache.scratch() as scratch:
                    archive = scratch / file.filename
                    self._download(file, urls.get(file) or self._address(file), archive, meter)
                    self.unpack(archive, scratch / "files", target, python)
                    (scratch / "files").rename(folder / "files")

            def ensure(name: str) -> Path:
                with self._cache.use(name, partial(make, entries[name])) as folder:
                    return folder

            largest_first = sorted(entries, key=lambda name: -entries[name].size)
            archives = sum(sorted(file.size for file in missing)[-_AT_ONCE:])
            with self._cache.make_room(round(meter.total * UNPACKED_RATIO) + archives):
                folders = in_parallel(ensure, largest_first, _AT_ONCE)
            yield [folders[name] / "files" for name in entries]

    def _address(self, file: File) -> str:
        if not (url := self._index.address(file)):
            raise WithdrawnError(f"No index offers {file.filename} now.", "Try --refresh.")
        return url

    def _download(self, file: File, url: str, archive: Path, meter: "_Meter") -> None:
        def save(chunks: Iterable[bytes], size: int) -> None:
            digest, advance = hashlib.sha256(), meter.start(file, size)
            with archive.open("wb") as stream:
                for chunk in chunks:
                    stream.write(chunk)
                    digest.update(chunk)
                    advance(len(chunk))
            if file.sha256 and digest.hexdigest() != file.sha256:
                raise GarbledError(f"a copy of {file.filename} with the wrong hash")

        if path := local_path(url):
            try:
                with path.open("rb") as stream:
                    save(iter(partial(stream.read, _CHUNK), b""), file.size)
            except (FileNotFoundError, GarbledError):
                raise UnavailableError(f"{path} is missing, or has the wrong hash.") from None
        else:
            self._index.web.fetch(
                url,
                lambda r: save(r.iter_content(_CHUNK), int(r.headers.get("Content-Length") or 0)),
                headers={"Accept-Encoding": "identity"},
            )

    def unpack(self, archive: Path, folder: Path, target: Target, python: Path) -> None:
        options = ["--no-deps", "--link-mode=hardlink", f"--python={python}", f"--target={folder}"]
        options += ["--python-platform", target.uv_platform] if target.uv_platform else []
        options += index_options(self._index.sources)
        run_uv(
            self._index.sources, archive.parent / "uv", "pip", "install", *options, archive.as_uri()
        )
        (folder / ".lock").unlink(missing_ok=True)
        for command in filter(Path.is_file, folder.glob("bin/*")):
            _use_python_on_path(command, python)


def _use_python_on_path(command: Path, python: Path) -> None:
    """Rewrite a command's #! line, since every environment that links to it has its own Python."""
    with command.open("rb") as stream:
        shebang = re.match(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*\n", stream.read(4096))
    if shebang and bytes(python) in shebang[0]:
        command.write_bytes(b"#!/usr/bin/env python\n" + command.read_bytes()[shebang.end() :])


def link_into(source: Path, destination: Path) -> None:
    """Merge a folder into another, by hard links where the file system has them."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            if os.path.lexists(new):
                os.unlink(new)  # writing over it would change the wheel that it came from
                link(old, new)
            else:
                shutil.copy2(old, new)

    shutil.copytree(source, destination, copy_function=link, dirs_exist_ok=True)


class _Meter:
    """The progress of several downloads, as one figure."""

    def __init__(self, progress: Progress, files: Iterable[File]) -> None:
        self._progress, self._lock = progress, threading.Lock()
        self._sizes = {file: file.size for file in files}
        self._done: dict[File, int] = {}

    @property
    def total(self) -> int:
        return sum(self._sizes.values())

    def start(self, file: File, size: int) -> Callable[[int], None]:
        with self._lock:
            self._sizes[file], self._done[file] = size or file.size, 0

        def advance(count: int) -> None:
            self._progress.count(count)
            check_cancelled()
            with self._lock:
                self._done[file] += count
                self._progress.download(sum(self._done.values()), self.total)

        return advance
