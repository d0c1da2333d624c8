"""Read the user's code to tell whether a run met the bug, or stopped before it could.

A missing file, keyword or attribute is no evidence if the script asked for it. If torch came up
with the name by itself, it may be the bug.

A guard is a condition that only asks whether an API, a device or an input is there. A script that
leaves at a guard, or that a guard keeps from all its checks, has shown nothing.
"""

import ast
import builtins
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import msgspec

from torch_repro._common.text import last_line
from torch_repro._script.syntax import (
    Definition,
    all_names,
    assigned_names,
    called_name,
    imported_name,
    is_asserting_call,
    try_parse,
)
from torch_repro._verdict.outcome import Ending, Origin, Outcome
from torch_repro._verdict.verdict import ABSENT_FILE

_GIVE_ARGUMENTS = "The script lacks its arguments. Give them after --, as in: bug.py -- --size 8"
_GIVE_FILE = "The script lacks a file. Pass it with --data, or find it through __file__."
_TORCH = {"torch", "torchgen", "torchvision", "functorch"}
_SKIPS = ("unittest.case.SkipTest", "Skipped", "_pytest.outcomes.Skipped")
_ARGUMENT_PARSERS = {"argparse", "optparse", "click", "typer", "fire"}
_UNKNOWN_NAME = re.compile(
    r"(?:keyword argument|module 'torch[\w.]*' has no attribute|cannot import name) '(\w+)'"
)
# With these words, TorchScript and Dynamo say that a tensor or a module lacks a name.
_UNKNOWN_TO_COMPILER = re.compile(
    r"""(?: Tensor[^']*'\ object\ has\ no\ attribute(?:\ or\ method)?\ \\?'
      | nonexistent\ attribute\ or\ method\ '(?=\w+'\ of\ type\ 'Tensor)
      | module\ \\?'torch[\w.]*\\?'\ has\ no\ attribute\ \\?'
      | ^object\ has\ no\ attribute\  | [Uu]nknown\ builtin\ op:\ \w+::
      | [Kk]eyword\ argument\ \\?'?
    )(\w+)""",
    re.VERBOSE | re.MULTILINE,
)
_VARIABLE = re.compile(r"(?:environ|getenv)\b(?:\.get)?\W+(\w+)")
_NONE_IF_MISSING = re.compile(
    r"getattr\((torch|nn|F)\b[\w.]*, '\w+', None\)|^except .*(Import|Module|Attribute)\w*Error",
    re.M,
)
_ASKS_FOR_API = re.compile(r"(?<!assert not )hasattr\((torch|nn|F)\b|__version__|find_spec")
_ASKS_FOR_DEVICE = re.compile(r"is_\w*(available|supported)\(|device_count\(")
_ASKS_FOR_FILE = re.compile(r"(assert(?! not)|if not) .*(exists|is_?file|is_?dir)\(")
_UNSET_VARIABLE = re.compile(r"(?:environ\.get|getenv)\('(\w+)'\)")
# A guard may make these calls, to ask about its surroundings and to say why it gives up.
_NO_WORK = re.compile(
    r"is_\w*(available|supported|built)|device_count|hasattr|getattr|find_spec|getenv|get|len"
    r"|int|str|tuple|map|split|startswith|lower|parse|\w*Version|format|join"
    r"|exists|is_?file|is_?dir|Path|exit|quit|\w*(Error|Exception|Exit)"
)


class Raised(msgspec.Struct):
    """_runner/inside/launch.py describes an exception in this form."""

    name: str = ""
    message: str = ""
    cause: str = ""
    # These are the user's files and lines, outermost first.
    places: tuple[tuple[str, int], ...] = ()
    in_script: bool = False
    raised_in: str = ""
    below: tuple[str, ...] = ()  # these modules ran below the last of the user's frames
    named: tuple[str, ...] = ()  # these words and paths of the message came from the user's code


