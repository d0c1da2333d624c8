"""A script's own checks, and the rule that a cut may drop one whole but never change it.

A check is an `assert`, a `raise`, an exit or a call such as `assert_close`; and a `print`, when the
bug is a line of output. Its parts are the statements that decide it: those that compare, measure a
difference, or set a tolerance or a flag that it reads.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from torch_repro._script.syntax import (
    assigned_names,
    called_name,
    is_asserting_call,
    is_check,
    used_names,
)

_HELPERS = re.compile(r"(check|verify|compare)(_\w+)?")
_PRINTS = re.compile(r"p?print|write|info|warn(ing)?|error|critical")
_COMPARES = re.compile(r"all|any|abs|norm|dist|equal|eq|ne|\w*(close|_equal)|is(nan|inf|finite)")
_SEEDS = {
    r"manual_seed\(": r"torch\.rand|nn\.[A-Z]|normal|uniform|dropout|bernoulli|multinomial",
    r"random\.seed\(": r"random\.(?!seed)",
}
"""Each key finds a call that seeds, and its value finds the code that needs that seed."""


@dataclass(frozen=True)
class Statement:
    """A simple statement, in a form that compares equal across scripts and layouts."""

    text: str
    condition: str  # the test of the `if` or `except` that decides whether it runs


class Checks:
    def __init__(self, code: str, with_prints: bool = False) -> None:
        self.code = code
        self.tree = ast.parse(code)
        self._with_prints = with_prints
        self._parents = {
            c: node for node in ast.walk(self.tree) for c in ast.iter_child_nodes(node)
        }
        statements = (node for node in ast.walk(self.tree) if isinstance(node, ast.stmt))
        self._simple = [node for node in statements if not hasattr(node, "body")]
        self.statements = list(filter(self._is_check, self._simple))

    def at(self, line: int) -> Statement | None:
        """Return the check that starts on a line."""
        return next(
            (self._statement(check) for check in self.statements if check.lineno == line), None
        )

    def include(self, check: Statement | None) -> bool:
        return check is None or check in map(self._statement, self.statements)

    def are_kept_in(self, candidate: "Checks") -> bool:
        """Tell whether each of the candidate's checks is one of these, with all of its parts."""
        kept = set(map(candidate._statement, candidate._simple))
        return all(
            any(parts <= kept for parts in self._parts.get(candidate._statement(check), ()))
            for check in candidate.statements
        )

    def expressions(self) -> Iterator[ast.AST]:
        """Yield each part of each check, and the condition under which it runs."""
        for check in self.statements:
            for part in self._parts_of(check):
                yield from filter(None, [part, self._condition(part)])

    @cached_property
    def _parts(self) -> dict[Statement, list[set[Statement]]]:
        """The parts of each check. The values are lists, since checks may have the same text."""
        found: dict[Statement, list[set[Statement]]] = {}
        for check in self.statements:
            parts = set(map(self._statement, self._parts_of(check)))
            found.setdefault(self._statement(check), []).append(parts)
        return found

    def _parts_of(self, check: ast.stmt) -> list[ast.stmt]:
        parts = [check]
        for part in parts:  # the loop appends to this list
            read = used_names(part.test if isinstance(part, ast.Assert) else part)
            read |= used_names(self._condition(part) or ast.Pass())
            for statement in (s for name in sorted(read) for s in self._deciders.get(name, ())):
                is_visible = self._function(statement) in (None, self._function(part))
                is_visible = is_visible or isinstance(statement, ast.Return)
                if is_visible and statement not in parts:
                    parts.append(statement)
        return parts

    @cached_property
    def _deciders(self) -> dict[str, list[ast.stmt]]:
        """The statements that could be part of a check, by each name that they set."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in filter(self._decides, self._simple):
            for name in self._names_set_by(statement):
                found.setdefault(name, []).append(statement)
        return found

    def _is_check(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Expr) and (name := called_name(statement.value)):
            if _HELPERS.fullmatch(name):  # a helper of the script's own only contains checks
                return f"def {name}(" not in self.code
            return is_check(statement.value) or bool(self._with_prints and _PRINTS.fullmatch(name))
        return is_check(statement)

    def _decides(self, statement: ast.stmt) -> bool:
        value = getattr(statement, "value", None) or ast.Constant(None)
        if isinstance(value, ast.Constant):
            return not isinstance(value.value, str)
        nodes = [*ast.walk(value), *ast.walk(self._condition(statement) or ast.Pass())]
        return any(
            isinstance(node, ast.Compare | ast.Sub) or _COMPARES.fullmatch(called_name(node))
            for node in nodes
        )

    def _names_set_by(self, statement: ast.stmt) -> set[str]:
        match statement:
            case ast.Return() if function := self._function(statement):
                return {function.name}
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "add" | "extend"))):
                return {name}
        return assigned_names(statement)

    def _statement(self, statement: ast.stmt) -> Statement:
        condition = self._condition(statement)
        return Statement(ast.unparse(statement), ast.unparse(condition) if condition else "")

    def _condition(self, statement: ast.stmt) -> ast.expr | None:
        """Return the test that guards a statement, unless the statement makes its own test."""
        if isinstance(statement, ast.Assert) and not isinstance(statement.test, ast.Constant):
            return None
        value = getattr(statement, "value", None)
        if value and is_asserting_call(value):
            return None
        parent = self._parents[statement]
        if isinstance(parent, ast.If) and "__name__" not in used_names(parent.test):
            return parent.test if statement in parent.body else ast.UnaryOp(ast.Not(), parent.test)
        if isinstance(parent, ast.ExceptHandler):
            return parent.type or ast.Name("BaseException")
        block = getattr(parent, "body", [])
        match block[: block.index(statement)] if statement in block else []:
            case [*_, ast.If(test, [*_, last])] if _leaves(last) and _leaves(statement):
                return ast.UnaryOp(ast.Not(), test)
        return None

    def _function(self, node: ast.AST) -> ast.FunctionDef | None:
        while node in self._parents:
            node = self._parents[node]
            if isinstance(node, ast.FunctionDef):
                return node
        return None


def names_read(code: str) -> set[str]:
    return {name for part in Checks(code).expressions() for name in used_names(part)}


def loses_seed(original: str, candidate: str) -> bool:
    original, candidate = _without_unused_functions(original), _without_unused_functions(candidate)
    return any(
        re.search(seed, original) and re.search(draw, candidate) and not re.search(seed, candidate)
        for seed, draw in _SEEDS.items()
    )


def _without_unused_functions(code: str) -> str:
    tree = ast.parse(code)
    used = used_names(tree)
    tree.body = [s for s in tree.body if not isinstance(s, ast.FunctionDef) or s.name in used]
    return ast.unparse(tree)


def _leaves(statement: ast.stmt) -> bool:
    is_exit = isinstance(statement, ast.Expr) and called_name(statement.value).endswith("exit")
    return is_exit or isinstance(statement, ast.Return | ast.Continue | ast.Raise | ast.Assert)
