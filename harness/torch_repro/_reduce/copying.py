"""Copy a library's function or class into a script, with its globals replaced."""

import ast
import builtins
import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

from torch_repro._reduce.recording import Definition, Function
from torch_repro._script.syntax import first_line

Fill = Callable[[str], str | None]
"""It turns the references in a piece of code into names, or gives None if one has no value."""
_INIT = "def __init__(self, *args, **kwargs):\n    super().__init__(*args, **kwargs)"
_DESCRIPTORS = ("staticmethod", "classmethod", "property")


def copy_of(definition: Definition, name: str, sources: Mapping[str, str], fill: Fill) -> str:
    """A class leaves out its own __init__, whose work the script's steps do."""
    if definition.bases is None:
        return _function(definition.methods[0], name, sources, fill)
    members = [f"{key} = {code}" for key, code in _filled(definition.attributes, fill).items()]
    members += [_INIT] if definition.bases else []
    members += [_function(method, method.alias, sources, fill) for method in definition.methods]
    body = "\n".join(members).strip() or "pass"
    lines = [f"class {name}({', '.join(definition.bases)}):", *body.split("\n")]
    return ast.unparse(ast.parse("\n    ".join(lines)))


def _function(function: Function, name: str, sources: Mapping[str, str], fill: Fill) -> str:
    found = _definitions(sources.get(function.file, "")).get((function.line, function.name))
    if not found:
        return ""
    node, names = copy.deepcopy(found), _filled(function.names, fill)
    _replace_defaults(node.args, _filled(function.defaults, fill))
    bound = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    bound |= {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    _Renamer({key: code for key, code in names.items() if key not in bound}).visit(node)
    if isinstance(node, ast.Lambda):
        return f"{name} = {ast.unparse(node)}"
    node.name, node.returns = name, None
    if ast.get_docstring(node) is not None:
        node.body = node.body[1:] or [ast.Pass()]
    # What a decorator does to a plain function is among the steps.
    kept = ("torch.", *_DESCRIPTORS) if function.alias else ()
    node.decorator_list = [d for d in node.decorator_list if ast.unparse(d).startswith(kept)]
    return ast.unparse(node)


def _filled(codes: Mapping[str, str], fill: Fill) -> dict[str, str]:
    return {name: filled for name, code in codes.items() if (filled := fill(code))}


def _replace_defaults(arguments: ast.arguments, codes: Mapping[str, str]) -> None:
    def default_of(parameter: ast.arg) -> ast.expr:
        return ast.parse(codes.get(parameter.arg, "None"), mode="eval").body

    positional = [*arguments.posonlyargs, *arguments.args]
    arguments.defaults = list(
        map(default_of, positional[len(positional) - len(arguments.defaults) :])
    )
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    arguments.kw_defaults = [given and default_of(parameter) for parameter, given in pairs]


class _Renamer(ast.NodeTransformer):
    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    def visit_arg(self, node: ast.arg) -> ast.arg:
        """TorchScript needs an annotation such as `int`. Others may name anything."""
        if not hasattr(builtins, getattr(node.annotation, "id", "")):
            node.annotation = None
        return node

    def visit_Name(self, node: ast.expr) -> ast.AST:
        if code := self._names.get(ast.unparse(node)):
            return ast.parse(code, mode="eval").body
        return self.generic_visit(node)

    visit_Attribute = visit_Name


@lru_cache(maxsize=32)
def _definitions(source: str) -> dict[tuple[int, str], ast.FunctionDef | ast.Lambda]:
    found: dict[tuple[int, str], ast.FunctionDef | ast.Lambda] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef):
                found[first_line(node), node.name] = node
            elif isinstance(node, ast.Lambda):
                found.setdefault((node.lineno, "<lambda>"), node)
    return found
