"""One repro's time and memory on two releases: fresh processes, in turns, one at a time."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from packaging.version import Version

from harness.backends.base import Job, Watcher
from harness.core.advice import next_step
from harness.core.bug import Bug
from harness.core.gauge import Gauge, Reading
from harness.core.noise import MOST_ROUNDS, Comparison, Likeness
from harness.core.outcome import Outcome
from harness.core.repro import Repro
from harness.session import Session


@dataclass(frozen=True)
class Measurement:
    runs: dict[Version, list[Outcome]]  # of two releases, "before" first

    def readings(self, gauge: Gauge, release: Version) -> list[Reading]:
        return [reading for run in self.runs[release] if (reading := gauge.read(run))]

    def figure(self, gauge: Gauge, release: Version) -> float | None:
        values = [reading.value for reading in self.readings(gauge, release)]
        return median(values) if values else None

    def compare(self, gauge: Gauge) -> Comparison:
        for release, runs in self.runs.items():
            if unread := next((run for run in runs if not gauge.read(run)), None):
                reason = f"a run on {release} gave no figure: {gauge.why_unread(unread)}"
                return Comparison(Likeness.UNKNOWN, reason=reason, next_step=next_step(unread))
        before, after = (self.readings(gauge, release) for release in self.runs)
        return gauge.compare(before, after)


def measure(
    session: Session,
    repro: Repro,
    releases: tuple[Version, Version],
    gauges: Sequence[Gauge],
    most_rounds: int = MOST_ROUNDS,
) -> Measurement:
    """Add runs until each gauge has its answer. The caller must run nothing else meanwhile."""
    found = Measurement({release: [] for release in releases})
    with ExitStack() as in_use:
        for number in range(most_rounds):
            # Each goes first in turn, so that a machine that is warming up favours neither.
            for release in reversed(releases) if number % 2 else releases:
                with session.progress.task(f"torch {release}, run {number + 1}"):
                    run = measured_run(session, repro, release)
                    if run.passed and not found.runs[release]:  # neither may evict the other
                        spec = session.spec(release, repro.needs)
                        in_use.enter_context(session.environment(spec, run.build == "thin"))
                found.runs[release].append(run)
            if not any(found.compare(gauge).needs_more_runs for gauge in gauges):
                break
    return found


def measured_run(session: Session, repro: Repro, release: Version) -> Outcome:
    spec = session.spec(release, repro.needs)
    job = Job(repro, spec, session.limits, watcher=Watcher("measure"))
    return Bug().read(session.run(job, fresh=True))  # a run that skipped its work has no figure
