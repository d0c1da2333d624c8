"""Find the code that ran on import, and set the values that a run then read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from torch_repro._explain.definitions import is_statement
from torch_repro._explain.source_file import SourceFile, Sources
from torch_repro._verdict.outcome import Outcome

Place = tuple[str, int]
"""It is a file and a line."""
Name = tuple[str, str]
"""It is a file, and a variable or a definition in it."""

_VERSION_FILES = ("version.py", "_version.py")


@dataclass(frozen=True)
class State:
    """What inside/trace_functions.py notes at the end of a run, for all its processes."""

    values: Mapping[Name, set[str]]
    shared: set[Name]  # another module mentions these
    writers: Mapping[Name, set[Place]]  # for a variable, the code that mentioned it on import
    statements: Mapping[Name, set[Place]]  # and the statements that called that code
    callers: Mapping[Place, set[Place]]  # for a function, the statements that ran it on import

    @classmethod
    def read(cls, outcome: Outcome) -> Self:
        state = cls(defaultdict(set), set(), *(defaultdict(set) for _ in range(3)))
        for note in outcome.watched:
            for file, name, value, is_local in note.get("reads", ()):
                if PurePosixPath(file).name not in _VERSION_FILES:
                    state.values[file, name].add(value)
                    state.shared.update([] if is_local else [(file, name)])
            for file, name, writer, callers in note.get("writers", ()):
                state.writers[file, name].add(tuple(writer))
                state.statements[file, name].update(map(tuple, callers))
            for function, callers in note.get("on_import", ()):
                state.callers[tuple(function)].update(map(tuple, callers))
        return state


@dataclass(frozen=True)
class States:
    good: State
    bad: State

    @property
    def changed(self) -> list[Name]:
        """List the variables that both runs read, and that hold other values."""
        good, bad = self.good.values, self.bad.values
        return sorted(name for name in good.keys() & bad.keys() if good[name] != bad[name])

    @property
    def read_by_one(self) -> list[Name]:
        return sorted(self.good.values.keys() ^ self.bad.values.keys())

    @property
    def files(self) -> set[str]:
        changed = self.changed
        holders = {file for file, _ in changed}
        files = holders | {file for file, _ in self.read_by_one}
        for state in (self.good, self.bad):
            for name in changed:
                files |= {file for file, _ in state.writers[name] | state.statements[name]}
            called = (f for f, by in state.callers.items() if any(c[0] in holders for c in by))
            files |= {file for file, _ in called}
        return files

    def definitions(self, good: Sources, bad: Sources) -> Iterator[Name]:
        """Yield what defines the variables that may differ, and then what else set their values."""
        shared = self.good.shared | self.bad.shared
        for file, variable in self.changed + self.read_by_one:
            if file in good and file in bad:
                found = good[file].definitions_of(variable), bad[file].definitions_of(variable)
                # A function that is transplanted brings along what only its own file has.
                if all(found) or (file, variable) in shared:
                    yield from ((file, name) for names in found for name in names)
        for state, sources in ((self.good, good), (self.bad, bad)):
            yield from behind(self.changed, state, sources)

    def side_effects(self, files: Iterable[str], good: Sources, bad: Sources) -> Iterator[Name]:
        """Yield the rest of the code that these files run on import."""
        for file in files:
            for state, sources in ((self.bad, bad), (self.good, good)):
                if file in good and file in bad:
                    statements = [(file, name) for name in sources[file] if is_statement(name)]
                    yield from statements
                    called = _called_by(statements, state, sources)
                    yield from (function for function in called if function[0] == file)


def behind(variables: Iterable[Name], state: State, sources: Sources) -> Iterator[Name]:
    """Yield the definitions that set these variables on import, and the functions they called."""
    found = []
    for file, variable in variables:
        if file in sources:
            found += [(file, name) for name in sources[file].definitions_of(variable)]
        for writer, line in sorted(state.writers[file, variable]):
            if writer in sources:
                found += _at(writer, line, variable.rpartition(".")[2], sources[writer])
        for caller, line in sorted(state.statements[file, variable]):
            # A function that a decorator registers is seen when it runs.
            name = sources[caller].definition_at(line) if caller in sources else None
            found += [(caller, name)] if name and sources[caller].is_variable(name) else []
    found = list(dict.fromkeys(found))
    for file, name in found:  # the loop appends the variables that each is computed from
        source = sources[file]
        used = (n for word in sorted(source.names_in(name)) for n in source.definitions_of(word))
        found += [(file, n) for n in used if source.is_variable(n) and (file, n) not in found]
    yield from found
    yield from _called_by(found, state, sources)


def _at(file: str, line: int, variable: str, source: SourceFile) -> list[Name]:
    """Line 0 stands for the statements that mention the variable."""
    if not line:
        return [(file, n) for n in source if is_statement(n) and variable in source.names_in(n)]
    return [(file, name) for name in filter(None, [source.definition_at(line)])]


def _called_by(definitions: Iterable[Name], state: State, sources: Sources) -> Iterator[Name]:
    def name_at(place: Place) -> Name:
        file, line = place
        return file, (file in sources and sources[file].definition_at(line)) or ""

    wanted = set(definitions)
    for function, callers in sorted(state.callers.items()):
        if not wanted.isdisjoint(map(name_at, callers)) and name_at(function)[1]:
            yield name_at(function)
