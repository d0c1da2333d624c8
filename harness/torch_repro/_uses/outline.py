"""Walk a module once, and list its bindings and sites in the places where they stand."""

import ast
from collections.abc import Iterable, Sequence

from torch_repro._script.syntax import Function, called_name, dotted_name, imported_name
from torch_repro._uses.expressions import ExpressionWalker
from torch_repro._uses.model import (
    END,
    Attempt,
    Binding,
    Decorated,
    Either,
    Imported,
    Module,
    Place,
    Scope,
    Site,
    Test,
    Tried,
    end,
    start,
)
from torch_repro._uses.sources import TOO_DEEP

_EXITS = {"exit", "quit", "sys.exit", "os._exit"}
_SKIPS = {"pytest.skip", "pytest.xfail", "self.skipTest"}
_SWALLOWERS = {"suppress", "raises", "assertRaises", "assertRaisesRegex"}


def outline(module: Module) -> None:
    """Fill in a module's scope, sites and stores from its source."""
    try:
        _Walker(module).block(module.source.body, Place(module.scope))
    except RecursionError:
        module.source.give_up(TOO_DEEP)
        module.scope, module.sites, module.stores = Scope(module, None, None), [], []


class _Walker(ExpressionWalker):
    def block(self, body: Sequence[ast.stmt], place: Place) -> Place | None:
        """Walk some statements. Return the place after them, or None if they always leave."""
        for statement in body:
            if not (after := self._statement(statement, place)):
                return None
            place = after
        return place

    def _branch(self, body: Sequence[ast.stmt], place: Place) -> Place | None:
        outer, self._until = self._until, end(body[-1]) if body else self._until
        after = self.block(body, place)
        self._until = outer
        return after

    def _statement(self, node: ast.stmt, place: Place) -> Place | None:
        match node:
            case ast.Expr(value):
                self._expression(value, place)
                is_skip = isinstance(value, ast.Call) and dotted_name(value.func) in _SKIPS
                return None if is_skip or _fails(node) else _after_import_or_skip(value, place)
            case ast.Assign(targets, value):
                self._expression(value, place)
                for target in targets:
                    self._assign(target, value, place, end(node))
                if dotted_name(targets[0]) == "pytestmark":
                    marks = value.elts if isinstance(value, ast.List) else [value]
                    return _decorated(place, marks, is_test=True)
                return _after_import_or_skip(value, place)
            case ast.AnnAssign(target, annotation, value):
                if place.on_import:
                    self._annotation(annotation, place)
                if value:
                    self._expression(value, place)
                    self._assign(target, value, place, end(node))
            case ast.AugAssign(target, _, value):
                self._expression(value, place)
                self._assign(target, _made_from(target, value), place, end(node))
            case ast.If():
                return self._if(node, place)
            case ast.Return(value):
                if value:
                    self._expression(value, place)
                place.scope.returns.append(Binding(value, place, end(node), self._until))
                return None
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._definition(node, place)
            case ast.Import() | ast.ImportFrom():
                self._import(node, place)
            case ast.Try() | ast.TryStar():
                return self._try(node, place)
            case ast.With() | ast.AsyncWith():
                return self._with(node, place)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node, place)
            case ast.Assert(test, message):
                self._expression(test, place)
                if message:
                    self._expression(message, place.under(Test(test, False, place)))
                return place.under(Test(test, True, place, else_fails=not place.attempt))
            case ast.Match():
                self._match(node, place)
            case ast.Global(names):
                self._declared |= dict.fromkeys(names, self._module.scope)
            case ast.Nonlocal(names):
                for scope in reversed(place.scope.and_outer()[1:]):
                    self._declared |= {name: scope for name in names if name in scope.bindings}
            case _:
                self._children(node, place)
                return None if isinstance(node, ast.Raise | ast.Continue | ast.Break) else place
        return place

    def _if(self, node: ast.If, place: Place) -> Place | None:
        if dotted_name(node.test).endswith("TYPE_CHECKING"):
            # Its imports still say what the names in annotations and lazy packages stand for.
            runs, self._runs = self._runs, False
            self._branch(node.body, place)
            self._runs = runs
            return self._branch(node.orelse, place) and place
        self._expression(node.test, place)
        starts = [place.under(Test(node.test, is_true, place)) for is_true in (True, False)]
        ends = [self._branch(node.body, starts[0]), self._branch(node.orelse, starts[1])]
        if _fails(node.body[-1]) and not node.orelse and not place.attempt:
            # What a module raises may be meant for its importer to catch.
            is_caught = place.on_import and isinstance(node.body[-1], ast.Raise)
            return place.under(Test(node.test, False, place, else_fails=not is_caught))
        return _joined(place, starts, ends)

    def _try(self, node: ast.Try | ast.TryStar, place: Place) -> Place | None:
        recovering = [handler for handler in node.handlers if not _fails(handler.body[-1])]
        handled = {name for handler in recovering for name in _error_names([handler.type])}
        attempt = Attempt(node.body, handled, place.attempt)
        starts = [place.under(Tried(attempt, False))]
        is_left = not self._attempt(attempt, place)
        ends = [None if is_left else self._branch(node.orelse, starts[0])]
        for handler in node.handlers:
            starts.append(place.under(Tried(attempt, True)))
            if handler.type:
                self._expression(handler.type, starts[-1])
            if handler.name:
                self._bind(handler.name, None, place, start(handler.body[0]))
            ends.append(self._branch(handler.body, starts[-1]))
        self.block(node.finalbody, place)
        return _joined(place, starts, ends)

    def _attempt(self, attempt: Attempt, place: Place) -> Place | None:
        outer, self._until = self._until, end(attempt.body[-1])
        after: Place | None = place
        for statement in attempt.body:
            if after:
                guard = Tried(attempt, False, start(statement))
                after = self._statement(statement, Place(place.scope, after, guard, attempt))
        self._until = outer
        return after

    def _with(self, node: ast.With | ast.AsyncWith, place: Place) -> Place | None:
        handled = set()
        for item in node.items:
            manager = item.context_expr
            self._expression(manager, place)
            if item.optional_vars:
                self._assign(item.optional_vars, None, place, end(manager))
            if isinstance(manager, ast.Call) and called_name(manager) in _SWALLOWERS:
                is_suppress = called_name(manager) == "suppress"
                handled |= _error_names(manager.args if is_suppress else manager.args[:1])
        if not handled:
            return self.block(node.body, place)
        attempt = Attempt(node.body, handled, place.attempt)
        return place if self._attempt(attempt, place) else place.under(Tried(attempt, True))

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, place: Place) -> None:
        outer = self._loop_start
        self._loop_start = outer or start(node)
        if isinstance(node, ast.While):
            self._expression(node.test, place)
            self._branch(node.body, place.under(Test(node.test, True, place)))
        else:
            self._expression(node.iter, place)
            until, self._until = self._until, end(node.body[-1])
            self._assign(node.target, _made_from(node.iter), place, end(node.iter))
            self._until = until
            self._branch(node.body, place)
        self._loop_start = outer
        self._branch(node.orelse, place)

    def _match(self, node: ast.Match, place: Place) -> None:
        self._expression(node.subject, place)
        tests = [node.subject, *(case.guard for case in node.cases if case.guard)]
        inside = place.under(Test(_made_from(*tests), True, place))
        for case in node.cases:
            for part in ast.walk(case.pattern):
                if name := getattr(part, "name", None) or getattr(part, "rest", None):
                    self._bind(name, None, place, start(case.body[0]))
            self._branch(case.body, inside)

    def _definition(self, node: Function | ast.ClassDef, place: Place) -> None:
        for decorator in node.decorator_list:
            self._expression(decorator, place)
        scope = Scope(self._module, node, place)
        inside = Place(scope, _decorated(place, node.decorator_list, "test" in node.name.lower()))
        outer = self._until, self._loop_start, self._declared
        if isinstance(node, ast.ClassDef):
            self._all([*node.bases, *(keyword.value for keyword in node.keywords)], place)
            inside.attempt = place.attempt
        else:
            self._annotation(node.returns, place)
            self._parameters(node.args, place, inside)
        self._until, self._loop_start, self._declared = END, None, {}
        scope.end = self.block(node.body, inside)
        self._until, self._loop_start, self._declared = outer
        self._bind(node.name, scope, place, end(node))

    def _import(self, node: ast.Import | ast.ImportFrom, place: Place) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                imported = Imported(alias.name)
                bound = imported if alias.asname else Imported(imported_name(alias))
            else:
                imported = bound = Imported(node.module or "", alias.name, node.level)
            if imported == Imported("__future__", "annotations"):
                self._evaluates_annotations = False
            if alias.name == "*":
                imported = imported._replace(name="")
                place.scope.stars.append(imported)
            else:
                self._bind(imported_name(alias), bound, place, end(node))
            self._site(Site(imported, place, start(node)))