@dataclass(frozen=True)
class OwnCode:
    """This is the text of the user's statement that raised, and of the guard that led to it."""

    statement: str = ""  # the assignments to its names follow it
    # The guard is the `assert`, `if` or `except` that ends the script, if that computes nothing.
    guard: str = ""
    raises_again: bool = False  # the statement lies in a handler that ends in a bare `raise`

    @classmethod
    def at(cls, error: Raised, source: str | bytes) -> "OwnCode":
        """Find the statement in `source`, which is the text of the error's last file."""
        _, line = error.places[-1]
        tree = try_parse(source)
        if isinstance(tree, SyntaxError):
            return cls()
        blocks = (n for n in ast.walk(tree) if isinstance(n, ast.stmt | ast.ExceptHandler))
        holders = [node for node in blocks if node.lineno <= line <= (node.end_lineno or 0)]
        if not holders:
            return cls()
        *around, statement = holders
        guard = _guard_of_error(error, statement, around[-1] if around else None, tree)
        handlers = [node for node in around if isinstance(node, ast.ExceptHandler)]
        raises_again = any(
            ast.unparse(h.body[-1]) in ("raise", f"raise {h.name}") for h in handlers
        )
        return cls(_with_assignments(statement, tree), guard, raises_again)


@dataclass(frozen=True)
class GuardedChecks:
    places: tuple[str, ...]  # each is the line and column of a check
    guard: str  # it is the first condition that could keep the script from them

    def passed_over(self, outcome: Outcome) -> Outcome:
        """Mark a run that reached none of the checks as skipped."""
        return _skipped_at(self.guard, outcome, "the script reached no check, past")


def with_exception(outcome: Outcome, error: Raised, code: OwnCode) -> Outcome:
    outcome = replace(outcome, name=error.name, message=error.message, cause=error.cause)
    if error.name in _SKIPS:
        return replace(outcome, ending=Ending.SKIPPED, name="skipped")
    outcome = replace(outcome, ending=Ending.RAISED, in_script=error.in_script)
    outcome = replace(outcome, raised_in=error.raised_in)
    if step := _lacking_input(error, code):
        if outcome.text == "SystemExit: 2":  # the parser has printed what it lacks
            outcome = replace(outcome, message=last_line(outcome.stderr))
        return replace(outcome, origin="input", next_step=step)
    if _ASKS_FOR_DEVICE.search(code.guard):
        return with_early_exit(outcome, code)
    return replace(outcome, origin=_origin(outcome, error, code))


def with_early_exit(outcome: Outcome, code: OwnCode) -> Outcome:
    """Mark the run as skipped if the script left at a guard, and so never reached its check."""
    if not _asks_about_surroundings(code.guard):
        return outcome
    return _skipped_at(code.guard, outcome, "the script left at")


@lru_cache(maxsize=8)
def guarded_checks(source: str) -> GuardedChecks | None:
    """Find the checks that a guard could keep the script from, so that a run can record them.

    A run records a check through a call that is inserted before it. That call could disturb a
    compiler, so return None if any check lies in a function that torch might compile.
    """
    tree = try_parse(source)
    if isinstance(tree, SyntaxError):
        return None
    plain = [node for scope in (tree, *_main_functions(tree)) for node in _within(scope)]
    conditions = (node for node in plain if isinstance(node, ast.If))
    guards = {node: text for node in conditions if (text := _guard_of_branch(node, tree))}
    if not guards:
        return None
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    checks = {node for node in statements if _starts_check(node) and node not in guards}
    first = min(guards, key=lambda node: node.lineno)
    if not checks or not checks <= set(plain) or any(c.lineno < first.lineno for c in checks):
        return None
    places = sorted(f"{check.lineno}:{check.col_offset}" for check in checks)
    return GuardedChecks(tuple(places), guards[first])


def _skipped_at(guard: str, outcome: Outcome, what_happened: str) -> Outcome:
    condition = guard.partition("\n")[0]
    return replace(
        outcome,
        ending=Ending.SKIPPED,
        name="skipped",
        message=f"{what_happened}: {condition}",
        origin="api" if _gives_up_on_api(guard) else "",
        next_step=_asks_for_input(guard),
    )


def _asks_about_surroundings(guard: str) -> bool:
    return bool(_gives_up_on_api(guard) or _ASKS_FOR_DEVICE.search(guard) or _asks_for_input(guard))


def _guard_of_branch(branch: ast.If, tree: ast.Module) -> str:
    """Return the text of an `if` that tests only whether an API, a device or an input is there."""
    guard = _with_assignments(ast.If(branch.test, [ast.Pass()], []), tree)
    if _asks_about_surroundings(guard) and _only_asks(guard, branch.test, branch.test, tree):
        return guard
    return ""


