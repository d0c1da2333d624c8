"""Results with their verdicts, which are computed by the rules that a bisect uses."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from torch_repro._common.versions import format_ranges, parse_version
from torch_repro._results.builds import comparable_cells
from torch_repro._results.cell import USUAL_PLATFORM, Cell
from torch_repro._results.emulated import (
    ranges_of_sample,
    read_workaround,
    summarise_sample,
)
from torch_repro._results.folder import Results, ResultsFile
from torch_repro._script.header import EMULATED, About, Device, parse_header
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.history import OLDER, History
from torch_repro._verdict.outcome import Outcome, normalise
from torch_repro._verdict.summary import by_wording, summarise_briefly
from torch_repro._verdict.verdict import Verdict, overall_verdict

LANES: dict[Device, str] = {"cpu": "CPU", "cuda": "CUDA", EMULATED: "Emulated GPU"}
"""All CUDA variants share a history, since each has too few releases for one of its own."""
_READABLE_LENGTH = 1500


class JudgedCell(NamedTuple):
    cell: Cell
    outcome: Outcome
    verdict: Verdict


@dataclass(frozen=True)
class DeviceResults:
    """One repro on one device. On a GPU, a release has a cell for each variant."""

    device: Device
    about: About
    history: History
    cells: list[JudgedCell]
    with_workaround: list[Cell]
    platform: str
    lane: str  # the device's name; and on any platform but the table's own, that too

    @property
    def is_emulated(self) -> bool:
        return self.device == EMULATED

    @property
    def place(self) -> str:
        """As it is named after "on"."""
        return "an emulated GPU" if self.is_emulated else self.lane

    @cached_property
    def workaround_cells(self) -> list[JudgedCell]:
        outcomes = {cell: cell.outcome for cell in self.with_workaround}
        if self.is_emulated:
            outcomes = {c: read_workaround(o, c.release, self.history) for c, o in outcomes.items()}
        return [JudgedCell(cell, own, Bug().judge(own)) for cell, own in outcomes.items()]

    @property
    def applies(self) -> bool:
        return self.about.runs_on(self.device)

    @cached_property
    def summary(self) -> str:
        if self.applies:
            summarise = summarise_sample if self.is_emulated else summarise_briefly
            return summarise(self.history, self.about.kind)
        return f"not run: the script {'needs a GPU' if self.device == 'cpu' else 'uses no GPU'}"

    @cached_property
    def variants(self) -> dict[str, dict[Verdict, str]]:
        """For each CUDA variant, the releases that got each verdict, as ranges."""
        found: dict[str, dict[Version, Verdict]] = {}
        for cell, _, verdict in self.cells:
            if cell.device == "cuda":
                found.setdefault(cell.variant, {})[cell.release] = verdict
        return {variant: self._ranges(verdicts) for variant, verdicts in found.items()}

    @cached_property
    def workaround_ranges(self) -> dict[Verdict, str]:
        verdicts: dict[Version, Verdict] = {}
        for cell, _, verdict in self.workaround_cells:
            verdicts[cell.release] = overall_verdict([verdict, verdicts.get(cell.release, verdict)])
        return self._ranges(verdicts)

    def wordings(self, verdict: Verdict) -> dict[str, str]:
        """Each error that got a verdict, and its releases as ranges."""
        found = [(own.cell.release, own.outcome) for own in self.cells if own.verdict is verdict]
        groups = by_wording(sorted(found, key=lambda pair: pair[0]))
        return {error: self._span(seen) for error, seen in groups.items()}

    def message_of(self, wording: str) -> str:
        """The whole message behind one of the `wordings`, if that is short enough to read."""
        text = next(own.outcome.text for own in self.cells if own.outcome.headline == wording)
        return text if len(text) <= _READABLE_LENGTH else wording

    def _ranges(self, verdicts: dict[Version, Verdict]) -> dict[Verdict, str]:
        groups: dict[Verdict, list[Version]] = {}
        for release, verdict in verdicts.items():
            groups.setdefault(verdict, []).append(release)
        return {key: self._span(group) for key, group in groups.items()}

    def _span(self, releases: Collection[Version]) -> str:
        if self.is_emulated:
            return ranges_of_sample(self.history, releases)
        return format_ranges(self.history.releases, releases)


@dataclass(frozen=True)
class Row:
    """Its cells are judged only once a lane is asked for, which is most of a table's cost."""

    name: str
    file: ResultsFile
    about: About
    releases: list[Version]
    platform: str = USUAL_PLATFORM  # the table's own

    @cached_property
    def devices(self) -> dict[str, DeviceResults]:
        """By lane, on the table's own platform."""
        return {LANES[device]: self.on(device) for device in devices_of([self])}

    def on(self, device: Device) -> DeviceResults:
        """On the table's own platform."""
        if device not in self._judged:
            self._judged[device] = _on_device(self, device, self.platform)
        return self._judged[device]

    @cached_property
    def _judged(self) -> dict[Device, DeviceResults]:
        return {}

    @cached_property
    def has_emulated(self) -> bool:
        return any(cell.device == EMULATED for cell in self.file.cells)

    @cached_property
    def lanes(self) -> dict[str, DeviceResults]:
        """Those, and a history of its own for each device of another platform that has cells."""
        places = {(cell.device, cell.platform) for cell in self.file.cells}
        others = [_on_device(self, *place) for place in sorted(places) if place[1] != self.platform]
        return self.devices | {results.lane: results for results in others}

    @property
    def script(self) -> str:
        return self.file.header.script

    @property
    def title(self) -> str:
        return self.about.title or self.name

    @property
    def day(self) -> str:
        """When its script or a cell last changed."""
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
    def error_lines(self) -> list[str]:
        """The rest of those messages, any line of which a reader may paste."""
        lines = (line.strip() for own in self.failures for line in own.text.splitlines()[1:])
        return list({normalise(line): line for line in lines if line}.values())

    def _measured(self, *verdicts: Verdict) -> Iterator[str]:
        for results in self.devices.values():
            for verdict in verdicts:
                yield from results.wordings(verdict)


