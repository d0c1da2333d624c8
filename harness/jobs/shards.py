"""Splitting a matrix by release, and finding the shards that have work."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from harness.backends.docker.pins import load_pins
from harness.core.errors import InputError
from harness.core.header import Device
from harness.core.progress import Progress
from harness.jobs.entries import Entry
from harness.jobs.settings import Settings
from harness.jobs.setup import open_supply
from harness.results.folder import ResultsFolder


@dataclass(frozen=True)
class Shard:
    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--shard is {text!r}.", "Write I/N with I from 1 to N, like 2/4.")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def of(self, releases: Sequence[Version]) -> Sequence[Version]:
        """Dealt like cards, so that sizes even out and a new release moves no other."""
        return releases[self.number - 1 :: self.count]


def plan_shards(
    entries: Sequence[Entry],
    folder: ResultsFolder,
    size: int,
    settings: Settings,
    progress: Progress,
) -> dict[Device, list[str]]:
    """For each device, the shards of at most `size` releases that have work."""
    releases = list(open_supply(settings, progress).index.releases)
    sheets, pins = folder.read().repros, load_pins()
    count = math.ceil(len(releases) / size)

    def has_work(release: Version, device: Device) -> bool:
        variants: Sequence[str | None] = pins.cuda_for(release) if device == "cuda" else []
        return any(
            entry.is_missing(sheets.get(entry.name), release, device, cuda)
            for entry in entries
            for cuda in variants or [None]
        )

    shards = [Shard(number + 1, count) for number in range(count)]
    devices: tuple[Device, ...] = ("cpu", "cuda")
    planned = {
        device: [str(s) for s in shards if any(has_work(r, device) for r in s.of(releases))]
        for device in devices
    }
    if not planned["cpu"] and any(e.has_new_head(sheets.get(e.name)) for e in entries):
        planned["cpu"] = list(map(str, shards[:1]))  # any shard writes every head
    return planned
