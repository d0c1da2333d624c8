"""Decide whether a cut-down script, a candidate, still shows the bug for the same reason."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from torch_repro._boundary.boundary import is_pass
from torch_repro._common.errors import TransientError
from torch_repro._reduce import probes
from torch_repro._reduce.checks import Checks, Statement, loses_seed
from torch_repro._runner.runner import EditRunner
from torch_repro._runner.watcher import Watcher
from torch_repro._script.header import split_header
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.crash import Crash
from torch_repro._verdict.outcome import Ending, Outcome, normalise
from torch_repro._verdict.privacy import may_read_data, quotes_the_run

_INSIDE = Path(__file__).parent / "inside"
_MOST_TRIALS, FEWEST_TRIALS, _SECONDS_FOR_TRIALS = 20, 3, 8
"""A steady script holds this many times. A slow script gets fewer trials."""
_WARNING = re.compile(r"\b\w+Warning: .*")
_PATH_OR_ADDRESS = re.compile(r"(?<!\w)/\S+|0x[0-9a-f]+")


@dataclass(frozen=True)
class Original:
    """The uncut script, and how it ends on each release that the result must agree with."""

    repro: Repro
    bug: Bug
    bad: Version
    good: Version | None  # None if only the failure is kept
    good_is_stored: bool  # the good release comes from an earlier bisect, and not from the user
    outcomes: Mapping[Version, Outcome]

    @cached_property
    def code(self) -> str:
        return split_header(self.repro.source)[1]

    @property
    def failure(self) -> Outcome:
        return self.outcomes[self.bad]

    @property
    def other_ends(self) -> list[Version]:
        """The further releases that bound a stored bisect's window."""
        return [release for release in self.outcomes if release not in (self.bad, self.good)]

    @property
    def has_data(self) -> bool:
        return may_read_data(self.repro, [self.failure])

    @property
    def error_is_private(self) -> bool:
        return quotes_the_run(self.failure) and self.has_data

    @cached_property
    def checks(self) -> Checks:
        return Checks(self.code, with_prints=bool(self.bug.output))

    @cached_property
    def failed_check(self) -> Statement | None:
        return _failed_check(self.failure, self.code)

    @property
    def is_wrong_result(self) -> bool:
        """True if the script's own check failed, and torch raised nothing."""
        return bool(self.failed_check) or self.failure.ending in (Ending.EXITED, Ending.PRINTED)

    def allows(self, code: str) -> bool:
        """Tell, without a run, whether a candidate keeps the checks and the seed that matter."""
        if self.is_wrong_result and loses_seed(self.code, code):
            return False
        checks = Checks(code, with_prints=bool(self.bug.output))
        return self.checks.are_kept_in(checks) and checks.include(self.failed_check)

    def fails_like(self, outcome: Outcome, code: str) -> bool:
        """Compare with a candidate's failure by the messages, since line numbers change."""
        ours, theirs = self.failure, outcome
        return (
            self.bug.matches(replace(theirs, statements=()), replace(ours, statements=()))
            and _failed_check(theirs, code) == self.failed_check
            and words(theirs.headline) == words(ours.headline)
            and ('File "' in ours.text or words(theirs.text) <= words(ours.text))
        )


