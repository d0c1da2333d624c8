"""These helpers parse Python code, find the names and checks in it, and edit it."""

import ast
import re
import warnings
from itertools import accumulate

from torch_repro._common.errors import syntax_error

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom

_ASSERTING_FUNCTIONS = re.compile(r"_?assert\w*|(grad)+check")
_ENDING_FUNCTIONS = re.compile(r"_?exit|fail")


def parse_quietly(code: str | bytes) -> ast.Module:
    """Parse like ast.parse, but print no warnings about the code, such as for invalid escapes."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def try_parse(code: str | bytes) -> ast.Module | SyntaxError:
    """Return the syntax tree, or the error if the code does not parse."""
    try:
        return parse_quietly(code)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return SyntaxError("it is nested too deeply, or is not text")


def parse(code: str, name: str) -> ast.Module:
    """Return the syntax tree, or raise an InputError that calls the code `name`."""
    tree = try_parse(code)
    if isinstance(tree, SyntaxError):
        raise syntax_error(tree, name)
    return tree


def first_line(statement: ast.stmt) -> int:
    """Return the line on which a statement starts, counting its decorators."""
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


def all_names(tree: ast.AST) -> set[str]:
    """Return the variables that the code reads, assigns to or deletes."""
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def used_names(tree: ast.AST) -> set[str]:
    """Return the variables that the code reads."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in nodes if isinstance(node.ctx, ast.Load)}


def assigned_names(tree: ast.AST) -> set[str]:
    """Return the variables that the code assigns to."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in nodes if isinstance(node.ctx, ast.Store)}


def imported_name(alias: ast.alias) -> str:
    """Return the name that an import binds: "a" for `import a.b`, and "c" for `import a.b as c`."""
    return alias.asname or alias.name.partition(".")[0]


def dotted_name(node: ast.AST) -> str:
    """Return "a.b.c" for such a name, and "" for any other node."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def called_name(node: ast.AST) -> str:
    """Return "f" for a call such as `f()` or `a.b.f()`, and "" for any other node."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def is_asserting_call(node: ast.AST) -> bool:
    """Tell whether a node calls a function that raises on a wrong value, such as `assert_close`."""
    return bool(_ASSERTING_FUNCTIONS.fullmatch(called_name(node)))


def is_check(node: ast.AST) -> bool:
    """Tell whether a script can use a node to report a wrong result.

    An `assert` and a `raise` count, and so does a call that asserts, exits or fails a test.
    """
    if isinstance(node, ast.Assert | ast.Raise):
        return True
    return is_asserting_call(node) or bool(_ENDING_FUNCTIONS.fullmatch(called_name(node)))


class Editor:
    """An editor replaces nodes in code. Every other line keeps its text and its number."""

    def __init__(self, code: str) -> None:
        self._data = code.encode()  # the parser counts columns in bytes
        lengths = (len(line) + 1 for line in self._data.split(b"\n"))
        self._line_starts = dict(enumerate(accumulate(lengths, initial=0), start=1))
        self._edits: list[tuple[int, int, str]] = []

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        start = self._line_starts[node.lineno] + node.col_offset
        end = self._line_starts[node.end_lineno or node.lineno] + (node.end_col_offset or 0)
        return start, end

    def text(self, node: ast.expr | ast.stmt) -> str:
        start, end = self.span(node)
        return self._data[start:end].decode()

    def replace(self, node: ast.expr | ast.stmt, text: str) -> None:
        self.replace_span(*self.span(node), text)

    def replace_span(self, start: int, end: int, text: str) -> None:
        missing_lines = self._data.count(b"\n", start, end) - text.count("\n")
        if missing_lines > 0:
            padding = "\n" * missing_lines
            if text.endswith(")"):
                text = f"{text[:-1]}{padding})"
            elif text in ("", "pass"):
                text += padding
            else:
                text = f"({text}{padding})"
        self._edits.append((start, end, text))

    def result(self) -> str:
        """Return the edited code. Where one edit lies inside another, the outer one wins."""
        parts = []
        position = 0
        for start, end, text in sorted(self._edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= position:
                parts += [self._data[position:start], text.encode()]
                position = end
        parts.append(self._data[position:])
        return b"".join(parts).decode()
