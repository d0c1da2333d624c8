"""One repro in one environment. Every command runs its scripts through this."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Self

from packaging.version import Version

from torch_repro._common.errors import ReproError
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.base import Job, Watcher
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome


@dataclass(frozen=True)
class Runner:
    session: Session
    repro: Repro
    spec: EnvSpec
    keep: tuple[str, ...] = ()  # glob patterns for the files to keep from each run

    @classmethod
    def on(cls, session: Session, repro: Repro, release: Version) -> Self:
        return cls(session, repro, session.spec(release, repro.needs))

    @property
    def release(self) -> Version:
        return self.spec.torch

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
        outcome = self.run(purpose, watcher, trial, fresh)
        if not outcome.started:
            cause = f"torch {self.release} cannot run here: {outcome.headline}"
            raise ReproError(cause, outcome.next_step)
        return outcome

    def trials(self, count: int, purpose: str = "", first: int = 0) -> Iterator[Outcome]:
        """Run it up to `count` times, and stop after a run that could not start."""
        for trial in range(first, count):
            outcome = self.run(purpose, trial=trial)
            yield outcome
            if not outcome.started:
                return

    def _task(self, purpose: str) -> AbstractContextManager[object]:
        progress = self.session.progress
        return progress.task(f"torch {self.release}", purpose) if purpose else nullcontext()
