"""List the bindings and sites in expressions and assignments. `outline` adds the statements."""

import ast
from collections.abc import Iterable

from torch_repro._script.syntax import dotted_name
from torch_repro._uses.model import (
    END,
    Binding,
    Comprehension,
    Imported,
    Module,
    Parameter,
    Place,
    Position,
    Scope,
    Site,
    Store,
    Test,
    end,
    start,
)


class ExpressionWalker:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._until = END  # the end of the innermost block that may be skipped
        self._loop_start: Position | None = None
        self._declared: dict[str, Scope] = {}  # by `global` and `nonlocal`
        self._runs = True  # False under TYPE_CHECKING
        self._evaluates_annotations = True

    def _assign(self, target: ast.expr, value: ast.expr | None, place: Place, at: Position) -> None:
        match target:
            case ast.Name(name):
                self._bind(name, value, place, at)
            case ast.Tuple(parts) | ast.List(parts):
                is_flat = not any(isinstance(part, ast.Starred) for part in parts[:-1])
                for number, part in enumerate(parts):
                    item = value and is_flat and ast.Subscript(value, ast.Constant(number))
                    self._assign(part, item or None, place, at)
            case ast.Starred(part):
                self._assign(part, None, place, at)
            case ast.Attribute() | ast.Subscript():
                self._children(target, place)
                self._module.stores.append(Store(target, value, place, at))
                owner = place.scope.outside
                if (
                    owner
                    and isinstance(target, ast.Attribute)
                    and dotted_name(target.value) == "self"
                ):
                    owner.scope.fields[target.attr].append(Binding(value, place, at, at))

    def _bind(
        self, name: str, value: ast.expr | Imported | Scope | None, place: Place, at: Position
    ) -> None:
        binding = Binding(value, place, at, self._until, self._loop_start)
        if name in self._declared:
            self._declared[name].rebindings[name].append(binding)
        else:
            place.scope.bindings[name].append(binding)

    def _site(self, site: Site) -> None:
        if self._runs:
            self._module.sites.append(site)
            if site.place.attempt:
                site.place.attempt.sites.append(site)

    def _expression(self, node: ast.expr, place: Place, call: ast.Call | None = None) -> None:
        match node:
            case ast.Name():
                self._site(Site(node, place, start(node), call))
            case ast.Constant(str(text)) if text.replace(".", "_").isidentifier():
                self._module.strings[text].append(place)
            case ast.Attribute(root):
                while isinstance(root, ast.Attribute):
                    root = root.value
                if not isinstance(root, ast.Name):
                    self._expression(root, place)
                self._site(Site(node, place, end(node), call))
            case ast.Call(function, arguments, keywords):
                self._expression(function, place, node)
                self._all([*arguments, *(keyword.value for keyword in keywords)], place)
            case ast.IfExp(test, body, orelse):
                self._expression(test, place)
                self._expression(body, place.under(Test(test, True, place)))
                self._expression(orelse, place.under(Test(test, False, place)))
            case ast.BoolOp(operator, values):
                for value in values:
                    self._expression(value, place)
                    place = place.under(Test(value, isinstance(operator, ast.And), place))
            case ast.Lambda(arguments, body):
                inside = Place(Scope(self._module, node, place), place)
                self._parameters(arguments, place, inside)
                self._expression(body, inside)
                inside.scope.returns.append(Binding(body, inside, end(body), END))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                self._comprehension(node, place)
            case ast.NamedExpr(target, value):
                self._expression(value, place)
                self._bind(target.id, value, place, end(node))
            case _:
                self._children(node, place)

    def _comprehension(self, node: Comprehension, place: Place) -> None:
        self._expression(node.generators[0].iter, place)
        inside = Place(Scope(self._module, node, place), place, None, place.attempt)
        for generator in node.generators:
            self._assign(generator.target, None, inside, start(node))
            if generator is not node.generators[0]:
                self._expression(generator.iter, inside)
            for test in generator.ifs:
                self._expression(test, inside)
                inside = inside.under(Test(test, True, inside))
        self._all([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt], inside)

    def _children(self, node: ast.AST, place: Place) -> None:
        self._all((c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)), place)

    def _all(self, nodes: Iterable[ast.expr], place: Place) -> None:
        for node in nodes:
            self._expression(node, place)

    def _parameters(self, node: ast.arguments, place: Place, inside: Place) -> None:
        self._all(filter(None, [*node.defaults, *node.kw_defaults]), place)
        for argument in [*node.posonlyargs, *node.args, *node.kwonlyargs]:
            self._annotation(argument.annotation, place)
            parameter = Parameter(argument.arg, argument.annotation)
            inside.scope.bindings[argument.arg].append(Binding(parameter, inside, (0, 0), END))
        for argument in filter(None, [node.vararg, node.kwarg]):
            self._annotation(argument.annotation, place)
            inside.scope.bindings[argument.arg].append(Binding(None, inside, (0, 0), END))

    def _annotation(self, node: ast.expr | None, place: Place) -> None:
        if node and self._evaluates_annotations:
            self._expression(node, place)
