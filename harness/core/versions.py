"""Release numbers, as users type them."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import groupby

from packaging.version import InvalidVersion, Version

from harness.core.errors import InputError


def parse_version(text: str, origin: str) -> Version:
    """Read a release number. A build suffix such as +cu116 names the same release."""
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        raise InputError(
            f"{origin} is {text!r}, which is not a version.", "Write it like 1.12 or 1.12.1."
        ) from None


def parse_if_given(text: str | None, origin: str) -> Version | None:
    return None if text is None else parse_version(text, origin)


def find_release(releases: Sequence[Version], wanted: Version, origin: str) -> Version:
    """The release that `wanted` names; 1.12 is 1.12.0, as it is for pip."""
    if wanted not in releases:
        raise _unknown(releases, wanted, origin)
    return releases[releases.index(wanted)]


def select_range(
    releases: Sequence[Version], low: Version | None, high: Version | None
) -> list[Version]:
    """The releases from `low` to `high`, inclusive. As a bound, 1.12 covers every 1.12.x."""
    start = _covered(releases, low, "--from")[0] if low else 0
    stop = _covered(releases, high, "--to")[-1] if high else len(releases) - 1
    if start > stop:
        raise InputError(f"--from {low} is after --to {high}.", "Swap them.")
    return list(releases[start : stop + 1])


def spans(releases: Sequence[Version], chosen: Iterable[Version]) -> str:
    """Some of the releases, as ranges: "1.0.0 to 1.4.0, 2.1.0"."""
    runs = [list(run) for hit, run in groupby(releases, set(chosen).__contains__) if hit]
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _covered(releases: Sequence[Version], bound: Version, origin: str) -> list[int]:
    width = len(bound.release)
    places = [i for i, release in enumerate(releases) if release.release[:width] == bound.release]
    if bound.is_prerelease:
        places = [i for i, release in enumerate(releases) if release == bound]
    if not places:
        raise _unknown(releases, bound, origin)
    return places


def _unknown(releases: Sequence[Version], wanted: Version, origin: str) -> InputError:
    place = bisect_left(releases, wanted)
    nearest = " or ".join(map(str, releases[max(place - 1, 0) : place + 1]))
    return InputError(
        f"{origin} is {wanted}, and the index has no such release.",
        f"Try {nearest}; the releases run from {releases[0]} to {releases[-1]}.",
    )


def minor_of(release: Version) -> tuple[int, int]:
    return release.major, release.minor
