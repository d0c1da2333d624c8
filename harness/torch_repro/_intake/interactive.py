"""Extract the code that was typed at a Python or IPython prompt, or into a Jupyter notebook."""

import ast
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from torch_repro._common.errors import InputError, syntax_error
from torch_repro._intake.facts import ERROR_LINE, is_typo, reported_error
from torch_repro._intake.prose import blank_tracebacks, find_code, is_printed_value
from torch_repro._intake.text import (
    LIMIT,
    NOTEBOOK_LIMIT,
    CodeBlock,
    check_limit,
    excerpt,
    normalize_newlines,
    repair,
)
from torch_repro._script.syntax import Editor, dotted_name, parse

PROMPT = re.compile(r"^[ \t\xa0]*+(?:>>>|In ?\[[\d *]*\]:)[ \xa0]?(?=.*\S)", re.M)
_EMPTY_PROMPT = re.compile(r"^[ \t]*+(?:>>>|In ?\[[\d *]*\]:)[ \t]*$", re.M)
_CONTINUATION_PROMPT = re.compile(r"^[ \t\xa0]*+(?:\.{3,}:?|…)[ \xa0]?", re.M)
_BANNER = re.compile(r"^(?=Python \d\.\d+\.\d+.* [(|])", re.M)
_INDENTED_LINES = re.compile(r"(?:[ \t)\]}].*\n)*")
_EXIT_OR_HELP = re.compile(r"(exit|quit)(\(\))?\s*|\S+\?\s*")
_PYTHON_CELL_MAGIC = re.compile(r"%%(time|timeit|capture|prun|python3?|(writefile|file) .*\.py)\b")


def read_transcript(text: str, line: int, name: str, changes: list[str]) -> Iterator[CodeBlock]:
    """Yield one block for each time that the interpreter was started."""
    for session in _BANNER.split(_EMPTY_PROMPT.sub("", text)):
        typed, displayed = _typed_lines(session, line, name, changes)
        start = line + next((number for number, source in enumerate(typed) if source), 0)
        block = repair("\n".join(typed), start, changes)
        if isinstance(block, SyntaxError):
            raise syntax_error(block, name, line)
        if block.tree.body:
            changes.append("Removed the prompts and the output of a transcript.")
            displayed.update(s.end_lineno or 0 for s in block.tree.body if _is_bare_value(s))
            code = _display_values(block, displayed, changes)
            code = re.sub(r"\n\n+", "\n", code).strip("\n")
            yield CodeBlock(code, parse(code, name), start)
        line += session.count("\n")


def _typed_lines(text: str, line: int, name: str, changes: list[str]) -> tuple[list[str], set[int]]:
    """Blank all of a session but its input.

    Also return the last line of each input that has output.
    """
    from doctest import DocTestParser  # it is slow to import, and seldom needed

    as_doctest = _CONTINUATION_PROMPT.sub("... ", PROMPT.sub(">>> ", text))
    as_doctest = as_doctest.replace("doctest:", "doctest")  # this hides directives from the parser
    unprompted = blank_tracebacks(text.split("\n"))
    typed = [""] * len(unprompted)
    displayed = set()
    errors = []
    for example in DocTestParser().get_examples(as_doctest):
        source = example.source
        output = example.want
        start = example.lineno
        length = source.count("\n") + output.count("\n")
        unprompted[start : start + length] = [""] * length
        # The lines that continue a statement may have been pasted without their prompts.
        continuation = _INDENTED_LINES.match(output)
        if continuation and source.rstrip().endswith((":", ",", "(", "[", "{", "\\")):
            source += continuation[0]
        error = reported_error(output)
        if is_typo(error, output) or _EXIT_OR_HELP.fullmatch(source):
            reason = f", which gave {error.partition(':')[0]}" if error else ""
            changes.append(f"Left out `{excerpt(source)}`{reason}.")
        elif is_printed_value(source) and not error:  # some people mark output with >>>
            changes.append(f"Took `{excerpt(source)}` for output.")
        else:
            if any(map(ERROR_LINE.match, output.split("\n"))):
                errors.append(error)
            entry = blank_tracebacks(source.split("\n")[:-1])
            typed[start : start + len(entry)] = entry
            if output and (not error or "__repr__" in output):
                displayed.add(start + len(entry))
    _refuse_two_errors(errors, name)

    for block in find_code("\n".join(unprompted), line, name, changes):
        entry = block.code.split("\n")
        start = block.line - line
        typed[start : start + len(entry)] = entry
    return typed, displayed


