"""Have a script write down that it has reached a check; see core/guarded.py."""

from __future__ import annotations

import ast
import builtins
import os
from contextlib import suppress
from functools import lru_cache
from typing import Any

NOTE = "__torch_repro_checked__"


class Noting(ast.NodeTransformer):
    def __init__(self, places: set[str]) -> None:
        self._places = places

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if not isinstance(node, ast.stmt) or f"{node.lineno}:{node.col_offset}" not in self._places:
            return node
        note = ast.Expr(ast.Call(ast.Name(NOTE, ast.Load()), [], []))
        return [ast.copy_location(note, node), node]


def with_notes(source: bytes, places: str, report: str) -> Any:
    @lru_cache(maxsize=1)
    def note() -> None:
        with suppress(OSError):
            stream = os.open(report, os.O_WRONLY | os.O_APPEND)
            os.write(stream, b'{"ending": "checked"}\n')
            os.close(stream)

    setattr(builtins, NOTE, note)
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the launcher meets it again, under the script's name
        return source
    return ast.fix_missing_locations(Noting(set(places.split())).visit(tree))
