"""The answer of `cross`: its fields, its sentences, and how it is shown."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.version import Version

from torch_repro._answer.blocks import (
    Block,
    Heading,
    Items,
    Line,
    Paragraph,
    Span,
    Summary,
    Table,
    paragraphs,
)
from torch_repro._answer.repeat import steps_to_repeat
from torch_repro._answer.wording import ON_DEVICE, where
from torch_repro._common.text import join_nonempty
from torch_repro._common.versions import format_ranges
from torch_repro._install.costs import Estimate
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.privacy import Censor
from torch_repro._verdict.summary import by_wording, next_step
from torch_repro._verdict.verdict import Evidence, Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CELLS = {
    Verdict.PASSED: Span("✓ loads", "good"),
    Verdict.REPRODUCED: Span("✗ fails", "bad"),
    Verdict.OTHER_FAILURE: Span("! other", "warning"),
    Verdict.CANNOT_RUN: Span("- not run", "absent"),
}
_PLOTTED_CELLS = {
    Verdict.PASSED: ("loads", "#b3dcf2"),
    Verdict.REPRODUCED: ("fails", "#f5b482"),
    Verdict.OTHER_FAILURE: ("other\nerror", "#f7eca1"),
    Verdict.CANNOT_RUN: ("cannot\nrun", "#e0e0e0"),
}


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One error, which each release in `loaded_on` has with the files of each in `saved_on`."""

    saved_on: list[str]
    loaded_on: list[str]
    """This is empty if the save failed."""
    detail: str


@dataclass(frozen=True, kw_only=True)
class Crossing:
    summary: str
    grid: dict[str, dict[str, Verdict]]
    """The outer key is the release that saved, and the inner key is the one that loaded."""
    problems: list[Problem]
    notes: list[str]
    complete: bool
    device: str = ""
    backend: str = ""
    downloaded_bytes: int = field(default=0, compare=False)


@dataclass(frozen=True)
class SavesAndLoads:
    """The runs of both scripts. The answer comes from these."""

    session: Session
    save: Repro
    load: Repro
    releases: list[Version]
    estimate: Estimate
    saves: dict[Version, Outcome] = field(default_factory=dict)
    loads: dict[Version, dict[Version, Outcome]] = field(default_factory=dict)
    """The outer key is the release that loaded. A failed save has no loads."""

    @cached_property
    def answer(self) -> Crossing:
        grid = {
            str(saved_on): {str(on): self._verdict(saved_on, on) for on in self.releases}
            for saved_on in self.releases
        }
        complete = all(outcome.ending is not Ending.TRANSIENT_ERROR for outcome in self.outcomes)
        notes = list(map(next_step, self.outcomes))
        if not complete:
            notes.append("This is incomplete, since a release could not be tried: run it again.")
        return Crossing(
            summary=self._summary([verdict for row in grid.values() for verdict in row.values()]),
            grid=grid,
            problems=list(self._problems()),
            notes=[note for note in dict.fromkeys(notes) if note],
            complete=complete,
            **self.session.usage,
        )

    @property
    def outcomes(self) -> list[Outcome]:
        loads = (outcome for column in self.loads.values() for outcome in column.values())
        return [*self.saves.values(), *loads]

    def _verdict(self, saved_on: Version, loaded_on: Version) -> Verdict:
        bug, column = Bug.of(self.load), self.loads[loaded_on]
        if saved_on not in column:
            return Verdict.CANNOT_RUN
        # If the script runs here on other files, it is these files that need the missing API.
        script_runs = any(outcome.passed for outcome in column.values())
        if script_runs and bug.evidence(column[saved_on]) is Evidence.MISSING_API:
            return Verdict.REPRODUCED
        return bug.judge(column[saved_on])

    def _summary(self, verdicts: list[Verdict]) -> str:
        total, passed = len(verdicts), verdicts.count(Verdict.PASSED)
        not_run = verdicts.count(Verdict.CANNOT_RUN)
        if passed == total:
            return f"What each of the {len(self.releases)} releases saves loads on all of them."
        if not_run == total:
            return f"No answer: {self.load.name} could not run on any release."
        failed = total - passed - not_run
        return join_nonempty(
            " ",
            f"Of {total} pairs of releases, {passed} load and {failed or 'none'} fail.",
            f"The other {not_run} could not run." if not_run else "",
        )

    def _problems(self) -> Iterator[Problem]:
        unsaved: dict[str, list[str]] = defaultdict(list)
        for release, outcome in self.saves.items():
            if reason := why_unsaved(outcome):
                unsaved[reason].append(str(release))
        unloaded: dict[tuple[tuple[str, ...], str], list[str]] = defaultdict(list)
        for loaded_on, column in self.loads.items():
            failures = [(release, run) for release, run in column.items() if not run.passed]
            for error, releases in by_wording(failures).items():
                unloaded[tuple(map(str, releases)), error].append(str(loaded_on))
        for reason, names in unsaved.items():
            yield Problem(saved_on=names, loaded_on=[], detail=reason)
        for (saved_on, error), names in unloaded.items():
            yield Problem(saved_on=list(saved_on), loaded_on=names, detail=error)


def why_unsaved(outcome: Outcome) -> str:
    if not outcome.passed:
        return outcome.headline
    return "" if outcome.files else "it left no file in its working folder"


def blocks(found: SavesAndLoads, is_comment: bool) -> Iterator[Block]:
    answer, scripts = found.answer, [found.save, found.load]
    rows: list[list[Line]] = [
        [saved_on, *(_CELLS[verdict] for verdict in row.values())]
        for saved_on, row in answer.grid.items()
    ]
    grid = Table(rows, ["saved ↓ loaded →", *answer.grid])
    yield Summary(answer.summary)
    if is_comment:
        censors = (Censor(repro, found.outcomes) for repro in scripts)
        censor = next((censor for censor in censors if censor.is_needed), str)
        yield Paragraph(f"Run {ON_DEVICE[answer.device]}.")
        yield grid
        yield Items([f"{_title(found, each)}: {censor(each.detail)}" for each in answer.problems])
        yield from paragraphs(map(censor, answer.notes))
        yield steps_to_repeat(found.session, scripts, found.saves.values(), ["cross"])
    else:
        yield grid
        for problem in answer.problems:
            yield Heading(_title(found, problem))
            yield Items([problem.detail])
        yield from paragraphs(answer.notes)
        text = f"Ran {found.save.name}, then {found.load.name}, {where(found.session)}."
        yield Paragraph(Span(text, "faint"))


def plot(answer: Crossing, axes: "Axes") -> None:
    for y, row in enumerate(answer.grid.values()):
        for x, verdict in enumerate(row.values()):
            label, colour = _PLOTTED_CELLS[verdict]
            axes.bar(x, 0.94, width=0.94, bottom=y - 0.47, color=colour)
            axes.text(x, y, label, ha="center", va="center", size="small")
    names = list(answer.grid)
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="loaded on", ylabel="saved on", ylim=(len(names) - 0.5, -0.5))


def _title(found: SavesAndLoads, problem: Problem) -> str:
    def ranges(releases: list[str]) -> str:
        return format_ranges(found.session.releases, list(map(Version, releases)))

    if not problem.loaded_on:
        return f"Not saved on {ranges(problem.saved_on)}"
    return f"Saved on {ranges(problem.saved_on)}; loaded on {ranges(problem.loaded_on)}"
