"""Whether a cut-down script still shows the bug, and for the same reason."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from torch_repro._common.errors import TooThinError
from torch_repro._reduce import probes
from torch_repro._reduce.checks import Checks, Step, loses_seed
from torch_repro._runner.base import Job, Watcher
from torch_repro._script.header import split_header
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import gets_past
from torch_repro._verdict.outcome import Ending, Outcome, normalise
from torch_repro._verdict.privacy import may_read_data

_INSIDE = Path(__file__).parent / "inside"
_MOST_TRIALS, FEWEST_TRIALS, _SECONDS_FOR_TRIALS = 20, 3, 8
"""To be steady, a script must hold so many times; a slow one gets fewer."""
_WARNING = re.compile(r"\b\w+Warning: .*")
_PATH_OR_ADDRESS = re.compile(r"(?<!\w)/\S+|0x[0-9a-f]+")


@dataclass(frozen=True)
class Failure:
    """How the original fails."""

    bug: Bug
    code: str
    outcome: Outcome

    @cached_property
    def checks(self) -> Checks:
        return Checks(self.code, with_prints=bool(self.bug.output))

    @cached_property
    def failed_check(self) -> Step | None:
        return self._check_behind(self.outcome, self.code)

    @property
    def is_wrong_result(self) -> bool:
        """Nothing went wrong but in the script's own judgement."""
        return bool(self.failed_check) or self.outcome.ending in (Ending.EXITED, Ending.PRINTED)

    def allows(self, code: str) -> bool:
        """What can be told without a run."""
        if self.is_wrong_result and loses_seed(self.code, code):
            return False
        checks = Checks(code, with_prints=bool(self.bug.output))
        return self.checks.are_kept_in(checks) and checks.include(self.failed_check)

    def is_shown_by(self, outcome: Outcome, code: str) -> bool:
        """Lines move as a script is cut, so its words stand in for the place of a failure."""
        ours, theirs = self.outcome, outcome
        return (
            self.bug.matches(replace(theirs, statements=()), replace(ours, statements=()))
            and self._check_behind(theirs, code) == self.failed_check
            and _words(theirs.headline) == _words(ours.headline)
            and ('File "' in ours.text or _words(theirs.text) <= _words(ours.text))
        )

    def _check_behind(self, outcome: Outcome, code: str) -> Step | None:
        if outcome.ending is not Ending.RAISED or not outcome.statements:
            return None
        return Checks(split_header(code)[1]).at(outcome.statements[-1])


@dataclass
class Side:
    """The bad release or the good one, and a way to run edits of a job on it."""

    job: Job
    execute: Callable[[Job], Outcome]

    def run(self, code: str, trial: int = 0, watcher: Watcher | None = None) -> Outcome:
        repro = replace(self.job.repro, source=code)
        try:
            outcome = self.execute(replace(self.job, repro=repro, trial=trial, watcher=watcher))
        except TooThinError as error:
            return Outcome(Ending.NOT_STARTED, message=str(error))
        return Bug.of(repro).read(outcome)


