"""Find the blocks of code in a report, and the ways to join them into a script."""

import ast
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice, takewhile, zip_longest
from typing import NamedTuple

from torch_repro._common.errors import InputError, syntax_error
from torch_repro._intake import names, prose
from torch_repro._intake.interactive import (
    PROMPT,
    distinct_errors,
    read_transcript,
    transcript_entries,
)
from torch_repro._intake.prose import Section
from torch_repro._intake.repairs import is_idle
from torch_repro._intake.text import (
    MAX_BLOCKS,
    MAX_CODE,
    MAX_READINGS,
    MAX_STATEMENTS,
    CodeBlock,
    Draft,
    check_limit,
    excerpt,
    repair,
)
from torch_repro._script.syntax import (
    Definition,
    Editor,
    called_name,
    imported_name,
    try_parse,
    used_names,
)

_MAX_DOUBTFUL_CODE = 5000
"""A longer block with no language label is parsed only if it looks like code."""

_PYTHON_DASH_C = re.compile(r"""\bpython[\d.]* -c ("[^"]*"|'[^']*')""")
_NUMBER_ASSIGNMENTS = re.compile(r"(?m)^(?:\w++ ?= ?-?\d[^(\n]*+\n)++")  # lines like "loss = 0.3"


def extract_drafts(text: str, name: str) -> list[Draft | InputError]:
    """List the scripts that a report may mean, likeliest first. A broken one is an InputError."""
    sections = [_without_logs(part) for part in prose.split_sections(text) if part.text.strip()]
    if name.endswith(".py") and [section.kind for section in sections] == ["prose"]:
        sections = [Section("python", text, 1)]
    lines = (line for part in sections for line in prose.blank_tracebacks(part.text.split("\n")))
    statements = (line for line in lines if prose.is_statement(line))
    counted = islice((x for x in statements if not prose.is_sentence(x)), MAX_STATEMENTS + 1)
    check_limit(len(PROMPT.findall(text)) + len(list(counted)), MAX_STATEMENTS, "statements")
    entries = [entry for section in sections for entry in transcript_entries(section.text)]
    by_error = [_drafts(sections, name, error) for error in distinct_errors(entries)]
    return list(islice(filter(None, chain(*zip_longest(*by_error))), 2 * MAX_READINGS))


class _Found(NamedTuple):
    changes: list[str]  # the block needed these
    gives_error: bool  # it holds the input of a transcript that this reading keeps
    is_said_to_work: bool


def _drafts(sections: list[Section], name: str, error: str) -> Iterator[Draft | InputError]:
    found: dict[CodeBlock, _Found] = {}
    broken: dict[InputError, Section] = {}
    left_out = []
    for lead, section in prose.with_leads(sections):
        gives_error = error in {entry.error or None for entry in transcript_entries(section.text)}
        about = _Found([], gives_error, "works" in lead or "workaround" in lead.lower())
        try:
            blocks = _find_blocks(section, name, error, about.changes)
        except InputError as refusal:
            broken[refusal] = section
            left_out.append(f"Left out what is not Python. {refusal}")
            continue
        found.update(dict.fromkeys(blocks, about))
        check_limit(len(found), MAX_BLOCKS, "blocks")
        check_limit(sum(len(block.code) for block in found))
        if not blocks and section.kind != "prose":
            left_out.append(f"Left out the block `{excerpt(section.text)}`.")

    def draft(chosen: list[CodeBlock]) -> Draft:
        lines = ", ".join(str(block.line) for block in chosen)
        changes = [f"Took the code that starts on line{'s' * (len(chosen) > 1)} {lines}."]
        changes += [change for block in chosen for change in found[block].changes]
        changes += [f"Left out the block `{excerpt(b.code)}`." for b in found if b not in chosen]
        code = "\n\n".join(block.code.strip("\n") for block in chosen)
        return Draft(code, changes + left_out, error * any(found[b].gives_error for b in chosen))

    has_script = any(prose.has_import(block.code) for block in found)
    yield from (one for one in broken if prose.has_import(broken[one].text) or not has_script)
    choices = _choices(found)
    yield from map(draft, choices)
    first = draft(choices[0])
    for step in _mentioned_steps(sections, first.code, _defined_names(*choices[0])):
        change = f"Added `{excerpt(step)}`, which the text mentions."
        yield Draft(f"{first.code}\n{step}", [*first.changes, change], first.error)


def _without_logs(section: Section) -> Section:
    """Blank out hundreds of lines like `loss = 0.3`. They parse, but they are a log."""

    def blank(match: re.Match[str]) -> str:
        count = match[0].count("\n")
        return match[0] if count < 200 or section.kind == "python" else "\n" * count

    return replace(section, text=_NUMBER_ASSIGNMENTS.sub(blank, section.text))


