"""Do every run that an answer needs: the search, then the checks and cures of what it found."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch_repro._boundary.pairs import WorkingPair
from torch_repro._known.known import Entry
from torch_repro._track.measure import Gauge
from torch_repro._upgrade.advice import known_row, passing_pair
from torch_repro._upgrade.costs import Cost, find_costs
from torch_repro._upgrade.symptoms import Error
from torch_repro._upgrade.trial import Trial
from torch_repro._verdict.verdict import Evidence, evidence_of


@dataclass(frozen=True)
class Failure:
    """These errors have one place, one type and one first release, and so are one finding."""

    errors: list[Error]
    row: Entry | None  # a known problem with this error
    pair: WorkingPair | None


@dataclass
class Examined:
    trial: Trial
    costs: list[Cost]
    is_unmeasured: bool  # costs were asked for, but a run did not pass
    failures: list[Failure] = field(default_factory=list)
    unsteady: list[Error] = field(default_factory=list)  # these come and go on one release


def examine(trial: Trial, gauges: Sequence[Gauge]) -> Examined:
    trial.search()
    both_pass = len(trial.runs) > 1 and trial.first.outcome.passed and trial.target.outcome.passed
    costs = find_costs(trial, gauges) if gauges and both_pass else []
    found = Examined(trial, costs, is_unmeasured=bool(gauges) and not both_pass)
    alike = defaultdict(list)
    for error in trial.symptoms():
        if isinstance(error, Error):
            alike[error.place or error.test, error.name, trial.edge(error)].append(error)
    for errors in alike.values():
        row = known_row(trial, errors[0])
        # A missing API or a known error is no accident. Any other must come every time.
        steady = [e for e in errors if row or _lacks_api(trial, e) or trial.is_steady(e)]
        found.unsteady += [error for error in errors if error not in steady]
        if steady:
            found.failures.append(Failure(steady, row, passing_pair(trial, steady[0])))
    return found


def _lacks_api(trial: Trial, error: Error) -> bool:
    return evidence_of(trial.newest_with(error).ending(error.test)) is Evidence.MISSING_API
