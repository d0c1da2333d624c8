"""Filling the cells that a results folder lacks, release by release."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from harness.backends.docker.pins import load_pins
from harness.core.costs import Estimate, estimate_installs
from harness.core.history import History
from harness.core.outcome import Ending, Outcome
from harness.core.progress import Progress
from harness.core.search import CRASH_TRIALS
from harness.core.summary import next_step
from harness.core.threads import in_parallel
from harness.core.verdict import is_lasting
from harness.core.versions import select_range
from harness.jobs.entries import Entry
from harness.jobs.runner import Bench, Runner
from harness.jobs.settings import Settings
from harness.jobs.shards import Shard
from harness.results.cell import Cell, anonymise, own_names
from harness.results.folder import ResultsFile, ResultsFolder


@dataclass(frozen=True)
class Gap:
    """A cell that is left as "not run"."""

    repro: str
    torch: Version
    detail: str
    impossible: bool


@dataclass(frozen=True)
class Tally:
    device: str
    backend: str
    written: int
    gaps: list[Gap]
    downloaded_bytes: int


class Matrix:
    def __init__(
        self,
        entries: Sequence[Entry],
        folder: ResultsFolder,
        low: Version | None,
        high: Version | None,
        shard: Shard,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._entries, self._folder = entries, folder
        self._settings, self._progress = settings, progress
        self._sheets = folder.read().repros  # a damaged folder is refused before any work
        self._runner, self._pins = Runner(settings, progress), load_pins()
        self._releases = shard.of(select_range(self._runner.releases, low, high))
        self._costs = self._runner.costs(self._runner.releases)
        self._gaps, self._written = list[Gap](), Counter[Version]()
        self._writing = threading.Lock()

    def estimate(self) -> Estimate:
        device, cuda = self._runner.device, self._settings.cuda
        sheets = {} if self._settings.refresh else self._sheets
        wanted = [
            release
            for release in self._releases
            if any(e.is_missing(sheets.get(e.name), release, device, cuda) for e in self._entries)
        ]
        return estimate_installs(wanted, self._costs, self._runner.cache.cap)

    def fill(self) -> Tally:
        """Each cell is written as soon as it is known, so an interrupted run loses nothing."""
        releases = self._releases
        self._progress.note(str(self.estimate()))
        self._folder.add_releases(self._runner.releases)
        for entry in self._entries:
            if entry.has_new_head(self._sheets.get(entry.name)):
                self._sheets[entry.name] = self._folder.add_cells(entry.name, entry.header)

        def fill(release: Version) -> None:
            place = f"{releases.index(release) + 1} of {len(releases)}"
            with self._progress.task(f"torch {release}", place):
                self._fill_release(release)
            self._progress.finish(f"torch {release}: {self._written[release]} new cells")

        in_parallel(fill, releases, self._runner.at_once(self._costs))
        return Tally(
            self._runner.device,
            self._runner.backend.name,
            self._written.total(),
            sorted(self._gaps, key=lambda gap: gap.torch),
            self._progress.downloaded_bytes,
        )

    def _fill_release(self, release: Version) -> None:
        gpu, asked = self._runner.backend.gpu, self._settings.cuda
        pinned = self._pins.cuda_for(release) if gpu and not asked else []
        entries, refresh = self._entries, self._settings.refresh
        done = [e for cuda in pinned for e in self._fill_variant(entries, release, cuda, refresh)]
        # On a GPU this runs only what no pinned variant could, on any build that it can.
        left = [entry for entry in entries if entry not in done]
        self._fill_variant(left, release, asked, refresh and not pinned)

    def _fill_variant(
        self, entries: Sequence[Entry], release: Version, cuda: str | None, refresh: bool
    ) -> list[Entry]:
        """Returns the entries that got a cell."""
        device, sheets = self._runner.device, {} if refresh else self._sheets
        missing = [e for e in entries if e.is_missing(sheets.get(e.name), release, device, cuda)]
        with self._runner.bench() as bench:
            return [entry for entry in missing if self._fill_cell(entry, release, cuda, bench)]

    def _fill_cell(self, entry: Entry, release: Version, cuda: str | None, bench: Bench) -> bool:
        history = History([release], bug := entry.script.bug)
        for number in range(max(CRASH_TRIALS, bug.repeat)):
            trial = self._runner.trial(entry.script, release, number, cuda, bench)
            if trial.outcome.ending is Ending.NOT_STARTED or not is_lasting(trial.outcome):
                detail = f"{trial.outcome.headline} {next_step(trial.outcome)}".strip()
                self._gaps.append(Gap(entry.name, release, detail, trial.impossible))
                return False
            history = history.record(release, trial.outcome)
            outcome, runs = history.outcomes[release], number + 1
            crashes = runs < CRASH_TRIALS and _may_crash(entry, self._sheets[entry.name], outcome)
            if not crashes and not (outcome.passed and runs < bug.repeat):
                break
        cell = self._cell(entry, release, outcome, runs)
        with self._writing:
            self._sheets[entry.name] = self._folder.add_cells(entry.name, entry.header, [cell])
            self._written[release] += 1
        return True

    def _cell(self, entry: Entry, release: Version, outcome: Outcome, runs: int) -> Cell:
        setup, names = outcome.setup, own_names()
        private = [entry.script.path.parent, self._runner.cache.root, Path.home()]
        return Cell(
            torch=str(release),
            device=self._runner.device,
            workaround=entry.workaround,
            ending=outcome.ending,
            status=outcome.status,
            name=outcome.name,
            message=anonymise(outcome.message, private, names),
            cause=anonymise(outcome.cause, private, names),
            in_script=outcome.in_script,
            statements=outcome.statements,
            runs=runs,
            hash=entry.script.behaviour_hash,
            cuda=setup.get("cuda"),
            torchvision=setup.get("torchvision"),
            numpy=setup.get("numpy"),
            python=setup["python"],
            hardware=setup.get("gpu") or setup.get("cpu", "unknown"),
            backend=self._runner.backend.name,
            day=outcome.day,
        )


def _may_crash(entry: Entry, sheet: ResultsFile, outcome: Outcome) -> bool:
    """A crash may be luck, so a script that is known for one is run several times."""
    expected = (entry.script.about.expect or "").startswith("SIG")
    return expected or Ending.SIGNALLED in {outcome.ending, *(c.ending for c in sheet.cells)}
