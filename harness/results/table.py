"""Results with their verdicts, which are computed by the rules that a bisect uses."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from harness.core import answer
from harness.core.header import About, parse_header
from harness.core.history import History
from harness.core.outcome import Outcome
from harness.core.sought import Sought
from harness.core.verdict import Verdict
from harness.core.versions import parse_version, spans
from harness.results.cell import CPU, Cell
from harness.results.folder import Results, Sheet

GPU = "CUDA"
"""The lane of all CUDA variants together: each has too few releases for a history of its own."""
LANES = {CPU: "cpu", GPU: "cuda"}
_WEIGHTS = [Verdict.CANNOT_RUN, Verdict.OTHER_FAILURE, Verdict.PASSED, Verdict.REPRODUCED]


class Run(NamedTuple):
    cell: Cell
    outcome: Outcome
    verdict: Verdict


@dataclass(frozen=True)
class Strip:
    """One repro on one device, across the releases. On a GPU, a release has a run per variant."""

    lane: str
    applies: bool
    history: History
    runs: list[Run]
    workaround_runs: list[Run]

    @cached_property
    def summary(self) -> str:
        if self.applies:
            return answer.summarise_briefly(self.history)
        return "needs a GPU" if self.lane == CPU else "CPU only"

    @cached_property
    def variants(self) -> dict[str, dict[Verdict, str]]:
        """For each CUDA variant, the releases that got each verdict, as ranges."""
        found: dict[str, dict[Verdict, list[Version]]] = {}
        for cell, _, verdict in self.runs if self.lane == GPU else ():
            found.setdefault(cell.lane, {}).setdefault(verdict, []).append(cell.release)
        return {
            lane: {verdict: spans(self.history.releases, seen) for verdict, seen in own.items()}
            for lane, own in found.items()
        }

    @cached_property
    def workaround_verdicts(self) -> dict[Version, Verdict]:
        by_weight = sorted(self.workaround_runs, key=lambda run: _WEIGHTS.index(run.verdict))
        return {run.cell.release: run.verdict for run in by_weight}

    def workaround_spans(self, verdict: Verdict) -> str:
        chosen = (r for r, found in self.workaround_verdicts.items() if found is verdict)
        return spans(self.history.releases, chosen)

    def wordings(self, verdict: Verdict) -> dict[str, str]:
        """Each error that got a verdict, and its releases as ranges."""
        groups: dict[str, list[Run]] = {}
        for run in sorted(self.runs, key=lambda run: run.cell.release):
            if run.verdict is verdict:
                groups.setdefault(run.outcome.wording, []).append(run)
        return {
            runs[0].outcome.headline: spans(self.history.releases, (r.cell.release for r in runs))
            for runs in groups.values()
        }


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
        return list(
            dict.fromkeys(filter(None, [self.about.error, *self._measured(Verdict.REPRODUCED)]))
        )

    @cached_property
    def other_errors(self) -> list[str]:
        return list(dict.fromkeys(self._measured(Verdict.OTHER_FAILURE, Verdict.CANNOT_RUN)))

    def _measured(self, *verdicts: Verdict) -> list[str]:
        return [t for strip in self.strips.values() for v in verdicts for t in strip.wordings(v)]


@dataclass(frozen=True)
class Table:
    releases: list[Version]
    rows: list[Row]

    def cells(self, lane: str) -> list[Cell]:
        return [run.cell for row in self.rows for run in row.strips[lane].runs]


def make_table(results: Results) -> Table:
    rows = [_row(name, sheet, results.releases) for name, sheet in results.sheets.items()]
    return Table(results.releases, rows)


def _row(name: str, sheet: Sheet, releases: list[Version]) -> Row:
    about = parse_header(sheet.head.script, f"the script in {name}.jsonl").tool.torch_repro
    told, untold = Sought.of(about), Sought()
    hint = parse_version(about.seen_on, "seen-on") if about.seen_on else None

    def strip(lane: str) -> Strip:
        own = [(cell, cell.outcome) for cell in sheet.cells if cell.device == LANES[lane]]
        plain = [(cell, told.read(outcome)) for cell, outcome in own if not cell.workaround]
        edited = [
            Run(c, outcome, untold.judge_alone(outcome)) for c, outcome in own if c.workaround
        ]
        sought = told
        if plain and not told.is_strict and hint and all(c.release != hint for c, _ in plain):
            sought = replace(told, pattern=_like_the_hint(sheet, hint, about.error))
        history, runs = _judge(History(releases, sought, hint), plain)
        return Strip(lane, LANES[lane] in about.devices, history, runs, edited)

    return Row(name, sheet.head.script, about, {lane: strip(lane) for lane in LANES})


def _judge(empty: History, found: list[tuple[Cell, Outcome]]) -> tuple[History, list[Run]]:
    """The bug is picked among all variants. Then the weightiest speaks for each release."""
    trials: dict[Version, list[Outcome]] = {}
    for cell, outcome in found:
        trials.setdefault(cell.release, []).append(outcome)
    every, sought = replace(empty, trials=trials), empty.sought
    if len(trials) == len(found):
        return every, [Run(cell, outcome, every.verdicts[cell.release]) for cell, outcome in found]

    def verdict(outcome: Outcome, may_be_the_bug: bool = True) -> Verdict:
        is_bug = may_be_the_bug and _is_like_the_reference(every, outcome)
        return Verdict.REPRODUCED if is_bug else sought.kind(outcome).unless_the_bug

    def weight(outcome: Outcome) -> tuple[int, bool]:
        return _WEIGHTS.index(verdict(outcome)), not outcome.passed and sought.accepts(outcome)

    history = replace(empty, trials={r: [max(runs, key=weight)] for r, runs in trials.items()})
    bad = {release for stretch in history.bug_groups for release in stretch}
    return history, [Run(c, outcome, verdict(outcome, c.release in bad)) for c, outcome in found]


def _is_like_the_reference(history: History, outcome: Outcome) -> bool:
    sought, reference = history.sought, history.reference
    if reference is None or sought.kind(outcome) is not history.kinds[reference]:
        return False
    if sought.is_strict:
        return sought.accepts(outcome)
    return outcome.signature == history.outcomes[reference].signature


def _like_the_hint(sheet: Sheet, hint: Version, reported: str) -> re.Pattern[str]:
    """For a lane without the hinted release, where any failure might otherwise pass for the bug.

    It takes the reported error, and whatever fails as the hinted release did in another lane.
    """
    own = [cell for cell in sheet.cells if not cell.workaround]
    hinted = {cell.outcome.signature for cell in own if cell.release == hint}
    texts = {cell.outcome.text for cell in own if cell.outcome.signature in hinted} | {reported}
    return re.compile("|".join(map(re.escape, sorted(filter(None, texts)))) or "(?!)")
