"""The bisect: ask the search what to run, run it, and tell the search."""

import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from packaging.version import Version

from harness.core.blame import Blame
from harness.core.costs import CostModel, Estimate, estimate_installs, estimate_search
from harness.core.errors import InputError, UnavailableError
from harness.core.history import History
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.search import plan
from harness.core.threads import TaskGroup, in_parallel
from harness.core.versions import find_release, parse_version, select_range
from harness.jobs.axis import open_axis
from harness.jobs.finding import Finding, Source
from harness.jobs.published import matching_cells
from harness.jobs.runner import Runner, Trial, not_started, require_device
from harness.jobs.separation import Separation
from harness.jobs.settings import Settings

_PATIENCE_SECONDS = 120
"""Once so long has gone on waiting for faults, the network is taken to be down."""


@dataclass(frozen=True)
class Question:
    low: Version | None = None
    high: Version | None = None
    seen_on: Version | None = None
    exhaustive: bool = False
    results: Path | None = None
    """A folder whose cells may stand for runs."""
    package: str | None = None
    torch: Version | None = None
    """With `package`, the torch to hold still. Without it, each version gets that of its day."""


class Bisect:
    """It starts from all that is already known of the script."""

    def __init__(
        self, repro: Repro, question: Question, settings: Settings, progress: Progress
    ) -> None:
        self._repro, self._question, self._progress = repro, question, progress
        bug = repro.bug
        bug = replace(bug, reported="") if question.seen_on else bug
        self._runner = runner = Runner(settings.for_devices(repro.about.devices), progress)
        self._axis = axis = open_axis(runner, repro, question.package, question.torch)
        releases = select_range(axis.versions, question.low, question.high)
        usual = axis.name == "torch" and not settings.channel
        hint = (
            _hint(repro, question, axis.versions, releases, progress)
            if usual or question.seen_on
            else None
        )
        folder = question.results if usual else None
        self._cells = cells = matching_cells(folder, repro, runner) if folder else {}
        trials, self._sources = {}, {}
        for release in releases:
            if runs := runner.stored(*axis.place(release)):
                trials[release], self._sources[release] = runs, Source.STORE
            elif cell := cells.get(release):
                runs = [cell.outcome] * cell.runs
                trials[release], self._sources[release] = runs, Source.RESULTS
        self._history = History(releases, bug, hint, trials)
        self._has_device = True
        try:
            require_device(repro, runner.device)
        except UnavailableError as error:
            self._has_device = False
            self._record(hint or releases[-1], Trial(not_started(error)))
        self._faults: list[Version] = []
        self._blames: dict[tuple[Version, Version], Blame] = {}

    def estimate(self) -> Estimate:
        cap, exhaustive = self._runner.cache.cap, self._question.exhaustive
        if self._is_over():
            return estimate_installs([], CostModel({}), cap)
        return estimate_search(self._history, exhaustive, self._first_costs, cap)

    def search(self) -> Finding:
        """Until done or interrupted; either way, the finding holds what is known."""
        try:
            if not self._is_over():
                self._progress.note(str(self.estimate()))
                self._search()
            self._separate()
        except KeyboardInterrupt:
            return replace(self._finding(), interrupted=True)
        return self._finding()

    def _is_over(self) -> bool:
        return not self._has_device or not plan(self._history, self._question.exhaustive)

    @cached_property
    def _first_costs(self) -> CostModel:
        return self._axis.costs(list(self._history.releases))

    def _search(self) -> None:
        costs, at_once = self._first_costs, self._runner.at_once(self._first_costs)
        wasted = 0.0
        with TaskGroup[Version, Trial]() as group:
            while wasted < _PATIENCE_SECONDS:
                cost = costs.after_installing(group.running).of_run
                if not (runs := plan(self._history, self._question.exhaustive, cost)):
                    break
                group.cancel_all_but(runs)
                for release, purpose in runs.items():
                    if release not in group.running and len(group.running) < at_once:
                        group.start(release, partial(self._take, purpose, release))
                since = time.monotonic()
                release, trial = group.next_result()
                if trial.is_fault:
                    self._faults.append(release)
                    wasted += time.monotonic() - since
                self._record(release, trial)
                costs = costs.after_installing([release])

    def _take(self, purpose: str, release: Version) -> Trial:
        with self._progress.task(f"{self._axis.name} {release}", purpose):
            number = len(self._history.trials.get(release, ()))
            return self._runner.trial(*self._axis.place(release), number)

    def _record(self, release: Version, trial: Trial) -> None:
        self._history = self._history.record(release, trial.outcome)
        self._sources[release] = Source.STORE if trial.cached else Source.RUN
        self._progress.finish(f"{self._axis.name} {release}: {trial.outcome.headline or 'passed'}")

    def _separate(self) -> None:
        """Published boundaries are left alone: checking them would mean installing after all."""
        history = self._history
        pairs = [(w.last_good, w.first_bad) for w in history.windows]
        pairs += [(w.fixed_in, w.last_bad) for w in history.windows]
        edges = [
            (min(good, bad), max(good, bad))
            for good, bad in pairs
            if good and not {good, bad} & self._cells.keys()
        ]

        def separate(edge: tuple[Version, Version]) -> Blame:
            good, bad = sorted(edge, key=history.matches)
            with self._progress.task(f"{edge[0]} → {edge[1]}", "holding everything else still"):
                return Separation(self._runner, self._axis, history, good, bad).blame()

        self._blames = in_parallel(separate, sorted(edges), self._runner.settings.jobs)

    def _finding(self) -> Finding:
        return Finding(
            self._repro,
            self._history,
            self._axis.versions[-1],
            self._runner.device,
            self._runner.backend.name,
            self._sources,
            self._progress.downloaded_bytes,
            self._axis.name,
            self._runner.settings.channel,
            self._blames,
            self._faults,
        )


def _hint(
    repro: Repro,
    question: Question,
    known: list[Version],
    searched: list[Version],
    progress: Progress,
) -> Version | None:
    if question.seen_on:
        hint = find_release(known, question.seen_on, "--seen-on")
        if hint not in searched:
            raise InputError(
                f"--seen-on {hint} lies outside the search, {searched[0]} to {searched[-1]}.",
                "Widen --from and --to, or leave --seen-on out.",
            )
        return hint
    if repro.about.seen_on:
        # One that is not on the index may be a nightly's. The header's error still picks the bug.
        hint = parse_version(repro.about.seen_on, f"seen-on in {repro.name}")
        if hint not in known:
            progress.note(f"{repro.name} was seen on {hint}, which the index does not have.")
        return searched[searched.index(hint)] if hint in searched else None
    return None
