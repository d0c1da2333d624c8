"""`matrix --slurm` runs a job array with a shard for each release, and merges each as it ends.

Each shard writes to a folder of its own below the results, since locks may not hold between nodes.
That folder also names its job, so a later command can take over from one that was killed.
"""

import os
import shutil
import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from torch_repro._common.errors import InputError, ReproError, explaining_disk_errors
from torch_repro._common.files import Records, fingerprint, locked
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_names
from torch_repro._install.costs import Estimate
from torch_repro._install.spec import Target
from torch_repro._results.folder import Results, ResultsFolder
from torch_repro._runner.local import ExistingBackend
from torch_repro._runner.session import Session, open_cache
from torch_repro._script.header import Device
from torch_repro._script.options import Options
from torch_repro._table.answer import Gap, Matrix
from torch_repro._table.matrix import NOTHING_TO_INSTALL, check_options, matrix
from torch_repro._table.scripts import (
    MatrixScript,
    check_packages,
    open_scripts,
    orphans,
    read_files,
    settled,
    usable_devices,
    with_work,
    with_work_on_any_build,
    write_headers,
)
from torch_repro._table.slurm import Slurm

_LONGEST_POLL_SECONDS = 15
_CACHE_VARIABLE = "TORCH_REPRO_CACHE"


def matrix_on_slurm(
    options: Options, progress: Progress, results: Path, slurm_options: Iterable[str]
) -> tuple[Matrix, Estimate]:
    check_options(options)
    slurm, folder = Slurm(slurm_options), ResultsFolder(results.absolute())
    with open_scripts(options) as scripts:
        check_packages(scripts, options)
        read_files(scripts, options, folder)  # a damaged folder is refused before any work
        may_use_gpu = "cuda" in usable_devices(scripts) and slurm.has_gpu()
        device = options.device or ("cuda" if may_use_gpu else "cpu")
        options = structs.replace(options, device=device)
        if options.python is None:
            options = structs.replace(options, backend=options.backend or "venv")
        cluster = _Cluster(slurm, scripts, options, progress, folder, device)
        if options.dry_run:
            cluster.plan()
        else:
            cluster.run()
    answer = Matrix(
        written=cluster.written,
        gaps=cluster.gaps,
        device=device,
        backend=options.backend or "existing",
        downloaded_bytes=cluster.downloaded_bytes,
        orphans=orphans(scripts, options, folder),
    )
    return answer, cluster.estimate


