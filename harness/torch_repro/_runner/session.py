"""A session gives each job's outcome: from the store, or else from a run that it then stores."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict, TypeVar

import platformdirs
from packaging.version import Version

from torch_repro._common.errors import (
    BrokenBuildError,
    InputError,
    UnavailableError,
)
from torch_repro._common.files import make_private
from torch_repro._common.progress import Progress
from torch_repro._common.text import parse_size
from torch_repro._common.threads import in_parallel
from torch_repro._install import keys
from torch_repro._install.builds import Builds
from torch_repro._install.cache import Cache
from torch_repro._install.costs import CostModel, Estimate, estimate_installs
from torch_repro._install.installer import Installer
from torch_repro._install.resolver import download_size
from torch_repro._install.spec import EnvSpec
from torch_repro._install.thin.selection import GPU_CODE
from torch_repro._runner.base import Environment, Job
from torch_repro._runner.choice import choose_backend, refuse_conflicts
from torch_repro._runner.devices import refuse_absent_device
from torch_repro._runner.engine import remove_claimed
from torch_repro._runner.environments import ATTEMPTS, Environments
from torch_repro._runner.store import KeptFiles, Store
from torch_repro._script.cuda import KNOWN_CUDA, variant_of
from torch_repro._script.header import EMULATED, Device
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs, Repro
from torch_repro._verdict.emulation import naming_the_emulator
from torch_repro._verdict.outcome import Ending, Inconclusive, Limits, Outcome
from torch_repro._verdict.verdict import is_cacheable

T = TypeVar("T")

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
    progress.allowance.set_terms(options.max_download, options.agrees_to_any_size)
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
        refuse_conflicts(options)
        self.options = options
        self.progress = progress
        self.limits = Limits(float(options.timeout), options.memory or _default_memory_limit())
        wants_gpu = options.device == "cuda" if options.device else "cuda" in devices
        installer = self.installer if options.python is None else None
        self.backend = choose_backend(options, installer, progress, wants_gpu)
        self.device: Device = options.device or ("cuda" if self.backend.gpu else "cpu")
        if options.channel and not options.python:
            self.installer.index.use_channel(options.channel, self._channel_variants())
        self.builds = Builds(options, progress)
        self.whole_only = set(options.whole_only)
        self.with_gpu_code: set[Version] = set()  # the thin builds of these must have it
        self._environments = Environments(self.backend, installer, progress, options.yes)
        self._has_kept_files = False

    def __exit__(self, *_: object) -> None:
        if self._environments.has_used_cache or self._has_kept_files:
            self.installer.cache.trim(self.installer.cache.cap)

    @cached_property
    def installer(self) -> Installer:
        return open_installer(self.options, self.progress)

    @property
    def kept(self) -> KeptFiles:
        self._has_kept_files = True
        return self._store.kept

    @property
    def releases(self) -> list[Version]:
        return list(self.installer.index.releases)

    @property
    def selected_releases(self) -> list[Version]:
        """A shard has every Nth release, so that sizes even out and a new one moves no other."""
        number, count = self.options.shard
        return self.options.select(self.releases)[number - 1 :: count]

    def spec(self, release: Version, needs: Needs, cuda: str | None = None) -> EnvSpec:
        python = self.options.python_version
        if python and f"=={python}.*" not in needs.requires_python:
            needs = needs.pinning({}, f"=={python}.*")
        spec = self.backend.spec(release, needs, cuda or self.options.cuda)
        if self.device == EMULATED:  # the default index's builds are the smallest
            return replace(spec, emulated=True, variants=())
        if self.options.python is None and (variant := self.installer.index.sources.variant):
            spec = replace(spec, variants=(variant,))
        return self.builds.apply(spec)

    def run(self, job: Job, *, fresh: bool = False) -> Outcome:
        """Give the job's outcome. A job that cannot start has one too, which is never stored.

        A `fresh` run bypasses the store, since times from different days cannot be compared.
        """
        parts = [GPU_CODE] if job.spec.torch in self.with_gpu_code else []
        job = replace(job, spec=self.builds.apply(job.spec).with_parts(parts))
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
        """The key of the job's outcome, or None if the back end's outcomes are not stored."""
        key = self._key(job)
        return key.name if key else None

    def stored(self, repro: Repro, spec: EnvSpec) -> list[Outcome]:
        """Find every stored trial, without resolving or installing anything."""
        trials: list[Outcome] = []
        if self.installer.resolver.find(spec):
            while outcome := self._load(Job(repro, spec, self.limits, trial=len(trials))):
                trials.append(self._with_variant(outcome, spec))
        return trials

    def environment(
        self, spec: EnvSpec, like: Outcome | None = None
    ) -> AbstractContextManager[Environment]:
        """Install and check a spec, on the build that `like` ran on, or else the thinnest."""
        may_be_thin = self._may_be_thin(spec) and (not like or like.build == "thin")
        return self._environments.open(
            spec.with_parts(like.thin_parts if like else ()), may_be_thin
        )

    def allow_unconfined(self, repro: Repro) -> None:
        self._environments.allow_unconfined(repro)

    def has_device_for(self, repro: Repro) -> bool:
        try:
            self._require_device(repro)
        except UnavailableError:
            return False
        return True

    def setup_of(self, spec: EnvSpec) -> dict[str, str]:
        with self.environment(spec) as environment:
            return self._environments.setups[environment.spec]

    def estimate(self, releases: Sequence[Version]) -> Estimate:
        return estimate_installs(releases, self.costs(self.releases), self.installer.cache.cap)

    def announce(self, estimate: Estimate, lead: str = "") -> None:
        """Say what will be downloaded. The user is asked before much more is."""
        self.progress.note(f"{lead}{estimate}")
        self.progress.allowance.announce(estimate.download_bytes)

    def costs(self, releases: Sequence[Version]) -> CostModel:
        may_be_thin = not self.options.whole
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
        """Work on no more releases at once than the cache has room for."""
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

    @cached_property
    def _store(self) -> Store:
        return Store(self.installer.cache, self.options.refresh)

    def _key(self, job: Job) -> keys.Key | None:
        environment = self.backend.key_fields(job.spec)
        if environment is None:
            return None
        return keys.outcome(
            job.repro,
            environment,
            job.limits,
            trial=job.trial,
            keep=job.keep,
            watcher=job.watcher.key if job.watcher else None,
            is_edited=job.is_edited,
        )

    def _may_be_thin(self, spec: EnvSpec) -> bool:
        return not self.options.whole and spec.torch not in self.whole_only

    def _with_variant(self, outcome: Outcome, spec: EnvSpec) -> Outcome:
        """Note if it ran on a +cpu build. Some have no suffix, so the resolution is asked."""
        if self.options.python is not None or not outcome.started:
            return outcome
        resolution = self.installer.resolver.find(spec)
        return replace(outcome, is_cpu_build=bool(resolution and resolution.torch.variant == "cpu"))

    def _load(self, job: Job) -> Outcome | None:
        key = self._key(job)
        return self._store.get(key, job, self._may_be_thin(job.spec)) if key else None

    def _run_and_store(self, job: Job) -> Outcome:
        outside_files = job.repro.outside_files()
        outcome = self._retrying(job, fresh=False)
        is_new = outcome.source == "run" and outcome.started
        if is_new and is_cacheable(outcome) and (key := self._key(job)):
            unchanged = dict(outside_files.items() & job.repro.outside_files().items())
            self._store.put(key, job, replace(outcome, inputs=unchanged | outcome.inputs))
        return outcome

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
            return stored or self._execute(job)
        except BrokenBuildError:
            raise
        except UnavailableError as error:
            return _not_run(error)

    def _execute(self, job: Job) -> Outcome:
        key = self._key(replace(job, trial=0)) if job.spec.gpu else None
        with self._store.remembering_broken_build(key) if key else nullcontext():
            return self._environments.run(job, self._may_be_thin(job.spec))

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

    def _require_device(self, repro: Repro) -> None:
        if self.options.python is None:  # the user's own torch may have any device
            refuse_absent_device(repro)
        if repro.about.runs_on(self.device):
            return
        if "cuda" in repro.about.devices:
            raise UnavailableError(
                "The script needs CUDA, and this run has no GPU.",
                "Use a machine with a GPU. For an error from torch's host code, try --device "
                "emulated-cuda, or a stand-in on the CPU with --cuda-as-cpu.",
            )
        raise UnavailableError(f"The script's header says that it does not run on {self.device}.")

    def _channel_variants(self) -> list[str]:
        if self.options.cuda:
            return [variant_of(self.options.cuda)]
        if self.device == EMULATED:
            return list(map(variant_of, KNOWN_CUDA))
        any_future_release = Version("999")
        return self.backend.gpu.variants(any_future_release) if self.backend.gpu else ["cpu"]


def _not_run(error: UnavailableError) -> Outcome:
    return Outcome(Ending(error.ending), message=str(error), next_step=error.next_step)


def _allowed_attempts(job: Job, outcome: Outcome) -> int:
    if outcome.ending is Ending.TRANSIENT_ERROR:
        return ATTEMPTS
    failed_to_exit = outcome.inconclusive is Inconclusive.FAILED_TO_EXIT and outcome.source == "run"
    return _ATTEMPTS_TO_EXIT if failed_to_exit and not job.repro.about.expect_hang else 1


def _default_memory_limit() -> int:
    """The limit is 8 GB, or three quarters of a smaller machine's memory."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    return min(8_000_000_000, round(physical * 3 // 4, -8))
