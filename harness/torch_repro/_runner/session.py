"""The only way to an outcome: from the store, or else by running the job and storing that."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict, TypeVar

import platformdirs
from packaging.version import Version

from torch_repro._common.errors import (
    BrokenBuildError,
    InputError,
    ReproError,
    TooThinError,
    TransientError,
    UnavailableError,
)
from torch_repro._common.files import Records, make_private
from torch_repro._common.progress import Progress
from torch_repro._common.text import parse_size
from torch_repro._common.threads import cancellable_lock, in_parallel
from torch_repro._install.builds import Builds
from torch_repro._install.cache import Cache
from torch_repro._install.costs import CostModel, Estimate, estimate_installs
from torch_repro._install.installer import Installer
from torch_repro._install.resolver import download_size
from torch_repro._install.spec import EnvSpec, Target
from torch_repro._install.thin.evidence import looks_at_gpu_parts, refuse_if_noticed
from torch_repro._install.thin.selection import REVISION, Level
from torch_repro._runner.base import Backend, Environment, Job
from torch_repro._runner.command_reply import lacks_reason
from torch_repro._runner.docker.backend import DockerBackend
from torch_repro._runner.docker.engine import Engine, remove_claimed
from torch_repro._runner.gpu import NEXT_STEP, refuse_if_explained
from torch_repro._runner.kept import KeptFiles
from torch_repro._runner.local import ExistingBackend, VenvBackend, local_gpu
from torch_repro._runner.touched import data_inputs, is_unchanged
from torch_repro._runner.walls import NO_WALL
from torch_repro._script.cuda import KNOWN_CUDA, variant_of
from torch_repro._script.header import EMULATED, Device
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs, Repro
from torch_repro._verdict.emulation import naming_the_emulator
from torch_repro._verdict.outcome import Ending, Inconclusive, Limits, Outcome
from torch_repro._verdict.verdict import is_cacheable

T = TypeVar("T")

_ATTEMPTS = 2
_ATTEMPTS_TO_EXIT = 5
"""After a backward pass on a busy machine, torch before 1.12 often deadlocks at exit."""


def cache_location() -> Path:
    location = os.environ.get("TORCH_REPRO_CACHE") or platformdirs.user_cache_dir("torch-repro")
    return Path(location).expanduser().absolute()


def open_cache() -> Cache:
    location = cache_location()
    cap = parse_size(os.environ.get("TORCH_REPRO_CACHE_SIZE") or "20GB", "TORCH_REPRO_CACHE_SIZE")
    cache = Cache(location, cap, remove_claimed)
    try:
        cache.root.mkdir(parents=True, exist_ok=True)
        make_private(cache.root)
    except OSError as error:
        raise InputError(
            f"Cannot keep the cache in {location}: {error.strerror}.",
            "Set TORCH_REPRO_CACHE to a folder that you can write to.",
        ) from None
    return cache


def open_installer(options: Options, progress: Progress) -> Installer:
    return Installer(open_cache(), progress, options.index_url, options.refresh)


class Usage(TypedDict):
    """The fields that every answer has if its command ran something."""

    device: str
    backend: str
    downloaded_bytes: int


class Session(AbstractContextManager["Session"]):
    """One command's cache, indexes, back end and progress. Several threads may use it."""

    def __init__(
        self, options: Options, progress: Progress, devices: Collection[Device] = ("cpu", "cuda")
    ) -> None:
        """`devices` are those that the scripts can use, so that no GPU is taken in vain."""
        if options.python is not None and (options.requirements or options.backend or options.cuda):
            cause = "--python uses an interpreter as it is, without --with, --backend or --cuda."
            raise InputError(cause, "Leave them out, or leave out --python.")
        if options.device == EMULATED:
            _check_emulation(options)
        self.options = options
        self.progress = progress
        self.limits = Limits(float(options.timeout), options.memory or _default_memory_limit())
        wants_gpu = options.device == "cuda" if options.device else "cuda" in devices
        self.backend = self._choose_backend(wants_gpu)
        self.device: Device = options.device or ("cuda" if self.backend.gpu else "cpu")
        if options.channel and not options.python:
            self.installer.index.use_channel(options.channel, self._channel_variants())
        self.builds = Builds(options, progress)
        self._cache_was_used = False
        self._setups: dict[EnvSpec, dict[str, str]] = {}
        self._failed_gpu_checks: dict[EnvSpec, dict[str, Outcome]] = {}
        self._install_errors: dict[EnvSpec, list[UnavailableError]] = defaultdict(list)
        self.whole_only = set(options.whole_only)
        self._noted: set[str] = set()
        self._run_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def __exit__(self, *_: object) -> None:
        if self._cache_was_used:
            self.installer.cache.trim(self.installer.cache.cap)

    @cached_property
    def installer(self) -> Installer:
        return open_installer(self.options, self.progress)

    @property
    def kept(self) -> KeptFiles:
        self._cache_was_used = True
        return KeptFiles(self.installer.cache)

    @property
    def releases(self) -> list[Version]:
        return list(self.installer.index.releases)

    @property
    def selected_releases(self) -> list[Version]:
        """A shard has every Nth release, so that sizes even out and a new one moves no other."""
        number, count = self.options.shard
        return self.options.select(self.releases)[number - 1 :: count]

    def spec(self, release: Version, needs: Needs, cuda: str | None = None) -> EnvSpec:
        spec = self.backend.spec(release, needs, cuda or self.options.cuda)
        if self.device == EMULATED:  # the default index's builds are the smallest
            return replace(spec, emulated=True, variants=())
        return self.builds.apply(spec)

    def run(self, job: Job, *, fresh: bool = False) -> Outcome:
        """A job that cannot start gives an outcome too, which is never stored.

        A `fresh` run neither reads nor writes the store: times from two days do not compare.
        """
        job = replace(job, spec=self.builds.apply(job.spec))
        try:
            outcome = self._retrying(job, fresh=True) if fresh else self._run_and_store(job)
        except BrokenBuildError as error:
            if spec := self._with_next_build(job.spec):
                self.progress.note(f"torch {spec.torch}: {error}. Trying its next CUDA build.")
                return self.run(replace(job, spec=spec), fresh=fresh)
            return _not_run(error)
        outcome = self._with_variant(outcome, job.spec)
        return outcome if self.builds.accepts(job.spec, outcome) else self.run(job, fresh=fresh)

    def key(self, job: Job) -> str | None:
        environment_key = self.backend.key(job.spec)
        return job.key(environment_key) if environment_key else None

    def stored(self, repro: Repro, spec: EnvSpec) -> list[Outcome]:
        """Every stored trial. Nothing is resolved or installed to find them."""
        trials: list[Outcome] = []
        if self.installer.resolver.find(spec):
            while outcome := self._load(Job(repro, spec, self.limits, trial=len(trials))):
                trials.append(self._with_variant(outcome, spec))
        return trials

    @contextmanager
    def environment(self, spec: EnvSpec, may_be_thin: bool = True) -> Iterator[Environment]:
        """Install and check a spec, on the thinnest build that imports."""
        with ExitStack() as stack:
            environment = None
            for level in self._thin_levels(spec) if may_be_thin else ():
                try:
                    environment = stack.enter_context(self._open(replace(spec, thin=level)))
                    break
                except TooThinError as error:
                    self._note_fuller_build(spec, error)
                    if error.is_final:
                        break
            yield environment or stack.enter_context(self._open(spec))

    def setup_of(self, spec: EnvSpec) -> dict[str, str]:
        with self.environment(spec) as environment:
            return self._setups[environment.spec]

    def estimate(self, releases: Sequence[Version]) -> Estimate:
        return estimate_installs(releases, self.costs(self.releases), self.installer.cache.cap)

    def costs(self, releases: Sequence[Version], may_be_thin: bool = True) -> CostModel:
        may_be_thin = may_be_thin and not self.options.whole
        kinds = ["wheel", "thin"] if may_be_thin else ["wheel"]
        if self.device == EMULATED:
            kinds = ["emulated"]
        unpacked = self.installer.unpacked_versions("torch", *kinds)
        sizes = {}
        installed = set()
        for release in releases:
            spec = self.spec(release, Needs())
            is_thin = may_be_thin and self.installer.may_thin(spec)
            version, sizes[release] = download_size(self.installer.index, spec, is_thin)
            if version in unpacked:
                installed.add(release)
        return CostModel(sizes, installed)

    def workers(self, costs: CostModel) -> int:
        """How many releases to work on at once: no more than the cache has room for."""
        room = self.installer.cache.cap // max(1, costs.largest_on_disk())
        return max(1, min(self.options.jobs, room))

    def for_each(
        self, releases: Sequence[Version], task: Callable[[Version], T]
    ) -> dict[Version, T]:
        def with_progress(release: Version) -> T:
            place = f"{releases.index(release) + 1} of {len(releases)}"
            with self.progress.task(f"torch {release}", place):
                return task(release)

        return in_parallel(with_progress, releases, self.workers(self.costs(self.releases)))

    def naming_device(self, answer: str) -> str:
        """An emulated GPU is named in an answer's first sentence."""
        return naming_the_emulator(answer) if self.device == EMULATED else answer

    @property
    def usage(self) -> Usage:
        downloaded = self.progress.downloaded_bytes
        return {"device": self.device, "backend": self.backend.name, "downloaded_bytes": downloaded}

    def as_json(self) -> dict[str, object]:
        return dict(self.usage)

    @property
    def _outcomes(self) -> Records[Outcome]:
        return self.installer.cache.records("outcomes", Outcome)

    def _with_variant(self, outcome: Outcome, spec: EnvSpec) -> Outcome:
        """The resolution tells it, since some +cpu builds have no suffix in their version."""
        if self.options.python is not None or not outcome.started:
            return outcome
        resolution = self.installer.resolver.find(spec)
        return replace(outcome, is_cpu_build=bool(resolution and resolution.torch.variant == "cpu"))

    def _load(self, job: Job) -> Outcome | None:
        key = self.key(job)
        outcome = self._outcomes.get(key) if key and not self.options.refresh else None
        if key and outcome and job.keep:
            files = self.kept.get(key)
            outcome = None if files is None else replace(outcome, files=files)
        if outcome and lacks_reason(outcome):
            return None
        if outcome and outcome.hidden_from_files not in (None, job.repro.is_hidden_from_files):
            return None  # the same text, with other limits
        is_thin = outcome and outcome.build == "thin"
        if (
            outcome
            and is_thin
            and (self._must_be_whole(job.spec) or outcome.thin_revision != REVISION)
        ):
            return None
        if outcome and all(is_unchanged(path, state) for path, state in outcome.inputs.items()):
            return replace(outcome, source="store")
        return None

    def _run_and_store(self, job: Job) -> Outcome:
        outside_files = job.repro.outside_files()
        outcome = self._retrying(job, fresh=False)
        if outcome.source == "run" and outcome.started and is_cacheable(outcome):
            unchanged = dict(outside_files.items() & job.repro.outside_files().items())
            self._store(job, replace(outcome, inputs=unchanged | outcome.inputs))
        return outcome

    def _store(self, job: Job, outcome: Outcome) -> None:
        if key := self.key(job):
            if job.keep:
                self.kept.put(key, outcome.files)
            self._outcomes.put(key, replace(outcome, files={}))

    def _retrying(self, job: Job, fresh: bool) -> Outcome:
        outcome = self._attempt(job, fresh)
        attempts = 1
        while attempts < _allowed_attempts(job, outcome):
            outcome = self._attempt(job, fresh)
            attempts += 1
        return outcome

    def _attempt(self, job: Job, fresh: bool) -> Outcome:
        try:
            self._require_device(job.repro)
            stored = None if fresh else self._load(job)
            return stored or self._execute_unless_broken(job)
        except BrokenBuildError:
            raise
        except UnavailableError as error:
            return _not_run(error)

    def _execute_unless_broken(self, job: Job) -> Outcome:
        """That a build is too broken for a job is stored, so that it is not installed again."""
        key = self.key(replace(job, trial=0)) if job.spec.gpu else None
        if not key:
            return self._execute(job)
        broken = self.installer.cache.records("broken-builds", str)
        if not self.options.refresh and (reason := broken.get(key)):
            raise BrokenBuildError(reason, NEXT_STEP)
        broken.remove(key)
        try:
            return self._execute(job)
        except BrokenBuildError as error:
            broken.put(key, str(error))
            raise

    def _with_next_build(self, spec: EnvSpec) -> EnvSpec | None:
        if spec.cuda or self.options.python is not None:
            return None
        resolver = self.installer.resolver
        broken = (*spec.broken_variants, resolver.resolve(spec).torch.variant)
        other = replace(spec, broken_variants=broken)
        try:
            resolver.resolve(other)
        except UnavailableError:
            return None
        return other

    @contextmanager
    def _open(self, spec: EnvSpec) -> Iterator[Environment]:
        """Once a spec has failed for good, later jobs fail at once."""
        errors = self._install_errors[spec]
        if errors and (len(errors) >= _ATTEMPTS or not isinstance(errors[-1], TransientError)):
            raise errors[-1]
        self._cache_was_used = self.options.python is None
        with ExitStack() as stack:
            try:
                environment = stack.enter_context(self.backend.open(spec))
                if spec.gpu or spec not in self._setups:
                    self._setups[spec] = environment.smoke_test()
            except UnavailableError as error:
                errors.append(error)
                raise
            if self._cache_was_used:  # trimming now spares this one for the next job
                self.installer.cache.trim(self.installer.cache.cap)
            yield environment

    def _must_be_whole(self, spec: EnvSpec) -> bool:
        return self.options.whole or spec.torch in self.whole_only

    def _thin_levels(self, spec: EnvSpec) -> list[Level]:
        if self._must_be_whole(spec) or self.options.python is not None:
            return []
        return self.installer.thin_levels(spec)

    def _note_fuller_build(self, spec: EnvSpec, error: TooThinError) -> None:
        if str(error):
            self._note_once(f"torch {spec.torch} gets a fuller build: {error}")

    def _note_once(self, note: str) -> None:
        if note not in self._noted:
            self._noted.add(note)
            self.progress.note(note)

    def _check_consent(self, repro: Repro) -> None:
        """This is for a system that cannot confine a run."""
        if repro.declared.unconfined:
            return
        if repro.about.untrusted and not self.options.yes:
            raise InputError(
                f"{NO_WALL}, so {repro.name} could read and change your files.",
                "Read it, then add --yes; or use --backend docker.",
            )
        self._note_once(f"{NO_WALL}: the script has your files and your network.")

    def _execute(self, job: Job) -> Outcome:
        """Thin never changes an answer: a run that may have noticed is done again."""
        try:
            return self._execute_on(job, may_be_thin=not looks_at_gpu_parts(job.repro))
        except TooThinError as error:
            self._note_fuller_build(job.spec, error)
            return self._execute_on(job, may_be_thin=False)

    def _execute_on(self, job: Job, may_be_thin: bool) -> Outcome:
        repro = job.repro
        data, data_trees = repro.declared.data_state(), data_inputs(repro)
        # Two runs of one script could meet on a port or a file, and any two in a GPU's memory.
        lock = self._run_locks["gpu" if self.backend.gpu else repro.name]
        with self.environment(job.spec, may_be_thin) as environment, cancellable_lock(lock):
            if not environment.wall:
                self._check_consent(repro)
            if job.spec.gpu and job.spec not in self._failed_gpu_checks:
                self.progress.status("checking CUDA's libraries")
                self._failed_gpu_checks[job.spec] = environment.failed_gpu_checks()
            self.progress.status(f"running {repro.name}")
            outcome = environment.run(job)
        if environment.spec.thin:
            refuse_if_noticed(outcome)
            outcome = replace(outcome, build="thin", thin_revision=REVISION)
        refuse_if_explained(outcome, self._failed_gpu_checks.get(job.spec, {}))
        if repro.code_has_changed():
            cause = f"{repro.name}, or a module beside it, changed while it was being run."
            raise InputError(cause, "Run the command again.")
        if repro.declared.data_state() != data:
            raise InputError("Some --data changed during a run.", "Write to another place.")
        return replace(
            outcome,
            setup=self._setups[environment.spec],
            inputs=outcome.inputs | data_trees,
            hidden_from_files=repro.is_hidden_from_files,
        )

    def _require_device(self, repro: Repro) -> None:
        if repro.about.runs_on(self.device):
            return
        if "cuda" in repro.about.devices:
            raise UnavailableError(
                "The script needs CUDA, and this run has no GPU.",
                "Use a machine with a GPU. For an error from torch's host code, try --device "
                "emulated-cuda, or a stand-in on the CPU with --cuda-as-cpu.",
            )
        raise UnavailableError(f"The script's header says that it does not run on {self.device}.")

    def _choose_backend(self, wants_gpu: bool) -> Backend:
        """Unless one is named: Docker when an engine offers a GPU, and otherwise venv."""
        options, is_auto = self.options, not self.options.backend and not self.options.python
        docker = self._docker() if options.backend == "docker" else None
        refusal = ""
        try:
            if wants_gpu and is_auto and _engine_may_have_gpu():
                docker = self._docker(seconds=5)
            if wants_gpu and docker:
                docker.gpu = docker.find_gpu()
        except ReproError as error:
            refusal = f" Docker offers no GPU: {error}"

        backend: Backend
        if docker and (docker.gpu or not is_auto):
            backend = docker
        elif options.python is not None:
            backend = ExistingBackend(options.python, local_gpu() if wants_gpu else None)
        else:
            backend = VenvBackend(self.installer, local_gpu() if wants_gpu else None)
        if options.device == "cuda" and not backend.gpu:
            raise InputError(
                f"--device cuda needs an NVIDIA GPU, and none was found.{refusal}",
                "Use --device cpu, or see what `torch-repro doctor` says.",
            )
        if is_auto or refusal:
            where = "Docker" if backend is docker else "plain environments"
            device = "an emulated GPU" if options.device == EMULATED else backend.gpu or "the CPU"
            self.progress.note(f"Using {where}, on {device}.{refusal}")
        return backend

    def _docker(self, seconds: int = 20) -> DockerBackend:
        try:
            return DockerBackend(self.installer, Engine(seconds), self.options.base_image)
        except UnavailableError as error:
            raise InputError(str(error), error.next_step) from None

    def _channel_variants(self) -> list[str]:
        if self.options.cuda:
            return [variant_of(self.options.cuda)]
        if self.device == EMULATED:
            return list(map(variant_of, KNOWN_CUDA))
        any_future_release = Version("999")
        return self.backend.gpu.variants(any_future_release) if self.backend.gpu else ["cpu"]


