"""Rewrite a script so that it writes down how far it gets: its checks, or every statement."""

from __future__ import annotations

import ast
import builtins
import json
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

CHECKED, STARTING = "__torch_repro_checked__", "__torch_repro_starting__"
MOST_NOTES = 100  # for one line


class Noting(ast.NodeTransformer):
    """Put a call of a built-in function before the chosen statements. It gets their line."""

    def __init__(self, function: str, is_chosen: Callable[[ast.stmt], bool]) -> None:
        self._function, self._is_chosen = function, is_chosen

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if not isinstance(node, ast.stmt) or not self._is_chosen(node):
            return node
        note = ast.parse(f"{self._function}({node.lineno})").body[0]
        for part in ast.walk(note):
            ast.copy_location(part, node)
        return [note, node]


def noting_checks(source: bytes, places: list[str], report: str) -> Any:
    """Write down that a check was reached. Each place is the line:column of one."""

    @lru_cache(maxsize=1)
    def note_once() -> None:
        with suppress(OSError):
            stream = os.open(report, os.O_WRONLY | os.O_APPEND)
            os.write(stream, b'{"ending": "checked"}\n')
            os.close(stream)

    setattr(builtins, CHECKED, lambda line: note_once())
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the launcher meets the error again, under the script's name
        return source
    return Noting(CHECKED, lambda node: f"{node.lineno}:{node.col_offset}" in places).visit(tree)


def noting_statements(program: bytes | ast.Module, report: str) -> Any:
    """Write down each statement as it starts."""
    counts: Counter[int] = Counter()
    stream = os.open(report, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(line: int) -> int:
        counts[line] += 1
        if counts[line] <= MOST_NOTES:
            event = {"ending": "watched", "found": {"line": line}}
            os.write(stream, json.dumps(event).encode() + b"\n")
        return line

    # torch.compiler.assume_constant_result sets this. Dynamo then calls it, and breaks no graph.
    vars(note)["_dynamo_marked_constant"] = True
    setattr(builtins, STARTING, note)
    return Noting(STARTING, lambda node: not must_come_first(node)).visit(ast.parse(program))


def must_come_first(node: ast.stmt) -> bool:
    """Nothing may come before a docstring, or before an import from __future__."""
    if isinstance(node, ast.Expr):
        return type(node.value).__name__ in ("Str", "Constant")
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"
