"""Do every run that an answer needs: the search, then the checks and cures of what it found."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch_repro._boundary.pairs import WorkingPair
from torch_repro._known.known import Entry
from torch_repro._track.measure import Gauge
from torch_repro._upgrade.advice import known_row, passing_pair
from torch_repro._upgrade.costs import Cost, find_cost
from torch_repro._upgrade.symptoms import Error, Symptom
from torch_repro._upgrade.trial import Trial
from torch_repro._verdict.verdict import Evidence, evidence_of


@dataclass
class Examined:
    trial: Trial
    costs: list[Cost]
    symptoms: list[Symptom] = field(default_factory=list)
    unsteady: list[Error] = field(default_factory=list)  # these come and go on one release
    rows: dict[Error, Entry] = field(default_factory=dict)
    pairs: dict[Error, WorkingPair] = field(default_factory=dict)


def examine(trial: Trial, gauges: Sequence[Gauge]) -> Examined:
    trial.search()
    symptoms = trial.symptoms()
    both_pass = len(trial.runs) > 1 and trial.first.outcome.passed and trial.target.outcome.passed
    found = Examined(trial, [find_cost(trial, gauge) for gauge in gauges if both_pass])
    for symptom in symptoms:
        if isinstance(symptom, Error) and not _confirm(found, symptom):
            found.unsteady.append(symptom)
        else:
            found.symptoms.append(symptom)
    return found


def _confirm(found: Examined, error: Error) -> bool:
    """A missing API or a known error is no accident. Any other error must come every time."""
    trial = found.trial
    if row := known_row(trial, error):
        found.rows[error] = row
    lacks_api = evidence_of(trial.newest_with(error).ending(error.test)) is Evidence.MISSING_API
    if not (row or lacks_api or trial.is_steady(error)):
        return False
    if pair := passing_pair(trial, error):
        found.pairs[error] = pair
    return True
