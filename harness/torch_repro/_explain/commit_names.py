"""Follow names through variables and imports. Those are bound on import, so no trace shows it."""

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from torch_repro._explain.source_file import MODULE, SourceFile, Sources
from torch_repro._explain.suspects import Function
from torch_repro._script import syntax

_LONGEST_CHAIN = 8
"""Modules that import each other could lengthen a dotted name without end."""


class _Mention(NamedTuple):
    """It is a.b.c, to be looked up in a file."""

    file: str
    chain: tuple[str, ...]


def bindings_behind(
    definitions: Collection[Function], read: Callable[[set[str]], Sources]
) -> set[Function]:
    """Return the variables and imports from which these definitions get what they mention.

    A module stands for its `import *`. Files are read a round at a time, since each may be a fetch.
    """
    found: set[Function] = set()
    seen: set[_Mention] = set()
    sources = read({file for file, _ in definitions})
    present = (f for f in definitions if f.name in sources.get(f.file, ()))
    pending = {mention for f in present for mention in _mentions_in(f, sources[f.file])}
    while pending:
        seen |= pending
        sources, further = read({mention.file for mention in pending}), set[_Mention]()
        for mention in (each for each in pending if each.file in sources):
            for binding, mentions in _look_up(mention, sources[mention.file]):
                found.add(binding)
                further.update(mentions)
        pending = further - seen
    return found


def _look_up(
    mention: _Mention, source: SourceFile
) -> Iterator[tuple[Function, Iterable[_Mention]]]:
    """Yield each binding of the first name, with what must be looked up next."""
    file, (first, *attributes) = mention
    for name in source.definitions_of(first):
        binding = Function(file, name)
        for node in source.imports_of(name):
            yield binding, _within(_dotted(file, node), attributes)
        if source.is_variable(name):
            yield binding, _mentions_in(binding, source)
    for node in source.star_imports if first not in source else ():
        yield Function(file, MODULE), _within(_dotted(file, node), [first, *attributes])


def _mentions_in(definition: Function, source: SourceFile) -> Iterator[_Mention]:
    return (_Mention(definition.file, chain) for chain in source.chains_in(definition.name))


def _within(imported: list[str], attributes: list[str]) -> Iterator[_Mention]:
    """Any start of a dotted name may be the module, and the rest what it defines."""
    parts = imported + attributes
    for cut in range(max(len(imported) - 1, 1), len(parts)):
        chain = tuple(parts[cut : cut + _LONGEST_CHAIN])
        yield from (_Mention(file, chain) for file in _files_of(parts[:cut]))


def is_bound_alike(used: set[Function], own: Sources, host: Sources) -> bool:
    """An `if` around a definition and an `import *` cannot be transplanted, so they must agree."""
    shared = own.keys() & host.keys()
    for file, name in used:
        is_in_both = file in shared and name in own[file] and name in host[file]
        if is_in_both and own[file].conditions_of(name) != host[file].conditions_of(name):
            return False
    differing = (_starred(file, own[file]) ^ _starred(file, host[file]) for file in shared)
    return {file for file, _ in used}.isdisjoint(set().union(*differing))


def _starred(file: str, source: SourceFile) -> set[str]:
    return {each for node in source.star_imports for each in _files_of(_dotted(file, node))}


def _dotted(file: str, node: syntax.Import) -> list[str]:
    """Return the full name of what an import of one name binds, or of the module of a `*`."""
    alias = node.names[0]
    if isinstance(node, ast.Import):
        return alias.name.split(".")[: None if alias.asname else 1]
    package = file.split("/")[: -node.level] if node.level else []
    parts = [*package, *(node.module or "").split("."), alias.name]
    return [part for part in parts if part not in ("", "*")]


def _files_of(module: list[str]) -> Iterator[str]:
    return ("/".join(module) + ending for ending in (".py", "/__init__.py"))
