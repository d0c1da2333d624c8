"""These cuts work within a statement, on operators, arguments, sizes and computed values."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import libcst as cst
from libcst import matchers as m

from torch_repro._reduce import checks, probes
from torch_repro._reduce.tree import IMPORT, Edit, ScriptTree, without

_SMALL_SIZES = (2, 4)
"""Sizes shrink to these. A smaller number may be an axis, and 1 changes strides and broadcasts."""
_NUMBER = m.Integer() | m.Float()


def operands(script: ScriptTree) -> Iterator[Edit]:
    """Replace a layer, a method or an operator by its input."""
    for node in script.find(cst.BaseExpression):
        if _is_value(script, node):
            yield from (script.replacing(node, operand) for operand in _operands(script, node))


def arguments(script: ScriptTree) -> Iterator[Edit]:
    """Remove an argument of a call, such as a layer of a Sequential, or a collection's element."""
    for node in script.find(cst.BaseExpression):
        if isinstance(node, cst.Call) and not _is_own_function(script, node.func):
            # To take out an argument in the middle would give the next one its meaning.
            positional = [arg for arg in node.args if not arg.keyword]
            optional = [a for a in node.args if a.keyword or isinstance(a.value, cst.Call)]
            for argument in dict.fromkeys([*optional, *positional[1:][-1:]]):
                yield {node: [node.with_changes(args=without(node.args, [argument]))]}
        elif isinstance(node, cst.List | cst.Tuple | cst.Set | cst.Dict) and len(node.elements) > 1:
            for element in node.elements:
                yield {node: [node.with_changes(elements=without(node.elements, [element]))]}


def sizes(script: ScriptTree) -> Iterator[Edit]:
    """Shrink a number everywhere at once, since shapes must agree, and then in each place."""
    places = defaultdict(list)
    for number in script.find(cst.Integer):
        if "seed" not in script.text(script.statement_of(number)).partition("\n")[0]:
            places[number.evaluated_value].append(number)
    for size in sorted((size for size in places if size > max(_SMALL_SIZES)), reverse=True):
        groups = [places[size], *([number] for number in places[size] if len(places[size]) > 1)]
        for group in groups:
            for smaller in dict.fromkeys([*_SMALL_SIZES, max(size // 2, *_SMALL_SIZES)]):
                yield {number: [cst.Integer(str(smaller))] for number in group}


class Literals:
    """These cuts replace a computed value by a literal, or by a new tensor of the same shape.

    The code that computed it can then go, such as a data set, the first layers or a flag parser.
    """

    def __init__(self, values_in: Callable[[str], Mapping[str, str]]) -> None:
        self._values_in = values_in
        self._values: dict[str, str | None] = {}  # by expression; each costs a run to learn

    def assigned(self, script: ScriptTree) -> Iterator[Edit]:
        lines = (line for line in script.callers_first if isinstance(line, cst.SimpleStatementLine))
        steps = (line.body[0] for line in lines)
        return self._edits(script, [step.value for step in steps if isinstance(step, cst.Assign)])

    def anywhere(self, script: ScriptTree) -> Iterator[Edit]:
        return self._edits(script, list(script.find(cst.BaseExpression)))

    def _edits(self, script: ScriptTree, nodes: list[cst.BaseExpression]) -> Iterator[Edit]:
        keys = {node: probes.key(script.text(node)) for node in nodes if _is_computed(script, node)}
        if not self._values.keys() >= set(keys.values()):
            self._values |= {**dict.fromkeys(keys.values()), **self._values_in(script.code)}
        checked = checks.names_read(script.code)
        for node, key in keys.items():
            if not (value := self._values[key]):
                continue
            defined = {own.name for own in script.definitions[script.statement_of(node)]}
            if defined & checked and "torch." not in value and not isinstance(node, cst.Attribute):
                continue  # an expected value must show where it comes from
            random = value.replace("torch.ones", "torch.randn")
            for variant in dict.fromkeys(
                [value, random if "manual_seed" in script.code else value]
            ):
                yield script.replacing(node, _in_own_words(script, variant))


def _is_value(script: ScriptTree, node: cst.BaseExpression) -> bool:
    """Return False for a function that is being called, and for an assignment's target."""
    match script.parents[node]:
        case cst.Call(func=function):
            return function is not node
        case cst.AugAssign(target=target) | cst.AnnAssign(target=target):
            return target is not node
    return not isinstance(script.parents[node], cst.AssignTarget | cst.Decorator)


def _operands(script: ScriptTree, node: cst.BaseExpression) -> list[cst.BaseExpression]:
    match node:
        case cst.Call(func=function, args=args):
            inputs = [arg.value for arg in args if not arg.keyword and not arg.star]
            if isinstance(function, cst.Attribute) and not _is_module(script, function.value):
                inputs.insert(0, function.value)
            return [value for value in inputs if not m.matches(value, _NUMBER | m.Name("self"))]
        case cst.BinaryOperation() | cst.BooleanOperation():
            return [node.left, node.right]
        case cst.Tuple([only]) | cst.List([only]) | cst.Dict([only]):
            return [only.value]
        case cst.IfExp():
            return [node.body, node.orelse]
        case cst.Subscript():
            return [node.value]
        case cst.UnaryOperation() if not m.matches(node.expression, _NUMBER):
            return [node.expression]
    return []


def _is_module(script: ScriptTree, node: cst.BaseExpression) -> bool:
    """Tell whether a name such as `torch.nn` comes from an import."""
    while node not in script.sources and isinstance(node, cst.Attribute):
        node = node.value
    return any(isinstance(s, cst.Import | cst.ImportFrom) for s in script.sources.get(node, ()))


def _is_own_function(script: ScriptTree, node: cst.BaseExpression) -> bool:
    return any(isinstance(source, cst.FunctionDef) for source in script.sources.get(node, ()))


def _is_computed(script: ScriptTree, node: cst.BaseExpression) -> bool:
    """Tell whether a value is computed from variables that are more than a name for a number."""
    if not isinstance(node, cst.Call | cst.Attribute | cst.Subscript | cst.BinaryOperation):
        return False
    if not _is_value(script, node) or isinstance(script.parents[node], cst.Expr):
        return False
    names = script.find(cst.Name, node)
    sources = {script.statement_of(s) for name in names for s in script.sources.get(name, ())}
    plain = IMPORT | m.SimpleStatementLine([m.Assign(value=_NUMBER)])
    return not all(m.matches(source, plain) for source in sources)


def _in_own_words(script: ScriptTree, literal: str) -> cst.BaseExpression:
    """Parse a literal, and give it the script's own name for NumPy."""
    if alias := re.search(r"import numpy as (\w+)", script.code):
        literal = literal.replace("numpy.", f"{alias[1]}.")
    return cst.parse_expression(literal if '"' in literal else literal.replace("'", '"'))
