"""One repro in one environment. Every command runs its scripts through this."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from packaging.version import Version

from torch_repro._common.errors import ReproError, TooThinError
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.base import Job
from torch_repro._runner.session import Session
from torch_repro._runner.watcher import Watcher
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Ending, Outcome

CAN_RUN_WARM = sys.platform != "darwin"
"""macOS may abort a process that was forked after torch's import."""


@dataclass
class EditRunner:
    """Runs edited copies of a repro's source on one release. No outcome is stored."""

    job: Job
    execute: Callable[[Job], Outcome]

    def run(self, source: str, trial: int = 0, watcher: Watcher | None = None) -> Outcome:
        repro = replace(self.job.repro, source=source)
        job = replace(self.job, repro=repro, trial=trial, watcher=watcher, is_edited=True)
        try:
            return self.execute(job)
        except TooThinError as error:
            return Outcome(Ending.NOT_STARTED, message=str(error))

    def shorten_timeout(self, seconds: float) -> None:
        limits = replace(self.job.limits, seconds=min(seconds, self.job.limits.seconds))
        self.job = replace(self.job, limits=limits)


@dataclass(frozen=True)
class Runner:
    session: Session
    repro: Repro
    spec: EnvSpec
    keep: tuple[str, ...] = ()  # glob patterns for the files to keep from each run
    package: str = "torch"  # the package whose releases are compared
    version: Version | None = None  # of that package, unless it is torch

    @classmethod
    def on(cls, session: Session, repro: Repro, release: Version) -> Self:
        return cls(session, repro, session.spec(release, repro.needs))

    @property
    def release(self) -> Version:
        return self.version or self.spec.torch

    def with_env(self, variables: Mapping[str, str]) -> Self:
        """Return a runner that also sets these environment variables."""
        declared = replace(self.repro.declared, env={**self.repro.declared.env, **variables})
        return replace(self, repro=replace(self.repro, declared=declared))

    def job(self, trial: int = 0, watcher: Watcher | None = None) -> Job:
        return Job(self.repro, self.spec, self.session.limits, trial, self.keep, watcher)

    def run(
        self, purpose: str = "", watcher: Watcher | None = None, trial: int = 0, fresh: bool = False
    ) -> Outcome:
        """Run it once. A `purpose` is shown as progress, and a `fresh` run bypasses the store."""
        with self._task(purpose):
            return self.session.run(self.job(trial, watcher), fresh=fresh)

    def run_or_raise(
        self, purpose: str = "", watcher: Watcher | None = None, trial: int = 0, fresh: bool = False
    ) -> Outcome:
        """Run it once, and raise ReproError if the run could not start."""
        return self.require_started(self.run(purpose, watcher, trial, fresh))

    def require_started(self, outcome: Outcome) -> Outcome:
        if not outcome.started:
            cause = f"{self.package} {self.release} cannot run here: {outcome.headline}"
            raise ReproError(cause, outcome.next_step)
        return outcome

    def trials(
        self, count: int, purpose: str = "", first: int = 0, watcher: Watcher | None = None
    ) -> Iterator[Outcome]:
        """Run it up to `count` times, and stop after a run that could not start."""
        for trial in range(first, count):
            outcome = self.run(purpose, watcher, trial)
            yield outcome
            if not outcome.started:
                return

    def edits(self) -> EditRunner:
        """Run each edit as any other script is run, in a new process."""
        return EditRunner(self.job(), partial(self.session.run, fresh=True))

    @contextmanager
    def open_edits(self, like: Outcome, warm: bool) -> Iterator[EditRunner]:
        """Keep the environment open for many edits. It is thin only if the run `like` was thin.

        A `warm` run is forked from a process that has imported torch. That is not quite a new
        process, so confirm its result with `edits`.
        """
        job = replace(self.job(), is_edited=True)
        with ExitStack() as stack:
            opening = self.session.environment(self.spec, like)
            environment = stack.enter_context(opening)
            if warm:
                environment = stack.enter_context(environment.warm(job))
            yield EditRunner(job, environment.run)

    def _task(self, purpose: str) -> AbstractContextManager[object]:
        subject = f"{self.package} {self.release}"
        return self.session.progress.task(subject, purpose) if purpose else nullcontext()
