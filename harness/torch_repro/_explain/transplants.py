"""Runs of one release with some of the other's functions, and what they prove."""

import pathlib
from collections.abc import Sequence

from packaging.version import Version

from torch_repro._boundary.boundary import Boundary
from torch_repro._common.text import join_names
from torch_repro._explain import suspects
from torch_repro._explain.paths import SCRIPT, Path, detours
from torch_repro._explain.suspects import Function, Result, Sources
from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._verdict.outcome import Ending, Outcome

_INSIDE = pathlib.Path(__file__).parent / "inside"
PACKAGES = ("torch", "torchvision")
_MOST_TRIED_ALONE = 20
_MOST_FILES_TRIED = 3
_RUNS_TO_PROVE = 3


class Transplants:
    def __init__(self, boundary: Boundary, good: Sources, bad: Sources) -> None:
        self._boundary, self._good, self._bad = boundary, good, bad
        self._trials = range(max(_RUNS_TO_PROVE, boundary.bug.repeat))
        self._paths: dict[Version, Path | None] = {}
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
            if outcome.ending is Ending.SKIPPED:
                return Result.BYPASSES
            if not self._boundary.passes(outcome):
                return Result.STILL_FAILS if self._boundary.is_as_before(outcome) else Result.BREAKS
        is_cause = self._infects_good(functions) or self._keeps_to_the_path(texts)
        return Result.CURES if is_cause else Result.BYPASSES

    def _infects_good(self, functions: list[Function]) -> bool:
        """Whether the good release has the bug with the bad one's code for these functions."""
        good, bad = self._good, self._bad
        if not all(f.file in bad and suspects.can_transplant(f, bad, good) for f in functions):
            return False
        boundary = self._boundary
        watcher = Watcher(
            _INSIDE / "transplant.py", {"files": suspects.transplanted(functions, bad, good)}
        )
        purpose = f"with that code of {boundary.bad.release}"
        runs = (boundary.good.run_or_raise(purpose, watcher, n) for n in range(boundary.bug.repeat))
        return any(map(boundary.fails_in_the_same_words, runs))

    def _keeps_to_the_path(self, texts: dict[str, str]) -> bool:
        """A transplant may also pass because it keeps the failing code from running."""
        boundary = self._boundary
        for side, sources in ((boundary.good, self._good), (boundary.bad, self._bad)):
            if side.release not in self._paths:
                self._paths[side.release] = self._path(side, sources, {})
        good, bad = self._paths[boundary.good.release], self._paths[boundary.bad.release]
        cured = good and bad and self._path(boundary.bad, self._bad, texts)
        return bool(good and bad and cured and not detours(cured, good, bad))

    def _path(self, side: Runner, sources: Sources, texts: dict[str, str]) -> Path | None:
        """None if the run ends otherwise when it is followed."""
        boundary = self._boundary
        settings = {
            "packages": PACKAGES,
            "files": texts,
            "transplant": Watcher(_INSIDE / "transplant.py").key,
        }
        watcher = Watcher(_INSIDE / "trace_lines.py", settings)
        for trial in range(boundary.bug.repeat):
            outcome = side.run_or_raise("following its path", watcher, trial)
            if boundary.passes(outcome) if texts else boundary.is_undisturbed(side, outcome):
                edited = {SCRIPT: side.repro.source} | texts
                own = suspects.parse_sources({file: text.encode() for file, text in edited.items()})
                return Path.read(outcome.watched, {**sources, **own})
        return None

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
        return self._boundary.bad.run_or_raise(
            purpose, Watcher(_INSIDE / "transplant.py", {"files": texts}), trial
        )
