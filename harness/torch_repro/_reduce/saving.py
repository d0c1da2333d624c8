"""Write a reduced script and its files, without replacing any file of the user's."""

import os
import re
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from torch_repro._common.errors import InputError, NotSavedError
from torch_repro._common.files import write_new
from torch_repro._reduce.answer import Reduction


def check_destination(out: Path) -> None:
    """Refuse now what `save` would refuse after the work. The input is never a destination."""
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if out.is_dir() or (out.exists() and out.stat().st_size):
        raise InputError(f"--out {out} exists already.", "Name a new file, or remove that one.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {out} in {folder}.", "Name another with --out.")


def save(found: Reduction, out: Path) -> Reduction:
    """Write the script and its files. If that fails, the NotSavedError holds the script."""
    found = _with_free_names(found, out)
    try:
        for name, content in found.files.items():
            write_new(out.with_name(name), content)
        write_new(out, found.script.encode(), may_be_empty=True)
    except OSError as error:
        raise NotSavedError(f"Cannot write {out}: {error.strerror}.", found.script) from None
    return replace(found, path=str(out))


def _with_free_names(found: Reduction, out: Path) -> Reduction:
    """Name the script's files after it, and unlike any file that is there."""
    stem, files = re.sub(r"[^\w-]", "_", out.stem), {}
    for old, content in found.files.items():
        names = (f"{stem}{suffix}_{old}" for suffix in chain([""], count(2)))
        new = next(name for name in names if not os.path.lexists(out.with_name(name)))
        files[new] = content
        script, code, *notes = (
            t.replace(old, new) for t in (found.script, found.code, *found.notes)
        )
        found = replace(found, script=script, code=code, notes=notes)
    return replace(found, files=files)
