"""Finding the blocks of code in a report, and making one script of them."""

import ast
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice

from harness.core.errors import InputError
from harness.intake import prose
from harness.intake.facts import ERROR_LINE
from harness.intake.imports import USUAL
from harness.intake.markdown import MOST_BLOCKS, Kind, Piece, pieces
from harness.intake.names import unbound_names, undefined_names, used_names
from harness.intake.repair import repaired, straightened
from harness.intake.syntax import Block, Definition, parse, refusal
from harness.intake.text import MOST_CODE, clipped, refuse_excess
from harness.intake.transcript import PROMPT, sessions

MOST_STATEMENTS = 1000
_LONG = 5000
"""Beyond this many characters, what does not start as code does is not worth parsing."""

_INLINE_SCRIPT = re.compile(r"""\bpython[\d.]* -c ("[^"]*"|'[^']*')""")
_READINGS = re.compile(r"(?m)^(?:\w++ ?= ?-?\d[^(\n]*+\n)++")
_VERSION_ONLY = re.compile(r"\s*(import |from |#|$|(print|sys\.displayhook)\(.*version)")
_MENTION = re.compile(r"(?<![\w.])(?:[\w.]++\((?!s\))(?:[^()]|\([^()]*+\))*+\))++|`[^`(]++`")
_FAILS = re.compile(r"(?i)fail|rais|crash|throw|error|segf|<-")
_WORKS = re.compile(r"(?i)(?!.*(\d\.\d|\bbut\b|\bnot\b|n't)).*\b(works|workaround|fixes)\b")


def script_in(text: str, name: str, is_python: bool, changes: list[str]) -> str:
    """The report's code. `is_python` says that text outside fences was meant as code."""
    parts = [piece for piece in pieces(text) if piece.text.strip()]
    if is_whole := is_python and [piece.kind for piece in parts] == [Kind.PROSE]:
        parts = [Piece(Kind.PYTHON, text, 1)]
    lines = [line for piece in parts for line in [*_text(piece).split("\n"), "", "."]]
    plain = prose.without_tracebacks(lines)  # the "." ends one at the end of its piece
    statements = (x for x in plain if prose.is_statement(x) and not prose.is_sentence(x))
    count = len([*islice(statements, MOST_STATEMENTS + 1)]) + len(PROMPT.findall(text))
    refuse_excess(count, MOST_STATEMENTS, "statements")

    found: list[Block] = []
    for piece in parts:
        found += (own := list(_blocks(piece, name, is_whole, changes)))
        refuse_excess(len(found), MOST_BLOCKS, "blocks")
        refuse_excess(sum(len(block.code) for block in found))
        if not own and piece.kind is not Kind.PROSE:
            changes.append(f"Left out the block `{clipped(piece.text)}`.")
    blocks = _without_rivals([b for b in _code_among(found) if not _is_repeat(b, found)], name)
    changes += [f"Left out the block `{clipped(b.code)}`." for b in found if b not in blocks]
    code = "\n\n".join(block.code.strip("\n") for block in blocks)

    # A traceback that starts in the script shows that the failing line is there.
    frames = {line.strip() for line, kept in zip(lines, plain, strict=True) if not kept}
    if not any("(" in line for line in frames.intersection(code.split("\n"))):
        rest = [*plain, *sorted(x for x in frames if "`" in x and not ERROR_LINE.match(x))]
        _refuse_lost_step(rest, found, {n for block in blocks for n in _bound(block)}, name)
    if blocks and not is_whole:
        starts = ", ".join(str(block.line) for block in blocks)
        changes.insert(0, f"Took the code that starts on line{'s' * (len(blocks) > 1)} {starts}.")
    return code


