"""`reduce`: cut a script down for as long as it fails on one release and passes on another."""

import re
import sys
import time
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from packaging.version import Version

from torch_repro._common.errors import (
    InputError,
    ReproError,
    TransientError,
    explaining_disk_errors,
)
from torch_repro._common.progress import Progress
from torch_repro._common.threads import cancelled_after, in_parallel
from torch_repro._common.versions import find_release
from torch_repro._install.builds import on_one_build
from torch_repro._reduce import layout, search
from torch_repro._reduce.budget import Budget, OutOfTime
from torch_repro._reduce.candidates import FEWEST_TRIALS, Baseline, Failure, Judge, Side
from torch_repro._reduce.reduction import Reduction
from torch_repro._runner.base import Job
from torch_repro._runner.session import Session
from torch_repro._runner.walls import NO_WALL, can_confine
from torch_repro._script.header import split_header
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import unless_unproven
from torch_repro._verdict.history import NEWER, OLDER, History, Window
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.summary import next_step
from torch_repro._verdict.verdict import Evidence

BUDGET_SECONDS = 600
_BISECT = "`torch-repro bisect` finds a release that fails and one that passes."
_PATH_IN_TMP = re.compile(r"""(?<=["'])/tmp/(?=\w)""")


@dataclass(frozen=True)
class _Pace:
    is_warm: bool  # candidates are forked from a process that has imported torch
    is_careful: bool  # each must hold many times


_PACES = (_Pace(True, False), _Pace(True, True), _Pace(False, False))
"""The next takes over if the result of one holds only by chance, or only in a fork."""


@on_one_build
def reduce(
    repro: Repro,
    options: Options,
    progress: Progress,
    bad: Version,
    good: Version | None = None,
    *,
    budget: float = BUDGET_SECONDS,
) -> Reduction:
    """Ctrl-C, an error and the end of the `budget`, in seconds, leave the best result so far."""
    if repro.command:
        raise InputError("reduce takes a script, not a project.", "Put the test in a script.")
    if not budget > 0:
        raise InputError(f"--budget is {budget:g}.", "Give seconds, above 0.")
    if not (options.yes or options.unconfined or can_confine(options)):
        raise InputError(
            f"{NO_WALL}, so cut-down scripts could change or delete your files.",
            "Use --backend docker; or read what the script writes and deletes, and add --yes.",
        )
    clock, found = Budget(budget), None
    try:
        with explaining_disk_errors(), Session(options, progress, repro.about.devices) as session:
            found, originals = _begin(session, repro, bad, good)
            # Python would warn of the script's style at every candidate that it parses.
            with progress.task(repro.name, "reducing"), warnings.catch_warnings(action="ignore"):
                _Reducer(found, originals, clock).run()
    except KeyboardInterrupt:
        if not found:
            raise
        found.interrupted = True
    except ReproError as error:
        if not found or found.lines_after >= found.lines_before:
            raise
        found.obstacle = str(error)
    except RecursionError:
        cause = f"{repro.name} has an expression that is nested too deeply to be cut."
        raise InputError(cause, "Split it into several statements.") from None
    if found.code != (original := split_header(repro.source)[1]):
        found.code = layout.tidied(found.code, original)
    found.seconds = time.monotonic() - clock.started
    return found


def _begin(
    session: Session, repro: Repro, bad: Version, good: Version | None
) -> tuple[Reduction, dict[Version, Outcome]]:
    """The answer before any cut, and the original's outcome on each release that must keep it."""
    bad = find_release(session.releases, bad, "--bad")
    given = good and find_release(session.releases, good, "--good")
    if given == bad:
        raise InputError(f"--bad and --good are both {bad}.", "Give a release that passes.")
    history = _stored_history(session, repro, bad)
    good = given or _nearest_pass(history, bad)
    outcomes = _run_original(session, repro, bad, good)
    other_ends = {r: history.outcomes[r] for r in _ends(history, bad) if r not in outcomes}
    code = split_header(repro.source)[1]
    found = Reduction(session, repro, bad, good, good != given, outcomes[bad], code)
    found.other_ends = list(other_ends)
    return found, outcomes | other_ends


