"""The reducer searches for cuts within a time budget, and confirms its result in new processes."""

import re
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from packaging.version import Version

from torch_repro._common.errors import ReproError, TransientError
from torch_repro._common.threads import cancelled_after
from torch_repro._reduce import search
from torch_repro._reduce.candidates import FEWEST_TRIALS, Baseline, Judge, Original
from torch_repro._reduce.tree import count_lines, one_statement_a_line
from torch_repro._runner.runner import CAN_RUN_WARM, EditRunner, Runner
from torch_repro._runner.session import Session
from torch_repro._verdict.crash import Crash
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.privacy import without_message

_PATH_IN_TMP = re.compile(r"""(?<=["'])/tmp/(?=\w)""")
_MOST_SET_ASIDE = 1 / 3
"""Confirming the result may claim this share of the time that is left."""


class _OutOfTime(Exception):
    pass


class Budget:
    """The time that `reduce` may take. The clock starts when the budget is made."""

    def __init__(self, seconds: float) -> None:
        self._started = self._last_check = time.monotonic()
        # The program takes a moment to start, and to print its answer.
        self._deadline = self._started + seconds - min(3, seconds / 10)
        self._to_confirm = self._longest_step = 0.0

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def allows_a_cut(self) -> bool:
        return self.left > self._to_confirm + self._longest_step

    def shorten(self, seconds: float) -> None:
        self._deadline -= seconds

    def start_cutting(self, seconds_to_confirm: float) -> None:
        self._to_confirm = min(seconds_to_confirm, self.left * _MOST_SET_ASIDE)
        self._last_check = time.monotonic()

    def check(self) -> None:
        """End the search unless a step as long as the longest so far would finish in time."""
        now = time.monotonic()
        self._longest_step = max(self._longest_step, now - self._last_check)
        self._last_check = now
        if not self.allows_a_cut:
            raise _OutOfTime


@dataclass(frozen=True)
class _Pace:
    is_warm: bool  # candidates are forked from a process that has imported torch
    is_careful: bool  # each candidate must hold many times


_WARM_PACES = (_Pace(True, False), _Pace(True, True)) if CAN_RUN_WARM else ()
_PACES = (*_WARM_PACES, _Pace(False, False))
"""The next pace takes over if a result holds only by chance, or only in a fork."""