class _Cluster:
    def __init__(
        self,
        slurm: Slurm,
        scripts: list[MatrixScript],
        options: Options,
        progress: Progress,
        folder: ResultsFolder,
        device: Device,
    ) -> None:
        self._slurm, self._scripts, self._options = slurm, scripts, options
        self._progress, self._folder, self._device = progress, folder, device
        self._work = folder.path / ".slurm"
        self._logs = self._work / "logs"
        self._probes = ExitStack()
        self.written = self.downloaded_bytes = 0
        self.gaps: list[Gap] = []
        self.estimate = NOTHING_TO_INSTALL

    def run(self) -> None:
        self._require_own_folder()
        self._work.mkdir(0o700, parents=True, exist_ok=True)  # the options may hold secrets
        (self._work / ".gitignore").write_text("*\n")
        with locked(self._work / "lock", wait=False) as is_ours, self._probes:
            if not is_ours:
                cause = f"Another `matrix --slurm` is filling {self._folder.path}."
                raise InputError(cause, "Wait for it, or give another --results.")
            try:
                self._collect_all()  # these are an earlier command's jobs; their gaps are retried
                self.gaps.clear()
                self._submit(self.plan())
                self._collect_all()
            except KeyboardInterrupt:
                self._slurm.cancel([job for job in self._jobs().values() if job])
                for shard in self._jobs():
                    self._merge(shard)
                raise
            if all(gap.impossible for gap in self.gaps):
                shutil.rmtree(self._work, ignore_errors=True)

    def plan(self) -> dict[str, Options]:
        """Return the options of each shard that has work, by the shard's name."""
        options = self._options
        if options.python is not None:
            ExistingBackend(options.python)  # a wrong path is refused before it waits in a queue
            return {"(as installed)": options}
        files = self._folder.read().repros
        device = "cpu" if options.device == "cuda" else options.device  # a login node has no GPU
        here = structs.replace(options, device=device, backend="venv")
        with Session(here, self._progress) as session:
            kept = {} if options.refresh else settled(files, Target.this_machine().platform)
            releases = session.selected_releases
            if options.cuda:
                wanted = with_work(self._scripts, kept, releases, self._device, options.cuda)
            else:
                wanted = with_work_on_any_build(self._scripts, kept, releases, self._device)
            self.estimate = session.estimate(wanted)
            if not options.dry_run:
                self._folder.add_releases(session.releases)
                write_headers(self._scripts, files, self._folder)
        whole_range = structs.replace(options, releases=(), shard=(1, 1))
        return {str(r): structs.replace(whole_range, oldest=r, newest=r) for r in wanted}

    def _require_own_folder(self) -> None:
        """The work folder is deleted at the end, so it must not be the user's own .slurm."""
        names = {path.name for path in self._work.glob("*")}
        mark = self._work / ".gitignore"
        is_marked = mark.is_file() and mark.read_bytes() == b"*\n"
        if names and not (is_marked and names <= {mark.name, "lock", "logs", "shards"}):
            cause = f"{self._work} holds files that `matrix --slurm` did not write."
            raise InputError(cause, "Move them away, or give another --results.")

    def _submit(self, shards: dict[str, Options]) -> None:
        if not shards:
            return
        results = self._folder.read()
        names = {script.name for script in self._scripts}
        known = Results(results.releases, {n: f for n, f in results.repros.items() if n in names})
        folders = {self._work / "shards" / name: options for name, options in shards.items()}
        for shard in folders:
            ResultsFolder(shard).merge([known])
            self._probes.enter_context(holding_probe(shard))
        shutil.rmtree(self._logs, ignore_errors=True)
        tasks = [partial(_run_shard, options, shard) for shard, options in folders.items()]
        jobs = self._slurm.submit(tasks, self._logs, self._options.jobs, self._device == "cuda")
        for shard, job in zip(folders, jobs, strict=True):
            Records(shard, str).put("job", job)
        array = jobs[0].partition("_")[0]
        self._progress.note(f"Slurm job {array} runs {join_names(list(shards))} on {self._device}.")

    def _jobs(self) -> dict[Path, str | None]:
        return {shard: Records(shard, str).get("job") for shard in self._work.glob("shards/*")}

    def _collect_all(self) -> None:
        jobs, seconds, status = self._jobs(), 0.5, ""
        while jobs:
            queue = self._slurm.queue()
            for shard in [shard for shard, job in jobs.items() if job not in queue]:
                self._collect(shard, jobs.pop(shard))
            states = Counter(state for job, state in queue.items() if job in jobs.values())
            summary = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
            if summary and summary != status:
                status = summary
                self._progress.status(f"shards in Slurm: {status}")
            if jobs:
                time.sleep(seconds)
                seconds = min(seconds * 1.2, _LONGEST_POLL_SECONDS)

    def _collect(self, shard: Path, job: str | None) -> None:
        count = self._merge(shard)
        if report := Records(shard, Matrix).get("report"):
            self.gaps += report.gaps
            self.downloaded_bytes += report.downloaded_bytes
        else:
            cause = Records(shard, str).get("error") or (
                f"Slurm job {job} was cancelled or failed; its log is in {self._logs}. "
                "The same command runs what is left."
            )
            self.gaps.append(Gap(None, shard.name, cause))
        shutil.rmtree(shard)
        remove_probe(shard)
        if job:
            self._progress.finish(f"torch {shard.name}: {count} new cells")

    def _merge(self, shard: Path) -> int:
        """Returns the number of new cells."""
        before, after = self._folder.merge([ResultsFolder(shard).read()])
        old = {(name, cell) for name, file in before.repros.items() for cell in file.cells}
        new = {(name, cell) for name, file in after.repros.items() for cell in file.cells}
        self.written += len(new - old)
        return len(new - old)


def _run_shard(options: Options, shard: Path) -> None:
    """This runs on a node. If the job is started again, the folder has its cells so far."""
    # submitit ignores SIGTERM, and would take a script that Slurm has killed for a crash.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), explaining_disk_errors(), safe_cache(shard):
            answer, _ = matrix(options, Progress(), shard)
            Records(shard, Matrix).put("report", answer)
    except ReproError as error:
        Records(shard, str).put("error", f"{error} {error.next_step}".strip())


def holding_probe(shard: Path) -> AbstractContextManager[bool]:
    """The submitting command holds this lock. A node that can take it too does not see locks."""
    return locked(_probe(shard))


def remove_probe(shard: Path) -> None:
    _probe(shard).unlink(missing_ok=True)


@contextmanager
def safe_cache(shard: Path) -> Iterator[None]:
    """Use a cache in `shard` if this node does not see the locks in the user's cache.

    Without locks, a node would evict the environments that other nodes are using.
    """
    if _is_safe(_probe(shard)):
        yield
        return
    users = os.environ.get(_CACHE_VARIABLE, "")
    os.environ[_CACHE_VARIABLE] = str(shard / "cache")
    try:
        yield
    finally:
        open_cache().trim(0)  # Docker would keep its images after the folder is deleted
        os.environ[_CACHE_VARIABLE] = users


def _is_safe(probe: Path) -> bool:
    if not probe.exists():  # the cache lies on this node's own disk
        return True
    with locked(probe, wait=False) as is_free:
        return not is_free


def _probe(shard: Path) -> Path:
    return open_cache().root / "locks" / f"shard-{fingerprint(str(shard))}"
