"""`run --keep`: copy what a run wrote into the user's folder, and overwrite nothing."""

import os
from pathlib import Path

from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically
from torch_repro._common.text import join_names
from torch_repro._runner.kept import inside
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome

_PRIVATE = 0o600
"""For a stored file whose mode was not recorded."""


def check_folder(folder: Path) -> None:
    """Refuse now what would fail after the run."""
    existing = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        cause = f"--keep needs a folder that you can write to, and {existing} is not one."
        raise InputError(cause, "Name another.")


def copy_out(repro: Repro, outcome: Outcome, folder: Path) -> list[Path]:
    files = {
        inside(folder, name): content
        for name, content in sorted(outcome.files.items())
        # A project's command starts in a copy of its source.
        if not (repro.command and _holds(repro.path / "source" / name, content))
    }
    taken = [str(path) for path in files if path.exists() and not _holds(path, files[path])]
    if taken:
        raise InputError(
            f"Nothing was kept, since that would overwrite {join_names(taken)}.",
            "Give --keep another folder, or move what is in the way.",
        )
    modes = {folder / name: mode for name, mode in outcome.modes.items()}
    for path, content in files.items():
        if not path.exists():
            write_atomically(path, content, mode=modes.get(path, _PRIVATE))
    return list(files)


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