def _stored_history(session: Session, repro: Repro, bad: Version) -> History:
    releases = session.releases
    stored = {r: session.stored(repro, session.spec(r, repro.needs)) for r in releases}
    return History(releases, Bug.of(repro), bad, {r: runs for r, runs in stored.items() if runs})


def _window_of(history: History, bad: Version) -> Window | None:
    return next((w for w in history.windows if w.first_bad <= bad <= w.last_bad), None)


def _nearest_pass(history: History, bad: Version) -> Version | None:
    """An end of the bad release's window, the older one for choice."""
    window = _window_of(history, bad)
    if window and (end := window.last_good or window.fixed_in):
        return end
    return history.nearest_pass(bad, OLDER) or history.nearest_pass(bad, NEWER)


def _ends(history: History, bad: Version) -> list[Version]:
    """The releases that bound the bad one's window. One run of a flaky bug would say nothing."""
    window = _window_of(history, bad)
    if not window or history.bug.repeat != 1:
        return []
    ends = [window.last_good, window.first_bad, window.last_bad, window.fixed_in]
    return [end for end in ends if end]


def _run_original(
    session: Session, repro: Repro, bad: Version, good: Version | None
) -> dict[Version, Outcome]:
    """Raises unless the releases are what they are said to be."""
    bug = replace(Bug.of(repro), reported="")  # its wording varies by release

    def run(release: Version) -> Outcome:
        job = Job(repro, session.spec(release, repro.needs), session.limits)
        with session.progress.task(f"torch {release}"):
            for trial in range(bug.repeat):
                outcome = bug.read(session.run(replace(job, trial=trial)))
                if not outcome.passed:
                    break
        return outcome

    outcomes = in_parallel(run, filter(None, [bad, good]), session.options.jobs)
    failures = list(filter(bug.accepts, [outcomes[bad]]))
    outcomes = {release: unless_unproven(run, failures) for release, run in outcomes.items()}
    for release, outcome in outcomes.items():
        kind = bug.evidence(outcome)
        is_removal = kind is Evidence.MISSING_API and release == bad and good
        if kind not in (Evidence.PASSED, Evidence.FAILED) and not is_removal:
            cause = f"{repro.name} cannot run on {release}: {outcome.headline}"
            raise ReproError(session.naming_device(cause), next_step(outcome) or _BISECT)
    if not bug.accepts(outcomes[bad]):
        ending = f"fails in another way: {outcomes[bad].headline}"
        cause = f"On --bad {bad}, {repro.name} {ending if outcomes[bad].headline else 'passes.'}"
        raise ReproError(session.naming_device(cause), _BISECT)
    if good and not outcomes[good].passed:
        cause = f"On --good {good}, {repro.name} fails: {outcomes[good].headline}"
        raise ReproError(session.naming_device(cause), _BISECT)
    return outcomes


