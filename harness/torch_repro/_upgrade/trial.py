"""Run the user's code on both ends of an upgrade, and between them until each symptom is placed."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from torch_repro._common.errors import ReproError
from torch_repro._common.threads import in_parallel
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.places import OwnFiles
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.watcher import Watcher
from torch_repro._script.repro import Repro
from torch_repro._track.outputs import OutputDiff, Outputs
from torch_repro._track.printed import TRIALS
from torch_repro._upgrade.packages import Choice, Packages
from torch_repro._upgrade.pins import Pins
from torch_repro._upgrade.reading import Reading
from torch_repro._upgrade.run import Run
from torch_repro._upgrade.search import Edge, Sightings, edge_of, next_releases
from torch_repro._upgrade.symptoms import (
    ChangedOutput,
    Changes,
    Conflict,
    Error,
    NewWarning,
    Symptom,
    new_errors,
    new_warnings,
)
from torch_repro._verdict.noise import Agreement

_OBSERVE = Path(__file__).parent / "inside/observe.py"


class Trial:
    def __init__(
        self,
        session: Session,
        repro: Repro,
        pins: Pins,
        releases: Sequence[Version],
        reading: Reading,
    ) -> None:
        """`releases` run from the user's own to the target."""
        self.session, self.repro, self.releases = session, repro, releases
        self.files = OwnFiles(repro, pins.root)
        self.packages = Packages(session, repro.needs, pins.locked, releases[0])
        self.runs: dict[Version, Run] = {}
        self.output: OutputDiff | None = None  # it is None if the outputs were not compared
        self.pins, self.reading = pins, reading
        self._changed_output: list[ChangedOutput] = []
        self._done: dict[tuple[EnvSpec, int], Run] = {}

    @property
    def first(self) -> Run:
        return self.runs[self.releases[0]]

    @property
    def target(self) -> Run:
        return self.runs[self.releases[-1]]

    def search(self) -> None:
        start, *_, target = self.releases
        workers = self.session.workers(self.session.costs(self.releases))
        with self.session.progress.task(f"torch {start}"):
            self.packages.choose(start)  # the other releases follow its choice
        self.run([start, target][:workers])
        if not self.works(self.first):
            self.runs.pop(target, None)  # there is nothing to compare it with
            return
        self.run([target])
        self._compare_output()
        while wanted := list(dict.fromkeys(self._wanted())) or self._wanted_for_newest_working():
            self.run(wanted[:workers])

    def run(self, releases: Sequence[Version]) -> None:
        new = [release for release in releases if release not in self.runs]
        self.runs |= in_parallel(self._run_release, new, max(len(new), 1))

    def run_with(self, choice: Choice, purpose: str, trial: int = 0) -> Run:
        settings = {"secrets": sorted(self.repro.declared.secrets)}
        watcher = Watcher(_OBSERVE, settings, may_borrow=True, in_children=True)
        if (key := (choice.spec, trial)) not in self._done:
            outcome = Runner(self.session, self.repro, choice.spec).run(purpose, watcher, trial)
            self._done[key] = Run(choice, outcome, self.files)
        return self._done[key]

    def symptoms(self) -> list[Symptom]:
        if self.releases[-1] not in self.runs:
            return []
        conflicts = [Conflict(n, self.pins.place_of(n)) for n in self.target.choice.blockers]
        errors = [error for error in self._errors() if not self._is_passed(error)]
        return [*conflicts, *errors, *self._warnings, *self._changed_output]

    def passed_errors(self) -> list[Error]:
        """List the errors of releases between that the target gets past. They are no symptoms."""
        return list({e.place: e for e in self._errors() if self._is_passed(e)}.values())

    def _is_passed(self, error: Error) -> bool:
        """A target that needed other pins says nothing of the project's own."""
        return not self.target.choice.blockers and error.is_in(self.target) is False

    def _errors(self) -> list[Error]:
        """List the new errors of every release that ran, the newest release's first."""
        found: dict[str, list[Error]] = {}
        for _, run in sorted(self.runs.items(), reverse=True):
            for error in new_errors(self.first, run):
                known = found.setdefault(error.test, [])
                known += [] if any(other.is_in(run) for other in known) else [error]
        return [error for errors in found.values() for error in errors]

    def edge(self, symptom: Symptom) -> Edge:
        return edge_of(self._sightings(symptom))

    def newest_with(self, symptom: Symptom) -> Run:
        return self.runs[max(r for r, has in self._sightings(symptom).items() if has)]

    def is_steady(self, error: Error) -> bool:
        """Tell whether more runs on both sides of its edge agree with the first ones."""
        sides = zip(self.edge(error), (False, True), strict=True)
        return all(
            error.is_in(self.run_with(self.runs[release].choice, "running again", trial)) is has
            for release, has in sides
            for trial in range(1, TRIALS)
        )

    def works(self, run: Run) -> bool | None:
        """Tell whether all that passes on the first release passes, with the project's own pins."""
        if run.choice.blockers or any(new_errors(self.first, run)):
            return False
        tests = set(self.first.passing)
        has_run = tests.intersection(run.passing) and not any(map(run.is_stopped, tests))
        return True if has_run and not self.misses_torch(run) else None

    def misses_torch(self, run: Run) -> bool:
        """Tell whether the code uses torch, and a run did not get as far as importing it."""
        return self.reading.own.uses_torch and not run.imports_torch

    @property
    def newest_working(self) -> Version | None:
        return max((r for r, breaks in self._breakage().items() if breaks is False), default=None)

    def _breakage(self) -> Sightings:
        """A release that has lost something breaks the code, even if the run does not get there."""
        works = {release: self.works(run) for release, run in self.runs.items()}
        found = {r: None if verdict is None else not verdict for r, verdict in works.items()}
        lost = self.reading.first_loss
        return found | {release: True for release in self.releases[1:] if lost and release >= lost}

    @cached_property
    def _warnings(self) -> list[NewWarning]:
        return new_warnings(self.first, self.target)

    def _run_release(self, release: Version) -> Run:
        with self.session.progress.task(f"torch {release}"):
            run = self.run_with(self.packages.choose(release), "")
        ending = "fails" if run.failing else "passed" if run.passing else "could not run"
        self.session.progress.finish(f"torch {release}: {ending}")
        return run

    def _compare_output(self) -> None:
        """What pytest prints is a report about the tests, so it is not compared."""
        first, target = self.first, self.target
        if first.outcome.tests or not target.outcome.passed:
            return
        changes = Changes(Outputs(self.session, self.repro), first)
        changes.outputs.runs[target.choice.spec] = [target.outcome]
        try:
            self.output = changes.outputs.compare(first.choice.spec, target.choice.spec)
        except ReproError as error:
            cause = "it does not pass every time"
            self.output = OutputDiff(Agreement.UNKNOWN, cause=cause, quote=str(error))
        if self.output.verdict is Agreement.DIFFERENT:
            by_place = changes.by_place(target).items()
            self._changed_output = [ChangedOutput(*item, changes) for item in by_place]

    def _sightings(self, symptom: Symptom) -> Sightings:
        later = {r: symptom.is_in(run) for r, run in self.runs.items() if run is not self.first}
        return {self.releases[0]: False, **later}

    def _wanted(self) -> Iterator[Version]:
        for symptom in self.symptoms():
            yield from next_releases(self.releases, self._sightings(symptom), self._guess(symptom))

    def _wanted_for_newest_working(self) -> list[Version]:
        seen = self._breakage()
        if not seen[self.releases[-1]]:
            return []
        return next_releases(self.releases, seen, self.reading.first_loss)

    def _first_to_block(self, package: str) -> Version:
        """Resolving is enough to find it, and costs far less than installing."""

        def blocks(release: Version) -> bool:
            return package in self.packages.choose(release).blockers

        return self.releases[
            bisect_left(self.releases, True, hi=len(self.releases) - 1, key=blocks)
        ]

    def _guess(self, symptom: Symptom) -> Version | None:
        if isinstance(symptom, Conflict):
            return self._first_to_block(symptom.package)
        if isinstance(symptom, Error) and symptom.place:
            return self.reading.fails_from(symptom.place)
        if isinstance(symptom, NewWarning) and symptom.place:
            return self.reading.warns_from(symptom.place)
        return None
