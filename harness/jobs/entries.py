"""The scripts of a matrix, and which of their cells a results folder lacks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from harness.core.declared import Declared
from harness.core.errors import InputError
from harness.core.header import Device
from harness.core.repro import Repro, load_repro
from harness.jobs.workaround import worked_around
from harness.results.folder import Head, Sheet


@dataclass(frozen=True)
class Entry:
    """A repro, or its workaround."""

    name: str
    head: Head
    script: Repro
    workaround: bool = False

    def is_missing(
        self, sheet: Sheet | None, release: Version, device: Device, cuda: str | None
    ) -> bool:
        """With no `cuda`, a cell of any build will do. One that met a limit will not."""
        wanted = (str(release), device, self.workaround, self.script.behaviour_hash)
        return device in self.script.about.devices and not any(
            (cell.torch, cell.device, cell.workaround, cell.hash) == wanted
            and cuda in (None, cell.cuda)
            and not cell.met_a_limit
            for cell in (sheet.cells if sheet else ())
        )


@contextmanager
def open_entries(
    paths: Sequence[Path], requirements: Sequence[str] = (), declared: Declared | None = None
) -> Iterator[list[Entry]]:
    """A folder stands for the scripts in it, and no path at all for repros/."""
    scripts: dict[str, Path] = {}
    for path in paths or [Path("repros")]:
        found = sorted(path.glob("*.py")) if path.is_dir() or not paths else [path]
        if not found:
            raise InputError(f"There is no script in {path}/.", "Name the scripts to run.")
        for script in found:
            if scripts.setdefault(script.stem, script).resolve() != script.resolve():
                raise InputError(
                    f"{scripts[script.stem]} and {script} would share a row.", "Rename one."
                )
    with ExitStack() as stack:
        entries = []
        for name, path in scripts.items():
            repro = replace(load_repro(path, requirements), declared=declared or Declared())
            edited = repro.about.workaround_edit and stack.enter_context(worked_around(repro))
            head = Head(
                day=datetime.now(UTC).date().isoformat(),
                revision=1,
                hash=repro.behaviour_hash,
                workaround_hash=edited.behaviour_hash if edited else None,
                script=repro.source,
            )
            entries.append(Entry(name, head, repro))
            entries += [Entry(name, head, edited, workaround=True)] if edited else []
        yield entries