class Judge:
    """A judge runs candidates.

    A candidate holds if it fails on the bad release as the original does, passes on the good one,
    and ends as the original does on the window's other ends.
    """

    def __init__(self, original: Original, runners: Mapping[Version, EditRunner]) -> None:
        self.original, self._runners = original, runners
        self._bug = Bug.of(original.repro)
        self.runs = 0
        self.last = original.failure  # the outcome of the latest run
        self.crashes: dict[str, Crash] = {}  # by candidate

    def holds(self, code: str, attempt: int = 0) -> bool:
        return self.outcomes(code, attempt) is not None

    def outcomes(self, code: str, attempt: int = 0) -> list[Outcome] | None:
        """Return a candidate's failure and then its passes, or None if it does not hold."""
        original, repeat = self.original, self._bug.repeat
        trials = range(attempt * repeat, (attempt + 1) * repeat)
        runs = (self._run(original.bad, code, trial) for trial in trials)
        failure = next((run for run in runs if original.fails_like(run, code)), None)
        if not failure:
            return None
        if failure.crash:
            self.crashes[code] = failure.crash
        found = [failure]
        if original.good:
            for trial in trials:
                found.append(self._run(original.good, code, trial))
                if not is_pass(found[-1], failure):
                    return None
        for release in original.other_ends:
            run, was = self._run(release, code, trials[0]), original.outcomes[release]
            if (run.ending, run.passed, run.name) != (was.ending, was.passed, was.name):
                return None
        return found

    def is_steady(self, code: str, seconds: float = _SECONDS_FOR_TRIALS) -> bool:
        """Tell whether a candidate holds many times, and so not by chance."""
        return all(self.holds(code, attempt) for attempt in _attempts(seconds))

    def allow_seconds(self, seconds: float) -> None:
        """Shorten the timeout, since a cut may make a loop endless. A hang needs all of it."""
        if not self._bug.hang:
            for runner in self._runners.values():
                runner.shorten_timeout(seconds)

    def values_in(self, code: str) -> dict[str, str]:
        """Return a literal for the first value of each expression that has one."""
        settings = {"constants": probes.constants(code), "has_data": self.original.has_data}
        values = dict(self._values(probes.of_everything(code), settings))
        hide = self._bug.declared.redact
        return {expression: value for expression, value in values.items() if hide(value) == value}

    def values_checked(self, code: str) -> set[tuple[str, str]]:
        """Return each expression in the checks, with a digest of each value that it takes."""
        return set(self._values(probes.of_checks(code, with_prints=bool(self._bug.output)), {}))

    def public_wording(self) -> str:
        """Return the part of the failure's message that cannot have come from the user's data."""
        failure = self.original.failure
        message = failure.headline.removeprefix(f"{failure.name}: ")
        settings = {"message": message, "script": self.original.code}
        run = self._run(self.original.bad, "pass", 0, Watcher(_INSIDE / "wording.py", settings))
        return "".join(note["message"] for note in run.watched)

    def _values(self, probe: str, settings: Mapping[str, object]) -> list[tuple[str, str]]:
        run = self._run(self.original.bad, probe, 0, Watcher(_INSIDE / "values.py", settings))
        return [(note["expression"], note["value"]) for note in run.watched]

    def _run(
        self, release: Version, code: str, trial: int, watcher: Watcher | None = None
    ) -> Outcome:
        self.runs += 1
        self.last = self._runners[release].run(code, trial, watcher)
        if self.last.ending is Ending.TRANSIENT_ERROR:  # this says nothing about the candidate
            raise TransientError(self.last.message, self.last.next_step)
        return self._bug.read(self.last)


class Baseline:
    """The baseline records a script's side effects before the cuts, so that no cut adds to them.

    No cut may bring a new warning, or touch a new path of the user's. With no good release, a cut
    could put a mistake of its own in place of the bug. In that case the message must also keep its
    numbers, and the checks must keep their values.
    """

    def __init__(self, judge: Judge, code: str, outcomes: list[Outcome]) -> None:
        self._judge = judge
        self._signs = self._signs_of(outcomes)
        self.watches_checks = not judge.original.good and judge.original.is_wrong_result
        self._checked = self._values_checked(code)

    def accepts(self, code: str) -> bool:
        outcomes = self._judge.original.allows(code) and self._judge.outcomes(code)
        if not outcomes or not self._signs_of(outcomes) <= self._signs:
            return False
        return self._values_checked(code) <= self._checked

    def _signs_of(self, outcomes: list[Outcome]) -> set[str]:
        signs = {normalise(line) for run in outcomes for line in _WARNING.findall(run.stderr)}
        # Reading counts too: a script may look for a file that is absent now, and delete it later.
        signs |= {f"uses {path}" for run in outcomes for path in run.inputs}
        signs |= {f"changes {path}" for run in outcomes for path in run.changed}
        if not self._judge.original.good:
            signs.add(_PATH_OR_ADDRESS.sub("", outcomes[0].headline))
        return signs

    def _values_checked(self, code: str) -> set[tuple[str, str]]:
        return self._judge.values_checked(code) if self.watches_checks else set()


def _failed_check(outcome: Outcome, code: str) -> Statement | None:
    if outcome.ending is not Ending.RAISED or not outcome.statements:
        return None
    return Checks(split_header(code)[1]).at(outcome.statements[-1])


def _attempts(seconds: float) -> Iterator[int]:
    deadline = time.monotonic() + min(seconds, _SECONDS_FOR_TRIALS)
    for attempt in range(1, _MOST_TRIALS + 1):
        if attempt <= FEWEST_TRIALS or time.monotonic() < deadline:
            yield attempt


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]{2,}", normalise(text)))
