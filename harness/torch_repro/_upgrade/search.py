"""Find the first release that has a symptom, from what the releases so far have shown."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

Sightings = Mapping[Version, bool | None]
"""Each release that ran has the symptom or lacks it. None says that its run could not tell."""


class Edge(NamedTuple):
    last_without: Version
    first: Version


def edge_of(seen: Sightings) -> Edge:
    """Find where the newest stretch with the symptom begins. Some older release must lack it."""
    having = [release for release, has in seen.items() if has]
    last_without = max(r for r, has in seen.items() if has is False and r < max(having))
    return Edge(last_without, min(release for release in having if release > last_without))


def next_releases(
    releases: Sequence[Version], seen: Sightings, hint: Version | None = None
) -> list[Version]:
    """Return the releases to run now, or none once the edge cannot be narrowed.

    A hint is tried first, with its predecessor. Then come the first releases of minor versions,
    since those bring most changes.
    """
    edge = edge_of(seen)
    untried = [r for r in releases if edge.last_without < r < edge.first and r not in seen]
    if hint and hint in releases and edge.last_without < hint <= edge.first:
        place = releases.index(hint)
        if hinted := [r for r in releases[place - 1 : place + 1] if r in untried]:
            return hinted
    minors = [release for release in untried if release.micro == 0]
    return [minors[len(minors) // 2]] if minors else untried[-1:]
