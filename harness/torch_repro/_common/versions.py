"""Release numbers, as users type them."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import groupby

from packaging.version import InvalidVersion, Version

from torch_repro._common.errors import InputError


def parse_version(text: str, origin: str) -> Version:
    """Read a release number. A build suffix such as +cu116 names the same release."""
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        raise InputError(
            f"{origin} is {text!r}, which is not a version.", "Write it like 1.12 or 1.12.1."
        ) from None


def find_release(releases: Sequence[Version], wanted: Version, origin: str) -> Version:
    """The release that `wanted` names; 1.12 is 1.12.0, as it is for pip."""
    if wanted not in releases:
        raise _unknown(releases, wanted, origin)
    return releases[releases.index(wanted)]


def select_range(
    releases: Sequence[Version], low: Version | None, high: Version | None
) -> list[Version]:
    """The releases from `low` to `high`, inclusive. As a bound, 1.12 covers every 1.12.x."""
    first = _covered(releases, low, "--from")[0] if low else releases[0]
    last = _covered(releases, high, "--to")[-1] if high else releases[-1]
    if first > last:
        raise InputError(f"--from {low} is after --to {high}.", "Swap them.")
    return [release for release in releases if first <= release <= last]


def format_ranges(
    releases: Sequence[Version], chosen: Iterable[Version], through: str = " to "
) -> str:
    """Write the chosen releases as ranges: "1.0.0 to 1.4.0, 2.1.0"."""
    wanted = set(chosen)
    ranges = []
    for is_chosen, group in groupby(releases, key=lambda release: release in wanted):
        if is_chosen:
            first, *rest = group
            ranges.append(f"{first}{through}{rest[-1]}" if rest else str(first))
    return ", ".join(ranges)


def minor_of(release: Version) -> tuple[int, int]:
    return release.major, release.minor


def _covered(releases: Sequence[Version], bound: Version, origin: str) -> list[Version]:
    if bound.is_prerelease:
        return [find_release(releases, bound, origin)]
    covered = [r for r in releases if r.release[: len(bound.release)] == bound.release]
    if not covered:
        raise _unknown(releases, bound, origin)
    return covered


def _unknown(releases: Sequence[Version], wanted: Version, origin: str) -> InputError:
    index = bisect_left(releases, wanted)
    nearest = " or ".join(map(str, releases[max(index - 1, 0) : index + 1]))
    return InputError(
        f"{origin} is {wanted}, and the index has no such release.",
        f"Try {nearest}; the releases run from {releases[0]} to {releases[-1]}.",
    )
