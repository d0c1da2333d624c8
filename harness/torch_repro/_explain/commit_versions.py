"""Run the bad release with the code that some functions had at a commit."""

import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import groupby, takewhile
from operator import eq

from torch_repro._common.files import fingerprint
from torch_repro._common.threads import in_order
from torch_repro._explain.source_file import MODULE, SourceFile, Sources
from torch_repro._explain.suspects import Function, Result, parse_sources
from torch_repro._explain.transplants import Transplants, can_transplant, transplanted
from torch_repro._history.between import Between, Texts

Key = tuple[str | None, ...]
"""Two versions have the same key if the bad release would run the same code with each."""

PASSES = {Result.CURES: True, Result.STILL_FAILS: False}
_EDGE = "\0"
"""This line stands before and after each file, so that every passage has lines around it."""
_PARSED_FILES_KEPT = 12
"""A syntax tree takes a hundred times the room of its text, and a file may have 300 versions."""


class Versions:
    """The versions of the curing functions, and of any `companions` that are taken with them."""

    def __init__(
        self,
        between: Between,
        transplants: Transplants,
        curing: Sequence[Function],
        companions: Sequence[Function] = (),
    ) -> None:
        self._between, self._transplants = between, transplants
        self.curing, self._companions = curing, companions
        self._file_key = cache(lambda file, texts: self._code(file, self._source(file, texts)))
        self._without_prose = cache(lambda text: fingerprint(_parse(text.encode()).code))

    @cached_property
    def paths(self) -> list[str]:
        """These are all the files of the repository that may hold the functions."""
        return sorted({path for paths in self._places.values() for path in paths})

    def key(self, texts: Texts) -> Key:
        """A change to comments, docstrings, annotations or layout makes no new version."""
        return tuple(self._file_key(file, own) for file, own in self._by_file(texts).items())

    def count_keeping(self, first: Texts, later: Iterable[Texts]) -> int:
        """Count, without parsing them, how many in a row keep the definitions to the letter."""
        donor, bad = self._donor(first), self._transplants.bad
        every = [*self.curing, *self._companions]
        passages = [
            passage.encode()
            for file, source in donor.items()
            for passage in _passages(source, [n for f, n in every if f == file], bad.get(file))
        ]
        absent = [_word(f.name).encode() for f in every if not _is_in(f, donor)]

        def outline(texts: Texts) -> object:
            whole = b"".join(b"%s\n%s\n" % (_EDGE.encode(), text) for text in texts.values())
            whole += _EDGE.encode()
            return texts.keys(), [p in whole for p in passages], [*map(whole.count, absent)]

        return len([*takewhile(partial(eq, outline(first)), map(outline, later))])

    def verdicts(self, versions: Iterable[tuple[Texts, str]]) -> Generator[bool | None, None, None]:
        """Run some labelled versions, --jobs at a time, and yield whether each passes.

        None means that it neither passes nor shows the bug.
        """

        def prepare(texts: Texts, label: str) -> tuple[Key, dict[str, str], str]:
            """Only this thread parses."""
            key, donor = self.key(texts), self._donor(texts)
            if None in key:
                self._passes[key] = None
            if key in self._passes:
                return key, {}, label
            return key, transplanted(self._taken(donor), donor, self._transplants.bad), label

        def run(version: tuple[Key, dict[str, str], str]) -> bool | None:
            key, texts, label = version
            if key not in self._passes:
                result = self._transplants.try_beside_others(texts, f"with the version of {label}")
                self._passes[key] = PASSES.get(result)
            return self._passes[key]

        return in_order(run, (prepare(*version) for version in versions), self._transplants.jobs)

    def discount(self, texts: Texts) -> None:
        """From now on, this version gives no verdict."""
        self._passes[self.key(texts)] = None

    @cached_property
    def _passes(self) -> dict[Key, bool | None]:
        """The bad release's own code and the cure have run already."""
        known: list[tuple[Sources, bool]] = [(self._transplants.bad, False)]
        known += [] if self._companions else [(self._transplants.donor_of(self.curing), True)]
        return {
            tuple(self._code(file, own.get(file)) for file in self._places): passes
            for own, passes in known
        }

    @cached_property
    def _places(self) -> Mapping[str, list[str]]:
        """Give the paths that each installed file's functions have had in the repository."""
        between = self._between
        places = {file: between.paths_ending_in(file) for file, _ in self._companions}
        for function in self.curing:
            places[function.file] = [*places.get(function.file, []), *self._homes(function)]
        return {file: list(dict.fromkeys(paths)) for file, paths in places.items()}

    def _homes(self, function: Function) -> list[str]:
        between, (file, name) = self._between, function
        # A package's folder may have any name in the repository, such as src or lib.
        paths = between.paths_ending_in(file) or between.paths_ending_in(file.split("/", 1)[-1])
        if name == MODULE:
            return paths
        paths += [
            path for place in self._moved(function) for path in between.paths_ending_in(place)
        ]
        return between.follow(paths, _word(name), lambda text: defines(_parse(text), name))

    def _moved(self, function: Function) -> list[str]:
        """If one release lacks the function in its file, find the file that gained it there."""
        (file, name), good, bad = function, self._transplants.good, self._transplants.bad
        for has, lacks in ((good, bad), (bad, good)):
            if defines(has.get(file), name) and not defines(lacks.get(file), name):
                places = [place for place in lacks if defines(lacks[place], name)]
                gained = [place for place in places if not defines(has.get(place), name)]
                return gained if len(gained) == 1 else []
        return []

    def _by_file(self, texts: Texts) -> dict[str, tuple[bytes, ...]]:
        places = self._places.items()
        return {file: tuple(texts[p] for p in paths if p in texts) for file, paths in places}

    def _source(self, file: str, texts: Sequence[bytes]) -> SourceFile | None:
        """Of an installed file's texts at a commit, take the one that then had its functions."""
        names = [function.name for function in self.curing if function.file == file]
        sources = map(_parse, texts)
        return max(sources, key=lambda source: sum(defines(source, n) for n in names), default=None)

    def _donor(self, texts: Texts) -> Sources:
        sources = {file: self._source(file, own) for file, own in self._by_file(texts).items()}
        return {file: source for file, source in sources.items() if source}

    def _taken(self, donor: Sources) -> list[Function]:
        """Leave out what neither side has, and companions that cannot be placed."""
        bad = self._transplants.bad
        fitting = [each for each in self._companions if can_transplant(each, donor, bad)]
        return [f for f in [*self.curing, *fitting] if _is_in(f, donor) or _is_in(f, bad)]

    def _code(self, file: str, source: SourceFile | None) -> str | None:
        """Identify the code that the bad release would load for a file, or None if none fits."""
        donor, bad = {file: source} if source else {}, self._transplants.bad
        taken = [function for function in self._taken(donor) if function.file == file]
        if not all(can_transplant(function, donor, bad) for function in taken):
            return None
        own = bad[file].text if file in bad else ""
        return self._without_prose(transplanted(taken, donor, bad).get(file, own))


