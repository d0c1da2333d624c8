"""Find the checks with which a report's code tells a right result from a wrong one."""

import ast

from torch_repro._intake.repairs import is_idle
from torch_repro._script.syntax import (
    Definition,
    all_names,
    called_name,
    is_check,
    used_names,
)

_CATCH_CHECKS = {"AssertionError", "Exception", "BaseException"}
_COMPARISONS = {"allclose", "isclose", "equal", "array_equal"}


def ends_in_check(tree: ast.Module) -> bool:
    """Tell whether a run without an error has passed. An earlier check may only test the input."""
    functions = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}

    def ends(body: list[ast.stmt]) -> bool:
        last = next((statement for statement in reversed(body) if not is_idle(statement)), None)
        match last:
            case ast.If() | ast.For() | ast.While():
                return ends(last.body) or ends(last.orelse)
            case ast.With(items, inner):
                return any(is_check(item.context_expr) for item in items) or ends(inner)
            case ast.Try(inner, handlers, orelse):
                is_caught = any(not h.type or all_names(h.type) & _CATCH_CHECKS for h in handlers)
                blocks = [orelse, *(handler.body for handler in handlers)]
                return any(map(ends, blocks if is_caught else [inner, *blocks]))
            case ast.Expr(ast.Call(ast.Attribute(_, "main") | ast.Name("run_tests"))):
                called = [name for name in functions if name.startswith("test")]
            case ast.Expr(ast.Call(ast.Attribute(_, "exit"), [] | [ast.Constant(0)])):
                return False
            case ast.Expr(ast.Call(ast.Name("print"))):
                return False
            case ast.stmt() if not isinstance(last, Definition):
                if any(map(is_check, ast.walk(last))):
                    return True
                called = sorted(used_names(last))
            case _:
                return False
        return any(ends(functions.pop(name).body) for name in called if name in functions)

    return ends(tree.body)


def printed_comparisons(tree: ast.Module) -> int:
    """Count the calls of print that say whether two computed values agree."""

    def is_comparison(node: ast.AST) -> bool:
        match node:
            case ast.Compare(_, [ast.Eq()], [other]):
                return not isinstance(other, ast.Constant)
        return called_name(node) in _COMPARISONS

    def is_negation(node: ast.AST) -> bool:
        return isinstance(node, ast.Not | ast.Invert)

    plain = (nodes for nodes in _printed(tree) if not any(map(is_negation, nodes)))
    return sum(any(map(is_comparison, nodes)) for nodes in plain)


def ends_in_difference(tree: ast.Module) -> bool:
    """Tell whether the last print gives the size of a difference, such as `(a - b).abs().max()`."""
    last = (_printed(tree) or [[]])[-1]
    sizes = (node for node in last if called_name(node) in ("abs", "norm"))
    differences = (x for size in sizes for x in ast.walk(size) if isinstance(x, ast.BinOp))
    return any(isinstance(difference.op, ast.Sub) for difference in differences)


def _printed(tree: ast.Module) -> list[list[ast.AST]]:
    """List the nodes of each call of print, with those of the values of its variables."""
    values, calls = {}, []
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], value):
                values[name] = value
            case ast.Call(ast.Name("print") | ast.Attribute(attr="displayhook")):
                calls.append(node)
    calls.sort(key=lambda call: call.lineno)
    parts = ([call, *(values[name] for name in used_names(call) & {*values})] for call in calls)
    return [[node for part in each for node in ast.walk(part)] for each in parts]