def _check_emulation(options: Options) -> None:
    if options.cuda_as_cpu:
        raise InputError("--cuda-as-cpu leaves nothing for an emulated GPU.", "Choose one of them.")
    if options.python is not None:
        cause = "An emulated GPU needs an environment of its own, so it does not go with --python."
        raise InputError(cause, "Name the release with --torch.")
    if (platform := Target.this_machine().platform) != "linux-x86_64":
        cause = (
            f"An emulated GPU runs torch's CUDA builds for linux-x86_64, and this is {platform}."
        )
        raise InputError(cause, "Use such a machine, or try --cuda-as-cpu.")


def _not_run(error: UnavailableError) -> Outcome:
    return Outcome(Ending(error.ending), message=str(error), next_step=error.next_step)


def _allowed_attempts(job: Job, outcome: Outcome) -> int:
    if outcome.ending is Ending.TRANSIENT_ERROR:
        return _ATTEMPTS
    failed_to_exit = outcome.inconclusive is Inconclusive.FAILED_TO_EXIT and outcome.source == "run"
    return _ATTEMPTS_TO_EXIT if failed_to_exit and not job.repro.about.expect_hang else 1


def _default_memory_limit() -> int:
    """8 GB, or three quarters of a smaller machine's memory."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    return min(8_000_000_000, round(physical * 3 // 4, -8))


def _engine_may_have_gpu() -> bool:
    """False when the engine can only be this machine's, and that has no NVIDIA driver."""
    contexts = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    may_be_remote = "DOCKER_HOST" in os.environ or contexts.exists()
    return may_be_remote or bool(shutil.which("nvidia-smi")) or Path("/proc/driver/nvidia").exists()
