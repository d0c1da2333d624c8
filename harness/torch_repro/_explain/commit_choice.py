"""Choose the definitions that a release must take from a commit. This module runs nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache

from torch_repro._explain.commit_versions import defines
from torch_repro._explain.definitions import is_statement, owner_of
from torch_repro._explain.source_file import SourceFile, Sources
from torch_repro._explain.suspects import Function
from torch_repro._explain.transplants import transplanted


class Choice:
    """Taking all that differs would break the import, since much of it needs its own C++."""

    def __init__(self, host: Sources, other: Sources, parse: Callable[[str], SourceFile]) -> None:
        """`host` and `other` are the two releases."""
        self._host, self._other, self._parse = host, other, parse
        self._differences = cache(_differences)

    def take(
        self, own: Sources, used: Collection[Function]
    ) -> tuple[set[Function], dict[str, str]]:
        """Return what is taken from a commit's `own` files, and the host's files with that."""
        host = self._host
        differing = [
            Function(file, name)
            for file in sorted(own.keys() & host.keys())
            for name in self._differences(own[file], host[file])
            if host[file].can_take(name, own[file])
        ]
        taken: set[Function] = set()
        texts: dict[str, str] = {}

        def is_loaded(file: str, name: str) -> bool:
            return file in texts and name in self._parse(texts[file])

        while True:
            wanted = self._wanted(set(differing) - taken, own, {*used, *taken})
            # A new name comes along with the code in its file that uses it, and in a better place.
            new = {function for function in wanted if self._is_new(*function)}
            if not (more := wanted - new or {f for f in new if not is_loaded(*f)}):
                return taken, texts
            taken |= more
            texts = transplanted([f for f in differing if f in taken], own, host)

    def _wanted(
        self, differing: Iterable[Function], own: Sources, used: Collection[Function]
    ) -> set[Function]:
        """Choose what was used, and what no trace can show while the host's code is loaded."""
        host = self._host
        mentioned: dict[str, set[str]] = defaultdict(set)
        on_import: dict[str, set[str]] = defaultdict(set)
        for file, name in used:
            if name in own.get(file, ()):
                mentioned[file] |= (words := own[file].names_in(name))
                on_import[file] |= words if own[file].is_variable(name) else set()
        anywhere = set().union(*mentioned.values())
        from_afar = {w for f, words in mentioned.items() for w in words if not defines(own[f], w)}

        def is_mentioned(file: str, name: str) -> bool:
            words = set(name.rpartition(".")[2].split(", "))
            if self._is_new(file, name):
                is_exported = file.endswith("__init__.py") and own[file].is_variable(name)
                return (is_exported or defines(own[file], name)) and bool(words & from_afar)
            if name not in host[file]:  # it may override what ran
                return bool(words & anywhere)
            if not defines(host[file], name):  # no trace shows a call that goes through an import
                return bool(words & mentioned[file] or words & from_afar)
            return bool(words & (mentioned if host[file].is_variable(name) else on_import)[file])

        return {f for f in differing if f in used or is_mentioned(*f) or self._changed_back(*f)}

    def _changed_back(self, file: str, name: str) -> bool:
        """Tell whether the two releases agree on a definition that differs at the commit."""
        if file not in self._other or self._is_new(file, name):
            return False
        return name not in self._differences(self._other[file], self._host[file])

    def _is_new(self, file: str, name: str) -> bool:
        """Tell whether it is a name that the host's module lacks."""
        return name not in self._host[file] and not owner_of(name) and not is_statement(name)


def _differences(first: SourceFile, second: SourceFile) -> list[str]:
    names = () if first is second else dict.fromkeys([*first, *second])
    return [name for name in names if first.differs_from(second, name)]
