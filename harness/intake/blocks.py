"""Finding the blocks of code in a report, and making one script of them."""

import ast
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice

from harness.core.errors import InputError
from harness.intake.markdown import Kind, Piece, pieces
from harness.intake.names import undefined_names
from harness.intake.prose import (
    has_import,
    is_code,
    is_statement,
    scan,
    starts_like_code,
    without_tracebacks,
)
from harness.intake.repair import repaired
from harness.intake.syntax import Block, refusal
from harness.intake.text import clipped
from harness.intake.transcript import PROMPT, sessions

MOST_BLOCKS = 200
_LONG = 5000
"""Beyond this many characters, what starts as output does is not worth parsing."""

_INLINE_SCRIPT = re.compile(r"""\bpython[\d.]* -c ("[^"]*"|'[^']*')""")
_READINGS = re.compile(r"(?m)^(?:\w++ ?= ?[-\d.e]++\n)++")
_FAILING_CALL = re.compile(
    r"`([\w.]++\([^`\n]{0,200})`(?:,? \w+){0,3} (?:fail|rais|crash|throw|give|get|error|segf)"
)
_VERSION_ONLY = re.compile(r"\s*(import |from |#|$|(print|sys\.displayhook)\(.*version)")


def script_in(text: str, name: str, is_python: bool, changes: list[str]) -> str:
    """The report's code. `is_python` says that text outside fences was meant as code."""
    parts = [piece for piece in pieces(text) if piece.text.strip()]
    if is_whole := is_python and [piece.kind for piece in parts] == [Kind.PROSE]:
        parts = [Piece(Kind.PYTHON, text, 1)]
    found = (block for piece in parts for block in _blocks(piece, name, changes))
    blocks = list(islice(found, MOST_BLOCKS + 1))
    if len(blocks) > MOST_BLOCKS:
        raise InputError(
            f"{name} holds more than {MOST_BLOCKS} blocks of code.", "Keep those that show the bug."
        )
    blocks = [block for block in blocks if not _is_repeat(block, blocks, changes)]
    _refuse_rivals(blocks, name)
    _refuse_inline_step(parts, blocks, name)
    if blocks and not is_whole:
        lines = ", ".join(str(block.line) for block in blocks)
        changes.insert(0, f"Took the code that starts on line{'s' * (len(blocks) > 1)} {lines}.")
    return "\n\n".join(block.code.strip("\n") for block in blocks)


def _blocks(piece: Piece, name: str, changes: list[str]) -> Iterator[Block]:
    text, line, kind = piece.text, piece.line, piece.kind
    if kind is not Kind.PYTHON:
        text = _READINGS.sub(lambda log: _blank_if_long(log[0]), text)
    prompted = (">>>" in text or "In" in text) and bool(PROMPT.search(text))
    fenced = kind in (Kind.PYTHON, Kind.UNLABELLED)
    is_dump = fenced and len(text) > _LONG and text.lstrip().startswith(("tensor(", "array("))
    if is_dump and not has_import(text):
        changes.append(f"Left out the block `{clipped(text)}`.")
        return
    meant = kind is Kind.PYTHON or len(text) < _LONG or starts_like_code(text) or has_import(text)
    made: list[str] = []
    whole = repaired(text, line, made) if fenced and meant else None
    if isinstance(whole, Block) and (is_code(whole) or not _INLINE_SCRIPT.search(text)):
        changes += made
        if is_code(whole) or (kind is Kind.PYTHON and "# /// script" in text):
            yield whole
    elif prompted:
        yield from sessions(text, line, name, changes)
    elif inline := list(_inline_scripts(piece, changes)):
        yield from inline
    elif kind is Kind.PYTHON:
        yield from _before_output(piece, name, changes)
    elif kind is Kind.PROSE or has_import(text) or (fenced and starts_like_code(text)):
        yield from scan(text, line, name, changes)
    elif kind is Kind.SHELL:
        changes.append(f"Left out the block `{clipped(text)}`.")


def _blank_if_long(readings: str) -> str:
    """Hundreds of lines like `loss = 0.3` are a log, although they parse."""
    return readings if (count := readings.count("\n")) < 200 else "\n" * count


def _inline_scripts(piece: Piece, changes: list[str]) -> Iterator[Block]:
    if " -c " in piece.text and not has_import(_INLINE_SCRIPT.sub("", piece.text)):
        for match in islice(_INLINE_SCRIPT.finditer(piece.text), MOST_BLOCKS):
            line = piece.line + piece.text.count("\n", 0, match.start())
            with suppress(ValueError):
                block = repaired(shlex.split(match[1])[0], line, changes)
                if isinstance(block, Block) and not _only_asks_version(block):
                    yield block


