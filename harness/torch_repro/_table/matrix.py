"""`matrix` and `plan`: filling the cells that a results folder lacks."""

import math
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torch_repro._common.errors import InputError, UnavailableError
from torch_repro._common.progress import Progress
from torch_repro._install.costs import Estimate
from torch_repro._install.pins import load_pins
from torch_repro._install.spec import AS_INSTALLED, Target
from torch_repro._install.toolchains import installed_versions
from torch_repro._results.builds import are_mostly_default, uneven_cells
from torch_repro._results.cell import USUAL_PLATFORM, make_cell
from torch_repro._results.folder import ResultsFolder
from torch_repro._runner.base import Job
from torch_repro._runner.session import Session, cache_location, open_installer
from torch_repro._script.header import EMULATED, Device
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs
from torch_repro._table.scripts import (
    Files,
    Script,
    check_packages,
    devices_of,
    open_scripts,
    orphans,
    read_files,
    settled,
    with_work,
    with_work_on_any_build,
    write_headers,
)
from torch_repro._verdict.bug import CRASH_TRIALS, Bug
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.summary import next_step
from torch_repro._verdict.verdict import is_cacheable

NOTHING_TO_INSTALL = Estimate(0, 0, 0, 0)
_OFFICIAL_RELEASE = re.compile(r"\d+(\.\d+)+(\.post\d+)?(\+(cpu|cu\d+)[a-z\d.]*)?")
_LACKS_PACKAGE = re.compile(r"No module named '(?!functorch|caffe2|torchgen)(\w+)'")


@dataclass(frozen=True)
class Gap:
    """A cell that was left as "not run"."""

    repro: str | None  # None for whatever a lost shard had left to do
    torch: str
    detail: str
    impossible: bool = False


@dataclass
class Matrix:
    """What a run of `matrix` did."""

    device: Device
    backend: str
    estimate: Estimate
    orphans: list[Path]  # results files that have no script
    written: int = 0
    downloaded_bytes: int = 0
    gaps: list[Gap] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        names = ("device", "backend", "downloaded_bytes", "written")
        return {name: getattr(self, name) for name in names} | {"gaps": list(map(vars, self.gaps))}


def matrix(options: Options, progress: Progress, results: Path) -> Matrix:
    """Each cell is written as soon as it is known, so an interrupted run loses nothing."""
    folder = ResultsFolder(results)
    check_options(options)
    with open_scripts(options) as scripts:
        check_packages(scripts, options)
        files = read_files(scripts, options, folder)  # a damaged folder is refused before any work
        with Session(options, progress, devices_of(scripts)) as session:
            filler = _Filler(session, scripts, folder, files)
            if options.python is None:
                filler.fill_releases()
            else:
                filler.fill_installed_release()
    filler.done.downloaded_bytes = progress.downloaded_bytes
    filler.done.gaps.sort(key=lambda gap: Version(gap.torch))
    return filler.done


def check_options(options: Options) -> None:
    if options.extras or options.channel:
        cause = "In a matrix, --extra and --channel need --project."
        raise InputError(cause, "For scripts, see `bisect`.")
    has_range = options.oldest or options.newest or options.releases or options.shard[1] > 1
    if options.python is not None and has_range:
        cause = "--python has one release, and takes no --from, --to, --releases or --shard."
        raise InputError(cause, "Leave them out.")


def plan(options: Options, progress: Progress, results: Path, size: int) -> dict[Device, list[str]]:
    """For each device, the shards of at most `size` releases that have work."""
    with open_scripts(options) as scripts:
        releases = list(open_installer(options, progress).index.releases)
        files = ResultsFolder(results).read().repros
        platform = Target.this_machine().platform
        done = settled(files, platform)
        count = math.ceil(len(releases) / size)
        planned: dict[Device, list[str]] = {"cpu": [], "cuda": [], EMULATED: []}
        devices = [d for d in planned if d != EMULATED or platform == USUAL_PLATFORM]
        for number in range(1, count + 1):
            shard = releases[number - 1 :: count]
            for device in devices:
                if with_work_on_any_build(scripts, done, shard, device):
                    planned[device].append(f"{number}/{count}")
    if not planned["cpu"] and any(s.has_new_header(files.get(s.name)) for s in scripts):
        planned["cpu"] = [f"1/{count}"]  # any shard writes every header
    return planned