def _blocks(piece: Piece, name: str, is_whole: bool, changes: list[str]) -> Iterator[Block]:
    text, line, kind = _text(piece), piece.line, piece.kind
    fenced = kind in (Kind.PYTHON, Kind.UNLABELLED)
    meant = prose.has_import(text) or (fenced and prose.starts_like_code(text))
    fits = fenced and len(text) < (MOST_CODE if meant or kind is Kind.PYTHON else _LONG)
    whole = repaired(text, line, changes) if fits else None
    if isinstance(whole, Block) and (whole.tree.body or "# /// script" in text):
        yield whole
    elif PROMPT.search(text):
        yield from sessions(text, line, name, changes)
    elif inline := list(_inline_scripts(piece, changes)):
        yield from inline
    elif kind is Kind.PYTHON and meant and fits:
        yield _before_output(piece, name, is_whole, changes)
    elif kind is Kind.PROSE or meant:
        yield from prose.scan(text, line, name, changes)


def _text(piece: Piece) -> str:
    """Hundreds of lines like `loss = 0.3` are a log, although they parse."""

    def blanked(log: re.Match[str]) -> str:
        return log[0] if (count := log[0].count("\n")) < 200 else "\n" * count

    return piece.text if piece.kind is Kind.PYTHON else _READINGS.sub(blanked, piece.text)


def _inline_scripts(piece: Piece, changes: list[str]) -> Iterator[Block]:
    if " -c " in piece.text and not prose.has_import(_INLINE_SCRIPT.sub("", piece.text)):
        for match in islice(_INLINE_SCRIPT.finditer(piece.text), MOST_BLOCKS):
            line = piece.line + piece.text.count("\n", 0, match.start())
            with suppress(ValueError):
                block = repaired(shlex.split(match[1])[0], line, changes)
                if isinstance(block, Block) and not _only_asks_version(block):
                    yield block


def _before_output(piece: Piece, name: str, is_whole: bool, changes: list[str]) -> Block:
    """A block of Python may end in its output. In a file, only a traceback is taken for that."""
    lines = prose.without_tracebacks(piece.text.split("\n"))
    if (text := "\n".join(lines)) != piece.text:
        changes.append(f"Left out the traceback in the code that starts on line {piece.line}.")
    if isinstance(error := repaired(text, piece.line, changes), Block):
        return error
    cut = (error.lineno or 1) - 1
    found, rest = repaired("\n".join(lines[:cut]), piece.line, changes), lines[cut:] or [" "]
    goes_on = re.match(r"[\s)\]}]|\S+ [-+*/@=]|(else|return|print)\b", rest[0])
    if is_whole or goes_on or isinstance(found, SyntaxError) or any(map(prose.is_statement, rest)):
        raise refusal(error, name, piece.line)
    changes.append(f"Took `{clipped(rest[0])}` and what follows it for output.")
    return found


def _code_among(blocks: list[Block]) -> Iterator[Block]:
    """What looks like output, or like a quoted function's inside, counts if it uses the rest."""
    sure = [b for b in blocks if prose.is_code(b) and not _is_quote(b)]
    own = {name for block in sure for name in _bound(block)}
    imported = {a.asname or a.name for b in sure for a in _outer(b) if isinstance(a, ast.alias)}
    for block in blocks:
        used = used_names(block.tree)
        can_run = used and unbound_names(block.tree) <= {*imported, *USUAL}
        # `tensor([1.])` is output, even where a variable has that name.
        counts = (
            used & imported - {"torch"} if prose.is_printed(block.code) else used & own or can_run
        )
        if block in sure or counts or (not sure and _is_quote(block)):
            yield block


def _is_quote(block: Block) -> bool:
    return any(isinstance(n, ast.Return) or getattr(n, "id", "") == "self" for n in _outer(block))


def _is_repeat(block: Block, blocks: list[Block]) -> bool:
    """Whether it only quotes another block. A line that is run once more afterwards does not."""
    own = _lines(block)
    for other in blocks:
        if other is not block and all(line in other.code for line in own) and own <= _lines(other):
            same, later = own == _lines(other), other.line < block.line
            again = not prose.has_import(block.code) and f"\n{block.code.strip()}" in other.code
            if not again if later else not same:
                return True
    return False


