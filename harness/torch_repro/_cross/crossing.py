"""What `cross` found, in words and as JSON."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import cached_property

from packaging.version import Version

from torch_repro._common.text import join_nonempty
from torch_repro._common.versions import format_ranges
from torch_repro._install.costs import Estimate
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.summary import by_wording, next_step
from torch_repro._verdict.verdict import Evidence, Verdict


@dataclass(frozen=True)
class Problem:
    """One error, and pairs that have it: each of `saved_on` with each of `loaded_on`."""

    saved_on: list[Version]
    loaded_on: list[Version]  # empty if it is the save that failed
    detail: str


@dataclass(frozen=True)
class Crossing:
    session: Session
    save: Repro
    load: Repro
    releases: list[Version]
    estimate: Estimate
    saves: dict[Version, Outcome] = field(default_factory=dict)
    loads: dict[Version, dict[Version, Outcome]] = field(default_factory=dict)
    """By the release that loaded, and then the one that saved. A failed save has none."""

    @cached_property
    def grid(self) -> dict[Version, dict[Version, Verdict]]:
        """By the release that saved, and then the one that loaded."""
        return {s: {on: self._verdict(s, on) for on in self.releases} for s in self.releases}

    @cached_property
    def verdicts(self) -> list[Verdict]:
        return [verdict for row in self.grid.values() for verdict in row.values()]

    @property
    def summary(self) -> str:
        total, passed = len(self.verdicts), self.verdicts.count(Verdict.PASSED)
        not_run = self.verdicts.count(Verdict.CANNOT_RUN)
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

    @cached_property
    def problems(self) -> list[Problem]:
        unsaved: dict[str, list[Version]] = defaultdict(list)
        for release, outcome in self.saves.items():
            if reason := why_unsaved(outcome):
                unsaved[reason].append(release)
        unloaded: dict[tuple[tuple[Version, ...], str], list[Version]] = defaultdict(list)
        for loaded_on, column in self.loads.items():
            failures = [(release, run) for release, run in column.items() if not run.passed]
            for error, saved_on in by_wording(failures).items():
                unloaded[tuple(saved_on), error].append(loaded_on)
        return [
            *(Problem(saved_on, [], reason) for reason, saved_on in unsaved.items()),
            *(Problem(list(saved_on), on, error) for (saved_on, error), on in unloaded.items()),
        ]

    @property
    def notes(self) -> list[str]:
        notes = list(map(next_step, self.outcomes))
        if not self.is_complete:
            notes.append("This is incomplete, since a release could not be tried: run it again.")
        return [note for note in dict.fromkeys(notes) if note]

    @property
    def is_complete(self) -> bool:
        return all(outcome.ending is not Ending.TRANSIENT_ERROR for outcome in self.outcomes)

    def ranges(self, releases: list[Version]) -> str:
        return format_ranges(self.session.releases, releases)

    def as_json(self) -> dict[str, object]:
        grid = {str(s): {str(on): row[on] for on in row} for s, row in self.grid.items()}
        return self.session.as_json() | {
            "summary": self.summary,
            "complete": self.is_complete,
            "grid": grid,
            "problems": list(map(asdict, self.problems)),
            "notes": self.notes,
        }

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


def why_unsaved(outcome: Outcome) -> str:
    if not outcome.passed:
        return outcome.headline
    return "" if outcome.files else "it left no file in its working folder"
