"""Get past a project and its libraries, to a script that shows their bug with torch alone."""

import ast
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from torch_repro._boundary.boundary import is_pass
from torch_repro._reduce.candidates import Original, words
from torch_repro._reduce.parting import Parting, partings
from torch_repro._reduce.recording import Recording
from torch_repro._reduce.reducer import Budget
from torch_repro._reduce.replay import JOINS_GROUP, Replay, replay_of
from torch_repro._reduce.slicing import Copied, Depth, Slice
from torch_repro._runner.processes import Process, counterparts, processes
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.watcher import Watcher
from torch_repro._script.repro import Repro, imported_modules, load_repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Ending, Outcome

_RECORDER = Path(__file__).parent / "inside/record.py"
_MOST_PROCESSES = 3


def other_imports(code: str) -> list[str]:
    """List what a script imports besides torch, NumPy and the standard library."""
    allowed = {*sys.stdlib_module_names, "torch", "numpy"}
    return sorted(set(imported_modules(ast.parse(code))) - allowed)


@contextmanager
def as_repro(replay: Replay, origin: Repro) -> Iterator[Repro]:
    """Yield the script with none of the origin's packages or data, but with its variables."""
    with tempfile.TemporaryDirectory(prefix="torch-repro-") as folder:
        for name, content in {**replay.files, "bug.py": replay.code.encode()}.items():
            Path(folder, name).write_bytes(content)
        repro = load_repro(Path(folder, "bug.py"))
        title = "" if origin.command else origin.about.title
        about = structs.replace(origin.about, title=title, expect=None, error="", quotes=None)
        declared = replace(origin.declared, data={}, network=False, unconfined=False)
        yield replace(repro, about=structs.replace(about, workaround_edit=None), declared=declared)


