"""What releases cost to get, guessed from the sizes of their wheels, with no request."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from packaging.version import Version

from harness.core.versions import minor_of

UNPACKED_RATIO = 2.2
RUN_BYTES, INSTALL_BYTES = 100_000_000, 600_000_000
"""The time that a run takes, and an install apart from its download, as bytes of a fast line."""
_SHARED = (1.0, 0.5, 0.25)
"""The part of its CUDA libraries that a release shares with one that is 0, 1 or 2 minors away."""


@dataclass(frozen=True)
class Weight:
    """In bytes to download. Both are 0 if the index gives no sizes."""

    wheel: int = 0
    libraries: int = 0


@dataclass(frozen=True)
class Costs:
    weights: Mapping[Version, Weight]
    at_hand: Collection[Version] = ()

    def having(self, more: Collection[Version]) -> "Costs":
        return Costs(self.weights, {*self.at_hand, *more})

    @cached_property
    def _minors(self) -> dict[Version, int]:
        """Each release's minor, counted from the oldest."""
        groups = enumerate(groupby(self.weights, minor_of))
        return {release: place for place, (_, group) in groups for release in group}

    def download(self, release: Version) -> int:
        if release in self.at_hand:
            return 0
        distances = {
            abs(self._minors[other] - self._minors[release])
            for other in self.at_hand
            if self.weights[other].libraries
        }
        shared = next((part for apart, part in enumerate(_SHARED) if apart in distances), 0)
        return self.weights[release].wheel + round(self.weights[release].libraries * (1 - shared))

    def of_run(self, release: Version) -> int:
        return RUN_BYTES + INSTALL_BYTES * (release not in self.at_hand) + self.download(release)

    def largest_on_disk(self) -> int:
        return round(UNPACKED_RATIO * max(w.wheel + w.libraries for w in self.weights.values()))
