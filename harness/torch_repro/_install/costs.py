"""What releases cost to install, and about how much a command will download."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from packaging.version import Version

from torch_repro._common.text import format_size
from torch_repro._common.versions import minor_of

UNPACKED_RATIO = 2.2
CPU_UNPACKED_RATIO = 3.8
"""Code for the CPU packs tighter than GPU kernels, which are compressed already."""
# Costs are in bytes. A run and an install each count as the download that would take as long.
_RUN_BYTES = 100_000_000
_INSTALL_BYTES = 600_000_000
_SHARED_LIBRARIES = {0: 1.0, 1: 0.5, 2: 0.25}
"""The fraction of CUDA libraries that two releases share, by their distance in minor releases."""
_MAY_BE_FULLER = (
    "That is for thin builds. A run that uses what they leave out, or an index that sends no "
    "ranges, adds up to {} for a release."
)
_NOT_COUNTED = (
    "Not counted: the packages that the code needs beside torch, and any Python or image that "
    "this machine lacks."
)


class DownloadSize(NamedTuple):
    """The sizes are in bytes. Both are 0 if the index gives no sizes."""

    wheel: int = 0
    libraries: int = 0
    whole: int = 0  # if `wheel` is a thin build's size, the whole build's with its libraries
    ratio: float = UNPACKED_RATIO  # its size on disk, for each byte that is downloaded


@dataclass(frozen=True)
class CostModel:
    sizes: Mapping[Version, DownloadSize]
    installed: Collection[Version] = ()

    def after_installing(self, releases: Iterable[Version]) -> "CostModel":
        return CostModel(self.sizes, {*self.installed, *releases})

    def download(self, release: Version) -> int:
        if release in self.installed:
            return 0
        shared = 0.0
        for other in self.installed:
            if self.sizes[other].libraries:
                distance = abs(self._minor_numbers[other] - self._minor_numbers[release])
                shared = max(shared, _SHARED_LIBRARIES.get(distance, 0))
        return self.sizes[release].wheel + round(self.sizes[release].libraries * (1 - shared))

    def of_run(self, release: Version) -> int:
        if release in self.installed:
            return _RUN_BYTES
        return _RUN_BYTES + _INSTALL_BYTES + self.download(release)

    def largest_on_disk(self) -> int:
        return round(max(s.ratio * (s.wheel + s.libraries) for s in self.sizes.values()))

    @cached_property
    def _minor_numbers(self) -> dict[Version, int]:
        minors = enumerate(groupby(self.sizes, minor_of))
        return {release: number for number, (_, releases) in minors for release in releases}


@dataclass(frozen=True)
class Estimate:
    releases: int
    download_bytes: int
    disk_bytes: int
    cap_bytes: int
    notes: tuple[str, ...] = ()  # what the figures leave out, since only running can tell

    @property
    def fits_cache(self) -> bool:
        return self.disk_bytes <= self.cap_bytes

    def __str__(self) -> str:
        if not self.releases:
            return "Probably no release to install."
        count = "1 release" if self.releases == 1 else f"{self.releases} releases"
        if not self.download_bytes:
            return f"About {count} to install; the index does not say how large."
        cap = f"the cache's cap of {format_size(self.cap_bytes)}"
        room = f"which fits {cap}" if self.fits_cache else f"so {cap} will evict some on the way"
        return (
            f"About {count} to install: {format_size(self.download_bytes)} to download, "
            f"and {format_size(self.disk_bytes)} on disk, {room}."
        )


def estimate_installs(releases: Collection[Version], costs: CostModel, cap: int) -> Estimate:
    missing = [release for release in releases if release not in costs.installed]
    total = on_disk = 0
    for release in missing:
        size = costs.download(release)
        total, on_disk = total + size, on_disk + round(size * costs.sizes[release].ratio)
        costs = costs.after_installing([release])
    notes = [_NOT_COUNTED]
    if whole := max((costs.sizes[release].whole for release in releases), default=0):
        notes.insert(0, _MAY_BE_FULLER.format(format_size(whole)))
    return Estimate(len(missing), total, on_disk, cap, tuple(notes))
