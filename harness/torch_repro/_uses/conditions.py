"""Work out whether a place is reached on a release, by evaluating the tests that lead to it."""

import ast
import re
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial

from packaging.version import Version

from torch_repro._script.syntax import Function, called_name, dotted_name
from torch_repro._uses import values
from torch_repro._uses.attempts import Attempts
from torch_repro._uses.checks import ASKS_FOR_ANY_RELEASE, SPEAKS_OF_A_RELEASE, Checks
from torch_repro._uses.handovers import Handovers, by_parameter
from torch_repro._uses.model import (
    Binding,
    Decorated,
    Either,
    Guard,
    Imported,
    Module,
    Parameter,
    Place,
    Scope,
    Test,
    Tried,
    end,
    start,
)
from torch_repro._uses.names import Foreign, Instance, Meaning, Names, Thing, Torch
from torch_repro._uses.values import FREE, HIDDEN, UNKNOWN, Value, all_of, apply, unknown

_ALWAYS = Value(True, False)
_NOT_ON_THIS_RELEASE = Value(False, True)
_DEEPEST_CALL = 3
_LONGEST_CHECK = 30  # lines
_SPEAKS_OF_SKIPPING = re.compile("skip|requir|version|only|need", re.IGNORECASE)
_CONSTANTS = {
    "sys.version_info": Value(Version(f"3.{sys.version_info.minor}.0"), True),
    "typing.TYPE_CHECKING": Value(False, True),
    "unittest.expectedFailure": Value(False, True),
    "six.PY2": Value(False, True),
    "six.PY3": Value(True, True),
}


class Conditions:
    def __init__(self, names: Names, release: Version | None) -> None:
        self.names = names
        self.checks = Checks(names, release)
        self.attempts = Attempts(names, release)
        self.handovers = Handovers(names)
        self._frame = _Frame(self)

    def is_reached(self, place: Place) -> bool:
        return values.is_open(self.reaches(place))

    def reaches(self, place: Place) -> Value:
        return self._frame.reaches(place)

    def value(self, node: ast.expr, scope: Scope) -> Value:
        return self._frame.value(node, scope)