@dataclass(frozen=True)
class Table:
    releases: list[Version]
    rows: list[Row]

    @property
    def devices(self) -> list[Device]:
        return devices_of(self.rows)


def devices_of(rows: Collection[Row]) -> list[Device]:
    """Those that get a lane. An emulated GPU does only if it has cells."""
    has_emulated = any(row.has_emulated for row in rows)
    return [device for device in LANES if device != EMULATED or has_emulated]


def make_table(results: Results) -> Table:
    """Its own platform is the first that has cells: x86-64 before ARM, and Linux before macOS."""
    platforms = {cell.platform for file in results.repros.values() for cell in file.cells}
    x86_first = sorted(platforms, key=lambda name: (not name.endswith("x86_64"), name))
    platform = x86_first[0] if platforms else USUAL_PLATFORM
    rows = []
    for name, file in results.repros.items():
        about = parse_header(file.header.script, f"the script in {name}.jsonl").tool.torch_repro
        rows.append(Row(name, file, about, results.releases, platform))
    return Table(results.releases, rows)


def _on_device(row: Row, device: Device, platform: str) -> DeviceResults:
    file, about, releases = row.file.on_platform(platform), row.about, row.releases
    bug = Bug.from_header(about)
    hint = parse_version(about.seen_on, "seen-on") if about.seen_on else None
    cells = [cell for cell in comparable_cells(file.cells) if cell.device == device]
    outcomes = {cell: bug.read(cell.outcome) for cell in cells if not cell.workaround}
    if outcomes and hint and not bug.has_signature and all(c.release != hint for c in outcomes):
        bug = replace(bug, pattern=_pattern_from_other_device(file, hint, bug, device))
    history, judged = _judge(History(releases, bug, hint), outcomes)
    with_workaround = [cell for cell in cells if cell.workaround]
    lane = LANES[device] if platform == row.platform else f"{LANES[device]}/{platform}"
    return DeviceResults(device, about, history, judged, with_workaround, platform, lane)