@lru_cache(_PARSED_FILES_KEPT)
def _parse(text: bytes) -> SourceFile:
    return parse_sources({"": text})[""]


def _passages(source: SourceFile, names: list[str], host: SourceFile | None) -> list[str]:
    """Return the text of some definitions and the new ones that they use, with the lines around."""
    if MODULE in names:
        return [f"{_EDGE}\n{source.text}\n{_EDGE}"]
    new = [name for name in source if not host or name not in host]
    for name in names:  # the loop appends to this list
        used = source.names_in(name)
        names += [n for n in new if n.rpartition(".")[2] in used and n not in names]
    lines = [_EDGE, *source.text.split("\n"), _EDGE]
    filled = [number for number, line in enumerate(lines) if line.strip()]
    inside = [source.definition_at(number) in names for number in filled]
    near = {n: any(inside[max(place - 1, 0) : place + 2]) for place, n in enumerate(filled)}
    runs = (list(run) for is_near, run in groupby(filled, near.get) if is_near)
    return ["\n".join(lines[run[0] : run[-1] + 1]) for run in runs]


def _word(name: str) -> str:
    """Return a word that a definition's text must hold."""
    words: list[str] = re.findall(r"\w+", name.rpartition(".")[2])
    return max(words, key=len, default=name)


def _is_in(function: Function, sources: Sources) -> bool:
    file, name = function
    return file in sources and (name == MODULE or name in sources[file])


def defines(source: SourceFile | None, name: str) -> bool:
    """A file that a function has left often goes on importing it."""
    text = source.text_of(name) if source else ""
    return bool(text) and not text.startswith(("from ", "import "))
