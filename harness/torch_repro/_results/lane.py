"""A lane holds one repro's cells on one device, judged by the rules that a bisect uses."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from packaging.version import Version

from torch_repro._common.versions import format_ranges, parse_version
from torch_repro._results.cell import Cell, comparable_cells
from torch_repro._results.folder import ResultsFile
from torch_repro._script.header import EMULATED, About, Device
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import (
    OLDEST_EMULATED,
    fails_with_other_values,
    skip_unproven_pass,
)
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.summary import by_wording, summarise_briefly
from torch_repro._verdict.verdict import Verdict, overall_verdict

WHAT_IT_IS = "An emulated GPU runs the host code of a real CUDA build, and its kernels do nothing."
MANUAL = "docs/emulation.md"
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
    lane: str  # "CPU", or "CPU/macos-arm64" if the platform is not the table's own

    @property
    def is_emulated(self) -> bool:
        return self.device == EMULATED

    @property
    def place(self) -> str:
        """The lane's name as it follows "on" in a sentence."""
        return "an emulated GPU" if self.is_emulated else self.lane

    @cached_property
    def workaround_cells(self) -> list[JudgedCell]:
        outcomes = {cell: cell.outcome for cell in self.with_workaround}
        if self.is_emulated:
            outcomes = {
                c: _read_workaround(o, c.release, self.history) for c, o in outcomes.items()
            }
        return [JudgedCell(cell, own, Bug().judge(own)) for cell, own in outcomes.items()]

    @property
    def applies(self) -> bool:
        return self.about.runs_on(self.device)

    @cached_property
    def summary(self) -> str:
        if self.applies:
            summarise = _summarise_sample if self.is_emulated else summarise_briefly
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
            return _ranges_of_sample(self.history, releases)
        return format_ranges(self.history.releases, releases)


def judge_lane(
    file: ResultsFile,
    about: About,
    releases: list[Version],
    device: Device,
    platform: str,
    lane: str,
) -> DeviceResults:
    file = file.on_platform(platform)
    bug = Bug.from_header(about)
    hint = parse_version(about.seen_on, "seen-on") if about.seen_on else None
    cells = [cell for cell in comparable_cells(file.cells) if cell.device == device]
    outcomes = {cell: bug.read(cell.outcome) for cell in cells if not cell.workaround}
    if outcomes and hint and not bug.has_signature and all(c.release != hint for c in outcomes):
        bug = replace(bug, pattern=_pattern_from_other_device(file, hint, bug, device))
    history, judged = _judge(History(releases, bug, hint), outcomes)
    with_workaround = [cell for cell in cells if cell.workaround]
    return DeviceResults(device, about, history, judged, with_workaround, platform, lane)


def _judge(history: History, outcomes: dict[Cell, Outcome]) -> tuple[History, list[JudgedCell]]:
    """Pick the bug among all CUDA variants, and then give each release their overall verdict."""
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
    """Define the bug for a lane that lacks the `seen-on` release, where any failure might match.

    The pattern matches the reported error, and failures like that release's on another device.
    Emulated runs are not used to define the bug on a real device.
    """
    cells = [c for c in file.cells if not c.workaround and c.device in ("cpu", "cuda", device)]
    hinted = [cell.outcome for cell in cells if cell.release == hint]
    texts = {bug.reported}
    for outcome in (cell.outcome for cell in cells):
        if any(bug.same_failure(outcome, reference) for reference in hinted):
            texts.add(outcome.text)
    matches_nothing = "(?!)"
    return re.compile("|".join(map(re.escape, sorted(texts - {""}))) or matches_nothing)


def _summarise_sample(history: History, kind: str | None) -> str:
    """Summarise the emulated lane, which has only some releases.

    A range includes the untried releases between two that are alike. A boundary is given only
    between adjacent releases.
    """
    spanned: set[Version] = set()
    for (older, one), (newer, other) in pairwise(history.verdicts.items()):
        if one is other and (one is not Verdict.REPRODUCED or history.alike(older, newer)):
            spanned.update(history.between(older, newer))
    if not spanned:
        return summarise_briefly(history, kind)
    shortened = replace(history, releases=[r for r in history.releases if r not in spanned])
    possible = sum(r >= OLDEST_EMULATED or r in history.trials for r in history.releases)
    tried = f"{len(history.trials)} of {possible} releases tried"
    return f"{summarise_briefly(shortened, kind)} · {tried}"


def _ranges_of_sample(history: History, chosen: Collection[Version]) -> str:
    """Write releases of the emulated lane like "1.9.0 to 1.11.0 (where tried)"."""
    ranges = format_ranges(sorted({*history.trials, *chosen}), chosen)
    is_unbroken = ranges == format_ranges(history.releases, chosen)
    return ranges if is_unbroken else f"{ranges} (where tried)"


def _read_workaround(outcome: Outcome, release: Version, history: History) -> Outcome:
    """An emulated workaround passes only where the script fails, whichever values it reads."""
    outcome = Bug().read(outcome)
    has_bug = release in history.reproduced
    if has_bug and not fails_with_other_values(outcome, history.outcomes[release]):
        return outcome
    return skip_unproven_pass(outcome, [])


class Effect(StrEnum):
    """What an upgrade does to a bug. Where devices differ, the first of these counts."""

    APPEARS = "appears"
    STAYS = "stays"
    FIXED = "fixed"
    UNKNOWN = "unknown"  # it fails on one, and the other gave no evidence


def effect_of(history: History, old: Version, new: Version) -> Effect | None:
    """Return None if neither release has the bug. The site's grid.js follows the same rules."""
    before, after = old in history.reproduced, new in history.reproduced
    if before and after:
        return Effect.STAYS
    if after:
        return Effect.APPEARS if is_free_of_bug(history, old) else Effect.UNKNOWN
    if before:
        return Effect.FIXED if is_free_of_bug(history, new) else Effect.UNKNOWN
    return None


def is_free_of_bug(history: History, release: Version) -> bool:
    return release in history.passes or (release in history.ran and history.follows_crash(release))
