"""Find the names of torch that a project supplies or replaces itself."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from torch_repro._script.syntax import dotted_name
from torch_repro._uses.conditions import Conditions
from torch_repro._uses.model import Module, Position, Scope
from torch_repro._uses.names import Foreign, Torch
from torch_repro._uses.sites import Use

_SYS_MODULES = Foreign("sys.modules")
_MOCKS = (".patch", ".patch.object", ".patch.dict", ".setattr", ".setitem")


class _Patch(NamedTuple):
    owner: ast.expr | None  # it is None if the key is a whole dotted name
    key: ast.expr
    scope: Scope
    at: Position
    is_mock: bool = False  # it is undone after a test, so it does not help other modules


class Patches:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._names = conditions.names

    def supply(self, use: Use) -> bool:
        parts = [*use.name.split("."), *["__init__"] * use.is_called]
        names = [".".join(parts[:count]) for count in range(2, len(parts) + 1)]
        if use.is_bound and not use.name.endswith(".__init__"):
            names.append(f".{use.name.removeprefix(use.given + '.').partition('.')[0]}")
        scope, at = use.site.place.scope, use.site.at
        patches = (patch for name in names for patch in self._by_name.get(name, []))
        in_reach = (p for p in patches if not p.is_mock or p.scope.module is scope.module)
        # To wrap a function, code reads it before it assigns to it.
        return any(patch.scope is not scope or patch.at <= at for patch in in_reach)

    @cached_property
    def _by_name(self) -> dict[str, list[_Patch]]:
        """The key ".name" stands for that attribute of any instance."""
        found = defaultdict(list)
        for module in list(self._names.project.modules.values()):
            for patch in self._patches_in(module):
                for prefix in self._prefixes(patch):
                    for key in self._keys(patch):
                        found[prefix + key].append(patch)
        return found

    def _patches_in(self, module: Module) -> Iterator[_Patch]:
        for target, _, place, at in module.stores:
            match target:
                case ast.Attribute(owner, member):
                    yield _Patch(owner, ast.Constant(member), place.scope, at)
                case ast.Subscript(ast.Attribute(owner, "__dict__"), key):
                    yield _Patch(owner, key, place.scope, at)
                case ast.Subscript(owner, key) if self._is_sys_modules(owner, place.scope):
                    yield _Patch(None, key, place.scope, at)
        for site in module.sites:
            scope, at = site.place.scope, site.at
            is_mock = bool(site.call and f".{dotted_name(site.call.func)}".endswith(_MOCKS))
            match site.call:
                case ast.Call(ast.Attribute(owner, "setdefault" | "update"), [key, *_]):
                    if self._is_sys_modules(owner, scope):
                        yield _Patch(None, key, scope, at)
                case ast.Call(ast.Name("setattr"), [owner, key, _]):
                    yield _Patch(owner, key, scope, at)
                case ast.Call(args=[ast.Constant() as name, *_]) if is_mock:
                    yield _Patch(None, name, scope, at, is_mock)
                case ast.Call(args=[owner, key, *_]) if is_mock:
                    is_module = self._is_sys_modules(owner, scope)
                    yield _Patch(None if is_module else owner, key, scope, at, is_mock)

    def _is_sys_modules(self, node: ast.expr, scope: Scope) -> bool:
        return self._names.thing(node, scope) == _SYS_MODULES

    def _prefixes(self, patch: _Patch) -> list[str]:
        if not patch.owner:
            return [""]
        thing = self._names.thing(patch.owner, patch.scope)
        if isinstance(thing, Torch) and not thing.is_instance:
            is_inherited = self._names.kind(thing.name) == "class"
            return [f"{thing.name}.", *["."] * is_inherited]
        bases = [thing]
        if isinstance(thing, Scope) and isinstance(thing.node, ast.ClassDef):
            bases = self._names.lineage(thing)
        return ["."] if any(isinstance(base, Torch | None) for base in bases) else []

    def _keys(self, patch: _Patch) -> list[str]:
        """A computed key may be any name that its module spells in a string, or defines."""
        key = self._conditions.value(patch.key, patch.scope).known
        if isinstance(key, str):
            return [key]
        if patch.owner and not self._names.thing(patch.owner, patch.scope):
            return []  # any attribute of any object would be too much
        module = patch.scope.module
        return [*module.strings, *module.scope.bindings]
