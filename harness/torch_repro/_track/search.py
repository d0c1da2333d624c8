"""Search for every pair of adjacent releases between which something changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from statistics import median
from typing import Protocol

from packaging.version import Version

from torch_repro._boundary.blame import Blame
from torch_repro._boundary.pin_swap import ChangeSwap
from torch_repro._common.errors import ReproError
from torch_repro._common.versions import minor_of
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._track.measure import Gauge, measure, measured_run
from torch_repro._track.outputs import Outputs
from torch_repro._track.printed import Why, printed_number
from torch_repro._verdict.noise import MOST_ROUNDS, Agreement, Contrast
from torch_repro._verdict.outcome import Outcome


class Comparer(Protocol):
    """The search asks this about releases. Tracker makes real runs, and tests make them up."""

    def runs_on(self, release: Version) -> bool:
        """The search asks this many times, so the answer should be remembered."""

    def compare(self, before: Version, after: Version) -> Contrast: ...


@dataclass(frozen=True)
class Pair:
    """Two releases that were compared."""

    before: Version
    after: Version
    contrast: Contrast
    blame: Blame | None = None  # it is set for a change, once the search is over

    @property
    def is_change(self) -> bool:
        return self.contrast.verdict is Agreement.DIFFERENT

    @property
    def without_quotes(self) -> "Pair":
        blame = self.blame and self.blame.without_quote
        return replace(self, contrast=self.contrast.without_quote, blame=blame)


def landmarks(releases: Sequence[Version]) -> list[Version]:
    """Return the two ends, and the first release of each minor version.

    The ends alone would miss a change that was later undone, as most regressions are.
    """
    firsts = [new for old, new in pairwise(releases) if minor_of(old) != minor_of(new)]
    return sorted({releases[0], *firsts, releases[-1]})


def find_pairs(
    releases: Sequence[Version], start: Sequence[Version], comparer: Comparer, tolerance: float
) -> list[Pair]:
    """Compare each release of `start` with the next, and bisect where they differ.

    The pairs come oldest first, and cover the range that runs. A change spans more than two
    releases only if those between do not run, or if it is gradual.
    """
    neighbours = pairwise(_running(releases, start, comparer))
    pairs = [pair for ends in neighbours for pair in _bisect(*ends, releases, comparer)]
    if len(pairs) > 1 and _may_add_up(pairs, tolerance):
        first, last = pairs[0].before, pairs[-1].after
        overall = Pair(first, last, comparer.compare(first, last))
        if overall.is_change:
            return [overall]
    return pairs


def _running(
    releases: Sequence[Version], start: Sequence[Version], comparer: Comparer
) -> Iterator[Version]:
    """Yield the releases of `start` that run, and go on outwards from them until one does not."""
    index = None
    for release in filter(comparer.runs_on, start):
        if index is None:
            older = reversed(releases[: releases.index(release)])
            yield from sorted(takewhile(comparer.runs_on, older))
        index = releases.index(release)
        yield release
    if index is not None:
        yield from takewhile(comparer.runs_on, releases[index + 1 :])


def _bisect(
    before: Version, after: Version, releases: Sequence[Version], comparer: Comparer
) -> list[Pair]:
    whole = Pair(before, after, comparer.compare(before, after))
    if not whole.is_change:
        return [whole]
    between = [release for release in releases if before < release < after]
    # Most changes come with a minor release, so its predecessor is the likeliest to settle it.
    is_minor = minor_of(before) != minor_of(after)
    best = len(between) - 1 if is_minor else len(between) // 2
    nearest_first = sorted(between, key=lambda release: abs(between.index(release) - best))
    middle = next(filter(comparer.runs_on, nearest_first), None)
    if middle is None:
        return [whole]
    parts = _bisect(before, middle, releases, comparer) + _bisect(middle, after, releases, comparer)
    return parts if any(part.is_change for part in parts) else [whole]


def _may_add_up(pairs: Sequence[Pair], tolerance: float) -> bool:
    """Whether pairs that are each too small to count could make a change together."""
    if any(pair.is_change for pair in pairs):
        return False
    ratios = [ratio for pair in pairs if (ratio := pair.contrast.ratio)]
    return len(ratios) < len(pairs) or abs(math.log(math.prod(ratios))) > math.log1p(tolerance)


@dataclass
class Tracker:
    """Runs a script on the releases that the search asks about, and keeps what they showed."""

    session: Session
    repro: Repro
    tracked: Outputs | Gauge
    runners: dict[Version, Runner] = field(default_factory=dict)
    first_runs: dict[Version, Outcome] = field(default_factory=dict)
    skipped: dict[Version, str] = field(default_factory=dict)  # why each cannot be compared
    readings: dict[Version, list[float]] = field(default_factory=dict)  # of time or memory

    def runs_on(self, release: Version) -> bool:
        if release not in self.first_runs:
            runner = self.runners[release] = Runner.on(self.session, self.repro, release)
            if isinstance(self.tracked, Outputs):
                self.first_runs[release] = self.tracked.first_run(runner.spec)
            else:  # This run installs the release and warms the disk's cache, so it is no reading.
                self.first_runs[release] = measured_run(runner)
            if reason := self.tracked.why_unusable(self.first_runs[release]):
                self.skipped[release] = reason
                self.session.progress.finish(f"torch {release}: {reason}")
        return release not in self.skipped

    def compare(self, before: Version, after: Version) -> Contrast:
        old, new = self.runners[before], self.runners[after]
        found: Contrast
        if isinstance(self.tracked, Outputs):
            found = self.tracked.compare(old.spec, new.spec)
            if found.is_all_noise:
                cause = f"The output cannot be compared, since {found.reason}."
                raise ReproError(cause, found.next_step)
        else:
            measured = measure((old, new), [self.tracked])
            for spec in measured.runs:
                values = (reading.value for reading in measured.readings(self.tracked, spec))
                self.readings.setdefault(spec.torch, []).extend(values)
            found = measured.compare(self.tracked)
        self.session.progress.finish(f"{before} → {after}: {found}")
        return found

    def with_blame(self, pair: Pair) -> Pair:
        runners = self.runners[pair.before], self.runners[pair.after]
        runs = self.first_runs[pair.before], self.first_runs[pair.after]
        return replace(pair, blame=find_blame(self.tracked, runners, runs))

    def figure(self, release: Version) -> float | None:
        """Return the median time or memory, or the figure that --number picks from the output."""
        if values := self.readings.get(release):
            return median(values)
        if isinstance(self.tracked, Outputs) and self.tracked.number:
            text = printed_number(self.first_runs[release], self.tracked.number)
            return float(text) if text and math.isfinite(float(text)) else None
        return None

    def format(self, figure: float) -> str:
        return self.tracked.format(figure) if isinstance(self.tracked, Gauge) else f"{figure:.10g}"

    def print_alike(self, one: Version, other: Version) -> bool:
        """Whether two releases gave the same output in the runs so far."""
        if not isinstance(self.tracked, Outputs):
            return True
        found = self.tracked.differences(self.runners[one].spec, self.runners[other].spec)
        return all(why is not Why.CHANGED for _, why in found)


def find_blame(
    tracked: Outputs | Gauge,
    runners: Sequence[Runner],
    runs: Sequence[Outcome],
    most_rounds: int = MOST_ROUNDS,
) -> Blame:
    """Find whether torch caused a change, or a package that was installed with it."""
    session, repro = runners[0].session, runners[0].repro

    def compare(one: EnvSpec, other: EnvSpec) -> Contrast:
        if isinstance(tracked, Outputs):
            return tracked.compare(one, other)
        swapped = Runner(session, repro, one), Runner(session, repro, other)
        return measure(swapped, [tracked], most_rounds).compare(tracked)

    specs = {runner.release: runner.spec for runner in runners}
    return ChangeSwap(session, repro, specs, dict(zip(specs, runs, strict=True)), compare).blame()
