"""Run one release with some of the other's functions, and decide what such a run proves."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from math import ceil
from typing import Any, NamedTuple, Self

from torch_repro._boundary.boundary import Boundary
from torch_repro._explain.source_file import MODULE, Sources
from torch_repro._explain.suspects import (
    INSIDE,
    Function,
    Result,
    Suspects,
    parse_sources,
    read_sources,
)
from torch_repro._runner.runner import Runner
from torch_repro._runner.watcher import Watcher
from torch_repro._verdict.outcome import Ending, Outcome

_SCRIPT = ""
_USERS = "./"
"""inside/trace_lines.py gives these names to the script, and to the folder of the user's files."""
_TRIED_FIRST = 3
_MOST_TRIED_ALONE = 20
_MOST_SIDE_EFFECT_RUNS = 9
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
        marks = set()
        for file, line, event in (note["mark"] for note in notes):
            if file.startswith(_USERS):  # it is the same on both releases
                marks.add(_Mark(file, "", f"line {line}", event))
            elif file in sources and (statement := sources[file].statements.get(line)):
                marks.add(_Mark(file, *statement, event))
        return cls(frozenset(marks), sources)

    def could_make(self, mark: _Mark) -> bool:
        if mark.file.startswith(_USERS):
            return True
        source = self.sources.get(mark.file)
        return bool(source and (mark.function, mark.statement) in source.statements.values())

    def detours_from(self, good: Self, bad: Self) -> set[_Mark]:
        """Return where this path is more than a change from the bad release's to the good one's.

        A detour skips something that it could do and both releases do, or does something that both
        could do and neither does.
        """
        dropped, added = (good.marks & bad.marks) - self.marks, self.marks - good.marks - bad.marks
        return {*filter(self.could_make, dropped), *filter(good.could_make, added)}


