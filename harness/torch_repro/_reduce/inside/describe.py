"""Describe the library's functions and classes that torch was given, so that they can be copied."""

from __future__ import annotations

import linecache
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from .kinds import function_in, origin, origin_of
from .spell import NoCode, Speller

MOST_DEFINITIONS = 100
CALLED_BY_TORCH = ("forward", "backward", "setup_context", "jvp", "vmap", "symbolic")
NOT_COPIED = ("__init__", "__new__", "__del__", "__init_subclass__", "__class_getitem__")


def words_in(code: types.CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from words_in(constant)


class Describer:
    def __init__(self, speller: Speller, note: Callable[..., None]) -> None:
        self.speller, self.known, self.note = speller, speller.known, note
        self.files: set[str] = set()

    def describe_all(self) -> None:
        """Start with the latest. Describing one may add those that it uses, which come next."""
        done: set[int] = set()
        while len(done) < MOST_DEFINITIONS and self.speller.definitions.keys() - done:
            number = max(self.speller.definitions.keys() - done)
            done.add(number)
            with suppress(Exception):  # a library's objects may raise anything
                value = self.speller.definitions[number]
                is_class = isinstance(value, type)
                found = self.of_class(value) if is_class else {"methods": [self.of_function(value)]}
                self.note({"step": number, "definition": found})

    def of_function(self, function: Any) -> dict[str, object]:
        code = function.__code__
        if code.co_filename not in self.files:
            self.files.add(code.co_filename)
            text = "".join(linecache.getlines(code.co_filename))
            self.note({"file": code.co_filename, "text": text})
        scope, words = dict(function.__globals__), set(words_in(code))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):
                scope[name] = cell.cell_contents
        used = {}
        for name, value in scope.items():
            is_module = type(value) is types.ModuleType
            if is_module and origin_of(value.__name__) == "library" and name in words:
                used.update({f"{name}.{w}": vars(value)[w] for w in words & vars(value).keys()})
            elif name in words or is_module or self.known.learnt_name(value):  # for decorators
                used[name] = value
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1]))
        return {
            "file": code.co_filename,
            "line": code.co_firstlineno,
            "name": code.co_name,
            "names": self.codes(used),
            "defaults": self.codes({**defaults, **(function.__kwdefaults__ or {})}),
        }

    def of_class(self, kind: type) -> dict[str, object]:
        """Take the members that torch may use, and those that they mention, with inherited ones."""
        own = [base for base in kind.__mro__ if origin(base) == "library"]
        others = [base for base in kind.__mro__[:-1] if base not in own]
        members = {name: value for base in own[::-1] for name, value in vars(base).items()}

        def is_hook(name: str) -> bool:
            if name.startswith("__"):
                return name not in NOT_COPIED and bool(function_in(members[name]))
            return name in CALLED_BY_TORCH or any(hasattr(base, name) for base in others)

        wanted = [name for name in members if is_hook(name) and not name.startswith("_abc")]
        methods, attributes = [], {}
        for name in wanted:  # the loop appends to this list
            function = function_in(members[name])
            if function and origin(function) == "library":
                methods.append({**self.of_function(function), "alias": name})
                mentioned = set(words_in(function.__code__)) & members.keys()
                wanted += sorted(w for w in mentioned - set(wanted) if not w.startswith("__"))
            elif not isinstance(members[name], type):
                attributes[name] = members[name]
        bases = [b for b in others if not any(b in other.__mro__[1:] for other in others)]
        names = [
            self.known.name_of(base) for base in bases if base.__module__ not in ("abc", "typing")
        ]
        return {
            "bases": list(filter(None, names)),
            "methods": methods,
            "attributes": self.codes(attributes),
        }

    def codes(self, values: dict[str, object]) -> dict[str, str]:
        found = {}
        for name, value in values.items():
            with suppress(NoCode):
                found[name] = self.speller.code(value)
        return found
