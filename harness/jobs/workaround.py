"""A repro with its workaround applied, as a script of its own."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.core.errors import InputError
from harness.core.header import with_edit
from harness.core.repro import Repro, load_repro


@contextmanager
def worked_around(repro: Repro) -> Iterator[Repro]:
    if not (edit := repro.about.workaround_edit):
        raise InputError(
            f"{repro.name} has no workaround to run.", "Give workaround-edit in its header."
        )
    with tempfile.TemporaryDirectory(prefix="torch-repro-") as folder:
        for file in repro.files:
            copy = Path(folder, file.relative_to(repro.path.parent))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        script = Path(folder, repro.path.name)
        script.write_text(with_edit(repro.source, edit), encoding="utf-8")
        edited = load_repro(script, repro.needs.requirements)
        about = msgspec.structs.replace(repro.about, expect=None, error="", workaround_edit=None)
        yield replace(edited, about=about, declared=repro.declared)
