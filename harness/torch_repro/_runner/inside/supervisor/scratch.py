"""A run's scratch folder: what is put in it, and what is taken out."""

from __future__ import annotations

import base64
import json
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

KEPT_FILES = 64_000_000  # bytes in all
LARGEST_COPY = 10_000_000  # bytes; a larger file is linked
LONGEST_ROOT = 40
"""A socket's path holds 103 characters on macOS, and Python and torch add 34 to TMPDIR."""


def create() -> Path:
    root = Path(tempfile.mkdtemp(prefix="torch-repro-")).resolve()
    if len(bytes(root)) > LONGEST_ROOT:
        with suppress(OSError):
            Path("/tmp", root.name).symlink_to(root)
    make_folders(root)
    return root


def short_name(root: Path) -> Path:
    link = Path("/tmp", root.name)
    return link if os.path.realpath(link) == str(root) else root


def make_folders(root: Path) -> None:
    for name in ("work", "home", "tmp"):
        (root / name).mkdir(exist_ok=True)


def empty(root: Path) -> None:
    for path in root.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
    make_folders(root)


def remove(root: Path) -> None:
    if short_name(root) != root:
        short_name(root).unlink()
    shutil.rmtree(root, ignore_errors=True)


def variables(job: dict[str, Any], root: Path) -> dict[str, str]:
    folders = {"HOME": "home", "TMPDIR": "tmp", "TORCHINDUCTOR_CACHE_DIR": "tmp/inductor"}
    own = {name: str(short_name(root) / folder) for name, folder in folders.items()}
    if job["emulated"]:
        own["TORCH_REPRO_EMULATOR_REPORT"] = str(root / "report")
    return {**os.environ, **job["env"], **own}


def link_data(data: dict[str, str], work: Path) -> None:
    for name, path in data.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).symlink_to(path)


def write_script(job: dict[str, Any], folder: Path) -> Path:
    """Write the job's text of the script, and copy the files that lie beside the original."""
    original = Path(job["script"])
    folder.mkdir(exist_ok=True)
    for name in job["beside"]:
        file, copy = original.parent / name, folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.stat().st_size > LARGEST_COPY:
            copy.symlink_to(file)
        else:
            shutil.copy(file, copy)
    (folder / original.name).write_text(job["source"], encoding="utf-8")
    return folder / original.name


def write_watcher(watcher: dict[str, Any], folder: Path) -> None:
    for name, source in watcher["sources"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source, encoding="utf-8")
    about = [watcher["module"], watcher["settings"], watcher["in_children"]]
    (folder / "watcher.json").write_text(json.dumps(about))


def lies_in(root: Path, path: Path) -> bool:
    """Whether it is a plain file there. A run may leave a link to what it could not read itself."""
    real = Path(os.path.realpath(path))
    return root in real.parents and os.path.isfile(real)


def read(root: Path, name: str) -> str:
    with suppress(OSError):
        if lies_in(root, root / name):
            return (root / name).read_bytes().decode(errors="replace")
    return ""


def files_to_keep(root: Path, patterns: list[str]) -> dict[str, dict[str, object]] | None:
    """Give each file's mode and its content in base64, or None if the files are too large."""
    work = root / "work"
    files = {path for pattern in patterns for path in work.glob(pattern) if lies_in(work, path)}
    if sum(file.stat().st_size for file in files) > KEPT_FILES:
        return None
    return {
        str(file.relative_to(work)): {
            "mode": stat.S_IMODE(file.stat().st_mode) & 0o777,
            "content": base64.b64encode(file.read_bytes()).decode(),
        }
        for file in files
    }
