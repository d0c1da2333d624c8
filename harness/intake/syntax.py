"""Parsing code, and editing it by the positions of its nodes."""

import ast
import sys
import warnings
from dataclasses import dataclass
from itertools import accumulate

from harness.core.errors import InputError

Node = ast.expr | ast.stmt
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Block:
    """Code that parses, and the place in the report that it came from."""

    code: str
    tree: ast.Module
    line: int = 1


def parse(code: str) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return SyntaxError("it is nested too deeply, or is not text")


def parsed(code: str, name: str) -> ast.Module:
    if isinstance(tree := parse(code), SyntaxError):
        raise refusal(tree, name)
    return tree


def refusal(error: SyntaxError, name: str, first_line: int = 1) -> InputError:
    line = first_line + (error.lineno or 1) - 1
    cause = error.msg.partition(" on line ")[0].rstrip("?")  # that line is the block's own
    return InputError(
        f"{name}, line {line} has a syntax error: {cause}.",
        f"Correct it, so that Python 3.{sys.version_info.minor} can read it.",
    )


def dotted(node: ast.AST) -> str:
    """`a.b.c` for such a name, and nothing for any other expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


class Editor:
    """Replaces pieces of code. Every other line keeps its text and its number."""

    def __init__(self, code: str) -> None:
        self._data = code.encode()  # the parser counts columns in bytes
        self._starts = [0, 0, *accumulate(len(line) + 1 for line in self._data.split(b"\n"))]
        self._edits: list[tuple[int, int, str]] = []

    def span(self, node: Node) -> tuple[int, int]:
        end = self._starts[node.end_lineno or node.lineno] + (node.end_col_offset or 0)
        return self._starts[node.lineno] + node.col_offset, end

    def text(self, node: Node) -> str:
        return self._data[slice(*self.span(node))].decode()

    def replace(self, node: Node, text: str, start: int | None = None) -> None:
        """Put `text` in place of a node, or of its part from `start` on."""
        first, end = self.span(node)
        self._edits.append((first if start is None else start, end, text))

    def result(self) -> str:
        parts, done = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= done:  # otherwise it lies within a piece that was replaced
                lost = "\n" * (self._data.count(b"\n", start, end) - text.count("\n"))
                if lost and text.endswith(")"):
                    text = f"{text[:-1]}{lost})"
                elif lost:
                    text = text + lost if text in ("", "pass") else f"({text}{lost})"
                parts += [self._data[done:start], text.encode()]
                done = end
        return b"".join([*parts, self._data[done:]]).decode()