def _is_bare_value(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call | ast.Constant)


def _refuse_two_errors(errors: list[str], name: str) -> None:
    """Refuse different errors, since a script stops at the first while a prompt goes on."""
    different = [excerpt(error) for error in dict.fromkeys(errors)]
    if len(different) > 1:
        raise InputError(
            f"{name} shows two different errors: `{different[0]}` and `{different[1]}`.",
            "Take out the input that gave the one which is not the bug.",
        )


def _display_values(block: CodeBlock, end_lines: Collection[int | None], changes: list[str]) -> str:
    """Make the code print the expressions that end on these lines, as a prompt would."""
    editor = Editor(block.code)
    for statement in block.tree.body:
        if not isinstance(statement, ast.Expr) or statement.end_lineno not in end_lines:
            continue
        value = statement.value
        if isinstance(value, ast.Call) and dotted_name(value.func) == "print":
            continue
        text = editor.text(statement)
        if isinstance(value, ast.Tuple):
            text = f"({text})"
        editor.replace(statement, f"sys.displayhook({text})")
        changes.append("Printed the values that a prompt shows, with sys.displayhook.")
    return editor.result()


class _Output(msgspec.Struct):
    output_type: str = ""
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []
    text: str | list[str] = ""
    data: dict[str, Any] = {}

    def is_typo(self) -> bool:
        return is_typo(self.ename, "\n".join(self.traceback))


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def without_pictures(data: bytes) -> bytes:
    """Remove the plots from a notebook that is too large with them."""
    if not LIMIT < len(data) <= NOTEBOOK_LIMIT:
        return data
    try:
        notebook = msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_Notebook)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return data
    for output in (output for cell in notebook.cells for output in cell.outputs):
        output.data = {"text/plain": output.data.get("text/plain")}
    return msgspec.json.encode(notebook)


def read_notebook(text: str, name: str, changes: list[str]) -> tuple[str, str]:
    """Return the code cells as one script, and the text of all cells and their outputs."""
    try:
        cells = msgspec.json.decode(text.strip("\x1a \n"), type=_Notebook).cells
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{name} is not a notebook that can be read: {error}.",
            "Save it again from Jupyter, in format 4, or export it as a script.",
        ) from None
    code_cells = [cell for cell in cells if cell.cell_type == "code" and cell.source]
    check_limit(sum(len(_join(cell.source)) for cell in code_cells))
    outputs = [output for cell in code_cells for output in cell.outputs]
    errors = [f"{out.ename}: {out.evalue}" for out in outputs if out.ename and not out.is_typo()]
    _refuse_two_errors(errors, name)
    changes.append("Joined the notebook's code cells.")
    parts = []
    for number, cell in enumerate(cells, start=1):
        if cell.cell_type == "code" and cell.source:
            is_last = cell is code_cells[-1]
            parts.append(_cell_code(cell, f"{name}, cell {number}", is_last, changes).strip("\n"))
    return "\n\n".join(filter(None, parts)), "\n\n".join(map(_cell_text, cells))


def _cell_code(cell: _Cell, name: str, is_last: bool, changes: list[str]) -> str:
    source = _join(cell.source)
    typo = "".join(output.ename for output in cell.outputs if output.is_typo())
    is_python = not source.lstrip().startswith("%%") or _PYTHON_CELL_MAGIC.match(source.lstrip())
    if typo or not is_python:
        reason = f", which gave {typo}" if typo else ""
        changes.append(f"Left out the cell `{excerpt(source)}`{reason}.")
        return ""
    block = repair(source, 1, changes)
    if isinstance(block, SyntaxError):
        raise syntax_error(block, name)
    has_result = any(output.output_type == "execute_result" for output in cell.outputs)
    if has_result or (is_last and not cell.outputs):
        match block.tree.body:
            case [*_, ast.Expr() as last]:
                return _display_values(block, [last.end_lineno], changes)
    return block.code


def _cell_text(cell: _Cell) -> str:
    parts = [_join(cell.source)]
    for output in cell.outputs:
        parts += [_join(output.text), _join(output.data.get("text/plain"))]
        if output.ename:
            parts.append(f"{output.ename}: {output.evalue}")
    return "\n".join(filter(None, parts))


def _join(text: object) -> str:
    """Join a notebook's text, which is stored as one string or as a list of lines."""
    parts = text if isinstance(text, list) else [text or ""]
    return normalize_newlines("".join(map(str, parts)))