def _judge(history: History, outcomes: dict[Cell, Outcome]) -> tuple[History, list[JudgedCell]]:
    """The bug is picked among all variants. Then each release gets their overall verdict."""
    bug = history.bug
    trials: dict[Version, list[Outcome]] = {}
    for cell, outcome in outcomes.items():
        trials.setdefault(cell.release, []).append(outcome)
    history = replace(history, trials=trials)
    if len(trials) == len(outcomes):  # no release has several variants
        read, verdicts = history.outcomes, history.verdicts
        return history, [JudgedCell(c, read[c.release], verdicts[c.release]) for c in outcomes]
    reference = history.outcomes[history.reference] if history.reference else None

    def verdict(outcome: Outcome, may_be_the_bug: bool = True) -> Verdict:
        if may_be_the_bug and reference and bug.matches(outcome, reference):
            return Verdict.REPRODUCED
        return bug.evidence(outcome).default_verdict

    def rank(outcome: Outcome) -> tuple[int, bool]:
        return list(Verdict).index(verdict(outcome)), not bug.accepts(outcome)

    history = replace(history, trials={r: [min(runs, key=rank)] for r, runs in trials.items()})
    return history, [
        JudgedCell(cell, outcome, verdict(outcome, cell.release in history.reproduced))
        for cell, outcome in outcomes.items()
    ]


def _pattern_from_other_device(
    file: ResultsFile, hint: Version, bug: Bug, device: Device
) -> re.Pattern[str]:
    """Without the hinted release, any failure might otherwise pass for the bug.

    The pattern takes the reported error, and whatever fails as the hinted release did elsewhere.
    An emulated GPU has no say in what the bug is on a real device.
    """
    cells = [c for c in file.cells if not c.workaround and c.device in ("cpu", "cuda", device)]
    hinted = [cell.outcome for cell in cells if cell.release == hint]
    texts = {bug.reported}
    for outcome in (cell.outcome for cell in cells):
        if any(bug.same_failure(outcome, reference) for reference in hinted):
            texts.add(outcome.text)
    matches_nothing = "(?!)"
    return re.compile("|".join(map(re.escape, sorted(texts - {""}))) or matches_nothing)


@dataclass(frozen=True)
class Change:
    """A changed verdict. For a new cell, `was_on` is the release before it."""

    news: str
    repro: str
    lane: str  # one of a row's lanes
    torch: Version
    verdict: Verdict
    was: Verdict
    was_on: Version


_NEWS = {
    (Verdict.PASSED, Verdict.REPRODUCED): "newly broken",
    (Verdict.REPRODUCED, Verdict.PASSED): "newly fixed",
}


def changes(before: Table, after: Table) -> Iterator[Change]:
    earlier = {
        (row.name, results.device, results.platform): results.history.verdicts
        for row in before.rows
        for results in row.lanes.values()
    }
    for row in after.rows:
        for lane, results in row.lanes.items():
            old = earlier.get((row.name, results.device, results.platform), {})
            new = results.history.verdicts
            for release, verdict in new.items():
                was_on = release if release in old else results.history.neighbour(release, OLDER)
                if was_on is None:
                    continue
                was = old.get(release) or new.get(was_on)
                if was and was is not verdict:
                    news = _NEWS.get((was, verdict), "changed")
                    yield Change(news, row.name, lane, release, verdict, was, was_on)


KINDS = {
    "bug": "PyTorch bug",
    "limitation": "PyTorch limitation",
    "change": "Deliberate change",
    "mistake": "Mistake in the calling code",
    "control": "Control",
    None: "",
}
