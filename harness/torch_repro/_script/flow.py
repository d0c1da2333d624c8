"""Tell which parts of a script run whatever happens, and which devices they are given."""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from torch_repro._script.syntax import Definition, called_name, dotted_name

_BRANCH = ast.If | ast.IfExp | ast.While | ast.BoolOp | ast.Try | ast.Match | ast.Lambda
_TOLERATES_NO_GPU = ("fake", "raises", "suppress")  # these name context managers


class Visit(NamedTuple):
    node: ast.AST
    parent: ast.AST
    name: str  # it is the node's full dotted name, whatever it was imported as
    always_runs: bool  # every run gets here, and a missing device would stop the script


def is_main_guard(node: ast.AST) -> bool:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"))):
            return True
    return False


def walk(tree: ast.Module) -> Iterator[Visit]:
    """Visit every node. A definition always runs only if code that always runs refers to it."""
    imports: dict[str, str] = {}
    referenced = {"__init__", "forward"}
    deferred: dict[str, list[ast.AST]] = {}
    stack: list[tuple[ast.AST, ast.AST, bool]] = [(tree, tree, True)]
    while stack or deferred:
        if not stack:
            _, unreferenced = deferred.popitem()
            stack = [(definition, tree, False) for definition in unreferenced]
        node, parent, always_runs = stack.pop()
        if always_runs and isinstance(node, Definition) and node.name not in referenced:
            deferred.setdefault(node.name, []).append(node)
            continue
        match node:
            case ast.Name(name) | ast.Attribute(attr=name) if always_runs:
                referenced.add(name)
                stack += [(definition, tree, True) for definition in deferred.pop(name, [])]
            case ast.alias(name, alias):
                prefix = f"{parent.module}." if isinstance(parent, ast.ImportFrom) else ""
                imports[alias or name] = prefix + name
            case ast.With(items) if always_runs:
                managers = " ".join(map(ast.unparse, items)).lower()
                always_runs = not any(word in managers for word in _TOLERATES_NO_GPU)
        written = "" if isinstance(parent, ast.Attribute) else dotted_name(node)
        first, dot, rest = written.partition(".")
        yield Visit(node, parent, imports.get(first, first) + dot + rest, always_runs)
        if isinstance(node, _BRANCH) and not is_main_guard(node):
            always_runs = False
        children = list(ast.iter_child_nodes(node))
        stack += [(child, node, always_runs) for child in reversed(children)]


def given_devices(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Yield each function that is sure to be given a device, and the value of that argument."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assignments = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    nodes = [visit.node for visit in walk(tree) if visit.always_runs]
    constants = {}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if assignments[name] == 1:
                constants[name] = value
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        given = [each.value for each in call.keywords if each.arg in ("device", "map_location")]
        if called_name(call) in ("to", "to_empty", "set_default_device"):
            given += call.args[:1]
        for device in given:
            yield (
                dotted_name(call.func) or called_name(call),
                constants.get(dotted_name(device), device),
            )
