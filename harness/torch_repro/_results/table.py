"""The table has a row for each repro, and a row has a lane for each device."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.version import Version

from torch_repro._results.cell import USUAL_PLATFORM
from torch_repro._results.folder import Results, ResultsFile
from torch_repro._results.lane import (
    LANES,
    DeviceResults,
    judge_lane,
)
from torch_repro._script.header import EMULATED, About, Device, parse_header
from torch_repro._verdict.outcome import Outcome, normalise
from torch_repro._verdict.verdict import Verdict

KINDS = {
    "bug": "PyTorch bug",
    "limitation": "PyTorch limitation",
    "change": "Deliberate change",
    "mistake": "Mistake in the calling code",
    "control": "Control",
    None: "",
}
"""The label of each kind of repro, in the order that `known` lists them."""


@dataclass(frozen=True)
class ReproRow:
    """One repro. Judging cells is slow, so a lane is judged only when it is asked for."""

    name: str
    file: ResultsFile
    about: About
    releases: list[Version]
    platform: str = USUAL_PLATFORM  # the table's own platform

    @cached_property
    def devices(self) -> dict[str, DeviceResults]:
        """The lanes of the table's own platform, by name."""
        return {LANES[device]: self.on(device) for device in devices_of([self])}

    def on(self, device: Device) -> DeviceResults:
        """Return a device's lane on the table's own platform."""
        if device not in self._judged:
            self._judged[device] = self._judge(device, self.platform, LANES[device])
        return self._judged[device]

    @cached_property
    def _judged(self) -> dict[Device, DeviceResults]:
        return {}

    @cached_property
    def has_emulated(self) -> bool:
        return any(cell.device == EMULATED for cell in self.file.cells)

    @cached_property
    def lanes(self) -> dict[str, DeviceResults]:
        """Every lane by name, including those of other platforms that have cells."""
        places = {(cell.device, cell.platform) for cell in self.file.cells}
        others = [
            self._judge(device, platform, f"{LANES[device]}/{platform}")
            for device, platform in sorted(places)
            if platform != self.platform
        ]
        return self.devices | {results.lane: results for results in others}

    def _judge(self, device: Device, platform: str, lane: str) -> DeviceResults:
        return judge_lane(self.file, self.about, self.releases, device, platform, lane)

    @property
    def script(self) -> str:
        return self.file.header.script

    @property
    def title(self) -> str:
        return self.about.title or self.name

    @property
    def day(self) -> str:
        """The day on which its script or a cell last changed."""
        return max([self.file.header.day, *(cell.day for cell in self.file.cells)])

    @cached_property
    def failures(self) -> list[Outcome]:
        """An outcome for each text that the bug has had."""
        cells = (own for results in self.devices.values() for own in results.cells)
        outcomes = (own.outcome for own in cells if own.verdict is Verdict.REPRODUCED)
        return list({outcome.text: outcome for outcome in outcomes}.values())

    @cached_property
    def errors(self) -> list[str]:
        """Every wording of the bug: as reported, then as measured."""
        errors = [self.about.error, *self._measured(Verdict.REPRODUCED)]
        return [error for error in dict.fromkeys(errors) if error]

    @cached_property
    def other_errors(self) -> list[str]:
        return list(dict.fromkeys(self._measured(Verdict.OTHER_FAILURE, Verdict.CANNOT_RUN)))

    @cached_property
    def error_details(self) -> list[str]:
        """The later lines of each message of the bug, joined into one. A reader may paste them."""
        details = (" ".join(own.text.partition("\n")[2].split()) for own in self.failures)
        return list({normalise(text): text for text in details if text}.values())

    def _measured(self, *verdicts: Verdict) -> Iterator[str]:
        for results in self.devices.values():
            for verdict in verdicts:
                yield from results.wordings(verdict)


@dataclass(frozen=True)
class ResultsTable:
    releases: list[Version]
    rows: list[ReproRow]

    @property
    def devices(self) -> list[Device]:
        return devices_of(self.rows)


def devices_of(rows: Collection[ReproRow]) -> list[Device]:
    """Return the devices that get a lane. An emulated GPU gets one only if it has cells."""
    has_emulated = any(row.has_emulated for row in rows)
    return [device for device in LANES if device != EMULATED or has_emulated]


def make_table(results: Results) -> ResultsTable:
    """The table's platform is the first with cells: x86-64 before ARM, and Linux before macOS."""
    platforms = {cell.platform for file in results.repros.values() for cell in file.cells}
    x86_first = sorted(platforms, key=lambda name: (not name.endswith("x86_64"), name))
    platform = x86_first[0] if platforms else USUAL_PLATFORM
    rows = []
    for name, file in results.repros.items():
        about = parse_header(file.header.script, f"the script in {name}.jsonl").tool.torch_repro
        rows.append(ReproRow(name, file, about, results.releases, platform))
    return ResultsTable(results.releases, rows)
