"""The scripts of a matrix, and which of their cells a results folder lacks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.text import join_names
from torch_repro._install.pins import load_pins
from torch_repro._intake.checks import ends_in_check
from torch_repro._intake.opening import refuse_unknown_packages, with_workaround
from torch_repro._results.cell import uneven_cells
from torch_repro._results.folder import FileHeader, ResultsFile, ResultsFolder
from torch_repro._script.header import EMULATED, Device
from torch_repro._script.options import Options, declare
from torch_repro._script.repro import Repro, load_repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import OLDEST_EMULATED

Files = dict[str, ResultsFile]

_OWN_FOLDER = "Give it a folder of its own with --results."


@dataclass(frozen=True)
class MatrixScript:
    """A repro or its workaround. The two share a name and a results file."""

    name: str
    header: FileHeader
    repro: Repro
    workaround: bool = False

    def is_missing(self, files: Files, release: Version, device: Device, cuda: str | None) -> bool:
        """A cell that hit a limit counts as missing. Without `cuda`, any build's cell will do."""
        wanted = (release, device, self.workaround, self.repro.behaviour_hash)
        for cell in files[self.name].cells if self.name in files else ():
            is_same = (cell.release, cell.device, cell.workaround, cell.hash) == wanted
            if is_same and cuda in (None, cell.cuda) and not cell.hit_limit:
                return False
        is_too_old = device == EMULATED and release < OLDEST_EMULATED
        return self.repro.about.runs_on(device) and not is_too_old

    def discards_cells(self, file: ResultsFile) -> bool:
        """Whether its header would drop cells, other than those of a workaround that is gone."""
        stale = [cell for cell in file.cells if not self.header.is_current(cell)]
        return any(self.header.workaround_hash or not cell.workaround for cell in stale)

    def has_new_header(self, file: ResultsFile | None) -> bool:
        """Whether to write its header now. A header that discards cells waits for a new cell."""
        if file is None:
            return True
        return not self.discards_cells(file) and file.with_header(self.header) is not file


@contextmanager
def open_scripts(options: Options) -> Iterator[list[MatrixScript]]:
    """A folder stands for the scripts in it, and no argument at all for repros/."""
    declared = declare(options.env, options.data, options.network, None, options.unconfined)
    paths: dict[str, Path] = {}
    for argument in map(Path, options.arguments or ["repros"]):
        is_folder = argument.is_dir() or not options.arguments
        found = sorted(argument.glob("*.py")) if is_folder else [argument]
        if not found:
            raise InputError(f"There is no script in {argument}/.", "Name the scripts to run.")
        for path in found:
            if paths.setdefault(path.stem, path).resolve() != path.resolve():
                raise InputError(f"{paths[path.stem]} and {path} would share a row.", "Rename one.")
    with ExitStack() as stack:
        scripts = []
        for name, path in paths.items():
            repro = replace(load_repro(path, options.requirements), declared=declared)
            _refuse_unknown_bug(repro)
            has_edit = repro.about.workaround_edit is not None
            edited = stack.enter_context(with_workaround(repro)) if has_edit else None
            header = FileHeader(
                day=datetime.now(UTC).date().isoformat(),
                revision=1,
                hash=repro.behaviour_hash,
                workaround_hash=edited.behaviour_hash if edited else None,
                script=repro.source,
            )
            scripts.append(MatrixScript(name, header, repro))
            if edited:
                scripts.append(MatrixScript(name, header, edited, workaround=True))
        yield scripts


def _refuse_unknown_bug(repro: Repro) -> None:
    """A table is judged by its scripts' headers, so a saved report must say what its bug is."""
    is_known = repro.about.error or Bug.of(repro).has_signature or ends_in_check(repro.tree)
    if repro.about.quotes is not None and not is_known:
        raise InputError(
            f"{repro.name} was saved from a report, and has no error, signature or last check.",
            "End it with an assert, or take the script that `bisect --markdown` prints for it.",
        )


def check_packages(scripts: list[MatrixScript], options: Options) -> None:
    """Refuse a report's unknown packages before any is installed."""
    for script in scripts:
        refuse_unknown_packages(script.repro, script.repro.name, options)


def read_files(scripts: list[MatrixScript], options: Options, folder: ResultsFolder) -> Files:
    """Read the folder, and refuse flags that would discard its cells or be mistaken for them."""
    files = folder.read().repros
    names = {s.name for s in scripts if s.name in files and s.discards_cells(files[s.name])}
    if names and (options.requirements or scripts[0].repro.declared):
        raise InputError(
            "This run's --with, --env, --data or --network would discard the cells of "
            f"{join_names(sorted(names))} in {folder.path}.",
            _OWN_FOLDER,
        )
    pythons = {cell.python_version for file in files.values() for cell in file.cells}
    if options.python_version and pythons - {options.python_version}:
        cause = f"{folder.path} has cells of other Pythons than {options.python_version}."
        raise InputError(f"{cause} A release has one cell, whatever its Python.", _OWN_FOLDER)
    return files


def settled(files: Files, platform: str) -> Files:
    """Keep the cells that need no new run on a platform: its own, except the uneven ones."""
    kept = {}
    for name, file in files.items():
        cells = file.on_platform(platform).cells
        uneven = uneven_cells(cells)
        kept[name] = ResultsFile(file.header, tuple(cell for cell in cells if cell not in uneven))
    return kept


def write_headers(scripts: list[MatrixScript], files: Files, folder: ResultsFolder) -> None:
    for script in scripts:
        if script.has_new_header(files.get(script.name)):
            files[script.name] = folder.add_cells(script.name, script.header)


def orphans(scripts: list[MatrixScript], options: Options, folder: ResultsFolder) -> list[str]:
    """The results files that have no script, if whole folders of scripts were named."""
    if not all(Path(argument).is_dir() for argument in options.arguments):
        return []
    names = {script.name for script in scripts}
    return [str(path) for path in folder.files() if path.stem not in names]


def usable_devices(scripts: list[MatrixScript]) -> set[Device]:
    return {device for script in scripts for device in script.repro.about.devices}


def with_work(
    scripts: list[MatrixScript],
    files: Files,
    releases: list[Version],
    device: Device,
    cuda: str | None,
) -> list[Version]:
    return [r for r in releases if any(s.is_missing(files, r, device, cuda) for s in scripts)]


def with_work_on_any_build(
    scripts: list[MatrixScript], files: Files, releases: list[Version], device: Device
) -> list[Version]:
    """Count each pinned CUDA build too, since only a run shows whether it suits the GPU."""
    pins = load_pins()

    def has_work(release: Version) -> bool:
        builds = [*pins.cuda_for(release), None] if device == "cuda" else [None]
        return any(with_work(scripts, files, [release], device, cuda) for cuda in builds)

    return list(filter(has_work, releases))
