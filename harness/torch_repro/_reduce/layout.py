"""Changes that leave a script's meaning alone: before the cuts, and after them."""

import ast
import re
from typing import Any

import libcst as cst
from libcst import matchers as m

from torch_repro._reduce.script import DEFINITION, IMPORT

_WIDTH = 88


def count_lines(code: str) -> int:
    """Those that are neither blank nor a comment."""
    return len(re.findall(r"^[ \t]*[^\s#]", code, re.MULTILINE))


def one_statement_a_line(code: str) -> str:
    """And without the comments at either end of the file, which speak of the whole of it."""
    return cst.parse_module(code).visit(_Splitter()).with_changes(header=(), footer=()).code


def tidied(code: str, original: str) -> str:
    """Close the gaps that cuts have left."""
    tidy = cst.parse_module(code).visit(_Tidier(original)).code.strip("\n") + "\n"
    return tidy if ast.dump(ast.parse(tidy)) == ast.dump(ast.parse(code)) else code


class _Splitter(cst.CSTTransformer):
    def leave_SimpleStatementSuite(self, original_node: Any, updated_node: Any) -> Any:
        return cst.IndentedBlock(_lines(updated_node))

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: Any) -> Any:
        return cst.FlattenSentinel(_lines(updated_node)) if updated_node.body[1:] else updated_node


def _lines(node: Any) -> list[cst.SimpleStatementLine]:
    steps = (step.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for step in node.body)
    return [cst.SimpleStatementLine([step]) for step in steps]


class _Tidier(cst.CSTTransformer):
    def __init__(self, original: str) -> None:
        self._original_lines = " ".join(original.split())

    def leave_SimpleStatementLine(self, original_node: Any, updated_node: Any) -> Any:
        """A statement that has lost some of its lines goes on one, if it fits."""
        text = cst.Module([]).code_for_node(updated_node.body[0])
        if "#" in text or " ".join(text.split()) in self._original_lines:
            return updated_node
        joined = re.sub(
            r"\s*\n\s*", " ", re.sub(r"(?<=[(\[{])\s*\n\s*|,?\s*\n\s*(?=[)\]}])", "", text)
        )
        try:
            is_same = ast.dump(ast.parse(joined)) == ast.dump(ast.parse(text))
        except SyntaxError:
            return updated_node
        if is_same and len(joined) <= _WIDTH:
            return updated_node.with_changes(body=cst.parse_statement(joined).body)
        return updated_node

    def leave_IndentedBlock(self, original_node: Any, updated_node: Any) -> Any:
        return updated_node.with_changes(body=_spaced(updated_node.body, 1), footer=())

    def leave_Module(self, original_node: Any, updated_node: Any) -> Any:
        return updated_node.with_changes(body=_spaced(updated_node.body, 2), footer=())


def _spaced(statements: list[Any], around_definitions: int) -> list[cst.BaseStatement]:
    """Blank lines go around definitions and after the imports."""
    spaced = []
    for before, statement in zip([None, *statements], statements, strict=False):
        blank = 0
        if before and (m.matches(before, DEFINITION) or m.matches(statement, DEFINITION)):
            blank = around_definitions
        elif before and m.matches(before, IMPORT) and not m.matches(statement, IMPORT):
            blank = 1
        comments = [line for line in statement.leading_lines if line.comment]
        gap = [cst.EmptyLine(indent=False)] * blank
        spaced.append(statement.with_changes(leading_lines=[*gap, *comments]))
    return spaced