class _Reducer:
    """Keeps `found` up to date, so that it can be stopped at any time."""

    def __init__(self, found: Reduction, outcomes: dict[Version, Outcome], budget: Budget) -> None:
        self._found, self._session, self._budget = found, found.session, budget
        self._originals = outcomes
        started = time.monotonic()
        self._code = layout.one_statement_a_line(found.code)
        budget.shorten(2 * (time.monotonic() - started))  # to tidy the result takes about so long
        bug = replace(Bug.of(found.repro), reported="")
        self._failure = Failure(bug, found.code, found.failure)
        self._last = found.failure  # the latest outcome
        self._fresh = self._judge(lambda _: partial(self._session.run, fresh=True))

    def run(self) -> None:
        if self._budget.allows_a_cut:
            with cancelled_after(self._budget.left):
                self._try_each_pace()

    def _try_each_pace(self) -> None:
        found, has_started = self._found, False
        # macOS may abort a process that was forked after torch's import.
        for pace in _PACES[-1:] if sys.platform == "darwin" else _PACES:
            if has_started and not self._budget.allows_a_cut:
                return
            try:
                with self._open(pace) as judge:
                    if trail := self._shrink(judge, pace):
                        has_started = True
                        if self._confirm(judge, trail):
                            return
            except TransientError:
                # A candidate may bring the warm process down, and the next pace starts a new one.
                if pace is _PACES[-1] or not self._budget.allows_a_cut:
                    raise
        if not has_started:
            raise ReproError(
                f"{found.repro.name} ends otherwise when it may write only to a scratch folder: "
                f"{self._last.headline or 'it passes'}",
                "Have it write to relative paths. If it fails by chance, seed it or give --repeat.",
            )

    def _shrink(self, judge: Judge, pace: _Pace) -> list[str]:
        """Every script that held, the smallest last. Empty if not even the first does."""
        found = self._found
        for code in dict.fromkeys([self._code, _PATH_IN_TMP.sub("", self._code)]):
            if outcomes := judge.outcomes(code):
                break
        else:
            return []
        if found.error_is_private and not found.public_wording:
            found.public_wording = judge.public_wording()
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
            keep_sizes=found.failure.ending is Ending.SIGNALLED,
        )
        trail, traceback = [code], outcomes[0].statements
        self._budget.start_cutting(self._seconds_to_confirm(outcomes))
        with suppress(OutOfTime):
            for smaller in search.shrink(code, traceback, cuts, holds, self._budget.check):
                trail.append(smaller)
                self._record(smaller, is_confirmed=False)
            found.is_minimal = True
        return trail

    def _seconds_to_confirm(self, outcomes: list[Outcome]) -> float:
        """A guess from the original's runs. Each has an overhead that its outcome leaves out."""
        fresh = sum(1 + outcome.seconds for outcome in self._originals.values())
        return 2 * fresh + FEWEST_TRIALS * sum(0.5 + outcome.seconds for outcome in outcomes)

    def _confirm(self, judge: Judge, trail: list[str]) -> bool:
        """Whether the last script stands. If not, go back to a late one that does."""

        def falls(code: str) -> bool:
            stands = self._fresh.holds(code) and judge.is_steady(code, self._budget.left / 2)
            if stands:
                self._code = code
            self._record(self._code, is_confirmed=True)  # the time may end before the next one
            return not stands

        self._session.progress.status("confirming the result")
        is_minimal, self._found.is_minimal = self._found.is_minimal, False
        if not falls(trail[-1]):
            self._found.is_minimal = is_minimal
            return True
        standing = bisect_left(trail[:-1], True, key=falls)
        self._found.is_flaky = not standing and not judge.is_steady(trail[0])
        return self._found.is_flaky

    def _record(self, code: str, is_confirmed: bool) -> None:
        found, lines = self._found, self._found.lines_after
        found.code, found.is_confirmed = code, is_confirmed
        if found.lines_after != lines:
            self._session.progress.status(f"{found.lines_after} lines after {found.runs} runs")

    @contextmanager
    def _open(self, pace: _Pace) -> Iterator[Judge]:
        with ExitStack() as stack:

            def runner(job: Job) -> Callable[[Job], Outcome]:
                may_be_thin = self._originals[job.spec.torch].build == "thin"
                environment = stack.enter_context(self._session.environment(job.spec, may_be_thin))
                return (
                    stack.enter_context(environment.warm(job)) if pace.is_warm else environment
                ).run

            yield self._judge(runner)

    def _judge(self, runner: Callable[[Job], Callable[[Job], Outcome]]) -> Judge:
        found, session = self._found, self._session

        def side(release: Version) -> Side:
            spec = session.spec(release, found.repro.needs)
            job = Job(found.repro, spec, session.limits, is_edited=True)
            return Side(job, partial(self._counting, runner(job)))

        good = side(found.good) if found.good else None
        ends = [(side(release), self._originals[release]) for release in found.other_ends]
        return Judge(self._failure, side(found.bad), good, ends)

    def _counting(self, run: Callable[[Job], Outcome], job: Job) -> Outcome:
        self._found.runs += 1
        self._last = run(job)
        if self._last.ending is Ending.TRANSIENT_ERROR:  # which says nothing of the candidate
            raise TransientError(self._last.message, self._last.next_step)
        return self._last
