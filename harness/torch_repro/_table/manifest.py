"""Writing the site into a folder that may hold other files, none of which is ever replaced."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically

_MANIFEST = ".torch-repro-files"
"""It has a line for each file that was written: its path, a tab, and a hash of its content."""


def write_site(out: Path, files: Mapping[str, bytes]) -> None:
    """An earlier site's other files are removed, unless somebody has changed them."""
    manifest = out / _MANIFEST
    text = manifest.read_text("utf-8", errors="replace") if manifest.exists() else ""
    old, new = set(text.splitlines()), {_line(name, content) for name, content in files.items()}

    def is_ours(name: str) -> bool:
        path = out / name
        if not path.is_file() or path.is_symlink():
            return False
        return name in old or _line(name, path.read_bytes()) in old  # early lists have no hashes

    for name in files:
        if os.path.lexists(out / name) and not is_ours(name):
            raise InputError(
                f"{out / name} is in the way, and publish did not write it as it is now.",
                "Move it away, or give --out a new or empty folder.",
            )
    write_atomically(manifest, "\n".join(sorted(old | new)).encode())
    (out / "repros").mkdir(exist_ok=True)
    for name, content in files.items():
        write_atomically(out / name, content, durable=False)
    for path in [*out.iterdir(), *(out / "repros").iterdir()]:
        name = path.relative_to(out).as_posix()
        is_listed = any(line.startswith(name) for line in old - new)
        if name not in files and is_listed and is_ours(name):
            path.unlink()
    write_atomically(manifest, "\n".join(sorted(new)).encode())


def _line(name: str, content: bytes) -> str:
    return f"{name}\t{hashlib.sha256(content).hexdigest()[:16]}"
