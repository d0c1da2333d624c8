"""`matrix` and `plan`: the cells that a results folder lacks, and filling them."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from packaging.version import Version

from harness.api.repros import with_workaround
from harness.backends.base import Job
from harness.backends.docker.pins import load_pins
from harness.core.costs import Estimate
from harness.core.declared import declare
from harness.core.errors import InputError
from harness.core.header import Device
from harness.core.history import History
from harness.core.options import Options
from harness.core.outcome import Ending
from harness.core.progress import Progress
from harness.core.repro import Repro, load_repro
from harness.core.search import CRASH_TRIALS
from harness.core.summary import next_step
from harness.core.text import join_names
from harness.core.verdict import is_cacheable
from harness.results.cell import make_cell
from harness.results.folder import FileHeader, ResultsFile, ResultsFolder
from harness.session import Session, open_installer

Files = dict[str, ResultsFile]


@dataclass(frozen=True)
class Script:
    """A repro or its workaround. The two share a name and a results file."""

    name: str
    header: FileHeader
    repro: Repro
    workaround: bool = False

    def is_missing(self, files: Files, release: Version, device: Device, cuda: str | None) -> bool:
        """With no `cuda`, a cell of any build will do. One that hit a limit will not."""
        wanted = (release, device, self.workaround, self.repro.behaviour_hash)
        for cell in files[self.name].cells if self.name in files else ():
            is_same = (cell.release, cell.device, cell.workaround, cell.hash) == wanted
            if is_same and cuda in (None, cell.cuda) and not cell.hit_limit:
                return False
        return device in self.repro.about.devices

    def discards_cells(self, file: ResultsFile) -> bool:
        """Whether its header would drop cells, other than those of a workaround that is gone."""
        stale = [cell for cell in file.cells if not self.header.is_current(cell)]
        return any(self.header.workaround_hash or not cell.workaround for cell in stale)

    def has_new_header(self, file: ResultsFile | None) -> bool:
        """One that can be written at once. One that discards cells waits for its first own."""
        if file is None:
            return True
        return not self.discards_cells(file) and file.with_header(self.header) is not file


@dataclass
class Matrix:
    """A run of `matrix`: its state on the way, and its result."""

    session: Session
    folder: ResultsFolder
    files: Files
    estimate: Estimate
    orphans: list[Path]  # results files that have no script
    written: list[Version] = field(default_factory=list)  # the release of each new cell
    gaps: list[dict[str, Any]] = field(default_factory=list)  # the cells left as "not run"
    lock: threading.Lock = field(default_factory=threading.Lock)

    def as_json(self) -> dict[str, object]:
        return self.session.as_json() | {"written": len(self.written), "gaps": self.gaps}


def matrix(options: Options, progress: Progress, results: Path) -> Matrix:
    """Each cell is written as soon as it is known, so an interrupted run loses nothing."""
    folder = ResultsFolder(results)
    with ExitStack() as stack:
        scripts = stack.enter_context(open_scripts(options))
        files = folder.read().repros  # a damaged folder is refused before any work
        if options.requirements or scripts[0].repro.declared:
            _refuse_to_discard(scripts, files, results)
        devices = {device for script in scripts for device in script.repro.about.devices}
        session = stack.enter_context(Session(options, progress, devices))
        releases = session.selected_releases

        known = {} if options.refresh else files
        wanted = _with_work(scripts, known, releases, session.device, options.cuda)
        estimate = session.estimate(wanted)
        orphans = []
        if all(Path(argument).is_dir() for argument in options.arguments):
            names = {script.name for script in scripts}
            orphans = [path for path in folder.files() if path.stem not in names]
        state = Matrix(session, folder, files, estimate, orphans)
        if options.dry_run:
            return state

        progress.note(str(estimate))
        folder.add_releases(session.releases)
        for script in scripts:
            if script.has_new_header(files.get(script.name)):
                files[script.name] = folder.add_cells(script.name, script.header)
        session.for_each(releases, lambda release: _fill_release(state, scripts, release))
    state.gaps.sort(key=lambda gap: gap["torch"])
    return state


def plan(options: Options, progress: Progress, results: Path, size: int) -> dict[str, list[str]]:
    """For each device, the shards of at most `size` releases that have work."""
    with open_scripts(options) as scripts:
        releases = list(open_installer(options, progress).index.releases)
        files, pins = ResultsFolder(results).read().repros, load_pins()
        count = math.ceil(len(releases) / size)
        planned: dict[str, list[str]] = {"cpu": [], "cuda": []}
        for number in range(1, count + 1):
            shard = releases[number - 1 :: count]
            if _with_work(scripts, files, shard, "cpu", None):
                planned["cpu"].append(f"{number}/{count}")
            builds = [(r, cuda) for r in shard for cuda in [*pins.cuda_for(r), None]]
            if any(_with_work(scripts, files, [r], "cuda", cuda) for r, cuda in builds):
                planned["cuda"].append(f"{number}/{count}")
    if not planned["cpu"] and any(s.has_new_header(files.get(s.name)) for s in scripts):
        planned["cpu"] = [f"1/{count}"]  # any shard writes every header
    return planned


@contextmanager
def open_scripts(options: Options) -> Iterator[list[Script]]:
    """A folder stands for the scripts in it, and no argument at all for repros/."""
    declared = declare(options.env, options.data, options.network)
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
            has_edit = repro.about.workaround_edit is not None
            edited = stack.enter_context(with_workaround(repro)) if has_edit else None
            header = FileHeader(
                day=datetime.now(UTC).date().isoformat(),
                revision=1,
                hash=repro.behaviour_hash,
                workaround_hash=edited.behaviour_hash if edited else None,
                script=repro.source,
            )
            scripts.append(Script(name, header, repro))
            if edited:
                scripts.append(Script(name, header, edited, workaround=True))
        yield scripts


def _refuse_to_discard(scripts: list[Script], files: Files, results: Path) -> None:
    """For flags that change every hash, although no script has changed."""
    names = {s.name for s in scripts if s.name in files and s.discards_cells(files[s.name])}
    if names:
        raise InputError(
            "This run's --with, --env, --data or --network would discard the cells of "
            f"{join_names(sorted(names))} in {results}.",
            "Give it a folder of its own with --results.",
        )


def _with_work(
    scripts: list[Script], files: Files, releases: list[Version], device: Device, cuda: str | None
) -> list[Version]:
    return [r for r in releases if any(s.is_missing(files, r, device, cuda) for s in scripts)]


def _fill_release(state: Matrix, scripts: list[Script], release: Version) -> None:
    """On a GPU, each pinned variant; then, if none of those could run, any build that fits."""
    session, options = state.session, state.session.options
    pinned = load_pins().cuda_for(release) if session.backend.gpu and not options.cuda else []
    variants: Sequence[str | None] = pinned or [options.cuda]
    for cuda in variants:
        files = {} if options.refresh else state.files
        for script in scripts:
            if script.is_missing(files, release, session.device, cuda):
                _fill_cell(state, script, release, cuda)
    for script in scripts if pinned else ():
        if script.is_missing(state.files, release, "cuda", None):
            _fill_cell(state, script, release, None)
    session.progress.finish(f"torch {release}: {state.written.count(release)} new cells")


def _fill_cell(state: Matrix, script: Script, release: Version, cuda: str | None) -> None:
    session, repro = state.session, script.repro
    spec = session.spec(release, repro.needs, cuda)
    history = History([release], repro.bug)
    endings = {cell.ending for cell in state.files[script.name].cells}
    is_known_to_crash = Ending.SIGNALLED in endings or (repro.about.expect or "").startswith("SIG")
    runs, wanted = 0, 1
    while runs < wanted:
        outcome = session.run(Job(repro, spec, session.limits, trial=runs))
        if not outcome.started or not is_cacheable(outcome):
            detail = f"{outcome.headline} {next_step(outcome)}".strip()
            gap = {"repro": script.name, "torch": release, "detail": detail}
            state.gaps.append(gap | {"impossible": outcome.ending is Ending.NO_BUILD})
            return
        runs += 1
        history = history.record(release, outcome)
        outcome = history.outcomes[release]
        wanted = repro.bug.repeat if outcome.passed else 1
        if is_known_to_crash or outcome.ending is Ending.SIGNALLED:
            wanted = max(wanted, CRASH_TRIALS)

    private = [repro.path.parent, session.installer.cache.root, Path.home()]
    where = {"torch": str(release), "device": session.device, "backend": session.backend.name}
    what = {"workaround": script.workaround, "hash": repro.behaviour_hash, "runs": runs}
    cell = make_cell(outcome, private, **where, **what)
    with state.lock:
        state.files[script.name] = state.folder.add_cells(script.name, script.header, [cell])
        state.written.append(release)
