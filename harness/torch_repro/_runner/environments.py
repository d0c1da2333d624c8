"""Open a session's environments on the thinnest build that works, and run jobs in them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace

from torch_repro._common.errors import (
    InputError,
    ReproError,
    TooThinError,
    TransientError,
    UnavailableError,
)
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_names
from torch_repro._common.threads import cancellable_lock
from torch_repro._install.installer import Installer
from torch_repro._install.spec import EnvSpec
from torch_repro._install.thin import selection
from torch_repro._install.thin.evidence import parts_with, refuse_if_noticed
from torch_repro._install.thin.selection import GPU_CODE, HEADERS, Level
from torch_repro._runner.base import Backend, Environment, Job
from torch_repro._runner.gpu import refuse_if_explained
from torch_repro._runner.touched import data_inputs
from torch_repro._runner.walls import NO_WALL
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome

ATTEMPTS = 2
"""An install or a run is tried this many times if its error may pass."""
_MOST_PARTS = 6
"""A run that still misses something gets the whole build, since each part costs another run."""

_Proves = Callable[[Environment], bool]
"""This may show that an environment works. If it does not, the smoke test runs."""


class Environments:
    """It remembers what it learns of each spec, so that a command checks each one once."""

    def __init__(
        self, backend: Backend, installer: Installer | None, progress: Progress, has_consent: bool
    ) -> None:
        """`installer` is None for --python, and `has_consent` lets a report run unconfined."""
        self.has_used_cache = False
        self.setups: dict[EnvSpec, dict[str, str]] = {}
        self._backend = backend
        self._installer = installer
        self._progress = progress
        self._has_consent = has_consent
        self._compiling: set[str] = set()  # the digests of the repros that have needed headers
        self._failed_gpu_checks: dict[EnvSpec, dict[str, Outcome]] = {}
        self._install_errors: dict[EnvSpec, list[UnavailableError]] = defaultdict(list)
        self._run_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @contextmanager
    def open(
        self, spec: EnvSpec, may_be_thin: bool, proves: _Proves = lambda _: False
    ) -> Iterator[Environment]:
        with ExitStack() as stack:
            environment = None
            for thin in self._thin_specs(spec) if may_be_thin else []:
                try:
                    environment = stack.enter_context(self._open(thin, proves))
                    break
                except TooThinError as error:
                    self._note_fuller_build(spec, error)
                    if error.is_final:
                        break
            yield environment or stack.enter_context(self._open(spec.whole, proves))

    def run(self, job: Job, may_be_thin: bool) -> Outcome:
        """A run that misses a part of its build is done again with that part."""
        digest = job.repro.digest
        spec = job.spec.with_parts([HEADERS] if digest in self._compiling else [])
        while may_be_thin and self._installer:
            try:
                return self._run(replace(job, spec=spec), may_be_thin=True)
            except TooThinError as error:
                projects = [file.project for file in self._installer.resolver.resolve(spec).files]
                parts = parts_with(error.missed, projects) - spec.parts
                if len(spec.parts) >= _MOST_PARTS:
                    parts = set()
                if HEADERS in parts:  # they are small, so its other releases start with them
                    self._compiling.add(digest)
                self._note_fuller_build(spec, error, parts)
                spec, may_be_thin = spec.with_parts(parts), bool(parts)
        return self._run(job, may_be_thin=False)

    def _thin_specs(self, spec: EnvSpec) -> list[EnvSpec]:
        """List the builds to try before the whole one. Headers that are cached are always used."""
        if not self._installer:
            return []
        with_headers = spec.with_parts([HEADERS])
        thinnest = self._installer.thin_levels(with_headers)[:1]
        if thinnest and self._installer.has_torch(replace(with_headers, thin=thinnest[0])):
            spec = with_headers
        return [replace(spec, thin=level) for level in self._installer.thin_levels(spec)]

    @contextmanager
    def _open(self, spec: EnvSpec, proves: _Proves) -> Iterator[Environment]:
        """Once a spec has failed for good, later jobs fail at once."""
        errors = self._install_errors[spec]
        if errors and (len(errors) >= ATTEMPTS or not isinstance(errors[-1], TransientError)):
            raise errors[-1]
        self.has_used_cache = self._installer is not None
        with ExitStack() as stack:
            try:
                environment = stack.enter_context(self._backend.open(spec))
                if spec.gpu or not (spec in self.setups or proves(environment)):
                    self.setups[spec] = environment.smoke_test()
            except UnavailableError as error:
                errors.append(error)
                raise
            if self._installer:  # the open environment is not evicted, so the next job finds it
                self._installer.cache.trim(self._installer.cache.cap)
            yield environment

    def _run(self, job: Job, may_be_thin: bool) -> Outcome:
        repro = job.repro
        data, data_trees = repro.declared.data_state(), data_inputs(repro)
        # Two runs of one script could clash over a port or a file, and any two over a GPU's memory.
        lock = self._run_locks["gpu" if self._backend.gpu else repro.name]
        early: dict[EnvSpec, Outcome] = {}

        def proves(environment: Environment) -> bool:
            # The environment may be at fault, so an error waits for the smoke test and a new run.
            if environment.may_run_untested(job):
                with suppress(ReproError), cancellable_lock(lock):
                    self._progress.status(f"running {repro.name}")
                    early[environment.spec] = environment.run_untested(job)
                    return bool(early[environment.spec].setup)
            return False

        with self.open(job.spec, may_be_thin, proves) as environment:
            outcome = early.get(environment.spec) or self._run_tested(job, environment, lock)
        if level := environment.spec.thin:
            parts = environment.spec.parts | ({GPU_CODE} if level is Level.TORCH else set())
            refuse_if_noticed(outcome, level, parts)
            outcome = replace(outcome, build="thin", thin_revision=selection.REVISION)
            outcome = replace(outcome, thin_parts=tuple(sorted(parts)))
        refuse_if_explained(outcome, self._failed_gpu_checks.get(job.spec, {}))
        if repro.code_has_changed():
            cause = f"{repro.name}, or a module beside it, changed while it was being run."
            raise InputError(cause, "Run the command again.")
        if repro.declared.data_state() != data:
            raise InputError("Some --data changed during a run.", "Write to another place.")
        setup = outcome.setup or self.setups[environment.spec]
        return replace(outcome, setup=setup, inputs=outcome.inputs | data_trees)

    def _run_tested(self, job: Job, environment: Environment, lock: threading.Lock) -> Outcome:
        with nullcontext() if environment.may_overlap(job) else cancellable_lock(lock):
            if not environment.wall:
                self.allow_unconfined(job.repro)
            if job.spec.gpu and job.spec not in self._failed_gpu_checks:
                self._progress.status("checking CUDA's libraries")
                self._failed_gpu_checks[job.spec] = environment.failed_gpu_checks()
            self._progress.status(f"running {job.repro.name}")
            return environment.run(job)

    def allow_unconfined(self, repro: Repro) -> None:
        """On a system that cannot confine a run, a report needs consent and a script a warning."""
        if repro.declared.unconfined:
            return
        if repro.about.untrusted and not self._has_consent:
            raise InputError(
                f"{NO_WALL}, so {repro.name} could read and change your files.",
                "Read it, then add --yes; or use --backend docker.",
            )
        self._progress.note_once(f"{NO_WALL}: the script has your files and your network.")

    def _note_fuller_build(
        self, spec: EnvSpec, error: TooThinError, parts: Collection[str] = ()
    ) -> None:
        if str(error):
            self._progress.current.reason = str(error)
            added = f", with {join_names(sorted(parts))}" if parts else ""
            self._progress.note_once(f"torch {spec.torch} gets a fuller build{added}: {error}")