class Extractor:
    def __init__(self, session: Session, original: Original, budget: Budget) -> None:
        self.session, self.original, self.budget = session, original, budget
        self.runs = 0
        self._tried: set[str] = set()
        self.place = ""  # where the releases part
        self._fails_on_both = False

    def extract(self) -> Replay | None:
        """Try made-up values first, and the user's own only if no script holds without them."""
        for with_values in (False, True):
            if self.budget.left < 0 or (with_values and not self.place):
                return None
            for parting, replay in self._replays(with_values):
                if self.budget.left < 0:
                    return None
                if self._holds(replay, parting):
                    return replay
        return None

    def _replays(self, with_values: bool) -> Iterator[tuple[Parting, Replay]]:
        original = self._with_own_lines
        failing = self._recorded(original.bad, with_values)
        passing = Outcome(Ending.SKIPPED)
        if original.good:
            passing = self._recorded(original.good, with_values)
        twins = {bad.number: good for good, bad in counterparts(passing, failing)}
        ranks = len({process.rank for process in processes(failing)} - {None})
        for process in sorted(processes(failing), key=_likelihood)[:_MOST_PROCESSES]:
            bad = Recording.read(process.notes)
            good = Recording.read(twins[process.number].notes if process.number in twins else ())
            for parting in partings(original, bad, good, failing):
                if parting.guesses and not self._leads_to(failing, parting, good):
                    continue
                place = _describe(parting, process.rank)
                self.place = self.place or place
                for replay in self._shortest_first(bad, good, parting, process.rank or 0, ranks):
                    self.place = place
                    yield parting, replay

    @cached_property
    def _with_own_lines(self) -> Original:
        """A script may have been cut since it failed, so it runs again to show where it fails."""
        original, bug = self.original, self.original.bug
        runs = Runner.on(self.session, original.repro, original.bad).trials(bug.repeat)
        failures = (run for run in map(bug.read, runs) if run.started and not run.passed)
        return replace(original, outcomes={original.bad: next(failures, original.failure)})

    def _recorded(
        self, release: Version, with_values: bool, imposed: Mapping[str, str | None] | None = None
    ) -> Outcome:
        self.runs += 1
        original = self.original
        settings = {"has_data": original.has_data, "with_values": with_values}
        watcher = Watcher(_RECORDER, {**settings, "imposed": imposed or {}}, in_children=True)
        runner = Runner.on(self.session, original.repro, release)
        return original.bug.read(runner.run_or_raise("recording", watcher, fresh=True))

    def _leads_to(self, failing: Outcome, parting: Parting, good: Recording) -> bool:
        """Give the guessed steps the good release's results, and see whether the failure goes."""
        sites = {step.site for step in parting.guesses}
        imposed = {
            f"{site} {turn}": f"{step.error_class}({step.message!r})" if step.error else step.shown
            for (site, turn), step in good.by_turn.items()
            if site in sites
        }
        run = self._recorded(self.original.bad, False, imposed)
        return run.passed or not self.original.bug.same_failure(run, failing)

    def _shortest_first(
        self, bad: Recording, good: Recording, parting: Parting, rank: int, ranks: int
    ) -> list[Replay]:
        """A value that a check tests must be computed, and not replaced by a stand-in."""
        depths = [depth for depth in Depth if depth >= Depth.HISTORY or not parting.check]
        found = []
        for copied, depth in product(Copied, depths):
            part = Slice(bad, good, parting, depth, copied)
            found.append(replay := replay_of(part, 0, 1))
            if replay and ranks > 1 and JOINS_GROUP in replay.code:
                found.append(replay_of(part, rank, ranks))
        new = {r.code: r for r in found if r and r.code not in self._tried and self._is_safe(r)}
        self._tried.update(new)
        return sorted(new.values(), key=lambda replay: replay.code.count("\n"))

    def _is_safe(self, replay: Replay) -> bool:
        """Tell whether neither the script nor its files hold a secret variable's value."""
        texts = [replay.code, *(file.decode(errors="replace") for file in replay.files.values())]
        return all(self.original.repro.declared.redact(text) == text for text in texts)

    def _holds(self, replay: Replay, parting: Parting) -> bool:
        original = self.original
        with as_repro(replay, original.repro) as repro:
            bug = Bug.of(repro)

            def trials(release: Version) -> Iterator[Outcome]:
                runner = Runner.on(self.session, repro, release)
                for run in runner.trials(bug.repeat, "trying a script with torch alone"):
                    self.runs += 1
                    yield bug.read(runner.require_started(run))

            alike = (run for run in trials(original.bad) if _is_alike(run, parting, replay, bug))
            if not (failure := next(alike, None)):
                return False
            if original.good and not all(is_pass(run, failure) for run in trials(original.good)):
                self._fails_on_both = True
                return False
            return True

    def how_far(self) -> str:
        """Say why there is no script, in words that may be posted."""
        if self.budget.left < 0:
            reason = "the time budget ran out"
        elif not self.place:
            reason = "no call into torch was seen to lead to the failure"
        elif not self._tried:
            reason = "that uses an object that cannot be made without the library"
        elif self._fails_on_both:
            reason = f"without the library, that fails on {self.original.good} too"
        else:
            reason = f"without the library, that does not fail alike on {self.original.bad}"
        place = f"the releases part at {self.place}, but " if self.place else ""
        return f"No script with torch alone was found: {place}{reason}."


def _likelihood(process: Process) -> tuple[bool, int]:
    return not process.failed_first, -len(process.notes)


def _describe(parting: Parting, rank: int | None) -> str:
    """Name the step without its arguments, which may not be posted."""
    step, on_rank = parting.step, "" if rank is None else f" on rank {rank}"
    called = re.match(r"(?:«\d+»\.)?([\w.]+)\(", step.code or "")
    what = f"the call of {called[1]}" if called else "the use of torch"
    what = "the check" if parting.check else what
    file, line = step.place
    return f"{what} at line {line} of {file}{on_rank}"


def _is_alike(run: Outcome, parting: Parting, replay: Replay, bug: Bug) -> bool:
    """Tell whether a script fails as the library's call did, in the same words."""
    wanted = parting.failure
    if bug.has_signature:
        return bug.accepts(run)
    if run.ending is not wanted.ending or wanted.name.rpartition(".")[2] not in run.name:
        return False
    if parting.check:
        return run.failed_check and len(run.statements) == 1
    if run.ending is Ending.SIGNALLED:
        return True
    ours, theirs = (replace(o, name="", test="") for o in (run, wanted))
    known = words(f"{theirs.text} {replay.code} __main__")
    has_traceback = 'File "' in theirs.text
    return words(ours.headline) == words(theirs.headline) and (
        has_traceback or words(ours.text) <= known
    )
