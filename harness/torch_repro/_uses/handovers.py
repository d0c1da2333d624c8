"""Find the values that other code hands to a parameter, or stores under a key or an attribute."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from torch_repro._script.syntax import Function
from torch_repro._uses.model import END, Binding, Scope, Site
from torch_repro._uses.names import Instance, Names

T = TypeVar("T")


class Handovers:
    def __init__(self, names: Names) -> None:
        self._names = names

    def to_parameter(self, function: Scope, name: str) -> Iterator[Binding]:
        """Yield its default, and the argument of each call."""
        if not (isinstance(function.node, Function) and function.outside):
            return
        if default := _defaults(function.node.args).get(name):
            yield Binding(default, function.outside, END, END)
        for site, call in self._calls.get(function, []):
            keywords = {keyword.arg or "": keyword.value for keyword in call.keywords}
            if argument := by_parameter(function.node, call.args, keywords).get(name):
                yield Binding(argument, site.place, END, END)

    def stored_as(self, key: str) -> list[Binding]:
        """List what any object gets as this item or attribute, apart from a class's own fields."""
        return self._stored.get(key, [])

    @cached_property
    def _calls(self) -> dict[Scope, list[tuple[Site, ast.Call]]]:
        found = defaultdict(list)
        for module in list(self._names.project.modules.values()):
            for site in module.sites:
                with suppress(RecursionError):
                    if site.call and (callee := self._callee(site.call, site.place.scope)):
                        found[callee].append((site, site.call))
        return found

    def _callee(self, call: ast.Call, scope: Scope) -> Scope | None:
        callee = self._names.thing(call.func, scope)
        if isinstance(callee, Scope) and isinstance(callee.node, ast.ClassDef):
            callee = self._names.agreed(self._names.member(Instance(callee), "__init__"))
        return callee if isinstance(callee, Scope) else None

    @cached_property
    def _stored(self) -> dict[str, list[Binding]]:
        found = defaultdict(list)
        for module in self._names.project.modules.values():
            for target, value, place, at in module.stores:
                match target:
                    case ast.Attribute(ast.Name("self")):
                        pass
                    case ast.Attribute(_, key) | ast.Subscript(_, ast.Constant(str(key))):
                        found[key].append(Binding(value, place, at, END))
        return found


def by_parameter(
    function: Function, arguments: Sequence[T], keywords: Mapping[str, T]
) -> dict[str, T]:
    """Match a call's arguments with a function's parameters."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    names = [each.arg for each in parameters if each.arg not in ("self", "cls")]
    return dict(zip(names, arguments, strict=False)) | dict(keywords)


def _defaults(signature: ast.arguments) -> dict[str, ast.expr | None]:
    parameters = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
    defaults = [*signature.defaults, *signature.kw_defaults]
    last_first = zip(reversed(parameters), reversed(defaults), strict=False)
    return {parameter.arg: default for parameter, default in last_first}
