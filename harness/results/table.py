"""Results with their verdicts, which are computed by the rules that a bisect uses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from harness.core import answer
from harness.core.header import About, parse_header
from harness.core.history import History
from harness.core.sought import Sought
from harness.core.verdict import Verdict
from harness.core.versions import parse_version, spans
from harness.results.cell import CPU, Cell, lane_order
from harness.results.folder import Results, Sheet

ANY_CUDA = "CUDA"
"""The one lane that stands for GPUs while nothing has run on one."""


@dataclass(frozen=True)
class Strip:
    """One repro in one lane, across the releases."""

    lane: str
    applies: bool
    history: History
    cells: dict[Version, Cell]
    workaround_cells: dict[Version, Cell]

    @cached_property
    def summary(self) -> str:
        if self.applies:
            return answer.summarise_briefly(self.history)
        return "needs a GPU" if self.lane == CPU else "CPU only"

    @cached_property
    def workaround_verdicts(self) -> dict[Version, Verdict]:
        return {r: Sought().judge_alone(cell.outcome) for r, cell in self.workaround_cells.items()}

    def workaround_spans(self, verdict: Verdict) -> str:
        chosen = (r for r, found in self.workaround_verdicts.items() if found is verdict)
        return spans(self.history.releases, chosen)

    def wordings(self, verdict: Verdict) -> dict[str, str]:
        """Each error that got a verdict, and its releases as ranges."""
        chosen = [r for r, found in self.history.verdicts.items() if found is verdict]
        groups = answer.by_wording(self.history, chosen)
        return {text: spans(self.history.releases, seen) for text, seen in groups.items()}


@dataclass(frozen=True)
class Row:
    name: str
    script: str
    about: About
    strips: dict[str, Strip]

    @property
    def title(self) -> str:
        return self.about.title or self.name

    @cached_property
    def errors(self) -> list[str]:
        """Every wording of the bug: as reported, then as measured."""
        measured = (t for strip in self.strips.values() for t in strip.wordings(Verdict.REPRODUCED))
        return list(dict.fromkeys(filter(None, [self.about.error, *measured])))


@dataclass(frozen=True)
class Table:
    releases: list[Version]
    lanes: list[str]
    rows: list[Row]

    def cells(self, lane: str) -> Iterator[Cell]:
        for row in self.rows:
            yield from row.strips[lane].cells.values()


def make_table(results: Results) -> Table:
    found = {cell.lane for sheet in results.sheets.values() for cell in sheet.cells} - {CPU}
    lanes = [CPU, *(sorted(found, key=lane_order) or [ANY_CUDA])]
    rows = [_row(name, sheet, results.releases, lanes) for name, sheet in results.sheets.items()]
    return Table(results.releases, lanes, rows)


def _row(name: str, sheet: Sheet, releases: list[Version], lanes: list[str]) -> Row:
    about = parse_header(sheet.head.script, f"the script in {name}.jsonl").tool.torch_repro
    told = Sought.of(about)
    hint = parse_version(about.seen_on, "seen-on") if about.seen_on else None

    def strip(lane: str) -> Strip:
        own = [cell for cell in sheet.cells if cell.lane == lane]
        cells = {cell.release: cell for cell in own if not cell.workaround}
        edited = {cell.release: cell for cell in own if cell.workaround}
        trials = {release: [cell.outcome] for release, cell in cells.items()}
        applies = ("cpu" if lane == CPU else "cuda") in about.devices
        sought = told
        if not told.is_strict and hint and hint not in cells:
            sought = replace(told, pattern=_like_the_hint(sheet, hint, about.error))
        return Strip(lane, applies, History(releases, sought, hint, trials), cells, edited)

    return Row(name, sheet.head.script, about, {lane: strip(lane) for lane in lanes})


def _like_the_hint(sheet: Sheet, hint: Version, reported: str) -> re.Pattern[str]:
    """For a lane without the hinted release, where any failure might otherwise pass for the bug.

    It takes the reported error, and whatever fails as the hinted release did in another lane.
    """
    own = [cell for cell in sheet.cells if not cell.workaround]
    hinted = {cell.outcome.signature for cell in own if cell.release == hint}
    texts = {cell.outcome.text for cell in own if cell.outcome.signature in hinted} | {reported}
    return re.compile("|".join(map(re.escape, sorted(filter(None, texts)))) or "(?!)")