class Reducer:
    """Its public attributes always describe the best result, so it can be stopped at any time."""

    def __init__(self, session: Session, original: Original, budget: Budget) -> None:
        self.session, self.original, self.budget = session, original, budget
        self.code = original.code  # the smallest script so far, without a header
        self.is_confirmed = True  # it has held in new processes
        self.is_minimal = False  # no cut is left to try
        self.is_flaky = False
        self._start = original.code  # the confirmed script that the next pace starts from
        self._public_wording = ""  # a private error's message, with gaps where data may stand
        self._runners = {r: Runner.on(session, original.repro, r) for r in original.outcomes}
        self._judges: list[Judge] = []
        self._fresh = self._judge({r: runner.edits() for r, runner in self._runners.items()})

    @property
    def runs(self) -> int:
        return sum(judge.runs for judge in self._judges)

    @property
    def public_error(self) -> str:
        """The failure on one line, as it may be posted."""
        failure = self.original.failure
        if not self.original.error_is_private:
            return failure.headline
        if self._public_wording.strip("… "):
            return f"{failure.name}: {self._public_wording}"
        return without_message(failure)

    @property
    def crash(self) -> Crash | None:
        """Where the smallest script crashed, if it did."""
        own = (judge.crashes[self.code] for judge in self._judges if self.code in judge.crashes)
        return next(own, self.original.failure.crash if self.code == self.original.code else None)

    def run(self) -> None:
        started = time.monotonic()
        self._start = one_statement_a_line(self.code)
        self.budget.shorten(2 * (time.monotonic() - started))  # tidying takes about so long
        if self.budget.allows_a_cut:
            with cancelled_after(self.budget.left):
                self._try_each_pace()

    def _try_each_pace(self) -> None:
        has_started = False
        for pace in _PACES:
            if has_started and not self.budget.allows_a_cut:
                return
            try:
                with self._open(pace) as judge:
                    if trail := self._shrink(judge, pace):
                        has_started = True
                        if self._confirm(judge, trail):
                            return
            except TransientError:
                # A candidate may bring the warm process down, and the next pace starts a new one.
                if pace is _PACES[-1] or not self.budget.allows_a_cut:
                    raise
        if not has_started:
            raise ReproError(
                f"{self.original.repro.name} behaves differently in the sandbox, where it may "
                f"write only to a scratch folder: {self._judges[-1].last.headline or 'it passes'}",
                "Have it write to relative paths. If it fails by chance, seed it or give --repeat.",
            )

    def _shrink(self, judge: Judge, pace: _Pace) -> list[str]:
        """Return every script that held, the smallest last. The uncut one may fail to hold too."""
        for code in dict.fromkeys([self._start, _PATH_IN_TMP.sub("", self._start)]):
            if outcomes := judge.outcomes(code):
                break
        else:
            return []
        if self.original.error_is_private and not self._public_wording:
            self._public_wording = judge.public_wording()
        baseline = Baseline(judge, code, outcomes)
        judge.allow_seconds(3 + 3 * max(outcome.seconds for outcome in outcomes))

        def holds(candidate: str) -> bool:
            return baseline.accepts(candidate) and (
                not pace.is_careful or judge.is_steady(candidate)
            )

        cuts = search.cuts(
            # A literal would give a check its old values, whatever had been cut.
            values_in=(lambda _: {}) if baseline.watches_checks else judge.values_in,
            # Whether a bad access kills the process depends on how much memory is involved.
            keep_sizes=self.original.failure.ending is Ending.SIGNALLED,
        )
        trail, traceback = [code], outcomes[0].statements
        self.budget.start_cutting(self._seconds_to_confirm(outcomes))
        with suppress(_OutOfTime):
            for smaller in search.shrink(code, traceback, cuts, holds, self.budget.check):
                trail.append(smaller)
                self._record(smaller, is_confirmed=False)
            self.is_minimal = True
        return trail

    def _seconds_to_confirm(self, outcomes: list[Outcome]) -> float:
        """Estimate from the original's runs, and add the overhead that an outcome leaves out."""
        fresh = sum(1 + outcome.seconds for outcome in self.original.outcomes.values())
        return 2 * fresh + FEWEST_TRIALS * sum(0.5 + outcome.seconds for outcome in outcomes)

    def _confirm(self, judge: Judge, trail: list[str]) -> bool:
        """Confirm the last script, or else fall back to the smallest one that can be confirmed.

        Return False if a slower pace should try to cut more.
        """

        def is_refuted(code: str) -> bool:
            holds = self._fresh.holds(code) and judge.is_steady(code, self.budget.left / 2)
            if holds:
                self._start = code
            self._record(self._start, is_confirmed=True)  # the time may end before the next try
            return not holds

        self.session.progress.status("confirming the result")
        is_minimal, self.is_minimal = self.is_minimal, False
        if not is_refuted(trail[-1]):
            self.is_minimal = is_minimal
            return True
        confirmed = bisect_left(trail[:-1], True, key=is_refuted)
        self.is_flaky = not confirmed and not judge.is_steady(trail[0])
        return self.is_flaky

    def _record(self, code: str, is_confirmed: bool) -> None:
        before, after = count_lines(self.code), count_lines(code)
        self.code, self.is_confirmed = code, is_confirmed
        if after != before:
            self.session.progress.status(f"{after} lines after {self.runs} runs")

    @contextmanager
    def _open(self, pace: _Pace) -> Iterator[Judge]:
        with ExitStack() as stack:
            runners = {}
            for release, outcome in self.original.outcomes.items():
                opening = self._runners[release].open_edits(like=outcome, warm=pace.is_warm)
                runners[release] = stack.enter_context(opening)
            yield self._judge(runners)

    def _judge(self, runners: Mapping[Version, EditRunner]) -> Judge:
        self._judges.append(Judge(self.original, runners))
        return self._judges[-1]
