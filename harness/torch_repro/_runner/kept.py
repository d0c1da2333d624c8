"""The files that jobs wrote. They are entries of the cache, and so are counted and evicted."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from torch_repro._common.errors import ReproError
from torch_repro._common.files import fingerprint
from torch_repro._install.cache import Cache

Files = Mapping[str, bytes]
"""By their paths in a run's working folder."""
EVERYTHING = ("**/*",)
"""These patterns keep every file that a run writes."""


class KeptFiles:
    """An entry is named for its content, so releases that write the same files share one."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._entries = cache.records("kept", str)  # by a job's key

    def put(self, key: str, files: Files) -> None:
        with self.on_disk(files):
            self._entries.put(key, _entry_name(files))

    def get(self, key: str) -> dict[str, bytes] | None:
        """None if they have been evicted or changed."""
        if name := self._entries.get(key):
            with self._cache.reserve([name]), suppress(OSError):
                folder = self._cache.folder(name) / "files"
                paths = filter(Path.is_file, folder.rglob("*"))
                files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
                if _entry_name(files) == name:
                    return files
        return None

    @contextmanager
    def on_disk(self, files: Files) -> Iterator[Path]:
        """A folder that holds them, and is safe from eviction meanwhile."""

        def make(entry: Path) -> None:
            with self._cache.make_room(sum(map(len, files.values()))):
                for name, content in files.items():
                    path = inside(entry / "files", name)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)

        with self._cache.use(_entry_name(files), make) as entry:
            yield entry / "files"


def inside(folder: Path, name: str) -> Path:
    """A name comes from the run, whose code may be a stranger's."""
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise ReproError(f"The run's file {name} would lie outside {folder}.", "Rename it.")
    return folder / name


def _entry_name(files: Files) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return f"kept-{fingerprint(hashes)}"
