import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from torch_repro._common.files import shipped
from torch_repro._track.search import Pair, find_pairs, landmarks
from torch_repro._verdict.noise import MOST_ROUNDS, TOLERANCE, Contrast, compare_figures


@dataclass
class NoisyMachine:
    """A tracker whose runs are draws around each release's true time."""

    times: Mapping[Version, float]
    spread: float
    chance: random.Random
    runs: int = 0

    def runs_on(self, release: Version) -> bool:
        return release in self.times

    def compare(self, before: Version, after: Version) -> Contrast:
        old: list[float] = []
        new: list[float] = []
        for _ in range(MOST_ROUNDS):
            old.append(self._run(before))
            new.append(self._run(after))
            found = compare_figures(old, new)
            if not found.needs_more_runs:
                break
        return found

    def search(self, releases: list[Version]) -> list[Pair]:
        return find_pairs(releases, landmarks(releases), self, TOLERANCE)

    def _run(self, release: Version) -> float:
        self.runs += 1
        return self.times[release] * self.chance.lognormvariate(0, self.spread)


def noise(histories: int = 300, ratio: float = 1.3, spread: float = 0.1, seed: int = 0) -> None:
    """How often --track time places a step rightly, and how often it finds one in noise."""
    releases = list(map(Version, shipped("results/releases.txt").read_text().split()))
    chance = random.Random(seed)
    for name, factor in (("flat", 1.0), ("step", ratio)):
        counts: Counter[str] = Counter()
        for _ in range(histories):
            at = chance.randrange(1, len(releases))
            times = {release: factor if release >= releases[at] else 1 for release in releases}
            machine = NoisyMachine(times, spread, chance)
            pairs = machine.search(releases)
            changes = [(pair.before, pair.after) for pair in pairs if pair.is_change]
            counts["right"] += changes == [(releases[at - 1], releases[at])] * (factor != 1)
            counts["undecided"] += any(pair.contrast.needs_more_runs for pair in pairs)
            counts["runs"] += machine.runs
        print(
            f"{name}: right in {counts['right']} of {histories} histories of {len(releases)} "
            f"releases, {counts['undecided']} with an undecided pair, "
            f"{counts['runs'] / histories:.0f} runs each"
        )