def _made_from(*parts: ast.expr) -> ast.expr:
    """Return an expression whose value is unknown, but depends on the release if a part's does."""
    return ast.Set(list(parts))


def _after_import_or_skip(value: ast.expr, place: Place) -> Place:
    is_guard = called_name(value) == "importorskip"
    return place.under(Test(value, True, place)) if is_guard else place


def _decorated(place: Place, decorators: Sequence[ast.expr], is_test: bool) -> Place:
    inside = place
    for decorator in decorators:
        inside = inside.under(Decorated(decorator, place, is_test))
    return inside


def _joined(place: Place, starts: list[Place], ends: list[Place | None]) -> Place | None:
    """Return the place after a statement whose branches start and end in the given places."""
    if ends == starts:
        return place
    reached = [after for after in ends if after]
    return place.under(Either(reached)) if reached else None


def _fails(node: ast.stmt) -> bool:
    """Tell whether a statement ends the program, or raises anything but a test's skip."""
    match node:
        case ast.Expr(ast.Call(function)):
            return dotted_name(function) in _EXITS
        case ast.Raise(error):
            return not (error and called_name(error) == "SkipTest")
    return False


def _error_names(types: Iterable[ast.expr | None]) -> set[str]:
    names = set()
    for node in types:
        for part in node.elts if isinstance(node, ast.Tuple) else [node]:
            name = dotted_name(part).rpartition(".")[2] if part else ""
            is_a_class = name[:1].isupper() and not name.isupper()  # a variable may hold any
            names.add(name if is_a_class else "BaseException")
    return names
