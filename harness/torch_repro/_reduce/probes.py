"""Rewrite a script so that it shows its values to inside/values.py."""

import ast
from collections.abc import Collection

from torch_repro._reduce.checks import Checks

_VALUES = (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp)


def key(expression: str) -> str:
    """Return the name under which an expression's value is noted."""
    return ast.unparse(ast.parse(f"({expression})", mode="eval"))


def constants(code: str) -> list[str]:
    """Return the repr of each value that the script spells out."""
    nodes = ast.walk(ast.parse(code))
    return sorted({repr(node.value) for node in nodes if isinstance(node, ast.Constant)})


def of_everything(code: str) -> str:
    tree = ast.parse(code)
    return _showing(tree, {node for node in ast.walk(tree) if isinstance(node, _VALUES)})


def of_checks(code: str, with_prints: bool) -> str:
    checks = Checks(code, with_prints)
    nodes = (node for part in checks.expressions() for node in ast.walk(part))
    return _showing(checks.tree, {n for n in nodes if isinstance(n, (*_VALUES, ast.Name))})


def _showing(tree: ast.Module, shown: Collection[ast.AST]) -> str:
    callees = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}

    class Wrapper(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            if isinstance(node, ast.JoinedStr | ast.pattern) or _is_compiled(node):
                return node
            is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            if node not in shown or node in callees or not is_read:
                return self.generic_visit(node)
            name = ast.Constant(ast.unparse(node))
            assert isinstance(node, ast.expr)
            self.generic_visit(node)
            return ast.Call(ast.Name("_torch_repro_saw"), [name, node], [])

    return ast.unparse(Wrapper().visit(tree))


def _is_compiled(node: ast.AST) -> bool:
    """Find a TorchScript function, which could not call the watcher."""
    decorators = getattr(node, "decorator_list", ())
    return any("jit" in ast.unparse(decorator) for decorator in decorators)
