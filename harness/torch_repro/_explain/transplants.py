"""Run one release with some of the other's functions, and decide what such a run proves."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

from torch_repro._boundary.boundary import Boundary
from torch_repro._common.text import join_names
from torch_repro._explain.source_file import MODULE
from torch_repro._explain.suspects import INSIDE, Function, Result, Sources, packages, parse_sources
from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._verdict.outcome import Ending

_TRANSPLANT = INSIDE / "transplant.py"
_SCRIPT = ""
"""inside/trace_lines.py gives the script's own file this name."""
_MOST_TRIED_ALONE = 20
_MOST_FILES_TRIED = 3
_RUNS_TO_PROVE = 3


class _Mark(NamedTuple):
    """Something that a statement did. The text identifies it, since line numbers change."""

    file: str
    function: str
    statement: str
    event: str  # such as "raises KeyError" or "calls addmm"; empty if the statement only ran


@dataclass(frozen=True)
class _CodePath:
    """The path that one run took through the code."""

    marks: frozenset[_Mark]
    sources: Sources

    @classmethod
    def read(cls, notes: Iterable[Mapping[str, Any]], sources: Sources) -> Self:
        marks = (
            _Mark(file, *statement, event)
            for file, line, event in (note["mark"] for note in notes)
            if file in sources and (statement := sources[file].statements.get(line))
        )
        return cls(frozenset(marks), sources)

    def could_make(self, mark: _Mark) -> bool:
        source = self.sources.get(mark.file)
        return bool(source and (mark.function, mark.statement) in source.statements.values())

    def is_detour_from(self, good: Self, bad: Self) -> bool:
        """Tell whether this path is more than a change from the bad release's to the good one's.

        A detour skips something that both releases do, or does something that both could do and
        neither does.
        """
        dropped = (good.marks & bad.marks) - self.marks
        return bool(dropped) or any(map(good.could_make, self.marks - good.marks - bad.marks))


class Transplants:
    def __init__(self, boundary: Boundary, good: Sources, bad: Sources) -> None:
        self._boundary, self.good, self.bad = boundary, good, bad
        self.notes: list[str] = []

    def search(self, ranked: Sequence[Function]) -> dict[Function, Result]:
        """Try each function until one cures, then a file's together, as they call each other."""
        movable = [f for f in ranked if can_transplant(f, self.good, self.bad)]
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

    def try_version(
        self,
        functions: Sequence[Function],
        donor: Sources,
        label: str,
        at_least: int = _RUNS_TO_PROVE,
    ) -> Result:
        """Run the bad release with any version of these functions, such as that of a commit.

        `cures` only means that it passed each time. It is `search` that rules out a bypass.
        """
        boundary = self._boundary
        if not all(can_transplant(function, donor, self.bad) for function in functions):
            return Result.NOT_TRIED
        watcher = loading(transplanted(functions, donor, self.bad))
        purpose = f"with {join_names([f.name for f in functions])} of {label}"
        for run in boundary.trials(boundary.bad, purpose, watcher, at_least):
            if run.ending is Ending.SKIPPED:
                return Result.BYPASSES
            if not boundary.passes(run):
                return Result.STILL_FAILS if boundary.fails_as_before(run) else Result.BREAKS
        return Result.CURES

    def _try(self, functions: list[Function]) -> Result:
        result = self.try_version(functions, self.good, str(self._boundary.good.release))
        if result is not Result.CURES or self._infects_good(functions):
            return result
        texts = transplanted(functions, self.good, self.bad)
        return Result.CURES if self.keeps_to_the_path(texts) else Result.BYPASSES

    def _infects_good(self, functions: list[Function]) -> bool:
        """Tell whether the good release has the bug with the bad one's code for these functions."""
        boundary, good, bad = self._boundary, self.good, self.bad
        if not all(f.file in bad and can_transplant(f, bad, good) for f in functions):
            return False
        watcher = loading(transplanted(functions, bad, good))
        runs = boundary.trials(boundary.good, f"with that code of {boundary.bad.release}", watcher)
        return any(map(boundary.fails_in_the_same_words, runs))

    def keeps_to_the_path(self, texts: dict[str, str]) -> bool:
        """Rule out that a transplant passes only because it keeps the failing code from running."""
        good, bad = self._own_paths
        cured = good and bad and self._path(self._boundary.bad, self.bad, texts)
        return bool(good and bad and cured and not cured.is_detour_from(good, bad))

    @cached_property
    def _own_paths(self) -> tuple[_CodePath | None, _CodePath | None]:
        good, bad = self._boundary.good, self._boundary.bad
        return self._path(good, self.good, {}), self._path(bad, self.bad, {})

    def _path(self, runner: Runner, sources: Sources, texts: dict[str, str]) -> _CodePath | None:
        """Trace a run's lines. Return None if the tracing changes how the run ends."""
        boundary = self._boundary
        settings = {
            "packages": packages(boundary),
            "files": texts,
            "transplant": Watcher(_TRANSPLANT).key,
        }
        watcher = Watcher(INSIDE / "trace_lines.py", settings)
        for run in boundary.trials(runner, "following its path", watcher):
            if boundary.passes(run) if texts else boundary.is_undisturbed(runner, run):
                edited = {_SCRIPT: runner.repro.source} | texts
                own = parse_sources({file: text.encode() for file, text in edited.items()})
                return _CodePath.read(run.watched, {**sources, **own})
        return None

    def _control_fails(self, functions: list[Function]) -> bool:
        """A cure counts only if the bug is there when the same files are loaded unchanged."""
        boundary, purpose = self._boundary, "with its own code, as a control"
        texts = {file: self.bad[file].text for file, _ in functions if file in self.bad}
        runs = boundary.trials(boundary.bad, purpose, loading(texts), _RUNS_TO_PROVE)
        enough = any if boundary.bug.repeat > 1 else all
        if enough(map(boundary.shows_bug, runs)):
            return True
        self.notes.append(
            f"No cure could be proven, since {boundary.bad.release} does not always fail "
            "with its own code. If the bug is flaky, add --repeat 20."
        )
        return False


def loading(texts: Mapping[str, str]) -> Watcher:
    """Return the watcher that loads these texts in place of the release's own files."""
    return Watcher(_TRANSPLANT, {"files": texts}, may_borrow=True)


def transplanted(functions: Collection[Function], donor: Sources, host: Sources) -> dict[str, str]:
    """Return the text of the host's files, with the donor's code for these functions."""
    texts = {}
    for file in sorted({function.file for function in functions}):
        names = [function.name for function in functions if function.file == file]
        texts[file] = (
            host[file].with_functions_of(donor[file], names) if file in host else donor[file].text
        )
    return texts


def can_transplant(function: Function, donor: Sources, host: Sources) -> bool:
    """A file that only one release has can be transplanted only as a whole."""
    file, name = function
    if file not in donor or file not in host:
        return name == MODULE and file in donor
    return host[file].can_take(name, donor[file])
