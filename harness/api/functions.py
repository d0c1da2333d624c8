"""Find the functions that differ across a boundary, and try the good release's in the bad one."""

import io
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from harness.api.boundary import Boundary
from harness.api.side import Side
from harness.backends.base import INSIDE, Watcher
from harness.core import suspects
from harness.core.errors import ReproError
from harness.core.outcome import Outcome
from harness.core.repro import load_repro
from harness.core.source_file import MODULE
from harness.core.suspects import Calls, Function, Result, Sources, Suspect
from harness.core.text import join_names

PACKAGES = ("torch", "torchvision")
_MOST_TRIED_ALONE = 20
_MOST_FILES_TRIED = 3
_RUNS_TO_PROVE = 3


@dataclass(frozen=True)
class Functions:
    ran: int
    suspects: list[Suspect]  # those that differ
    notes: list[str] = field(default_factory=list)


def find_functions(boundary: Boundary) -> Functions:
    sides = boundary.good, boundary.bad
    watcher = Watcher("trace_functions", {"packages": PACKAGES})
    outcomes = [side.run("noting which functions run", watcher) for side in sides]
    notes = [
        f"Noting its calls changed how the script ends on {side.release}, so some may be missing."
        for side, outcome in zip(sides, outcomes, strict=True)
        if not boundary.is_undisturbed(side, outcome)
    ]
    good_calls, bad_calls = (Calls.read(outcome.watched) for outcome in outcomes)
    files = {file for file, _ in good_calls.ran + bad_calls.ran}
    good, bad = (_sources(side, files) for side in sides)

    # Of equally likely ones, those that the bad release called last come first.
    ran = suspects.functions_at(reversed(bad_calls.ran), bad)
    ran += [f for f in suspects.functions_at(reversed(good_calls.ran), good) if f not in ran]
    by_release = sorted({boundary.good.release: good, boundary.bad.release: bad}.items())
    versions = {str(release): sources for release, sources in by_release}
    found = [
        Suspect(f, suspects.diff_of(f, versions)) for f in ran if suspects.differs(f, good, bad)
    ]
    traceback = suspects.functions_at(bad_calls.traceback, bad)
    found = suspects.rank(found, traceback, boundary.failure.text, boundary.bad.repro.source)

    transplants = _Transplants(boundary, good, bad)
    results = transplants.search([suspect.function for suspect in found])
    found = [replace(s, result=results.get(s.function, Result.NOT_TRIED)) for s in found]
    found.sort(key=lambda suspect: suspect.result.weight, reverse=True)
    count = sum(function.name != MODULE for function in ran)
    return Functions(count, found, notes + transplants.notes)


def _sources(side: Side, files: Collection[str]) -> Sources:
    program = replace(load_repro(INSIDE / "copy_sources.py"), arguments=tuple(sorted(files)))
    outcome = side.run_job("reading their code", replace(side.job, repro=program, keep=("*.zip",)))
    if not outcome.passed:
        cause = f"The code of torch {side.release} could not be read: {outcome.headline}"
        raise ReproError(cause, outcome.next_step)
    with zipfile.ZipFile(io.BytesIO(outcome.files["sources.zip"])) as archive:
        return suspects.parse_sources({name: archive.read(name) for name in archive.namelist()})


class _Transplants:
    """Runs of the bad release with some of the good one's functions."""

    def __init__(self, boundary: Boundary, good: Sources, bad: Sources) -> None:
        self._boundary, self._good, self._bad = boundary, good, bad
        self._trials = range(max(_RUNS_TO_PROVE, boundary.bug.repeat))
        self.notes: list[str] = []

    def search(self, ranked: Sequence[Function]) -> dict[Function, Result]:
        """One at a time until one cures; or else a file's at once, since they call each other."""
        movable = [f for f in ranked if suspects.can_transplant(f, self._good, self._bad)]
        results = {}
        for function in movable[:_MOST_TRIED_ALONE]:
            results[function] = self._try([function])
            if results[function] is Result.CURES:
                return results if self._control_fails([function]) else {}
        for file in list(dict.fromkeys(function.file for function in movable))[:_MOST_FILES_TRIED]:
            group = [function for function in movable if function.file == file]
            if len(group) > 1 and self._try(group) is Result.CURES:
                if not self._control_fails(group):
                    return {}
                needed = self._fewest(group)
                result = Result.CURES if len(needed) == 1 else Result.CURES_WITH_OTHERS
                return results | dict.fromkeys(needed, result)
        return results

    def _fewest(self, group: list[Function]) -> list[Function]:
        for function in reversed(group):
            rest = [other for other in group if other != function]
            if rest and self._try(rest) is Result.CURES:
                group = rest
        return group

    def _try(self, functions: list[Function]) -> Result:
        texts = suspects.transplanted(functions, self._good, self._bad)
        names = join_names([function.name for function in functions])
        for trial in self._trials:
            outcome = self._run(f"with {names} of {self._boundary.good.release}", texts, trial)
            if not self._boundary.passes(outcome):
                return Result.STILL_FAILS if self._boundary.is_as_before(outcome) else Result.BREAKS
        return Result.CURES

    def _control_fails(self, functions: list[Function]) -> bool:
        """A cure counts only if the bug is there when the same files are loaded unchanged."""
        texts = {file: self._bad[file].text for file, _ in functions if file in self._bad}
        runs = (self._run("with its own code, as a control", texts, n) for n in self._trials)
        enough = any if self._boundary.bug.repeat > 1 else all
        if enough(map(self._boundary.shows_bug, runs)):
            return True
        self.notes.append(
            f"No cure could be proven, since {self._boundary.bad.release} does not always fail "
            "with its own code. If the bug is flaky, add --repeat 20."
        )
        return False

    def _run(self, purpose: str, texts: dict[str, str], trial: int) -> Outcome:
        return self._boundary.bad.run(purpose, Watcher("transplant", {"files": texts}), trial)
