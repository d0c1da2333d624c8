"""One repro's time and memory on two releases: fresh processes, in turns, one at a time."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from torch_repro._install.spec import EnvSpec
from torch_repro._runner.base import Job, Watcher
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._track.gauge import Gauge, Reading
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.noise import MOST_ROUNDS, Agreement, Contrast
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.summary import next_step

_INSIDE = Path(__file__).parent / "inside"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Measurement:
    runs: dict[EnvSpec, list[Outcome]]  # of two environments, "before" first
    on_one_thread: "Measurement | None" = None  # if a change in time was seen on a busy machine

    def readings(self, gauge: Gauge, spec: EnvSpec) -> list[Reading]:
        return [reading for run in self.runs[spec] if (reading := gauge.read(run))]

    def figures(self, gauge: Gauge) -> list[float | None]:
        """The medians, before and after."""
        values = ([reading.value for reading in self.readings(gauge, spec)] for spec in self.runs)
        return [median(each) if each else None for each in values]

    def compare(self, gauge: Gauge) -> Contrast:
        """Threads that wait for each other slow down unevenly on a busy machine."""
        found = self._compare(gauge)
        if not self.needs_one_thread(gauge):
            return found
        again = self.on_one_thread.compare(gauge) if self.on_one_thread else None
        is_confirmed = again and again.verdict is Agreement.DIFFERENT
        if again and is_confirmed and ((again.ratio or 1) > 1) == ((found.ratio or 1) > 1):
            return replace(again, on_one_thread=True)
        reason = "other programs held up its threads, and one thread did not show the same change"
        return Contrast(Agreement.UNKNOWN, reason=reason, next_step="Try on a quiet machine.")

    def needs_one_thread(self, gauge: Gauge) -> bool:
        crowded = (median(map(gauge.is_crowded, runs)) for runs in self.runs.values())
        return any(crowded) and self._compare(gauge).verdict is Agreement.DIFFERENT

    def needs_more_runs(self, gauge: Gauge) -> bool:
        return self._compare(gauge).needs_more_runs

    def _compare(self, gauge: Gauge) -> Contrast:
        for spec, runs in self.runs.items():
            if unread := next((run for run in runs if not gauge.read(run)), None):
                reason = f"a run on {spec.torch} gave no figure: {gauge.why_unread(unread)}"
                return Contrast(Agreement.UNKNOWN, reason=reason, next_step=next_step(unread))
        before, after = (self.readings(gauge, spec) for spec in self.runs)
        return gauge.compare(before, after)


def measure(
    session: Session,
    repro: Repro,
    specs: tuple[EnvSpec, EnvSpec],
    gauges: Sequence[Gauge],
    most_rounds: int = MOST_ROUNDS,
) -> Measurement:
    """Add runs until each gauge has its answer. The caller must run nothing else meanwhile."""
    found = _take_turns(session, repro, specs, gauges, most_rounds)
    if crowded := [gauge for gauge in gauges if found.needs_one_thread(gauge)]:
        declared = replace(repro.declared, env={**repro.declared.env, **_ONE_THREAD})
        again = _take_turns(session, replace(repro, declared=declared), specs, crowded, most_rounds)
        return replace(found, on_one_thread=again)
    return found


def _take_turns(
    session: Session,
    repro: Repro,
    specs: tuple[EnvSpec, EnvSpec],
    gauges: Sequence[Gauge],
    most_rounds: int,
) -> Measurement:
    found = Measurement({spec: [] for spec in specs})
    with ExitStack() as in_use:
        for number in range(most_rounds):
            # Each goes first in turn, so that a machine that is warming up favours neither.
            for spec in reversed(specs) if number % 2 else specs:
                with session.progress.task(f"torch {spec.torch}, run {number + 1}"):
                    run = measured_run(session, repro, spec)
                    if run.passed and not found.runs[spec]:  # neither may evict the other
                        in_use.enter_context(
                            session.environment(session.builds.apply(spec), run.build == "thin")
                        )
                found.runs[spec].append(run)
            if not any(map(found.needs_more_runs, gauges)):
                break
    return found


def measured_run(session: Session, repro: Repro, spec: EnvSpec) -> Outcome:
    job = Job(repro, spec, session.limits, watcher=Watcher(_INSIDE / "measure.py"))
    return Bug().read(session.run(job, fresh=True))  # a run that skipped its work has no figure
