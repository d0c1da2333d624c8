"""One of the two releases that `explain` and `compare` set side by side."""

from dataclasses import dataclass, replace

from packaging.version import Version

from torch_repro._common.errors import InputError, ReproError
from torch_repro._common.versions import find_release
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.base import Job, Watcher
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome


@dataclass(frozen=True)
class Side:
    session: Session
    repro: Repro
    release: Version

    @property
    def spec(self) -> EnvSpec:
        return self.session.spec(self.release, self.repro.needs)

    @property
    def job(self) -> Job:
        return Job(self.repro, self.spec, self.session.limits)

    def run(self, purpose: str, watcher: Watcher | None = None, trial: int = 0) -> Outcome:
        return self.run_job(purpose, replace(self.job, watcher=watcher, trial=trial))

    def run_job(self, purpose: str, job: Job, fresh: bool = False) -> Outcome:
        with self.session.progress.task(f"torch {self.release}", purpose):
            outcome = self.session.run(job, fresh=fresh)
        if not outcome.started:
            cause = f"torch {self.release} cannot run here: {outcome.headline}"
            raise ReproError(cause, outcome.next_step)
        return outcome


def two_sides(session: Session, repro: Repro, releases: dict[str, Version]) -> tuple[Side, Side]:
    """`releases` are keyed by the names that the user gave them under, for the errors."""
    if repro.command:
        cause = "Only a script can be watched, and not a project's command."
        raise InputError(cause, "Write a script that calls the project's code.")
    first, second = (find_release(session.releases, r, name) for name, r in releases.items())
    if first == second:
        raise InputError(f"{' and '.join(releases)} are both {first}.", "Name two releases.")
    return Side(session, repro, first), Side(session, repro, second)
