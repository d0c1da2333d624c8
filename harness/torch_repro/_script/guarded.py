"""Checks that a script passes over where an API, a device or an input is missing.

Such a run ends without an error, and has shown nothing. So it notes whether it reaches a check.
"""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from torch_repro._verdict.origin import OwnCode, asks_about_surroundings, with_early_exit
from torch_repro._verdict.outcome import Outcome

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclass(frozen=True)
class GuardedChecks:
    places: tuple[str, ...]  # the line and column of each check
    guard: str  # the first condition that could keep the script from them

    def passed_over(self, outcome: Outcome) -> Outcome:
        skipped = with_early_exit(outcome, OwnCode(guard=self.guard))
        condition = self.guard.partition("\n")[0]
        return replace(skipped, message=f"the script reached no check, past: {condition}")


@lru_cache(maxsize=8)
def guarded_checks(source: str) -> GuardedChecks | None:
    """None unless all checks lie where no compiler would see the note that is put before them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError:
        return None
    plain = [node for scope in (tree, *_main_functions(tree)) for node in _within(scope)]
    conditions = (node for node in plain if isinstance(node, ast.If))
    guards = {node: text for node in conditions if (text := asks_about_surroundings(node, tree))}
    if not guards:
        return None
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    checks = {node for node in statements if _is_check(node) and node not in guards}
    first = min(guards, key=lambda node: node.lineno)
    if not checks or not checks <= set(plain) or any(c.lineno < first.lineno for c in checks):
        return None
    places = sorted(f"{check.lineno}:{check.col_offset}" for check in checks)
    return GuardedChecks(tuple(places), guards[first])


def _within(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        if not isinstance(child, _SCOPES):
            yield child
            yield from _within(child)


def _main_functions(tree: ast.Module) -> Iterator[ast.FunctionDef]:
    """Those that are only ever called, and only from the top level."""
    called = {node.func for node in _within(tree) if isinstance(node, ast.Call)}
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and not function.decorator_list:
            uses = {n for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == function.name}
            if uses and uses <= called:
                yield function


def _is_check(node: ast.AST) -> bool:
    """A `raise` is reached only when a check fails, so the statement around it is the check."""
    match node:
        case ast.Assert(test):
            return not isinstance(test, ast.Constant)
        case ast.Expr(ast.Call(function)):
            return ast.unparse(function).rpartition(".")[2].startswith("assert")
        case ast.If() | ast.For() | ast.While():
            return any(map(_fails, node.body + node.orelse))
        case ast.Try():
            handling = [statement for handler in node.handlers for statement in handler.body]
            return any(map(_fails, node.body + node.orelse)) or any(
                _fails(statement) or _is_check(statement) for statement in handling
            )
    return False


def _fails(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise() | ast.Assert(ast.Constant()):
            return True
        case ast.Expr(ast.Call(ast.Name("exit") | ast.Attribute(attr="exit"), [status])):
            return ast.unparse(status) != "0"
    return False
