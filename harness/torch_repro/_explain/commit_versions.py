"""Run the bad release with the code that some functions had at a commit."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache

from torch_repro._common.files import fingerprint
from torch_repro._explain.source_file import MODULE, SourceFile, Sources
from torch_repro._explain.suspects import Function, Result, parse_sources
from torch_repro._explain.transplants import Transplants, can_transplant, transplanted
from torch_repro._history.between import Between, Texts

Key = tuple[str | None, ...]
"""Two versions have the same key if the bad release would run the same code with each."""

_PASSES = {Result.CURES: True, Result.STILL_FAILS: False}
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
        self._curing, self._companions = curing, companions
        self._file_key = cache(lambda file, texts: self._code(file, self._source(file, texts)))
        self._without_prose = cache(lambda text: fingerprint(_parse(text.encode()).code))
        self._good = transplants.donor_of(curing)
        self._passes: dict[Key, bool | None] = {}

    @cached_property
    def paths(self) -> list[str]:
        """These are all the files of the repository that may hold the functions."""
        return sorted({path for paths in self._places.values() for path in paths})

    def key(self, texts: Texts) -> Key:
        """A change to comments, docstrings, annotations or layout makes no new version."""
        return tuple(self._file_key(file, own) for file, own in self._by_file(texts).items())

    def passes(self, texts: Texts, label: str) -> bool | None:
        """Run a version once. None means that it neither passes nor shows the bug."""
        if (key := self.key(texts)) not in self._passes:
            donor = self._donor(texts)
            result = self._transplants.try_version(self._taken(donor), donor, label, at_least=1)
            self._passes[key] = _PASSES.get(result)
        return self._passes[key]

    def confirm_pass(self, texts: Texts, label: str) -> bool:
        """Hold a pass to the standard of a cure. If it falls short, it stops counting as one."""
        donor, good = self._donor(texts), self._good
        is_steady = self._transplants.try_version(self._taken(donor), donor, label) is Result.CURES
        # The path shows nothing if even the good release's own code, which is a cure, leaves it.
        if is_steady and (donor is good or self._keeps_path(donor) or not self._keeps_path(good)):
            return True
        self._passes[self.key(texts)] = None
        return False

    def _keeps_path(self, donor: Sources) -> bool:
        texts = transplanted(self._taken(donor), donor, self._transplants.bad)
        return self._transplants.keeps_to_the_path(texts)

    @cached_property
    def _places(self) -> Mapping[str, list[str]]:
        """Give the paths that each installed file's functions have had in the repository."""
        between = self._between
        places = {file: between.paths_ending_in(file) for file, _ in self._companions}
        for function in self._curing:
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
        word = max(re.findall(r"\w+", name.rpartition(".")[2]) or [name], key=len)
        return between.follow(paths, word, lambda text: _defines(_parse(text), name))

    def _moved(self, function: Function) -> list[str]:
        """If one release lacks the function in its file, find the file that gained it there."""
        (file, name), good, bad = function, self._transplants.good, self._transplants.bad
        for has, lacks in ((good, bad), (bad, good)):
            if _defines(has.get(file), name) and not _defines(lacks.get(file), name):
                places = [place for place in lacks if _defines(lacks[place], name)]
                gained = [place for place in places if not _defines(has.get(place), name)]
                return gained if len(gained) == 1 else []
        return []

    def _by_file(self, texts: Texts) -> dict[str, tuple[bytes, ...]]:
        places = self._places.items()
        return {file: tuple(texts[p] for p in paths if p in texts) for file, paths in places}

    def _source(self, file: str, texts: Sequence[bytes]) -> SourceFile | None:
        """Of an installed file's texts at a commit, take the one that then had its functions."""
        names = [function.name for function in self._curing if function.file == file]
        sources = map(_parse, texts)
        return max(
            sources, key=lambda source: sum(_defines(source, n) for n in names), default=None
        )

    def _donor(self, texts: Texts) -> Sources:
        """A release stands in for a version with the same code, since its runs are stored."""
        if own := self._releases.get(self.key(texts)):
            return own
        sources = {file: self._source(file, own) for file, own in self._by_file(texts).items()}
        return {file: source for file, source in sources.items() if source}

    @cached_property
    def _releases(self) -> dict[Key, Sources]:
        both = self._good, self._transplants.bad
        return {
            tuple(self._code(file, own.get(file)) for file in self._places): own for own in both
        }

    def _taken(self, donor: Sources) -> list[Function]:
        """Leave out what neither side has, and companions that cannot be placed."""
        bad = self._transplants.bad
        fitting = [each for each in self._companions if can_transplant(each, donor, bad)]
        return [f for f in [*self._curing, *fitting] if _is_in(f, donor) or _is_in(f, bad)]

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


def _is_in(function: Function, sources: Sources) -> bool:
    file, name = function
    return file in sources and (name == MODULE or name in sources[file])


def _defines(source: SourceFile | None, name: str) -> bool:
    """A file that a function has left often goes on importing it."""
    text = source.text_of(name) if source else ""
    return bool(text) and not text.startswith(("from ", "import "))
