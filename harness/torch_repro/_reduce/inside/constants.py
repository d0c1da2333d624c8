"""Decide which strings and numbers a script may show. Any other may be the user's data."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


class Constants:
    """A string is public if code spells it. With data, a number must be spelt too."""

    def __init__(self, has_data: bool) -> None:
        self.has_data = has_data
        self.spelt: set[object] = {0, 1, "", "cpu", "cuda"}
        self._unused: dict[str, set[object]] = {}  # by the name of a library's file
        self._made_up: dict[object, str] = {}

    def add_library_file(self, name: str, spelt: Iterable[object]) -> None:
        """With data, a file counts only once it makes a step, since a library spells so much."""
        (self._unused.setdefault(name, set()) if self.has_data else self.spelt).update(spelt)

    def reach(self, site: str) -> None:
        self.spelt.update(self._unused.pop(site.rsplit(":", 2)[0], ()))

    def is_public(self, value: Any) -> bool:
        if type(value) is str:
            return value in self.spelt or self.spelt.issuperset(value.split("."))
        if type(value) is bytes:
            return value in self.spelt
        return not self.has_data or abs(value) in self.spelt or not math.isfinite(abs(value))

    def code(self, value: Any) -> str:
        if not self.is_public(value):
            return self.made_up(value)
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        return ascii(value)

    def made_up(self, value: Any) -> str:
        """Equal strings get the same stand-in, so that a key still finds its item."""
        if type(value) is str:
            return self._made_up.setdefault(value, f"'text{len(self._made_up) or ''}'")
        return "b'1'" if type(value) is bytes else repr(type(value)(1))


def is_literal(node: ast.AST) -> bool:
    return type(node).__name__ in ("Constant", "Num", "Str", "Bytes", "NameConstant")


def spelt_in(tree: ast.AST, may_hold_data: bool) -> Iterator[object]:
    """Yield the names and constants of some code, and the repr of each list of constants.

    In a file that may hold data, the only constants that count are single arguments and defaults.
    """
    for node in ast.walk(tree):
        if not is_literal(node):
            yield from (name for name in vars(node).values() if type(name) is str)
        if not may_hold_data or isinstance(node, (ast.Call, ast.arguments, ast.keyword)):
            yield from map(ast.literal_eval, filter(is_literal, ast.iter_child_nodes(node)))
        if not may_hold_data and isinstance(node, (ast.List, ast.Tuple)):
            with suppress(ValueError, TypeError):
                yield repr(ast.literal_eval(node))
