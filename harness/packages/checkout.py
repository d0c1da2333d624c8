"""The files of a user's project, which are only ever read."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import InputError
from harness.core.text import format_size

_LARGEST = 500_000_000
_LITTER = {".git", ".hg", ".tox", ".nox", "__pycache__", "node_modules"}


@dataclass(frozen=True)
class Checkout:
    root: Path
    files: tuple[Path, ...]
    """Relative to the root."""

    @classmethod
    def read(cls, root: Path, without: Collection[Path]) -> "Checkout":
        """What git tracks or would add; outside git, all but environments and caches."""
        if not root.is_dir():
            raise InputError(f"--project {root} is not a folder.", "Give the project's root.")
        root, files = root.resolve(), set[Path]()
        left_out = [path.resolve() for path in without]
        for top in _known_to_git(root) or [root]:
            files |= {f for f in _walk(top) if not any(map(f.is_relative_to, left_out))}
        if (size := sum(file.stat().st_size for file in files)) > _LARGEST:
            raise InputError(
                f"{root} holds {format_size(size)}, too much to copy for each run.",
                "Pass its large files with --data, or have git ignore them.",
            )
        return cls(root, tuple(sorted(file.relative_to(root) for file in files)))

    def digest(self) -> str:
        digest = hashlib.sha256()
        for name in self.files:
            with (self.root / name).open("rb") as stream:
                digest.update(bytes(name) + bytes([0, os.fstat(stream.fileno()).st_mode & 0o100]))
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()[:24]

    def copy_to(self, folder: Path) -> "Checkout":
        folder.mkdir()
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.root / name, folder / name)
            (folder / name).chmod((self.root / name).stat().st_mode | 0o600)
        return Checkout(folder, self.files)


def _known_to_git(root: Path) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    with suppress(OSError, subprocess.CalledProcessError):
        listed = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL)
        paths = [Path(os.fsdecode(name)) for name in listed.split(b"\0") if name]
        envs = [path.parent for path in paths if path.name == "pyvenv.cfg"]
        kept = (
            p for p in paths if not {*envs} & {*p.parents} and not any(map(_is_litter, p.parts))
        )
        return [root / path for path in kept]
    return []


def _is_litter(name: str) -> bool:
    return name in _LITTER or name.endswith(".egg-info") or name[0] + name[-6:] == "._cache"


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, but not in circles."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above and not (path / "pyvenv.cfg").exists():
        for inner in path.iterdir():
            if not _is_litter(inner.name):
                yield from _walk(inner, (*above, path.resolve()))