def _guard_of_error(
    error: Raised, statement: ast.AST, holder: ast.AST | None, tree: ast.Module
) -> str:
    """Return the guard that raised the error, or "".

    A condition that computes something is the script's check, whatever else it mentions.
    """
    exits = error.name == "SystemExit"
    if exits and isinstance(holder, ast.ExceptHandler):
        return _with_assignments(holder, tree)
    if isinstance(statement, ast.Assert) and error.name == "AssertionError":
        conditions = _conjuncts(statement.test)
        guard = _with_assignments(ast.Assert(statement.test), tree)
    elif isinstance(holder, ast.If) and (exits or isinstance(statement, ast.Raise)):
        conditions = [holder.test]
        guard = _with_assignments(holder, tree)
    else:
        return ""
    return guard if all(_only_asks(guard, part, statement, tree) for part in conditions) else ""


def _conjuncts(condition: ast.expr) -> list[ast.expr]:
    """Split `a and b` into its parts, since any one of them can fail an `assert`."""
    match condition:
        case ast.BoolOp(ast.And(), parts):
            return parts
    return [condition]


def _only_asks(guard: str, condition: ast.expr, statement: ast.AST, tree: ast.Module) -> bool:
    if _ASKS_FOR_FILE.match(guard) and _may_have_written(condition, tree):
        return False
    parts: list[ast.AST] = [condition]
    if not any(ask.search(ast.unparse(condition)) for ask in (_ASKS_FOR_DEVICE, _ASKS_FOR_API)):
        assignments = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign) and _targets(node) & all_names(condition)
        ]
        parts += [node.value for node in assignments]
        aliases = (node for node in ast.walk(tree) if isinstance(node, ast.alias))
        known = set(map(imported_name, aliases))
        known = known.union(dir(builtins), *map(_targets, assignments))
        if any(all_names(part) - known for part in parts):
            return False
    calls = (n for part in [*parts, statement] for n in ast.walk(part) if isinstance(n, ast.Call))
    return not any(map(_does_work, calls))


def _does_work(call: ast.Call) -> bool:
    return not _NO_WORK.fullmatch(called_name(call))


def _may_have_written(condition: ast.expr, tree: ast.Module) -> bool:
    """Tell whether a file that the script asks about may be its own result, and not its input."""

    def words(node: ast.AST) -> set[str]:
        texts = (repr(n.value) for n in ast.walk(node) if isinstance(n, ast.Constant))
        return {*texts, *all_names(node)} - {"os", "Path", "str"}

    return any(
        isinstance(call, ast.Call)
        and call.lineno < condition.lineno
        and _does_work(call)
        and words(call) & words(condition)
        for call in ast.walk(tree)
    )


def _lacking_input(error: Raised, code: OwnCode) -> str:
    """Return the next step if the script lacks its arguments, a variable or a file, or else ""."""
    packages = {module.partition(".")[0] for module in error.below}
    if error.name == "SystemExit":
        is_refusal = error.message == "2" and packages & _ARGUMENT_PARSERS
        if is_refusal or error.message.lower().startswith("usage"):
            return _GIVE_ARGUMENTS
    if error.name == "KeyError" and packages == {"os"}:
        return _give_variable(error.message.strip("'"))
    if code.guard:
        return _asks_for_input(code.guard)
    if "sys.stdin" in code.statement and not packages & _TORCH and error.name != "AssertionError":
        return "Scripts get no standard input. Put the data in the code, or pass it with --data."
    is_too_short = re.match(r"list index out of range|not enough values|pop from", error.message)
    if error.in_script and is_too_short and "argv" in code.statement:
        return _GIVE_ARGUMENTS
    met_none = "NoneType" in error.message
    variable = (_UNSET_VARIABLE if packages & _TORCH else _VARIABLE).search(code.statement)
    return _give_variable(variable[1]) if met_none and variable else ""


def _asks_for_input(guard: str) -> str:
    if "argv" in guard:
        return _GIVE_ARGUMENTS
    if _ASKS_FOR_FILE.match(guard):
        return _GIVE_FILE
    variable = re.search(r"'(\w+)' (?:not )?in \S*environ", guard) or _VARIABLE.search(guard)
    return _give_variable(variable[1]) if variable else ""


