"""Find a script's checks and guards in its syntax tree.

A guard is a condition that only asks whether an API, a device or an input is there. A script that
leaves at a guard, or that a guard keeps from all its checks, has shown nothing.
"""

import ast
import builtins
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from torch_repro._script.syntax import (
    Definition,
    all_names,
    assigned_names,
    called_name,
    dotted_name,
    imported_name,
    is_asserting_call,
    try_parse,
)
from torch_repro._verdict.outcome import Origin


class Need(NamedTuple):
    kind: Origin | Literal["device"]
    step: str = ""


DEVICE, API = Need("device"), Need("api")
ARGUMENTS = Need(
    "input", "The script lacks its arguments. Give them after --, as in: bug.py -- --size 8"
)
_FILE = Need("input", "The script lacks a file. Pass it with --data, or find it through __file__.")
_FILE_TESTS = {"exists", "isfile", "is_file", "isdir", "is_dir"}
# A guard may also make these calls, to read what it asked about and to leave.
_NO_WORK = {"hasattr", "getattr", "is_built", "get", "len", "int", "str", "tuple", "map", "split"}
_NO_WORK |= {"startswith", "lower", "parse", "format", "join", "Path", "exit", "quit"}


def variable(name: str) -> Need:
    step = f"The script lacks the variable {name}. Set it with --env {name}=VALUE"
    if any(part in name for part in ("RANK", "WORLD_SIZE", "MASTER_")):
        return Need("input", f"{step}, or start it with: --project . -- torchrun SCRIPT")
    return Need("input", f"{step}.")


def need_at(node: ast.AST) -> Need | None:
    """Tell what a node asks about, if that is the script's surroundings."""
    name = called_name(node) or dotted_name(node).rpartition(".")[2]
    match node:
        case ast.Call(_, [owner, _, *default]) if name in ("hasattr", "getattr"):
            is_torch = dotted_name(owner).partition(".")[0] in ("torch", "nn", "F")
            gives_none = name == "hasattr" or list(map(ast.unparse, default)) == ["None"]
            return API if is_torch and gives_none else None
        case (
            ast.Call(place, [ast.Constant(str(key)), *_])
            | ast.Subscript(place, ast.Constant(str(key)))
            | ast.Compare(ast.Constant(str(key)), _, [place])
        ) if dotted_name(place).endswith(("environ", "environ.get", "getenv")):
            return variable(key)
        case ast.Call() if name in _FILE_TESTS:
            return _FILE
        case ast.Call() if name.startswith("is_") and name.endswith(("available", "supported")):
            return DEVICE
        case ast.Call() if name == "device_count":
            return DEVICE
    # An exception's name stands for the handler in which a variable is assigned.
    apis = ("__version__", "find_spec", "ImportError", "ModuleNotFoundError", "AttributeError")
    return API if name in apis else ARGUMENTS if name == "argv" else None