class Transplants:
    def __init__(self, boundary: Boundary, suspects: Suspects) -> None:
        self._boundary, self._suspects = boundary, suspects
        self.good, self.bad = dict(suspects.good), dict(suspects.bad)
        self._read = {*self.good, *self.bad}
        self.notes: list[str] = []

    @property
    def jobs(self) -> int:
        return self._boundary.bad.session.options.jobs

    def read(self, files: set[str]) -> None:
        """Add both releases' code for more files."""
        if unread := files - self._read:
            self._read |= unread
            self.good |= read_sources(self._boundary.good, unread)
            self.bad |= read_sources(self._boundary.bad, unread)

    def search(self) -> dict[Function, Result]:
        """A side effect of an import is the last resort, and is listed only if it cures."""
        results: dict[Function, Result] = {}
        cure = self._find_cure(self._movable(self._suspects.diffs), results)
        cure = cure or self._find_side_effect(self._movable(self._suspects.side_effects))
        if cure and not self._control_fails(cure):
            return {}
        result = Result.CURES if len(cure) == 1 else Result.CURES_WITH_OTHERS
        return results | dict.fromkeys(cure, result)

    def _movable(self, functions: Iterable[Function]) -> list[Function]:
        return [f for f in functions if can_transplant(f, self.donor_of([f]), self.bad)]

    def _find_cure(self, ranked: list[Function], results: dict[Function, Result]) -> list[Function]:
        """Try the likeliest alone, then all together, then more alone, and then file by file."""
        for group in _groups(ranked):
            result, cure = self._try_group(group)
            if cure:
                return cure
            if len(group) == 1:
                results[group[0]] = result
            elif group == ranked and result is Result.STILL_FAILS:  # so none of them is a cure
                results |= {f: result for f in ranked if results.get(f) is not Result.BYPASSES}
                break
        return []

    def _find_side_effect(self, ranked: list[Function]) -> list[Function]:
        """Try all together, and split a group that breaks: many need their own release's C++."""
        groups = [ranked] if ranked else []
        for group in islice(groups, _MOST_SIDE_EFFECT_RUNS):  # the loop appends to this list
            result, cure = self._try_group(group)
            if cure:
                return cure
            if result is not Result.STILL_FAILS and len(group) > 1:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
        return []

    def _try_group(self, group: list[Function]) -> tuple[Result, list[Function]]:
        """Return the result, and the fewest of the group that are a cure, if any are."""
        result = self._run(group, at_least=1)
        if result is Result.CURES:
            group = self._fewest(group)
            result = self._prove(group)
        return result, group if result is Result.CURES else []

    def _fewest(self, group: list[Function]) -> list[Function]:
        """Leave out ever smaller parts, the least likely first, as long as the rest passes."""
        size = len(group)
        while size > 1:
            size = ceil(min(size, len(group)) / 2)
            for part in [group[start : start + size] for start in range(0, len(group), size)][::-1]:
                rest = [function for function in group if function not in part]
                if rest and self._run(rest, at_least=1) is Result.CURES:
                    group = rest
        return group

    def donor_of(self, functions: Collection[Function]) -> Sources:
        """Return the good release's files, with those that some functions have moved from."""
        moved = self._suspects.moved
        return {**self.good, **{f.file: self.good[moved[f]] for f in functions if f in moved}}

    def _run(self, functions: list[Function], at_least: int) -> Result:
        donor = self.donor_of(functions)
        if not all(can_transplant(function, donor, self.bad) for function in functions):
            return Result.NOT_TRIED
        what = functions[0].name if len(functions) == 1 else f"{len(functions)} definitions"
        purpose = f"with {what} of {self._boundary.good.release}"
        return self.try_texts(transplanted(functions, donor, self.bad), purpose, at_least)

    def try_texts(
        self, texts: Mapping[str, str], purpose: str, at_least: int, on_good: bool = False
    ) -> Result:
        """Run the bad release, or the good one, with other texts for some files.

        `cures` only means that it passed each time. It is `search` that rules out a bypass.
        """
        return self._try(_loading(texts), purpose, at_least, on_good)[0]

    def try_beside_others(self, texts: Mapping[str, str], purpose: str) -> Result:
        """Do so on the bad release, for a result that proves nothing by itself."""
        return self._try(replace(_loading(texts), may_overlap=True), purpose, 1, on_good=False)[0]

    def trace(
        self, texts: Mapping[str, str], purpose: str, on_good: bool
    ) -> tuple[Result, Outcome]:
        """Run other texts, and note what the last run depends on."""
        settings = {"packages": self._suspects.packages, "files": texts}
        watcher = Watcher(INSIDE / "trace_transplant.py", settings, in_children=True)
        return self._try(watcher, purpose, 1, on_good)

    def _try(
        self, watcher: Watcher, purpose: str, at_least: int, on_good: bool
    ) -> tuple[Result, Outcome]:
        boundary = self._boundary
        runner = boundary.good if on_good else boundary.bad
        has_bug = boundary.fails_in_the_same_words if on_good else boundary.fails_as_before
        for run in boundary.trials(runner, purpose, watcher, at_least):
            if run.ending is Ending.SKIPPED:
                return Result.BYPASSES, run
            if not boundary.passes(run):
                return Result.STILL_FAILS if has_bug(run) else Result.BREAKS, run
        return Result.CURES, run

    def _prove(self, functions: list[Function]) -> Result:
        result = self._run(functions, _RUNS_TO_PROVE)
        if result is not Result.CURES or self._infects_good(functions):
            return result
        texts = transplanted(functions, self.donor_of(functions), self.bad)
        return Result.CURES if self.keeps_to_the_path(texts) else Result.BYPASSES

    def _infects_good(self, functions: list[Function]) -> bool:
        """Tell whether the good release has the bug with the bad one's code for these functions."""
        boundary, good, bad = self._boundary, self.good, self.bad
        if not all(f.file in bad and can_transplant(f, bad, good) for f in functions):
            return False
        watcher = _loading(transplanted(functions, bad, good))
        runs = boundary.trials(boundary.good, f"with that code of {boundary.bad.release}", watcher)
        return any(map(boundary.fails_in_the_same_words, runs))

    def keeps_to_the_path(
        self, texts: dict[str, str], on_good: bool = False, cure: Collection[Function] = ()
    ) -> bool:
        """Rule out that a transplant passes only because it keeps the failing code from running.

        It may take the detours that a proven `cure` takes.
        """
        detours = self._detours(texts, on_good)
        if detours and cure:
            cured = transplanted(cure, self.donor_of(cure), self.bad)
            detours -= self._detours(cured, on_good=False) or set()
        return detours == set()

    def _detours(self, texts: dict[str, str], on_good: bool) -> set[_Mark] | None:
        """Return None if a path cannot be traced."""
        good, bad = self._own_paths
        host = (self._boundary.good, self.good) if on_good else (self._boundary.bad, self.bad)
        cured = good and bad and self._path(*host, texts)
        return cured.detours_from(good, bad) if good and bad and cured else None

    @cached_property
    def _own_paths(self) -> tuple[_CodePath | None, _CodePath | None]:
        good, bad = self._boundary.good, self._boundary.bad
        return self._path(good, self.good, {}), self._path(bad, self.bad, {})

    def _path(self, runner: Runner, sources: Sources, texts: dict[str, str]) -> _CodePath | None:
        """Trace a run's lines. Return None if the tracing changes how the run ends."""
        boundary = self._boundary
        settings = {"packages": self._suspects.packages, "files": texts}
        watcher = Watcher(INSIDE / "trace_lines.py", settings, in_children=True)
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
        runs = boundary.trials(boundary.bad, purpose, _loading(texts), _RUNS_TO_PROVE)
        enough = any if boundary.bug.repeat > 1 else all
        if enough(map(boundary.shows_bug, runs)):
            return True
        self.notes.append(
            f"No cure could be proven, since {boundary.bad.release} does not always fail "
            "with its own code. If the bug is flaky, add --repeat 20."
        )
        return False


def _groups(ranked: list[Function]) -> Iterator[list[Function]]:
    yield from ([function] for function in ranked[:_TRIED_FIRST])
    yield from [ranked] if len(ranked) > 1 else []
    yield from ([function] for function in ranked[_TRIED_FIRST:_MOST_TRIED_ALONE])
    for file in list(dict.fromkeys(function.file for function in ranked))[:_MOST_FILES_TRIED]:
        group = [function for function in ranked if function.file == file]
        yield from [group] if 1 < len(group) < len(ranked) else []


def _loading(texts: Mapping[str, str]) -> Watcher:
    """Return the watcher that loads these texts in place of the release's own files."""
    return Watcher(INSIDE / "transplant.py", {"files": texts}, may_borrow=True, in_children=True)


def transplanted(functions: Collection[Function], donor: Sources, host: Sources) -> dict[str, str]:
    """Return the text of the host's files, with the donor's code for these functions."""
    texts = {}
    for file in sorted({function.file for function in functions}):
        names = [function.name for function in functions if function.file == file]
        texts[file] = (
            host[file].with_definitions_of(donor[file], names) if file in host else donor[file].text
        )
    return texts


def can_transplant(function: Function, donor: Sources, host: Sources) -> bool:
    """A file that only one release has can be transplanted only as a whole."""
    file, name = function
    if file not in donor or file not in host:
        return name == MODULE and file in donor
    return host[file].can_take(name, donor[file])
