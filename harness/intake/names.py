"""Whether code is whole: its names are defined, and something in it runs."""

import ast
import builtins
import re
from collections.abc import Iterator

from harness.core.errors import InputError
from harness.intake.syntax import dotted

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_SETTING = re.compile(r"print|.*(seed|seed_all|filterwarnings)|torch\.(.*\.)?(set|use)_\w+")


def undefined_names(tree: ast.Module) -> dict[str, list[int]]:
    """Each name that nothing defines, with its lines. After a star import there are none."""
    from pyflakes.checker import Checker  # most scripts do without it
    from pyflakes.messages import UndefinedName

    found: dict[str, list[int]] = {}
    try:
        messages = Checker(tree, withDoctest=False).messages
    except RecursionError:
        return found
    for message in messages:
        if isinstance(message, UndefinedName):
            found.setdefault(message.message_args[0], []).append(message.lineno)
    return found


def binds_every_name(tree: ast.Module) -> bool:
    """A quick check, which overlooks scope and order."""
    bound, loaded = set(vars(builtins)), set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Load()):
                loaded.add(name)
            case ast.alias(name, alias):
                bound.add(alias or name.partition(".")[0])
            case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                bound.add(name)
    return loaded <= bound


def used_names(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def refuse_undefined(names: list[str], name: str) -> None:
    if names:
        listed = ", ".join(names[:8]) + (" and more" if names[8:] else "")
        raise InputError(
            f"The code in {name} uses {listed}, which it never defines.",
            "Add the missing definitions or imports, with small made-up data where it needs some.",
        )


def sure_to_be_missed(tree: ast.Module, undefined: dict[str, list[int]]) -> list[str]:
    """The undefined names that every run meets. A working script may hold others."""
    if not undefined or used_names(tree) & {"globals", "vars", "locals", "exec", "builtins"}:
        return []
    plain = (s for s in tree.body if isinstance(s, ast.Expr | ast.Assign | ast.AugAssign))
    lines = {line for s in plain for line in range(s.lineno, (s.end_lineno or 0) + 1)}
    return [name for name, places in undefined.items() if lines.intersection(places)]


def refuse_placeholders(tree: ast.Module, name: str) -> None:
    for statement in tree.body:
        match statement:
            case ast.Assign([target], ast.Constant(value)) if value is ...:
                raise InputError(
                    f"The code in {name} leaves {ast.unparse(target)} as `...`.",
                    "Put a real value there.",
                )


def refuse_idle(tree: ast.Module, name: str) -> None:
    """Code that only defines things would pass on every release."""
    definitions = [s for s in tree.body if isinstance(s, _Definition)]
    if not definitions or any("jit" in ast.unparse(d) for d in _decorators(definitions)):
        return
    last, own = definitions[-1], {definition.name for definition in definitions}
    others = (s for s in tree.body if not isinstance(s, _Definition))
    if any(_is_work(statement, own, statement.lineno > last.lineno) for statement in others):
        return
    used = used_names(tree)
    idle = next((d for d in reversed(definitions) if d.name not in used), last)
    raise InputError(
        f"The code in {name} defines {idle.name}, but nothing calls it.",
        f"Add the line that shows the bug, such as {idle.name}(), at the end.",
    )


def _decorators(definitions: list[_Definition]) -> Iterator[ast.expr]:
    return (decorator for definition in definitions for decorator in definition.decorator_list)


def _is_work(statement: ast.stmt, own: set[str], follows_definitions: bool) -> bool:
    """Anything but imports, settings, and the making of inputs for what is defined below them."""
    nodes = list(ast.walk(statement))
    if any(isinstance(node, ast.Name) and node.id in own for node in nodes):
        return True
    calls = [dotted(node.func) for node in nodes if isinstance(node, ast.Call)]
    acts = any(not _SETTING.fullmatch(call) for call in calls)
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(ast.Constant()):
            return False
        case ast.Assign() | ast.AnnAssign():
            return acts and follows_definitions
        case ast.Expr(ast.Call()):
            return acts or any(isinstance(node, ast.BinOp | ast.Subscript) for node in nodes)
    return True