def _before_output(piece: Piece, name: str, changes: list[str]) -> Iterator[Block]:
    """A block that claims to be Python may end in its output, or be nothing else."""
    lines = without_tracebacks(piece.text.split("\n"))
    text = "\n".join(lines)
    if isinstance(found := repaired(text, piece.line, changes), SyntaxError):
        if not (starts_like_code(text.strip()) or has_import(text)):
            return
        error, cut = found, (found.lineno or 1) - 1
        found = repaired("\n".join(lines[:cut]), piece.line, changes)
        if isinstance(found, SyntaxError) or not _is_output(lines[cut:]):
            raise refusal(error, name, piece.line)
        changes.append(f"Took `{clipped(lines[cut])}` and what follows it for output.")
    if is_code(found):
        if text != piece.text:
            changes.append(f"Left out the traceback in the code that starts on line {piece.line}.")
        yield found


def _is_output(lines: list[str]) -> bool:
    code = r"[\s)\]}]|\S+ [-+*/@=]|(else|return|print)\b"
    starts_apart = bool(lines) and not re.match(code, lines[0])
    return starts_apart and not any(map(is_statement, lines))


def _is_repeat(block: Block, blocks: list[Block], changes: list[str]) -> bool:
    """Whether it only quotes another block. A line that is run once more afterwards does not."""
    own = _lines(block)
    for other in blocks:
        if other is block or len(other.code) < len("".join(own)) or not own <= _lines(other):
            continue
        same, later = own == _lines(other), other.line < block.line
        again = later and not has_import(block.code) and f"\n{block.code.strip()}" in other.code
        if (later or not same) and not again:
            changes.append(f"Left out the code on line {block.line}, which repeats other code.")
            return True
    return False


def _lines(block: Block) -> set[str]:
    return {line.strip() for line in block.code.split("\n")} - {""}


def _only_asks_version(block: Block) -> bool:
    return all(_VERSION_ONLY.match(part) for part in re.split(r"[;\n]", block.code))


def _refuse_rivals(blocks: list[Block], name: str) -> None:
    """Blocks that share no variable are rivals if each imports torch, or sets the same name."""
    blocks = [block for block in blocks if not _only_asks_version(block)]
    if len(blocks) < 2:
        return
    bound = [_bound(block) for block in blocks]
    groups = [{number} for number in range(len(blocks))]
    for number, block in enumerate(blocks):
        for wanted in undefined_names(block.tree):
            givers = [other for other in range(len(blocks)) if wanted in bound[other]]
            if givers:
                giver = max((other for other in givers if other < number), default=givers[0])
                merged = groups[number] | groups[giver]
                groups = [merged if index in merged else g for index, g in enumerate(groups)]

    marks = {
        min(group): {mark for n in group for mark in bound[n] | _imports_torch(blocks[n])}
        for group in groups
    }
    for one, other in combinations(marks, 2):
        if marks[one] & marks[other]:
            raise InputError(
                f"{name} holds two different scripts, on lines {blocks[one].line} and "
                f"{blocks[other].line}.",
                "Keep the one that shows the bug, or put both in one block.",
            )


def _refuse_inline_step(parts: list[Piece], blocks: list[Block], name: str) -> None:
    """The blocks may only set things up, and leave the call that fails to a sentence."""
    setup = ast.Import | ast.ImportFrom | ast.Assign | ast.ClassDef | ast.FunctionDef
    if not all(isinstance(s, setup) for block in blocks for s in block.tree.body):
        return
    variables = {variable for block in blocks for variable in _bound(block)}
    code = "\n".join(block.code for block in blocks)
    sentences = "\n".join(piece.text for piece in parts if piece.kind is Kind.PROSE)
    for call in _FAILING_CALL.findall(sentences)[:MOST_BLOCKS]:
        if call.partition("(")[0] not in code and variables.intersection(re.findall(r"\w+", call)):
            raise InputError(
                f"{name} says that `{call}` fails, but no block of code holds that line.",
                "Add it to the code.",
            )


def _imports_torch(block: Block) -> set[str]:
    return {"import"} if re.search(r"(?m)^(import|from) torch\b", block.code) else set()


def _bound(block: Block) -> set[str]:
    names, pending = set(), list[ast.AST](block.tree.body)
    while pending:
        match node := pending.pop():
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.Name(name, ast.Store()):
                names.add(name)
            case _:
                pending += ast.iter_child_nodes(node)
    return names - {"_"}