class _Frame:
    """A frame evaluates code. An inner one evaluates one scope, with values for its variables."""

    def __init__(
        self,
        conditions: Conditions,
        caller: "_Frame | None" = None,
        scope: Scope | None = None,
        given: Mapping[str, Value] = {},
    ) -> None:
        self._conditions = conditions
        self._names = conditions.names
        self._checks = conditions.checks
        self._handovers = conditions.handovers
        self._top: _Frame = caller._top if caller else self
        self._depth: int = caller._depth + 1 if caller else 0
        self._scope = scope
        self._given = given
        self._known: dict[Hashable, Value] = {}

    def reaches(self, place: Place) -> Value:
        pending = []
        outer: Place | None = place
        while outer and outer not in self._known:
            pending.append(outer)
            outer = outer.parent
        result = self._known[outer] if outer else _ALWAYS
        for inner in reversed(pending):
            self._known[inner] = result  # in case a test depends on what it guards
            if inner.guard and values.is_open(result):
                passes = self._passes(inner.guard)
                result = all_of([result, passes if passes.by_release else FREE])
            self._known[inner] = result
        return result

    def _passes(self, guard: Guard) -> Value:
        match guard:
            case Test(ast.Constant(constant), is_true):
                return Value(bool(constant) == is_true, True)
            case Test(test, is_true, place, else_fails):
                value = self.value(test, place.scope)
                if else_fails and value == HIDDEN:
                    return FREE  # the code after it does not work on either outcome
                return value if is_true else values.negated(value)
            case Decorated(decorator, place, is_test):
                value = self.value(decorator, place.scope)
                if isinstance(value.known, Scope):
                    value = self._run(value.known, [], {})
                # Elsewhere, one that depends on the release mostly wraps, as `no_grad` does.
                name = called_name(decorator) or dotted_name(decorator)
                may_skip = is_test or _SPEAKS_OF_SKIPPING.search(name)
                is_a_mark = isinstance(value.known, bool) or (value == HIDDEN and may_skip)
                return value if is_a_mark else FREE
            case Tried(attempt, has_failed, by):
                fails = self._conditions.attempts.fails(attempt, by)
                return fails if has_failed else values.negated(fails)
            case Either(ends):
                return values.any_of([self.reaches(place) for place in ends])

    def value(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.Constant(constant):
                return Value(constant, False)
            case ast.Name(name):
                return _hinted(name, self._meant(self._names.lookup(name, scope, start(node))))
            case ast.Attribute(owner, name):
                return self._or_stored(self._attribute(self.value(owner, scope), name), name)
            case ast.Call(ast.Attribute(_, "get"), [ast.Constant(str(key)), *_]):
                return self._or_stored(self._call(node, scope), key)
            case ast.Call():
                return self._call(node, scope)
            case ast.NamedExpr(_, value):
                return self.value(value, scope)
            case ast.UnaryOp(ast.Not(), operand):
                return values.negated(self.value(operand, scope))
            case ast.BoolOp(operator, operands):
                combine = all_of if isinstance(operator, ast.And) else values.any_of
                return combine(self._values(operands, scope))
            case ast.IfExp(test, body, orelse):
                choice, *branches = self._values([test, body, orelse], scope)
                return _chosen(zip([choice, _ALWAYS], branches, strict=True))
            case ast.Compare(left, signs, rights):
                sides = self._values([left, *rights], scope)
                steps = zip(signs, sides, sides[1:], strict=False)
                return all_of([apply(partial(values.compare, type(s)), a, b) for s, a, b in steps])
            case ast.Tuple([_, *_] as parts) | ast.List([_, *_] as parts):
                return apply(lambda *items: items, *self._values(parts, scope))
            case ast.Subscript(container, ast.Slice(lower, upper, None)):
                ends = [bound or ast.Constant(None) for bound in (lower, upper)]
                index = apply(slice, *self._values(ends, scope))
                return apply(values.item, self.value(container, scope), index)
            case ast.Subscript(container, subscript):
                items, index = self._values([container, subscript], scope)
                return self._or_stored(apply(values.item, items, index), index.known)
            case ast.ListComp(element, [loop]) | ast.GeneratorExp(element, [loop]):
                items = self.value(loop.iter, scope)
                match element:
                    case ast.Call(ast.Name("int"), [ast.Name()]) if not loop.ifs:
                        return apply(values.integers, items)
                return unknown([items])
            case (
                ast.Lambda() | ast.SetComp() | ast.DictComp() | ast.ListComp() | ast.GeneratorExp()
            ):
                return FREE
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return unknown(self._values(parts, scope))

    def _values(self, nodes: Iterable[ast.expr], scope: Scope) -> list[Value]:
        return [self.value(node, scope) for node in nodes]

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner.known, Thing):
            value = self._meant(self._names.member(owner.known, name))
            function = value.known.node if isinstance(value.known, Scope) else None
            if any(
                dotted_name(d).endswith("property") for d in getattr(function, "decorator_list", [])
            ):
                value = self._run(value.known, [], {})
            if isinstance(owner.known, Module) and owner.known.source.unread:
                value = HIDDEN
        elif name in ("version", "parsed_version") and values.is_version(owner.known):
            return owner
        else:
            value = apply(values.attribute, owner, Value(name, False))
        is_of_another_package = name == "__version__" and isinstance(owner.known, Foreign)
        return FREE if is_of_another_package else _hinted(name, value)

    def _or_stored(self, value: Value, key: object) -> Value:
        """An item or an attribute that is not followed may hold a check that was stored there."""
        is_unseen = value == FREE and isinstance(key, str)
        stored = self._handovers.stored_as(str(key)) if is_unseen else []
        return HIDDEN if any(map(self._carries_a_check, stored)) else value

    def _carries_a_check(self, handover: Binding) -> bool:
        """Tell whether the release surely decides a value, or only other releases set a flag.

        What is only HIDDEN does not count, since that would spread to most of a library.
        """
        value = self._top._bound(handover)
        if value.known is True and self._top.reaches(handover.place) == _NOT_ON_THIS_RELEASE:
            return True
        return value.by_release and isinstance(value.known, bool | str | tuple | Version)

    def _meant(self, meaning: Meaning) -> Value:
        match meaning:
            case [binding]:
                return self._bound(binding)
            case [*bindings] if bindings:
                return self._first_reached(bindings[::-1])
            case Torch():
                return self._checks.value_of(meaning)
            case Foreign(name) if name in _CONSTANTS:
                return _CONSTANTS[name]
        return Value(meaning, False) if meaning else FREE

    def _first_reached(self, bindings: Iterable[Binding]) -> Value:
        return _chosen((self._frame_of(b).reaches(b.place), self._bound(b)) for b in bindings)

    def _frame_of(self, binding: Binding) -> "_Frame":
        return self if binding.place.scope is self._scope else self._top

    def _bound(self, binding: Binding) -> Value:
        frame = self._frame_of(binding)
        if binding not in frame._known:
            frame._known[binding] = FREE  # in case it depends on itself
            frame._known[binding] = frame._assigned(binding)
        return frame._known[binding]

    def _assigned(self, binding: Binding) -> Value:
        scope = binding.place.scope
        match binding.value:
            case ast.expr() as node:
                return self.value(node, scope)
            case Imported() as imported:
                module = self._names.project.find(imported, scope.module)
                if module and module.source.unread:
                    return HIDDEN
                return _hinted(
                    imported.name, self._meant(self._names.imported(imported, scope.module))
                )
            case Parameter(name) if name in self._given:
                return self._given[name]
            case Parameter(name) if self is self._top:
                if any(map(self._carries_a_check, self._handovers.to_parameter(scope, name))):
                    return HIDDEN
        return self._meant(self._names.agreed([binding]))

    def _call(self, call: ast.Call, scope: Scope) -> Value:
        function = self.value(call.func, scope)
        arguments = self._values(call.args, scope)
        keywords = {k.arg or "": self.value(k.value, scope) for k in call.keywords}
        everything = [*arguments, *keywords.values()]
        callee, name = function.known, called_name(call)
        if isinstance(callee, Foreign):
            name = callee.name.rpartition(".")[2]
        if any(map(SPEAKS_OF_A_RELEASE.search, keywords)):
            return HIDDEN
        if isinstance(callee, Torch) and not callee.name.endswith("Version"):
            return self._meant(self._names.thing(call, scope))
        if checked := self._checks.call(name, everything):
            return checked
        match callee, arguments:
            case Foreign("builtins.map"), [Value(Foreign("builtins.int")), items]:
                return apply(values.integers, items)
            case Foreign(full_name), _ if full_name in values.CONVERSIONS:
                return apply(values.CONVERSIONS[full_name], *arguments)
            case Scope(node=ast.ClassDef()), _ if "version" not in name.lower():
                result = Value(Instance(callee), False)
                guessed = self._checks.guess(name, everything)
                return guessed if guessed.by_release else result
            case Scope(), _:
                function = self._run(callee, arguments, keywords)
                if function.known is not UNKNOWN:
                    return function
            case _ if callable(callee):  # a string's method
                return apply(values.call_method, function, *arguments)
        guessed = self._checks.guess(name, everything)
        return HIDDEN if function == HIDDEN and guessed.known is UNKNOWN else guessed

    def _run(
        self, function: Scope, arguments: Sequence[Value], keywords: Mapping[str, Value]
    ) -> Value:
        """Return what one of the project's functions returns."""
        if not isinstance(function.node, Function) or self._depth >= _DEEPEST_CALL:
            return FREE
        given = by_parameter(function.node, arguments, keywords)
        given = {name: value for name, value in given.items() if value != FREE}
        key = function, tuple(given.items())
        known = self._top._known
        if key not in known:
            known[key] = FREE  # in case it calls itself
            frame = _Frame(self._conditions, self, function, given)
            result = frame._first_reached(function.returns)
            is_unseen_check = not result.by_release and _is_a_check(function.node)
            known[key] = _hinted(function.node.name, HIDDEN if is_unseen_check else result)
        return known[key]


