"""Divide a Python file into definitions, each of which can be replaced by another release's.

| Name | Definition |
|---|---|
| `load`, `Linear.forward` | A function, with those nested in it. A getter and its setter are one. |
| `LIMIT`, `Linear.bias` | The statements that import, assign or fill a variable. |
| `Linear` | A class's decorators and bases. |
| `register(...)`, `Tensor.abs = ...` | The statements that do that on import. |
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator

from torch_repro._script import syntax

_PROSE = ("__doc__ = ...", "__module__ = ...", "docstr(...)", "docstr_all(...)")


def definitions_in(tree: ast.Module, lines: list[str]) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = defaultdict(list)

    def index(parent: ast.AST, prefix: str) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, syntax.Function):
                if not any(ast.unparse(d).endswith("overload") for d in node.decorator_list):
                    found[prefix + node.name].append(node)
            elif isinstance(node, ast.ClassDef):
                found[prefix + node.name].append(node)
                index(node, f"{prefix}{node.name}.")
            elif isinstance(node, ast.If) and syntax.dotted_name(node.test).endswith(
                "TYPE_CHECKING"
            ):
                index(ast.Module(node.orelse, []), prefix)
            elif isinstance(node, ast.excepthandler) or _holds_definitions(node):
                index(node, prefix)
            elif isinstance(node, ast.stmt) and _has_own_lines(node, lines):
                for name, statement in _named(node, prefix, found):
                    found[prefix + name].append(statement)

    index(tree, "")
    return dict(found)


def is_statement(name: str) -> bool:
    """Tell whether a definition binds no name, and is there for its effect."""
    return "..." in name


def owner_of(name: str) -> str:
    """Return the class in whose body a definition lies, if any."""
    return "" if is_statement(name) else name.rpartition(".")[0]


def bound_by(node: ast.AST) -> set[str]:
    """Return the names that a statement defines."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.Name(name, ast.Store()):
            return {name}
        case ast.alias():
            return {syntax.imported_name(node)}
        case ast.comprehension() | ast.AnnAssign(value=None):
            return set()
    return {name for child in ast.iter_child_nodes(node) for name in bound_by(child)}


def only_binding(names: set[str], node: syntax.Import) -> syntax.Import:
    """Cut an import down to some names, since another release may lack the others."""
    node = copy.copy(node)
    node.names = [alias for alias in node.names if syntax.imported_name(alias) in names]
    return node


def _named(
    node: ast.stmt, prefix: str, earlier: dict[str, list[ast.stmt]]
) -> Iterator[tuple[str, ast.stmt]]:
    """A statement that assigns several names is one definition, such as `LOW, HIGH`."""
    if isinstance(node, syntax.Import):
        yield from ((name, only_binding({name}, node)) for name in sorted(bound_by(node) - {"*"}))
        return
    loops = (part.target for part in ast.walk(node) if isinstance(part, ast.For))
    if names := bound_by(node).difference(*map(bound_by, loops)):
        yield ", ".join(sorted(names)), node
    elif (effect := _effect_of(node)) and not effect.endswith(_PROSE):
        changed = effect.replace("(", ".").replace(" ", ".").partition(".")[0]
        assigned = earlier.get(prefix + changed, ())
        if any(isinstance(first, ast.Assign | ast.AnnAssign) for first in assigned):
            yield changed, node
        elif not prefix:
            yield effect, node


def _effect_of(node: ast.stmt) -> str:
    """Name the first call or assignment that a statement makes for its own sake."""
    for part in ast.walk(node):
        match part:
            case ast.Expr(ast.Call(called)):
                return f"{_root(called)}(...)"
            case ast.Assign([target, *_]) | ast.AugAssign(target):
                return f"{_root(target)} = ..."
    return ""


def _root(node: ast.expr) -> str:
    """Return a.b for a.b, a.b[1] and a.b(1).c."""
    return next(filter(None, map(syntax.dotted_name, ast.walk(node))), "")


def _holds_definitions(node: ast.AST) -> bool:
    is_block = isinstance(node, ast.stmt) and hasattr(node, "body")
    kinds = syntax.Definition | syntax.Import
    return is_block and any(isinstance(part, kinds) for part in ast.walk(node))


def _has_own_lines(node: ast.stmt, lines: list[str]) -> bool:
    before = lines[node.lineno - 1].encode()[: node.col_offset]
    after = lines[(node.end_lineno or 0) - 1].encode()[node.end_col_offset :]
    return not before.strip() and not after.partition(b"#")[0].strip()
