"""Whether code is whole: its names are defined, and something in it runs."""

import ast
import builtins
import re

from harness.core.errors import InputError
from harness.intake.syntax import Definition

_ACTS_AT_ONCE = re.compile(r"jit|script|library|custom_op|register|impl")
_ENTRY = re.compile(r"(?i)test|main$|repro")
_FINDS_BY_NAME = {"globals", "vars", "locals", "exec", "eval", "builtins"}
_LAZY = ast.IfExp | ast.BoolOp | ast.Lambda
_TEST_RUNNER = re.compile(r"(unittest|pytest)\.main\(|run_tests\(")


def undefined_names(tree: ast.Module) -> list[str]:
    """The names that nothing defines. After a star import there are none."""
    from pyflakes.checker import Checker  # a plain script does without it
    from pyflakes.messages import UndefinedName

    try:
        messages = Checker(tree, withDoctest=False).messages
    except RecursionError:
        return []
    return [*{m.message_args[0]: 0 for m in messages if isinstance(m, UndefinedName)}]


def unbound_names(tree: ast.Module) -> set[str]:
    """A quick check, which overlooks scope and order."""
    bound = {"__file__", "__builtins__", "__annotations__", *vars(builtins)}
    for node in ast.walk(tree):
        match node:
            case ast.alias(name, alias):
                bound.add(alias or name.partition(".")[0])
            case ast.Name(name, ast.Store()) | ast.arg(name):
                bound.add(name)
            case _:
                bound.add(getattr(node, "name", ""))
    return set() if "*" in bound else used_names(tree) - bound


def used_names(tree: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}


def refuse_gaps(tree: ast.Module, undefined: list[str], name: str, is_script: bool) -> None:
    """A working script may hold undefined names, so there only those that every run meets count."""
    if is_script and undefined:
        plain = (s for s in tree.body if isinstance(s, ast.Expr | ast.Assign | ast.AugAssign))
        sure = (s for s in plain if not any(isinstance(node, _LAZY) for node in ast.walk(s)))
        met = set() if used_names(tree) & _FINDS_BY_NAME else used_names(ast.Module([*sure], []))
        undefined = [word for word in undefined if word in met]
    if undefined:
        listed = ", ".join(undefined[:8]) + (" and more" if undefined[8:] else "")
        raise InputError(
            f"The code in {name} uses {listed}, which it never defines.",
            "Add the missing definitions or imports, with small made-up data where it needs some.",
        )
    for s in [] if is_script else tree.body:
        if isinstance(s, ast.Assign) and getattr(s.value, "value", None) is ...:
            cause = f"The code in {name} leaves {ast.unparse(s.targets[0])} as `...`."
            raise InputError(cause, "Put a real value there.")


def refuse_idle(code: str, tree: ast.Module, name: str, is_script: bool) -> None:
    """A bug in a function that nothing calls would pass on every release."""
    used = {n for s in tree.body for n in used_names(s) - {getattr(s, "name", "")}}
    if used & _FINDS_BY_NAME or _TEST_RUNNER.search(code):
        return
    may_have_spares = is_script and any(map(_is_work, tree.body))
    for s in reversed(tree.body):
        idle = isinstance(s, Definition) and s.name not in used and _needs_call(s) and s.name
        if idle and (_ENTRY.match(idle) or not may_have_spares):
            raise InputError(
                f"The code in {name} defines {idle}, but nothing calls it.",
                f"Add the line that shows the bug, such as {idle}(), or take {idle} out.",
            )


def _needs_call(definition: Definition) -> bool:
    """False where defining it may be the bug."""
    decorators = (ast.unparse(d).partition("(")[0] for d in definition.decorator_list)
    if any(map(_ACTS_AT_ONCE.search, decorators)):
        return False
    methods = (getattr(s, "name", "") for s in definition.body)
    is_class = isinstance(definition, ast.ClassDef)
    return not is_class or any(method.startswith(("forward", "test")) for method in methods)


def _is_work(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.Assign(value=ast.Constant()):
            return False
        case ast.Expr(ast.Call(ast.Attribute(attr="manual_seed"))):
            return False
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return bool(statement.decorator_list) and not _needs_call(statement)
    return not isinstance(statement, ast.Import | ast.ImportFrom)
