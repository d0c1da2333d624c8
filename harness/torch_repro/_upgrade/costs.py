"""Find the release, and the user's line, from which the code takes more time or memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version

from torch_repro._runner.places import Place
from torch_repro._runner.runner import Runner
from torch_repro._runner.watcher import Watcher
from torch_repro._track.measure import Gauge, Measurement, measure
from torch_repro._upgrade.search import Edge, edge_of, next_releases
from torch_repro._upgrade.trial import Trial
from torch_repro._verdict.noise import Agreement, Contrast
from torch_repro._verdict.outcome import Outcome

_SAMPLER = Watcher(Path(__file__).parent / "inside/sample.py")
_MOST_ROUNDS = 10


@dataclass(frozen=True)
class Cost:
    """The time or the memory on the two ends of an upgrade."""

    gauge: Gauge
    contrast: Contrast
    figures: list[float | None]
    edge: Edge | None = None  # it is set if the target needs more
    place: Place | None = None  # this line's share grew most


def find_costs(trial: Trial, gauges: Sequence[Gauge]) -> list[Cost]:
    """Each run serves every gauge."""
    first, *_, target = trial.releases

    @cache
    def measured(release: Version) -> Measurement:
        trial.run([release])  # this installs it and warms the disk's cache
        return measure([_runner(trial, first), _runner(trial, release)], gauges, _MOST_ROUNDS)

    @cache
    def sampled(release: Version) -> Outcome:
        return _runner(trial, release).run("sampling its lines", _SAMPLER, fresh=True)

    def cost_of(gauge: Gauge) -> Cost:
        contrast, figures = measured(target).compare(gauge), measured(target).figures(gauge)
        if not _has_grown(contrast):
            return Cost(gauge, contrast, figures)
        seen: dict[Version, bool | None] = {first: False, target: True}
        while wanted := next_releases(trial.releases, seen):
            seen[wanted[0]] = _has_grown(measured(wanted[0]).compare(gauge))
        growth = _by_line(trial, gauge, sampled(target)) - _by_line(trial, gauge, sampled(first))
        place = max(growth, key=growth.__getitem__, default=None)
        return Cost(gauge, contrast, figures, edge_of(seen), place)

    return list(map(cost_of, gauges))


def _has_grown(contrast: Contrast) -> bool | None:
    if contrast.verdict is Agreement.UNKNOWN:
        return None
    return contrast.verdict is Agreement.DIFFERENT and (contrast.ratio or 1) > 1


def _by_line(trial: Trial, gauge: Gauge, sampled: Outcome) -> Counter[Place]:
    found: Counter[Place] = Counter()
    for note in sampled.watched:
        for place in trial.files.stack([note["place"]]):
            found[place] += note[gauge.quantity]
    return found


def _runner(trial: Trial, release: Version) -> Runner:
    return Runner(trial.session, trial.repro, trial.runs[release].choice.spec)