class Code:
    """This is one file of the user's."""

    def __init__(self, source: str | bytes) -> None:
        tree = try_parse(source)
        self.tree = ast.Module([], []) if isinstance(tree, SyntaxError) else tree

    def blocks_at(self, line: int) -> list[ast.stmt | ast.ExceptHandler]:
        """List the statements and handlers that hold a line, outermost first."""
        return [node for node in self._blocks if node.lineno <= line <= (node.end_lineno or 0)]

    @cached_property
    def _blocks(self) -> list[ast.stmt | ast.ExceptHandler]:
        return [n for n in ast.walk(self.tree) if isinstance(n, ast.stmt | ast.ExceptHandler)]

    def reach(self, node: ast.AST) -> list[ast.AST]:
        """List the parts of an expression, and those of whatever is assigned to its names."""
        values = [value for name in sorted(all_names(node)) for value in self._values.get(name, ())]
        return [part for tree in (node, *values) for part in ast.walk(tree)]

    def lack(self, condition: ast.expr, value: bool, has_gpu: bool) -> Need | None:
        """Tell what the script lacks if a condition has this value, and is a guard."""
        match condition:
            case ast.UnaryOp(ast.Not(), operand):
                return self.lack(operand, not value, has_gpu)
            case ast.BoolOp(_, parts):  # a part that computes something may have decided it
                needs = [self.lack(part, value, has_gpu) for part in parts]
                is_guard = all(needs) or (DEVICE in needs and not has_gpu)
                return max(filter(None, needs)) if is_guard else None
        is_there = value and called_name(condition) in ("hasattr", *_FILE_TESTS)
        return None if is_there else self._only_need(condition)

    @cached_property
    def checks(self) -> list[ast.stmt]:
        """List the checks that a run records, through a call that is inserted before each.

        That call could disturb a compiler, so functions that torch might compile are left alone.
        """
        return [node for node in self._plain if _starts_check(node) and node not in self._guards]

    @cached_property
    def guard(self) -> tuple[ast.expr, Need] | None:
        """Return the first guard, if it comes before every check and all of them are recorded."""
        if not self._guards or not self.checks:
            return None
        first = min(self._guards, key=lambda node: node.lineno)
        others = set(filter(_starts_check, ast.walk(self.tree))).difference(self._plain)
        is_first = all(check.lineno >= first.lineno for check in self.checks)
        return (first.test, self._guards[first]) if is_first and not others else None

    @property
    def places(self) -> tuple[str, ...]:
        return tuple(sorted(f"{check.lineno}:{check.col_offset}" for check in self.checks))

    @cached_property
    def _guards(self) -> dict[ast.If, Need]:
        branches = (node for node in self._plain if isinstance(node, ast.If))
        return {branch: need for branch in branches if (need := self._only_need(branch.test))}

    @cached_property
    def _plain(self) -> list[ast.stmt]:
        """List the statements of the top level, and of the functions that only it calls."""
        top = list(_within(self.tree))
        uses = Counter(node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name))
        calls = Counter(dotted_name(node.func) for node in top if isinstance(node, ast.Call))
        functions = (f for f in self.tree.body if isinstance(f, ast.FunctionDef))
        mains = [f for f in functions if 0 < uses[f.name] == calls[f.name] and not f.decorator_list]
        nodes = top + [node for function in mains for node in _within(function)]
        return [node for node in nodes if isinstance(node, ast.stmt)]

    @cached_property
    def _values(self) -> dict[str, list[ast.expr]]:
        """List what is assigned to each name. An imported or built-in name has an empty list."""
        values: dict[str, list[ast.expr]] = defaultdict(list, {name: [] for name in dir(builtins)})
        for parent in ast.walk(self.tree):
            handled = [parent.type] if isinstance(parent, ast.ExceptHandler) and parent.type else []
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.alias):
                    values.setdefault(imported_name(node), [])
                elif isinstance(node, ast.Assign):
                    for name in set().union(*map(assigned_names, node.targets)):
                        values[name] += [node.value, *handled]
        return values

    def _only_need(self, condition: ast.expr) -> Need | None:
        parts = list(ast.walk(condition))
        if {API, DEVICE}.isdisjoint(map(need_at, parts)):
            parts = self.reach(condition)
            if any(isinstance(part, ast.Name) and part.id not in self._values for part in parts):
                return None
        needs = list(filter(None, map(need_at, parts)))
        if any(map(does_work, parts)) or (_FILE in needs and self._may_have_written(condition)):
            return None
        return max(needs, default=None)  # an input outranks a device, and that an API

    def _may_have_written(self, condition: ast.expr) -> bool:
        """Tell whether a file that the script asks about may be its result, and not its input."""

        def words(node: ast.AST) -> set[str]:
            texts = (repr(n.value) for n in ast.walk(node) if isinstance(n, ast.Constant))
            return {*texts, *all_names(node)} - {"os", "Path", "str"}

        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        earlier = (c for c in calls if c.lineno < condition.lineno and called_name(c) != "print")
        return any(does_work(call) and words(call) & words(condition) for call in earlier)


code_of = lru_cache(maxsize=8)(Code)


def does_work(node: ast.AST) -> bool:
    name = called_name(node)
    is_idle = name in _NO_WORK or name.endswith(("Version", "Error", "Exception", "Exit"))
    return isinstance(node, ast.Call) and not is_idle and not need_at(node)


def _within(scope: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        if not isinstance(node := pending.pop(), Definition | ast.Lambda):
            yield node
            pending += ast.iter_child_nodes(node)


def _starts_check(node: ast.AST) -> bool:
    """A `raise` is reached only when a check fails, so the statement around it counts instead."""
    match node:
        case ast.Assert(test):
            return not isinstance(test, ast.Constant)
        case ast.Expr(value):
            return is_asserting_call(value)
        case ast.If() | ast.For() | ast.While():
            return any(map(_fails, node.body + node.orelse))
        case ast.Try():
            handling = [statement for handler in node.handlers for statement in handler.body]
            fails = any(map(_fails, node.body + node.orelse + handling))
            return fails or any(map(_starts_check, handling))
    return False


def _fails(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise() | ast.Assert(ast.Constant()):
            return True
        case ast.Expr(ast.Call(ast.Name("exit") | ast.Attribute(attr="exit"), [status])):
            return ast.unparse(status) != "0"
    return False