def _find_blocks(section: Section, name: str, error: str, changes: list[str]) -> list[CodeBlock]:
    text = section.text
    may_be_python = section.kind in ("python", "unlabelled")
    looks_like_code = prose.has_import(text) or (may_be_python and prose.starts_like_code(text))
    limit = MAX_CODE if looks_like_code or section.kind == "python" else _MAX_DOUBTFUL_CODE
    if may_be_python and len(text) < limit:
        block = repair(text, section.line, changes)
        if isinstance(block, CodeBlock) and (block.tree.body or "# /// script" in text):
            return [block if name.endswith(".py") else _without_pasted_tensors(block, changes)]
    if PROMPT.search(text):
        return list(read_transcript(text, section.line, name, error, changes))
    if scripts := list(_command_line_scripts(section, changes)):
        return scripts
    if section.kind == "python" and looks_like_code and len(text) < limit:
        return [_code_before_output(section, name, changes)]
    if section.kind == "prose" or looks_like_code:
        return list(prose.find_code(text, section.line, name, changes))
    return []


def _without_pasted_tensors(block: CodeBlock, changes: list[str]) -> CodeBlock:
    """Cut off the lines like `tensor([1.])` that end code which prints, and lacks that name."""

    def is_pasted(node: ast.stmt) -> bool:
        match node:
            case ast.Expr(ast.Call(ast.Name("tensor")), col_offset=0):
                calls = sum(isinstance(part, ast.Call) for part in ast.walk(node))
                return calls == 1 and used_names(node) <= {"tensor", "torch", "nan", "inf"}
        return False

    pasted = list(takewhile(is_pasted, reversed(block.tree.body)))
    if (
        not pasted
        or "print(" not in block.code
        or "tensor" not in names.undefined_names(block.tree)
    ):
        return block
    lines, cut = block.code.split("\n"), pasted[-1].lineno - 1
    changes.append(f"Took `{excerpt(lines[cut])}` and what follows it for output.")
    tree = ast.Module(block.tree.body[: -len(pasted)], [])
    return CodeBlock("\n".join(lines[:cut]), tree, block.line)


def _command_line_scripts(section: Section, changes: list[str]) -> Iterator[CodeBlock]:
    """Yield the code that is given to `python -c`, unless the section has other code."""
    if " -c " not in section.text or prose.has_import(_PYTHON_DASH_C.sub("", section.text)):
        return
    for match in islice(_PYTHON_DASH_C.finditer(section.text), MAX_BLOCKS):
        line = section.line + section.text.count("\n", 0, match.start())
        with suppress(ValueError):
            block = repair(shlex.split(match[1])[0], line, changes)
            if isinstance(block, CodeBlock) and _is_script([block]):
                yield block


def _code_before_output(section: Section, name: str, changes: list[str]) -> CodeBlock:
    """Cut off the output that ends a block of Python. In a .py file, cut only a traceback."""
    lines = prose.blank_tracebacks(section.text.split("\n"))
    text = "\n".join(lines)
    if text != section.text:
        changes.append(f"Left out the traceback in the code that starts on line {section.line}.")
    whole = repair(text, section.line, changes)
    if isinstance(whole, CodeBlock):
        return whole
    cut = (whole.lineno or 1) - 1
    code = repair("\n".join(lines[:cut]), section.line, changes)
    rest = lines[cut:] or [""]
    is_code = any(map(prose.is_statement, [f"{rest[0]} ", *rest]))
    is_code |= rest[0].startswith((" ", "\t", ")", "]", "}", "else", "return", "print"))
    if is_code or name.endswith(".py") or isinstance(code, SyntaxError):
        raise syntax_error(whole, name, section.line)
    changes.append(f"Took `{excerpt(rest[0])}` and what follows it for output.")
    return code


def _is_output(block: CodeBlock, imported: set[str]) -> bool:
    """Tell whether a block holds only what parses by chance, like `x = tensor([1.])` or `a: 3`."""
    editor = Editor(block.code)
    values = [getattr(statement, "value", statement) for statement in block.tree.body]
    is_printed = all(not value or prose.is_printed_value(editor.text(value)) for value in values)
    return bool(values) and is_printed and not used_names(block.tree) & imported - {"torch"}


def _quotes(block: CodeBlock, other: CodeBlock) -> bool:
    """Tell whether a block only quotes an earlier one. It may rerun a top-level line."""
    lines, others = ({line.strip() for line in b.code.strip().split("\n")} for b in (block, other))
    if prose.has_import(block.code):
        return lines == others
    return lines <= others and f"\n{block.code.strip()}" not in other.code


