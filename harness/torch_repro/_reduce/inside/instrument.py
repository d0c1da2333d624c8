"""Rewrite the code that uses torch, so that hooks.py sees what it calls, reads and tests.

`f(x.y)` becomes `HOOK.callee(site, f)(HOOK.on(site, x).y)`. A site is file:line:count. The files
stay as they are, so tracebacks and TorchScript read the original.
"""

from __future__ import annotations

import ast
import builtins
import copy
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any

from .constants import Constants, is_literal, spelt_in

HOOK = "__torch_repro__"
COMPILE = compile
LEFT_ALONE = ("torch", "torchgen", "functorch", "numpy", "_pytest")
UNITTEST = os.path.join("unittest", "case.py")
NOT_EVALUATED = ("annotation", "returns", "pattern")
SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}


def fails(statement: ast.stmt) -> bool:
    function = getattr(getattr(statement, "value", None), "func", None)
    return isinstance(statement, ast.Raise) or getattr(function, "attr", "") in ("fail", "exit")


class Instrument(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self.name, self.count = name, 0
        self.is_in_check = name == UNITTEST

    def hook(self, method: str, place: Any, *arguments: Any) -> Any:
        self.count += 1
        given = (f"{self.name}:{place.lineno}:{self.count}", *arguments)
        nodes: list[Any] = [a if isinstance(a, ast.AST) else ast.Constant(a) for a in given]
        function = ast.Attribute(ast.Name(HOOK, ast.Load()), method, ast.Load())
        return ast.copy_location(ast.Call(function, nodes, []), place)

    def generic_visit(self, node: Any) -> Any:
        kept = {name: getattr(node, name) for name in NOT_EVALUATED if hasattr(node, name)}
        vars(node).update(dict.fromkeys(kept))
        super().generic_visit(node)
        vars(node).update(kept)
        if hasattr(node, "decorator_list"):
            node.decorator_list = [self.hook("callee", d, d) for d in node.decorator_list]
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        node.func = self.hook("callee", node, node.func)
        return node

    def visit_Attribute(self, node: Any) -> Any:
        self.generic_visit(node)
        node.value = self.hook("on", node, node.value)
        return node

    visit_Subscript = visit_Attribute

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        form = f"{{}} {SYMBOLS[type(node.op)]} {{}}"
        return self.hook("operate", node, form, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        if type(node.op) not in SYMBOLS or is_literal(node.operand):
            return node
        return self.hook("operate", node, f"{SYMBOLS[type(node.op)]}{{}}", node.operand)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) > 1:
            return node
        sides = [node.left, node.comparators[0]]
        if self.is_in_check:
            sides = [side if is_literal(side) else self.hook("trace", node, side) for side in sides]
        return self.hook("operate", node, f"{{}} {SYMBOLS[type(node.ops[0])]} {{}}", *sides)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if any(isinstance(part, ast.Call) for part in ast.walk(node.target)):
            return self.generic_visit(node)  # that call must not be made twice
        current = copy.deepcopy(node.target)
        current.ctx = ast.Load()
        form = f"{{}} {SYMBOLS[type(node.op)]}= {{}}"
        value = self.hook("operate", node, form, self.visit(current), self.visit(node.value))
        return ast.copy_location(ast.Assign([self.visit(node.target)], value), node)

    def visit_For(self, node: Any) -> Any:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = self.hook("iterate", node.iter, node.iter)
        return node

    visit_comprehension = visit_For

    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = self.hook("enter", node, item.context_expr)
        return node

    def visit_If(self, node: Any) -> Any:
        """An `assert` is a check, and so is an `if` that leads straight to a failure."""
        was_in_check = self.is_in_check
        if not (was_in_check or isinstance(node, ast.Assert) or any(map(fails, node.body))):
            return self.generic_visit(node)
        test, node.test = node.test, None
        self.generic_visit(node)
        self.is_in_check = True
        node.test, self.is_in_check = self.checked(test), was_in_check
        return node

    visit_Assert = visit_If

    def checked(self, test: Any) -> Any:
        if isinstance(test, ast.BoolOp):
            test.values = list(map(self.checked, test.values))
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self.checked(test.operand)
        else:
            return self.hook("check", test, self.visit(test))
        return test

    def visit_Import(self, node: Any) -> Any:
        module = getattr(node, "module", None) or ""
        names = [alias.name for alias in node.names]
        if getattr(node, "level", 0) or (module or names[0]).partition(".")[0] != "torch":
            return node
        item = ast.withitem(self.hook("importing", node, module, *names), None)
        return ast.copy_location(ast.With([item], [node]), node)

    visit_ImportFrom = visit_Import


class Importer:
    """It instruments the user's files, and each installed module that mentions torch."""

    def __init__(
        self, script: str, own_file: Callable[[str], str | None], constants: Constants
    ) -> None:
        self.script, self.own_file, self.constants = script, own_file, constants

    def start(self) -> None:
        get_code = SourceFileLoader.get_code

        def get_instrumented(loader: SourceFileLoader, name: str) -> CodeType | None:
            return self.code_of(loader.path) or get_code(loader, name)

        def compile_own(source: Any, filename: Any, mode: str, *more: Any, **named: Any) -> Any:
            is_program = mode == "exec" and not more and not named.get("flags")
            if is_program and type(filename) is str and self.own_file(filename):
                return self.instrumented(source, filename, self.own_file(filename) or "")
            inherit = {} if len(more) > 1 else {"dont_inherit": True}
            return COMPILE(source, filename, mode, *more, **{**inherit, **named})

        SourceFileLoader.get_code = get_instrumented  # type: ignore[method-assign, assignment]
        vars(builtins)["compile"] = compile_own

    def replace_main(self, frame: FrameType, *_: object) -> None:
        """This trace function runs the file of `python FILE`, which no import hook sees."""
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            sys.settrace(None)
            is_plain = frame.f_back is None
            code = is_plain and self.code_of(os.path.abspath(frame.f_code.co_filename))
            if code:
                exec(code, frame.f_globals)
                sys.exit()

    def code_of(self, path: str) -> CodeType | None:
        installed = path.partition(f"site-packages{os.sep}")[2]
        name = self.own_file(path) or (UNITTEST if path.endswith(UNITTEST) else "")
        if not (name or installed) or installed.partition(os.sep)[0] in LEFT_ALONE:
            return None
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as stream:
            source = stream.read()
        if not name and b"torch" not in source:
            return None
        return self.instrumented(source, path, name or installed)

    def instrumented(self, source: bytes | ast.Module, path: str, name: str) -> CodeType:
        tree: Any = COMPILE(source, path, "exec", ast.PyCF_ONLY_AST, True)
        tree = copy.deepcopy(tree) if tree is source else tree
        if self.own_file(path):
            is_beside_a_script = path != self.script and not self.script.endswith(os.sep)
            self.constants.spelt.update(spelt_in(tree, may_hold_data=is_beside_a_script))
        else:
            self.constants.add_library_file(name, spelt_in(tree, may_hold_data=False))
        try:
            rewritten = ast.fix_missing_locations(Instrument(name).visit(tree))
            return COMPILE(rewritten, path, "exec", dont_inherit=True)
        except RecursionError:
            return COMPILE(source, path, "exec", dont_inherit=True)
