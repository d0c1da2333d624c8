"""When a failure lies between torch and another package, find versions of both that pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from torch_repro._common.versions import minor_of


@dataclass(frozen=True, kw_only=True)
class WorkingPair:
    """These two versions ran together, and passed."""

    torch: str
    package: str
    version: str

    def __str__(self) -> str:
        return f"{self.package} {self.version} passes with torch {self.torch}"


def nearest_passing(
    releases: Sequence[Version],
    failing: Version,
    likely: Version,
    passes: Callable[[Version], bool],
) -> Version | None:
    """Find a release that passes, as near to `failing` as a few runs can tell.

    It tries the next minor version towards `likely`, then `likely`, and then the newest release.
    From the first that passes, it bisects back over the minor versions.
    """
    firsts = {minor_of(release): release for release in reversed(releases)}
    lasts = {minor_of(release): release for release in releases}
    newer = sorted(r for minor, r in firsts.items() if minor > minor_of(failing))
    older = sorted((r for minor, r in lasts.items() if minor < minor_of(failing)), reverse=True)
    neighbours = [*older[:1]] if likely < failing else [*newer[:1]]
    last_hope = releases[-1:] if releases[-1] != failing else older[:1]
    tried = [failing]
    for release in dict.fromkeys([*neighbours, likely, *last_hope]):
        if release not in tried and passes(release):
            break
        tried.append(release)
    else:
        return None
    low, high = sorted([failing, release])
    between = [r for r in (newer if release > failing else older) if low < r < high]
    between = [r for r in between if r not in tried]
    while between:
        middle = len(between) // 2
        if passes(between[middle]):
            release, between = between[middle], between[:middle]
        else:
            between = between[middle + 1 :]
    return release
