"""Have a script write down each statement as it starts, so that it is known how far a run got."""

from __future__ import annotations

import ast
import builtins
import json
import os
from collections import Counter
from typing import Any

NOTE = "__torch_repro_starting__"
MOST_NOTES = 100  # for one line


class Counting(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if not isinstance(node, ast.stmt) or must_come_first(node):
            return node
        note = ast.parse(f"{NOTE}({node.lineno})").body[0]
        for part in ast.walk(note):
            ast.copy_location(part, node)
        return [note, node]


def must_come_first(node: ast.stmt) -> bool:
    """A docstring, or an import from __future__."""
    if isinstance(node, ast.Expr):
        return type(node.value).__name__ in ("Str", "Constant")
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def with_counts(program: bytes | ast.Module, report: str) -> ast.Module:
    counts: Counter[int] = Counter()
    stream = os.open(report, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(line: int) -> int:
        counts[line] += 1
        if counts[line] <= MOST_NOTES:
            event = {"ending": "watched", "found": {"line": line}}
            os.write(stream, json.dumps(event).encode() + b"\n")
        return line

    # As torch.compiler.assume_constant_result does: Dynamo then calls it, and breaks no graph.
    vars(note)["_dynamo_marked_constant"] = True
    setattr(builtins, NOTE, note)
    tree: ast.Module = Counting().visit(ast.parse(program))
    return tree