def _give_variable(name: str) -> str:
    step = f"The script lacks the variable {name}. Set it with --env {name}=VALUE"
    if re.search("RANK|WORLD_SIZE|MASTER_", name):
        return f"{step}, or start it with: --project . -- torchrun SCRIPT"
    return f"{step}."


def _gives_up_on_api(guard: str) -> bool:
    return bool(_ASKS_FOR_API.search(guard) or _NONE_IF_MISSING.search(guard))


def _origin(outcome: Outcome, error: Raised, code: OwnCode) -> Origin:
    if error.name == "SystemExit" or code.guard:
        return "api" if _gives_up_on_api(code.guard) else ""
    if error.in_script:
        met_none = "'NoneType' object" in error.message
        return "api" if met_none and _NONE_IF_MISSING.search(code.statement) else ""
    packages = {module.partition(".")[0] for module in error.below}
    if error.name.startswith(("RuntimeError", "torch.")) and packages & _TORCH:
        unknown = _UNKNOWN_TO_COMPILER.search(error.message)
        if unknown and unknown[1] in error.named:
            return "api"
    only_torch_ran = packages & _TORCH and packages - _TORCH <= sys.stdlib_module_names
    # A worker's traceback has frames that were not recorded, and a program that subprocess cannot
    # find is the machine's fault.
    if not only_torch_ran or "Traceback" in error.message or "subprocess" in packages:
        return ""
    if unknown := _UNKNOWN_NAME.search(error.message):
        return "" if unknown[1] in error.named else "torch"
    if ABSENT_FILE.search(outcome.text):
        return "" if _names_the_file(error) else "torch"
    return ""


def _names_the_file(error: Raised) -> bool:
    paths = re.findall(r"(?<=')[^']+(?=')|[^\s']*[./]\w[^\s']*", error.message)
    parts = {part for path in paths for part in (path, Path(path).stem, *Path(path).parts[:1])}
    folders = {str(folder) for path in paths for folder in Path(path).parents}
    return not paths or not (parts | folders).isdisjoint(set(error.named) - {"/", "."})


def _with_assignments(node: ast.AST, tree: ast.Module) -> str:
    """Return a statement's first line, followed by each assignment to a name in it.

    An assignment in an `except` block comes with that block's first line.
    """
    lines = [ast.unparse(node).partition("\n")[0]]
    names = set(re.findall(r"(?<![.\w])\w+", lines[0]))
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.Assign) and names & _targets(child):
                if isinstance(parent, ast.ExceptHandler):
                    lines.append(ast.unparse(parent).partition("\n")[0])
                lines.append(ast.unparse(child))
    return "\n".join(lines)


def _targets(assignment: ast.Assign) -> set[str]:
    return {name for target in assignment.targets for name in assigned_names(target)}


def _within(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        if not isinstance(child, Definition | ast.Lambda):
            yield child
            yield from _within(child)


def _main_functions(tree: ast.Module) -> Iterator[ast.FunctionDef]:
    """Yield the functions that are used only by being called from the top level."""
    called = {node.func for node in _within(tree) if isinstance(node, ast.Call)}
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and not function.decorator_list:
            uses = {n for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == function.name}
            if uses and uses <= called:
                yield function


def _starts_check(node: ast.AST) -> bool:
    """Tell whether a check starts at a statement.

    A `raise` is reached only when a check fails, so the statement around it counts instead.
    """
    match node:
        case ast.Assert(test):
            return not isinstance(test, ast.Constant)
        case ast.Expr(value):
            return is_asserting_call(value)
        case ast.If() | ast.For() | ast.While():
            return any(map(_fails, node.body + node.orelse))
        case ast.Try():
            handling = [statement for handler in node.handlers for statement in handler.body]
            return any(map(_fails, node.body + node.orelse)) or any(
                _fails(statement) or _starts_check(statement) for statement in handling
            )
    return False


def _fails(statement: ast.stmt) -> bool:
    match statement:
        case ast.Raise() | ast.Assert(ast.Constant()):
            return True
        case ast.Expr(ast.Call(ast.Name("exit") | ast.Attribute(attr="exit"), [status])):
            return ast.unparse(status) != "0"
    return False
