"""Decide whether a use is protected: by its own guards, by those of all its callers, or a patch."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from torch_repro._script.syntax import Definition
from torch_repro._uses.attempts import handles
from torch_repro._uses.conditions import Conditions
from torch_repro._uses.model import Imported, Module, Place, Scope, Site, end
from torch_repro._uses.patches import Patches
from torch_repro._uses.sites import Use
from torch_repro._uses.values import HIDDEN, Value

_CATCH_ALLS = {"Exception", "BaseException"}
_SET_UPS = ("setUp", "setUpClass", "setup_class", "setup_method")

_Entry = tuple[Scope, frozenset[str]]
"""A scope, and the errors that would come out of it."""


class Guards:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._names = conditions.names
        self._modules = list(self._names.project.modules.values())
        self._patches = Patches(conditions)
        self._entered: dict[_Entry, bool] = {}

    def protect(self, use: Use, errors: Collection[str]) -> bool:
        """Tell whether a use cannot end the program with one of these errors."""
        place = use.site.place
        try:
            if not self._lets_through(place, errors) or self._patches.supply(use):
                return True
            rising = frozenset(errors)
            for scope in _runner_of(place).and_outer():
                is_unused = self._is_replaced(scope) or self._skips_its_tests(scope)
                if is_unused or not self._is_entered((scope, rising)):
                    return True
                if scope.is_function:  # its errors come out where it is called, not defined
                    rising = frozenset()
            return False
        except RecursionError:  # the guards are too involved to be sure about
            return True

    def _lets_through(
        self, place: Place, errors: Collection[str], ignored: Collection[str] = ()
    ) -> bool:
        attempt = place.attempt
        while attempt:
            if any(handles(attempt.handled.difference(ignored), error) for error in errors):
                return False
            attempt = attempt.outer
        return self._conditions.is_reached(place)

    def _is_replaced(self, scope: Scope) -> bool:
        """Tell whether a definition is only a default, whose name this release binds again."""
        if not (scope.outside and isinstance(scope.node, Definition)):
            return False
        name, owner = scope.node.name, scope.outside.scope
        bindings = owner.bindings.get(name, [])
        later = [b.place for b in bindings if b.at > end(scope.node)]
        later = [place for place in later if place is not scope.outside]
        if isinstance(owner.node, ast.ClassDef):
            later += self._places_that_set(owner, owner.node.name, name)
        reached = [self._conditions.reaches(place) for place in later]
        return HIDDEN in reached or Value(True, True) in reached

    def _places_that_set(self, owner: Scope, class_name: str, member: str) -> list[Place]:
        """List the branches that name a class, and assign to a member or spell it in a string."""
        module = owner.module
        stores = (s.place for s in module.stores if getattr(s.target, "attr", "") == member)
        places = {*stores, *module.strings.get(member, [])} - {owner.outside}
        return [place for place in self._mentions.get(class_name, []) if place in places]

    def _skips_its_tests(self, scope: Scope) -> bool:
        """Tell whether a scope is a class whose set-up does not get to its end."""
        set_ups = (b.value for name in _SET_UPS for b in scope.bindings.get(name, []))
        ends = (each.end for each in set_ups if isinstance(each, Scope) and not each.returns)
        return any(place and not self._conditions.is_reached(place) for place in ends)

    def _is_entered(self, entry: _Entry) -> bool:
        """Search back from a function, class or module, for a way into it that has no guard."""
        leads_to: dict[_Entry, _Entry | None] = {entry: None}
        pending = [entry]
        met_a_guard = False
        while pending:
            current = pending.pop()
            known = self._entered.get(current)
            if known or (known is None and self._is_a_start(current[0])):
                on_the_way: _Entry | None = current
                while on_the_way:
                    self._entered[on_the_way] = True
                    on_the_way = leads_to[on_the_way]
                return True
            earlier, has_guard = self._step_back(*current) if known is None else ([], True)
            met_a_guard |= has_guard
            new = dict.fromkeys((found for found in earlier if found not in leads_to), current)
            leads_to |= new
            pending += new
        # The project's own functions and modules may only name each other, and still be used.
        is_entered = entry[0].module.is_own and not met_a_guard
        self._entered |= dict.fromkeys(leads_to, is_entered)
        return is_entered

    def _step_back(self, scope: Scope, errors: frozenset[str]) -> tuple[list[_Entry], bool]:
        """Return what leads into a scope without a guard, and whether any way has one."""
        ways = self._ways_into(scope)
        if scope.outside and not ways:
            outer = scope.outside.scope, frozenset() if scope.is_function else errors
            return [outer] if _runs_unnamed(scope) else [], False
        if _is_a_whole_package(scope):
            errors = frozenset()  # one script's `try: import package` says little
        # `except Exception` around a call mostly reports errors, and is no fallback.
        ignored = _CATCH_ALLS if scope.node else ()
        open_ways = [way for way in ways if self._lets_through(way, errors, ignored)]
        return [(_runner_of(way), errors) for way in open_ways], len(open_ways) < len(ways)

    def _is_a_start(self, scope: Scope) -> bool:
        """Tell whether a scope is a module that the user runs, or that nothing here imports."""
        module = scope.module
        is_run = module.is_own and "__main__" in module.strings
        return not scope.node and (is_run or module not in self._importers)

    def _ways_into(self, scope: Scope) -> list[Place]:
        if not scope.node:
            return self._importers.get(scope.module, [])
        if not isinstance(scope.node, Definition) or scope.node.name.startswith("__"):
            return []
        # Only the name is compared, so this finds too many ways, and none too few.
        places = self._mentions.get(scope.node.name, [])
        return [place for place in places if scope not in place.scope.and_outer()]

    @cached_property
    def _importers(self) -> dict[Module, list[Place]]:
        found = defaultdict(list)
        for site in self._sites():
            if isinstance(site.what, Imported):
                importer = site.place.scope.module
                for module in self._names.project.run_by(site.what, importer):
                    *folder, name = module.path.parts
                    is_inside = [*importer.path.parts[: len(folder)]] == folder
                    if not (name == "__init__.py" and is_inside):
                        found[module].append(site.place)
        return found

    @cached_property
    def _mentions(self) -> dict[str, list[Place]]:
        found = defaultdict(list)
        for site in self._sites():
            node = site.what
            while isinstance(node, ast.Attribute):
                found[node.attr].append(site.place)
                node = node.value
            if isinstance(node, ast.Name):
                found[node.id].append(site.place)
        return found

    def _sites(self) -> Iterator[Site]:
        return (site for module in self._modules for site in module.sites)


def _runner_of(place: Place) -> Scope:
    """Return the function or module that runs a place. A class's body runs where it is defined."""
    return next(scope for scope in place.scope.and_outer() if scope.is_function or not scope.node)


def _is_a_whole_package(scope: Scope) -> bool:
    module = scope.module
    is_package = module.is_own and not scope.node and module.path.name == "__init__.py"
    return is_package and not (module.path.parent.parent / "__init__.py").exists()


def _runs_unnamed(scope: Scope) -> bool:
    """Tell whether a scope that no code names runs anyway. A dependency has many that never do."""
    assert scope.outside
    if scope.module.is_own or not isinstance(scope.node, Definition):
        return True
    return isinstance(scope.outside.scope.node, ast.ClassDef) or bool(scope.node.decorator_list)