class _Filler:
    def __init__(
        self, session: Session, scripts: list[Script], folder: ResultsFolder, files: Files
    ) -> None:
        self._session, self._scripts, self._folder, self._files = session, scripts, folder, files
        self._options = session.options
        self._installed: dict[str, str] = {}  # the packages of the interpreter of --python
        self._evened: set[Version] = set()
        self._lock = threading.Lock()
        self._platform = session.spec(AS_INSTALLED, Needs()).target.platform
        strays = orphans(scripts, self._options, folder)
        self.done = Matrix(session.device, session.backend.name, NOTHING_TO_INSTALL, strays)

    def fill_releases(self) -> None:
        session, releases = self._session, self._session.selected_releases
        wanted = with_work(self._scripts, self._kept, releases, session.device, self._options.cuda)
        if are_mostly_default(cell for file in self._kept.values() for cell in file.cells):
            session.builds.use_default()  # so that new cells can be set beside the old ones
        self._even_out(releases)
        self.done.estimate = session.estimate(wanted)
        if not self._options.dry_run:
            session.progress.note(str(self.done.estimate))
            self._folder.add_releases(session.releases)
            write_headers(self._scripts, self._files, self._folder)
            session.for_each(releases, lambda release: self._fill_release(release, self._kept))
            while uneven := self._even_out(releases):
                session.for_each(uneven, lambda release: self._fill_release(release, self._settled))

    def _even_out(self, releases: list[Version]) -> list[Version]:
        """Turn the releases with an uneven cell to the default build, and return the new ones."""
        files = (self._files[s.name] for s in self._scripts if s.name in self._files)
        found = {
            c.release for f in files for c in uneven_cells(f.on_platform(self._platform).cells)
        }
        new = [release for release in releases if release in found - self._evened]
        self._evened.update(new)
        self._session.builds.use_default(new)
        return new

    def fill_installed_release(self) -> None:
        """With no index and no network."""
        release, cuda = self._installed_build()
        self._installed = installed_versions(str(self._options.python))
        if not self._options.dry_run:
            where = self._session.backend.gpu or "the CPU"
            self._session.progress.note(f"Using torch {release} as it is installed, on {where}.")
            self._folder.add_unlisted_release(release)
            write_headers(self._scripts, self._files, self._folder)
            with self._session.progress.task(f"torch {release}"):
                self._fill_missing(self._kept, release, cuda)

    @property
    def _kept(self) -> Files:
        return {} if self._options.refresh else self._settled

    @property
    def _settled(self) -> Files:
        with self._lock:
            return settled(self._files, self._platform)

    def _installed_build(self) -> tuple[Version, str | None]:
        """The interpreter's release; and on a GPU, its CUDA version."""
        session, python = self._session, self._options.python
        try:
            setup = session.setup_of(session.spec(AS_INSTALLED, Needs()))
        except UnavailableError as error:
            step = "Use --device cpu, or another torch." if "GPU" in str(error) else ""
            step = step or "Give an interpreter in which `import torch` works."
            raise InputError(f"In --python {python}, {error}", step) from None
        if not _OFFICIAL_RELEASE.fullmatch(setup["torch"]):
            cause = (
                f"--python {python} has torch {setup['torch']}, which is not an official release."
            )
            raise InputError(cause, "The table holds releases only. For this build, use `run`.")
        cuda = setup.get("cuda") if session.backend.gpu else None
        return Version(Version(setup["torch"]).base_version), cuda

    def _fill_release(self, release: Version, files: Files) -> None:
        """On a GPU, each pinned variant; then, if none of those could run, any build that fits."""
        session, cuda = self._session, self._options.cuda
        pinned = load_pins().cuda_for(release) if session.backend.gpu and not cuda else []
        variants: Sequence[str | None] = pinned or [cuda]
        count = sum(self._fill_missing(files, release, variant) for variant in variants)
        if pinned:
            count += self._fill_missing(self._settled, release, None)
        session.progress.finish(f"torch {release}: {count} new cells")

    def _fill_missing(self, files: Files, release: Version, cuda: str | None) -> int:
        missing = [s for s in self._scripts if s.is_missing(files, release, self.done.device, cuda)]
        return sum(self._fill_cell(script, release, cuda) for script in missing)

    def _fill_cell(self, script: Script, release: Version, cuda: str | None) -> bool:
        session, repro = self._session, script.repro
        if unmet := self._unmet_requirement(script):
            self.done.gaps.append(Gap(script.name, str(release), unmet, impossible=True))
            return False
        spec = session.spec(release, repro.needs, cuda)
        history = History([release], Bug.of(repro))
        endings = {cell.ending for cell in self._files[script.name].cells}
        expects_signal = (repro.about.expect or "").startswith("SIG")
        is_known_to_crash = expects_signal or Ending.SIGNALLED in endings
        emulations = []
        runs, wanted = 0, 1
        while runs < wanted:
            outcome = session.run(Job(repro, spec, session.limits, trial=runs))
            if gap := self._gap(script, release, outcome):
                self.done.gaps.append(gap)
                return False
            runs += 1
            # What an emulated run proves depends on other releases, so it is judged on reading.
            emulations.append(outcome.emulation)
            history = history.record(release, replace(outcome, emulation=None))
            outcome = history.outcomes[release]
            wanted = Bug.of(repro).repeat if outcome.passed else 1
            if is_known_to_crash or outcome.ending is Ending.SIGNALLED:
                wanted = max(wanted, CRASH_TRIALS)
        outcome = replace(outcome, emulation=emulations[history.runs[release].index(outcome)])

        where = {"torch": str(release), "device": session.device, "backend": session.backend.name}
        what = {"workaround": script.workaround, "hash": repro.behaviour_hash, "runs": runs}
        private = [repro.path.parent, cache_location(), Path.home()]
        cell = make_cell(outcome, private, self._platform, **where, **what)
        with self._lock:
            self._files[script.name] = self._folder.add_cells(script.name, script.header, [cell])
            self.done.written += 1
        return True

    def _unmet_requirement(self, script: Script) -> str | None:
        """With --python, a cell would otherwise stand for versions that the script rules out."""
        for wanted in map(Requirement, script.repro.needs.requirements):
            version = self._installed.get(canonicalize_name(wanted.name))
            if version and not wanted.marker and not wanted.specifier.contains(version, True):
                return f"{script.name} needs {wanted}, and the interpreter has {version}."
        return None

    def _gap(self, script: Script, release: Version, outcome: Outcome) -> Gap | None:
        """What this machine or this interpreter lacks is no fact about the release."""
        lacking = _LACKS_PACKAGE.search(outcome.text) if self._options.python else None
        if lacking:
            detail = f"The interpreter has no {lacking[1]}, which {script.name} needs."
            return Gap(script.name, str(release), detail, impossible=True)
        if outcome.started and is_cacheable(outcome):
            return None
        detail = f"{outcome.headline} {next_step(outcome)}".strip()
        return Gap(script.name, str(release), detail, outcome.ending is Ending.NO_BUILD)
