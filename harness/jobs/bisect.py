"""The bisect: ask the search what to run, run it, and tell the search."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from harness.core import answer
from harness.core.costs import Costs
from harness.core.errors import InputError, UnavailableError
from harness.core.estimate import Estimate, estimate_installs, estimate_search
from harness.core.header import Device
from harness.core.history import History
from harness.core.odds import Outlook
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.search import Step, plan
from harness.core.sought import Sought
from harness.core.versions import find_release, parse_version, select_range
from harness.core.work import Crew
from harness.jobs.published import matching_cells
from harness.jobs.runner import Runner, Trial, not_started, require_device
from harness.jobs.scouting import Scouting
from harness.jobs.settings import Settings


@dataclass(frozen=True)
class Question:
    low: Version | None = None
    high: Version | None = None
    seen_on: Version | None = None
    exhaustive: bool = False
    results: Path | None = None
    """A folder whose cells may stand for runs."""


class Source(StrEnum):
    RUN = "run"
    STORE = "store"
    RESULTS = "results"


@dataclass(frozen=True)
class Finding:
    repro: Repro
    history: History
    newest: Version
    """The newest release on the index, which may lie beyond the search's bounds."""
    device: Device
    backend: str
    sources: dict[Version, Source]
    downloaded_bytes: int
    scouted: list[Version] = field(default_factory=list)
    interrupted: bool = False

    def coming_from(self, source: Source) -> list[Version]:
        return [release for release in self.history.outcomes if self.sources[release] is source]

    @property
    def notes(self) -> list[str]:
        notes = answer.notes(self.history)
        if cells := [self.history.outcomes[r] for r in self.coming_from(Source.RESULTS)]:
            machines = sorted({cell.setup.get("gpu") or cell.setup["cpu"] for cell in cells})
            notes.append(
                f"{len(cells)} outcomes are published results, from {' and '.join(machines)}. "
                "--refresh runs the script on this machine."
            )
        return notes


class Bisect:
    """It starts from all that is already known of the script."""

    def __init__(
        self, repro: Repro, question: Question, settings: Settings, progress: Progress
    ) -> None:
        self._repro, self._question, self._progress = repro, question, progress
        sought = Sought.of(repro.about)
        sought = replace(sought, reported="") if question.seen_on else sought
        self._runner = runner = Runner(settings.for_devices(repro.about.devices), progress)
        releases = select_range(runner.releases, question.low, question.high)
        hint = _hint(repro, question, runner.releases, releases)
        cells = matching_cells(question.results, repro, runner) if question.results else {}
        trials, self._sources = {}, {}
        for release in releases:
            if runs := runner.stored(repro, release):
                trials[release], self._sources[release] = runs, Source.STORE
            elif cell := cells.get(release):
                runs = [replace(cell.outcome, setup=cell.setup, day=cell.day)] * cell.runs
                trials[release], self._sources[release] = runs, Source.RESULTS
        self._history = History(releases, sought, hint, trials)
        self._has_device = True
        try:
            require_device(repro, runner.device)
        except UnavailableError as error:
            self._has_device = False
            self._record(Step(hint or releases[-1], ""), Trial(not_started(error)))
        self._scouting = Scouting(runner, repro)

    def estimate(self) -> Estimate:
        cap, exhaustive = self._runner.cache.cap, self._question.exhaustive
        if self._is_over():
            return estimate_installs([], Costs({}), cap)
        return estimate_search(self._history, exhaustive, self._first_costs, cap)

    def search(self) -> Finding:
        """Until done or interrupted; either way, the finding holds what is known."""
        try:
            if not self._is_over():
                self._progress.note(str(self.estimate()))
                self._search()
        except KeyboardInterrupt:
            return replace(self._finding(), interrupted=True)
        return self._finding()

    def _is_over(self) -> bool:
        outlook = Outlook(sightings=self._scouting.sightings)
        return not self._has_device or not plan(self._history, self._question.exhaustive, outlook)

    @cached_property
    def _first_costs(self) -> Costs:
        return self._runner.costs(self._history.releases)

    def _search(self) -> None:
        costs, at_once = self._first_costs, self._runner.at_once(self._first_costs)
        with Crew[Step, Trial]() as crew:
            while steps := self._plan(costs, crew):
                crew.keep_only(steps)
                for step in steps:
                    if step not in crew.running and len(crew.running) < at_once:
                        crew.start(step, self._take)
                step, trial = crew.next_done()
                self._record(step, trial)
                costs = costs.having([] if step.scout else [step.release])

    def _plan(self, costs: Costs, crew: Crew[Step, Trial]) -> list[Step]:
        """What is under way counts as paid for, so that it is dropped only when it is useless."""
        costs = costs.having([step.release for step in crew.running if not step.scout])
        scouts = [step.release for step in crew.running if step.scout]
        outlook = Outlook(
            costs.of_run,
            lambda release: 1 if release in scouts else self._scouting.cost(release, costs),
            self._scouting.sightings,
        )
        return plan(self._history, self._question.exhaustive, outlook)

    def _take(self, step: Step) -> Trial:
        with self._progress.task(_subject(step), step.purpose):
            if step.scout:
                return Trial(self._scouting.look(step.release))
            number = len(self._history.trials.get(step.release, ()))
            return self._runner.trial(self._repro, step.release, number)

    def _record(self, step: Step, trial: Trial) -> None:
        if step.scout:
            self._scouting.sightings[step.release] = trial.outcome
        else:
            self._history = self._history.record(step.release, trial.outcome)
            self._sources[step.release] = Source.STORE if trial.cached else Source.RUN
        self._progress.finish(f"{_subject(step)}: {trial.outcome.headline or 'passed'}")

    def _finding(self) -> Finding:
        return Finding(
            self._repro,
            self._history,
            self._runner.releases[-1],
            self._runner.device,
            self._runner.backend.name,
            self._sources,
            self._progress.downloaded_bytes,
            sorted(self._scouting.sightings.keys() & set(self._history.releases)),
        )


def _subject(step: Step) -> str:
    return f"{'scout' if step.scout else 'torch'} {step.release}"


def _hint(
    repro: Repro, question: Question, known: list[Version], searched: list[Version]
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
        origin = f"seen-on in {repro.path.name}"
        hint = parse_version(repro.about.seen_on, origin)
        if repro.from_report and hint not in known:
            return None  # a nightly, or a typing error; the report's error still picks the failure
        if (not question.low or hint >= searched[0]) and (
            not question.high or hint <= searched[-1]
        ):
            return find_release(known, hint, origin)
    return None