def _lines(block: Block) -> set[str]:
    return {line.strip() for line in block.code.split("\n")} - {""}


def _only_asks_version(block: Block) -> bool:
    return all(_VERSION_ONLY.match(part) for part in re.split(r"[;\n]", block.code))


def _without_rivals(blocks: list[Block], name: str) -> list[Block]:
    """Rivals define the same function, or share no variable and yet start or set things alike.

    One that has nothing to do with torch is a comparison, and is left out.
    """
    real = [block for block in blocks if not _only_asks_version(block)]
    bound = [_bound(block) for block in real]
    groups = [{number} for number in range(len(real))]
    for number, block in enumerate(real if real[1:] else []):
        for wanted in undefined_names(block.tree):
            if givers := [other for other in range(len(real)) if wanted in bound[other]]:
                giver = max((other for other in givers if other < number), default=givers[0])
                merged = groups[number] | groups[giver]
                groups = [merged if index in merged else g for index, g in enumerate(groups)]

    on_torch = [bool(re.search(r"torch|\b(nn|F)\.", block.code)) for block in real]
    starts = [bool(re.search(r"(?m)^(import|from) torch\b", block.code)) for block in real]
    defined = [{s.name for s in block.tree.body if isinstance(s, Definition)} for block in real]
    for one, other in combinations(range(len(real)), 2):
        alike = bound[one] & bound[other] or (starts[one] and starts[other])
        alike = alike and one not in groups[other]
        if alike and on_torch[one] and not any(on_torch[number] for number in groups[other]):
            blocks = [b for b in blocks if b not in [real[n] for n in groups[other]]]
        elif alike or defined[one] & defined[other]:
            raise InputError(
                f"{name} holds two different scripts, on lines {real[one].line} and "
                f"{real[other].line}.",
                "Keep the one that shows the bug, or put both in one block.",
            )
    return blocks


def _refuse_lost_step(lines: list[str], blocks: list[Block], own: set[str], name: str) -> None:
    """The line that fails may be in a sentence, or in anything else that was left out."""
    code = re.sub(r"\s", "", straightened("\n".join(block.code for block in blocks)))
    marked = (x[:500] for x in lines if ("(" in x or "`" in x) and not x.endswith(";"))
    near = (x for x in dict.fromkeys(marked) if not own.isdisjoint(re.findall(r"\w+", x)))
    for line in islice(near, 2 * MOST_STATEMENTS):
        if PROMPT.match(line) or prose.is_printed(line):
            continue
        fails = _FAILS.search(line)
        for mention in _MENTION.findall(straightened(line)):
            step = re.sub(r"\s|`", "", mention)
            is_there = step in code or f"{step[:-1]}," in code or step.isidentifier()
            tree = None if is_there or prose.is_printed(step) else parse(mention.strip("`"))
            if not isinstance(tree, ast.Module):
                continue
            is_new = any(f"{called}(" not in code for called in re.findall(r"(\w+)\(", step))
            is_lost = (fails and not step.endswith("()")) or is_new
            if is_lost and (fails or not _WORKS.match(line)) and own & used_names(tree):
                raise InputError(
                    f"{name} has `{clipped(mention.strip('`'))}`, but no block of code holds it.",
                    "Add that line to the code if it shows the bug, and otherwise take it out.",
                )


def _bound(block: Block) -> set[str]:
    stored = (n for n in _outer(block) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    defined = {node.name for node in _outer(block) if isinstance(node, Definition)}
    return {name.id for name in stored} - {"_"} | defined


def _outer(block: Block) -> Iterator[ast.AST]:
    """The nodes that lie within no definition."""
    pending = list[ast.AST](block.tree.body)
    while pending:
        yield (node := pending.pop())
        pending += [] if isinstance(node, Definition) else ast.iter_child_nodes(node)