def _chosen(options: Iterable[tuple[Value, Value]]) -> Value:
    """Return the value of the first option whose condition holds, as far as that is known."""
    possible = set()
    by_release = False
    for condition, value in options:
        if condition == HIDDEN:
            return HIDDEN
        by_release |= condition.by_release
        if condition.known is UNKNOWN or condition.known:
            possible.add(value)
            if condition.known is not UNKNOWN:
                break
    if any(value.known is UNKNOWN for value in possible):
        return unknown(possible)
    by_release |= unknown(possible).by_release
    knowns = {value.known for value in possible}
    return Value(knowns.pop() if len(knowns) == 1 else UNKNOWN, by_release)


def _is_a_check(function: Function) -> bool:
    """Tell whether a function is short and reads a version, which may reach its result unseen."""
    if end(function)[0] - function.lineno > _LONGEST_CHECK:
        return False
    names = (dotted_name(node) for node in ast.walk(function))
    return any(name.startswith("torch") and name.endswith(".__version__") for name in names)


def _hinted(name: str, value: Value) -> Value:
    """Let a variable's name decide where its value was not worked out."""
    if value == HIDDEN and ASKS_FOR_ANY_RELEASE.fullmatch(name):
        return FREE
    is_unseen = value == FREE or isinstance(value.known, Foreign)
    return HIDDEN if is_unseen and SPEAKS_OF_A_RELEASE.search(name) else value
