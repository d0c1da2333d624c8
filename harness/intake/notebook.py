"""A Jupyter notebook: its code cells as one script, and its text for the facts."""

import ast
import re
from typing import Any

import msgspec

from harness.core.errors import InputError
from harness.intake.facts import is_slip
from harness.intake.repair import repaired
from harness.intake.syntax import refusal
from harness.intake.text import clipped, plain_line_ends, refuse_excess
from harness.intake.transcript import displaying, refuse_two_errors

_Text = str | list[str]
_HOLDS_PYTHON = re.compile(r"%%(time|timeit|capture|prun|python3?|(writefile|file) .*\.py)\b")


class _Output(msgspec.Struct):
    output_type: str = ""
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []
    text: _Text = ""
    data: dict[str, Any] = {}


class _Cell(msgspec.Struct):
    cell_type: str
    source: _Text = ""
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def read_notebook(text: str, name: str, changes: list[str]) -> tuple[str, str]:
    try:
        cells = msgspec.json.decode(text.strip("\x1a \n"), type=_Notebook).cells
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{name} is not a notebook that can be read: {error}.",
            "Save it again from Jupyter, in format 4, or export it as a script.",
        ) from None
    filled = [(n, c) for n, c in enumerate(cells, 1) if c.cell_type == "code" and c.source]
    refuse_excess(sum(len(_joined(cell.source)) for _, cell in filled))
    outputs = (o for _, cell in filled for o in cell.outputs if o.ename and not _slip(o))
    refuse_two_errors([f"{output.ename}: {output.evalue}" for output in outputs], name)
    changes.append("Joined the notebook's code cells.")
    parts = [_code(c, f"{name}, cell {n}", n == filled[-1][0], changes) for n, c in filled]
    return "\n\n".join(filter(None, parts)), "\n\n".join(map(_words, cells))


def _code(cell: _Cell, name: str, is_last: bool, changes: list[str]) -> str:
    source = _joined(cell.source)
    slip = "".join(map(_slip, cell.outputs))
    if slip or (source.lstrip().startswith("%%") and not _HOLDS_PYTHON.match(source.lstrip())):
        changes.append(f"Left out the cell `{clipped(source)}`{slip and f', which gave {slip}'}.")
        return ""
    if isinstance(block := repaired(source, 1, changes), SyntaxError):
        raise refusal(block, name)
    shown = any(output.output_type == "execute_result" for output in cell.outputs)
    match block.tree.body:
        case [*_, ast.Expr(end_lineno=int(end))] if shown or (is_last and not cell.outputs):
            return displaying(block, {end}, changes).strip("\n")
    return block.code.strip("\n")


def _slip(output: _Output) -> str:
    return output.ename if is_slip(output.ename, "\n".join(output.traceback)) else ""


def _words(cell: _Cell) -> str:
    parts = [_joined(cell.source)]
    for output in cell.outputs:
        parts += [_joined(output.text), _joined(output.data.get("text/plain"))]
        parts += [f"{output.ename}: {output.evalue}"] if output.ename else []
    return "\n".join(filter(None, parts))


def _joined(text: object) -> str:
    parts = text if isinstance(text, list) else [text or ""]
    return plain_line_ends("".join(map(str, parts)))
