"""The scripts of a matrix, and which of their cells a results folder lacks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from harness.core.declared import DeclaredInputs
from harness.core.errors import InputError
from harness.core.header import Device
from harness.core.repro import Repro, load_repro
from harness.jobs.workaround import worked_around
from harness.results.folder import FileHeader, ResultsFile, ResultsFolder


@dataclass(frozen=True)
class Entry:
    """A repro, or its workaround."""

    name: str
    header: FileHeader
    script: Repro
    workaround: bool = False

    def is_missing(
        self, sheet: ResultsFile | None, release: Version, device: Device, cuda: str | None
    ) -> bool:
        """With no `cuda`, a cell of any build will do. One that met a limit will not."""
        wanted = (str(release), device, self.workaround, self.script.behaviour_hash)
        return device in self.script.about.devices and not any(
            (cell.torch, cell.device, cell.workaround, cell.hash) == wanted
            and cuda in (None, cell.cuda)
            and not cell.hit_limit
            for cell in (sheet.cells if sheet else ())
        )

    def discards(self, sheet: ResultsFile | None) -> bool:
        """Whether its head would drop cells, other than those of a workaround that is gone."""
        return any(
            not self.header.is_current(cell)
            and (self.header.workaround_hash or not cell.workaround)
            for cell in (sheet.cells if sheet else ())
        )

    def has_new_head(self, sheet: ResultsFile | None) -> bool:
        """One that can be written at once. A head that discards cells waits for its first own."""
        return not sheet or (
            not self.discards(sheet) and sheet.with_header(self.header) is not sheet
        )


def refuse_to_discard(entries: Sequence[Entry], folder: ResultsFolder) -> None:
    """For flags that change every hash, although no script has changed."""
    sheets = folder.read().repros
    if names := sorted({e.name for e in entries if e.discards(sheets.get(e.name))}):
        more = f" and {len(names) - 1} more" if names[1:] else ""
        raise InputError(
            f"This run's --with, --env, --data or --network would discard the cells of "
            f"{names[0]}{more} in {folder.path}.",
            "Give it a folder of its own with --results.",
        )


def orphans(paths: Sequence[Path], entries: Sequence[Entry], folder: ResultsFolder) -> list[Path]:
    """When whole folders are run, the sheets that have no script in them."""
    names = {entry.name for entry in entries}
    whole = all(path.is_dir() for path in paths)
    return [file for file in folder.files() if whole and file.stem not in names]


@contextmanager
def open_entries(
    paths: Sequence[Path], requirements: Sequence[str] = (), declared: DeclaredInputs | None = None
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
            repro = replace(load_repro(path, requirements), declared=declared or DeclaredInputs())
            edited = repro.about.workaround_edit and stack.enter_context(worked_around(repro))
            head = FileHeader(
                day=datetime.now(UTC).date().isoformat(),
                revision=1,
                hash=repro.behaviour_hash,
                workaround_hash=edited.behaviour_hash if edited else None,
                script=repro.source,
            )
            entries.append(Entry(name, head, repro))
            entries += [Entry(name, head, edited, workaround=True)] if edited else []
        yield entries