def _is_function_body(block: CodeBlock) -> bool:
    nodes = _top_level_nodes(block)
    return any(isinstance(x, ast.Return) or getattr(x, "id", "") == "self" for x in nodes)


def _without_output(found: Collection[CodeBlock]) -> list[CodeBlock]:
    imported = {imported_name(x) for x in _top_level_nodes(*found) if isinstance(x, ast.alias)}
    blocks: list[CodeBlock] = []
    for block in found:
        if not _is_output(block, imported) and not any(_quotes(block, other) for other in blocks):
            blocks.append(block)
    return [block for block in blocks if not _is_function_body(block)] or blocks


def _choices(found: dict[CodeBlock, _Found]) -> list[list[CodeBlock]]:
    """List each group of blocks that share names, then all, then each block with what it needs."""
    blocks = _without_output(found)
    defined = {block: _defined_names(block) for block in blocks}
    groups = {block: {block} for block in blocks}
    needs = {block: {block} for block in blocks}
    for index, block in enumerate(blocks):
        # Only a function or a class can use a name that a later block defines.
        can_wait = any(isinstance(node, Definition) for node in block.tree.body)
        nearest_last = [*(blocks[:index:-1] if can_wait else []), *blocks[:index]]
        sources = {name: other for other in nearest_last for name in defined[other]}
        undefined = names.undefined_names(block.tree)
        unknown = set(undefined).difference(sources, names.imports_for(block.tree, undefined))
        for name in sources.keys() & undefined:
            if name not in names.USUAL_IMPORTS:
                needs[block] |= needs[sources[name]]
            elif unknown:
                continue  # a quote of torch's own source uses `torch` too
            merged = groups[block] | groups[sources[name]]
            groups.update(dict.fromkeys(merged, merged))

    @cache
    def doubt(block: CodeBlock) -> tuple[bool, ...]:
        lacks_torch = ("torch" not in block.code, not prose.has_import(block.code))
        return (not found[block].gives_error, *lacks_torch, found[block].is_said_to_work)

    def ranked(choices: Iterable[set[CodeBlock]]) -> list[frozenset[CodeBlock]]:
        scripts = filter(_is_script, dict.fromkeys(map(frozenset, choices)))
        return sorted(scripts, key=lambda choice: min(map(doubt, choice)))

    scripts = ranked(groups.values())
    headers = {block for block in blocks if not block.tree.body}
    may_be_code = {b for b in blocks if any(mark in b.code for mark in ("(", "import", "torch."))}
    joined = frozenset().union(*scripts) or frozenset(may_be_code)
    choices = [*scripts, joined, *ranked(reversed(needs.values()))]
    in_order = (tuple(b for b in blocks if b in choice or b in headers) for choice in choices)
    return list(map(list, dict.fromkeys(in_order)))


def _is_script(blocks: Collection[CodeBlock]) -> bool:
    """Tell whether blocks do something. `Linear(bias=True)` or `a.b` alone is printed output."""
    work = [node for block in blocks for node in block.tree.body if not is_idle(node)]
    if any(prose.has_import(block.code) for block in blocks):
        return bool(work)
    return any(not isinstance(x, ast.Expr) or called_name(x.value)[:1].islower() for x in work)


def _mentioned_steps(sections: list[Section], code: str, defined: set[str]) -> Iterator[str]:
    """Yield the expressions in backticks that use the code's variables, and that it lacks."""
    texts = (section.text for section in sections if section.kind == "prose")
    quoted = (part for text in texts for line in text.split("\n") for part in line.split("`")[1::2])
    for step in islice(dict.fromkeys(quoted), MAX_STATEMENTS):
        match try_parse(step[:500]):
            case ast.Module([ast.Expr(ast.Call() | ast.Attribute() | ast.Subscript()) as node]):
                if step not in code and used_names(node) & defined - names.USUAL_IMPORTS.keys():
                    yield step


def _defined_names(*blocks: CodeBlock) -> set[str]:
    """Return the names that the blocks import or define at the top level."""
    defined = set()
    for node in _top_level_nodes(*blocks):
        if isinstance(node, Definition):
            defined.add(node.name)
        elif isinstance(node, ast.alias):
            defined.add(imported_name(node))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
    return defined


def _top_level_nodes(*blocks: CodeBlock) -> Iterator[ast.AST]:
    """Yield the nodes that are not inside a function or a class."""
    stack: list[ast.AST] = [block.tree for block in blocks]
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, Definition):
            stack += ast.iter_child_nodes(node)