@dataclass
class Judge:
    failure: Failure
    bad: Side
    good: Side | None
    other_ends: Sequence[tuple[Side, Outcome]] = ()  # of the window, and the original's outcomes

    def holds(self, code: str, attempt: int = 0) -> bool:
        """It fails on the bad release as the original does, and passes on the good one."""
        return self.outcomes(code, attempt) is not None

    def outcomes(self, code: str, attempt: int = 0) -> list[Outcome] | None:
        """On the bad release and then on the good one; or None unless it holds."""
        repeat = self.failure.bug.repeat
        trials = range(attempt * repeat, (attempt + 1) * repeat)
        runs = (self.bad.run(code, trial) for trial in trials)
        shown = next((run for run in runs if self.failure.is_shown_by(run, code)), None)
        if not shown:
            return None
        found = [shown]
        if self.good:
            for trial in trials:
                found.append(self.good.run(code, trial))
                if not (found[-1].passed and gets_past(found[-1], shown)):
                    return None
        for side, original in self.other_ends:
            run = side.run(code, trials[0])
            if (run.ending, run.passed, run.name) != (
                original.ending,
                original.passed,
                original.name,
            ):
                return None
        return found

    def is_steady(self, code: str, seconds: float = _SECONDS_FOR_TRIALS) -> bool:
        """It does not hold by chance."""
        return all(self.holds(code, attempt) for attempt in _attempts(seconds))

    def allow_seconds(self, seconds: float) -> None:
        """A cut may make a loop endless. A hang that is the bug needs the whole limit."""
        for side in filter(None, [self.bad, self.good, *(side for side, _ in self.other_ends)]):
            if seconds < side.job.limits.seconds and not self.failure.bug.hang:
                side.job = replace(side.job, limits=replace(side.job.limits, seconds=seconds))

    def values_in(self, code: str) -> dict[str, str]:
        """A literal for the first value of each expression that has one."""
        has_data = may_read_data(self.bad.job.repro, [self.failure.outcome])
        watcher = Watcher(
            _INSIDE / "values.py", {"constants": probes.constants(code), "has_data": has_data}
        )
        outcome = self.bad.run(probes.of_everything(code), watcher=watcher)
        values = {note["expression"]: note["value"] for note in outcome.watched}
        hide = self.failure.bug.declared.redact
        return {expression: value for expression, value in values.items() if hide(value) == value}

    def public_wording(self) -> str:
        """The part of the failure's message that cannot have come from the user's data."""
        failure = self.failure.outcome
        message = failure.headline.removeprefix(f"{failure.name}: ")
        watcher = Watcher(_INSIDE / "wording.py", {"message": message, "script": self.failure.code})
        notes = self.bad.run("pass", watcher=watcher).watched
        return "".join(note["message"] for note in notes)


class Baseline:
    """What a script did before the cuts, beyond failing, which a cut may not add to.

    No cut may bring a new warning, or touch a new path of the user's. With no good release, nothing
    stops a cut from putting a mistake of its own in place of the bug; so the message must keep its
    numbers, and checks their values.
    """

    def __init__(self, judge: Judge, code: str, outcomes: list[Outcome]) -> None:
        self._judge = judge
        self._signs = self._signs_of(outcomes)
        self.watches_checks = not judge.good and judge.failure.is_wrong_result
        self._checked = self._values_checked(code)

    def accepts(self, code: str) -> bool:
        outcomes = self._judge.failure.allows(code) and self._judge.outcomes(code)
        if not outcomes or not self._signs_of(outcomes) <= self._signs:
            return False
        return self._values_checked(code) <= self._checked

    def _signs_of(self, outcomes: list[Outcome]) -> set[str]:
        signs = {normalise(line) for run in outcomes for line in _WARNING.findall(run.stderr)}
        # A path that it only looks at today may be there to be deleted tomorrow.
        signs |= {f"uses {path}" for run in outcomes for path in run.inputs}
        signs |= {f"changes {path}" for run in outcomes for path in run.changed}
        if not self._judge.good:
            signs.add(_PATH_OR_ADDRESS.sub("", outcomes[0].headline))
        return signs

    def _values_checked(self, code: str) -> set[tuple[str, str]]:
        if not self.watches_checks:
            return set()
        probe = probes.of_checks(code, with_prints=bool(self._judge.failure.bug.output))
        outcome = self._judge.bad.run(probe, watcher=Watcher(_INSIDE / "values.py"))
        return {(note["expression"], note["value"]) for note in outcome.watched}


def _attempts(seconds: float) -> Iterator[int]:
    deadline = time.monotonic() + min(seconds, _SECONDS_FOR_TRIALS)
    for attempt in range(1, _MOST_TRIALS + 1):
        if attempt <= FEWEST_TRIALS or time.monotonic() < deadline:
            yield attempt


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]{2,}", normalise(text)))
