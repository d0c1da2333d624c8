"""Run the bad release with the code that some functions had at a commit."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache, cached_property

from torch_repro._explain.source_file import MODULE, SourceFile
from torch_repro._explain.suspects import Function, Result, Sources, parse_sources
from torch_repro._explain.transplants import Transplants, can_transplant, transplanted
from torch_repro._history.between import Between, Texts

_PASSES = {Result.CURES: True, Result.STILL_FAILS: False}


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
        self._parse = cache(_parse)
        self._loaded = cache(self._load)
        self._code = cache(lambda text: self._parse(text.encode()).code)
        self._passes: dict[Hashable, bool | None] = {}
        # The releases' own versions have run already, so their stored outcomes can be used.
        self._donors = {self._key(own): own for own in (transplants.good, transplants.bad)}

    @cached_property
    def paths(self) -> list[str]:
        """These are all the files of the repository that may hold the functions."""
        return sorted({path for paths in self._places.values() for path in paths})

    def differ(self, before: Texts, after: Texts) -> bool:
        """A change to comments, docstrings, annotations or layout makes no new version."""
        return self._key(self._donor(before)) != self._key(self._donor(after))

    def passes(self, texts: Texts, label: str) -> bool | None:
        """Run a version once. None means that it neither passes nor shows the bug."""
        key = self._key(self._donor(texts))
        if key not in self._passes:
            donor = self._donors.setdefault(key, self._donor(texts))
            result = self._transplants.try_version(self._taken(donor), donor, label, at_least=1)
            self._passes[key] = _PASSES.get(result)
        return self._passes[key]

    def confirm_pass(self, texts: Texts, label: str) -> bool:
        """Hold a pass to the standard of a cure. If it falls short, it stops counting as one."""
        transplants, key = self._transplants, self._key(self._donor(texts))
        donor, good = self._donors[key], transplants.good
        is_steady = transplants.try_version(self._taken(donor), donor, label) is Result.CURES
        # The path shows nothing if even the good release's own code, which is a cure, leaves it.
        if is_steady and (donor is good or self._keeps_path(donor) or not self._keeps_path(good)):
            return True
        self._passes[key] = None
        return False

    def _keeps_path(self, donor: Sources) -> bool:
        texts = transplanted(self._taken(donor), donor, self._transplants.bad)
        return self._transplants.keeps_to_the_path(texts)

    @cached_property
    def _places(self) -> Mapping[str, list[str]]:
        """Give the paths that each installed file has had in the repository."""
        between = self._between
        places = {file: between.paths_ending_in(file) for file, _ in self._companions}
        for file, name in self._curing:
            # A package's folder may have any name in the repository, such as src or lib.
            paths = between.paths_ending_in(file) or between.paths_ending_in(file.split("/", 1)[-1])
            paths += [
                p for other in self._moved_to(file, name) for p in between.paths_ending_in(other)
            ]
            places[file] = list(dict.fromkeys(places.get(file, []) + self._followed(name, paths)))
        return places

    def _moved_to(self, file: str, name: str) -> list[str]:
        """If a release's file lacks the function, list the files in which only that one has it."""
        good, bad = self._transplants.good, self._transplants.bad
        return [
            place
            for own, other in ((good, bad), (bad, good))
            for place in own
            if name in own[place] and not _is_in(Function(place, name), other)
            if not _is_in(Function(file, name), own)
        ]

    def _followed(self, name: str, paths: list[str]) -> list[str]:
        if name == MODULE:
            return paths
        return self._between.follow(paths, lambda text: name in self._parse(text))

    def _donor(self, texts: Texts) -> Sources:
        """Give each installed file its text at a commit, from wherever its function then was."""
        donor = {}
        for file, paths in self._places.items():
            names = [function.name for function in self._curing if function.file == file]
            sources = [self._parse(texts[path]) for path in paths if path in texts]
            if sources:
                donor[file] = max(sources, key=lambda source: sum(n in source for n in names))
        return donor

    def _taken(self, donor: Sources) -> list[Function]:
        """Leave out what neither side has, and companions that cannot be placed."""
        bad = self._transplants.bad
        fitting = [
            function for function in self._companions if can_transplant(function, donor, bad)
        ]
        return [f for f in [*self._curing, *fitting] if _is_in(f, donor) or _is_in(f, bad)]

    def _key(self, donor: Sources) -> Hashable:
        """Two versions are the same if the bad release would run the same code with each."""
        taken, files = (
            self._taken(donor),
            sorted({f.file for f in [*self._curing, *self._companions]}),
        )
        return tuple(
            self._loaded(file, tuple(f for f in taken if f.file == file), donor.get(file))
            for file in files
        )

    def _load(self, file: str, taken: Sequence[Function], source: SourceFile | None) -> str | None:
        donor, bad = {file: source} if source else {}, self._transplants.bad
        if not all(can_transplant(function, donor, bad) for function in taken):
            return None
        own = bad[file].text if file in bad else ""
        return self._code(transplanted(taken, donor, bad).get(file, own))


def _parse(text: bytes) -> SourceFile:
    return parse_sources({"": text})[""]


def _is_in(function: Function, sources: Sources) -> bool:
    file, name = function
    return file in sources and (name == MODULE or name in sources[file])
