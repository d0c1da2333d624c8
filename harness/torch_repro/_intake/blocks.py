"""Choose the blocks of code in a report, and join them into one script."""

import ast
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice

from torch_repro._common.errors import InputError, syntax_error
from torch_repro._intake import names, prose
from torch_repro._intake.facts import ERROR_LINE
from torch_repro._intake.interactive import PROMPT, read_transcript
from torch_repro._intake.prose import Section
from torch_repro._intake.text import (
    MAX_BLOCKS,
    MAX_CODE,
    MAX_STATEMENTS,
    CodeBlock,
    check_limit,
    excerpt,
    repair,
    straighten,
)
from torch_repro._script.syntax import Definition, try_parse, used_names

_MAX_DOUBTFUL_CODE = 5000
"""A longer block with no language label is parsed only if it looks like code."""

_PYTHON_DASH_C = re.compile(r"""\bpython[\d.]* -c ("[^"]*"|'[^']*')""")
_NUMBER_ASSIGNMENTS = re.compile(r"(?m)^(?:\w++ ?= ?-?\d[^(\n]*+\n)++")  # lines like "loss = 0.3"
_VERSION_CHECK_LINE = re.compile(
    r"\s*(import |from |#|$|(print|sys\.displayhook)\(.*version|\w+\.__version__ *(#|$))"
)
_CONTINUES_CODE = re.compile(r"[\s)\]}]|\S+ [-+*/@=]|(else|return|print)\b")
# This is output that parses, such as "x = tensor(1)", "Linear(bias=True)" or "python = 3.8".
_PARSABLE_OUTPUT = re.compile(
    r"(\w+ = )?(tensor|array)\(|[A-Z]\w*\(.*=|(?i:(py)?torch\w*|python|cud\w+|numpy) = \d+\."
)
# This matches a call such as x.f(g(1)), or anything else in backticks.
_INLINE_CODE = re.compile(r"(?<![\w.])(?:[\w.]++\((?!s\))(?:[^()]|\([^()]*+\))*+\))++|`[^`(]++`")
_SAYS_IT_FAILS = re.compile(r"(?i)fail|rais|crash|throw|error|segf|<-")
_SAYS_IT_WORKS = re.compile(r"(?i)(?!.*(\d\.\d|\bbut\b|\bnot\b|n't)).*\b(works|workaround|fixes)\b")
_SAYS_NO_BUG = re.compile(
    r"(?i)\b(works|workaround|(is|runs) (fine|ok))\b"
    r"|(\bno|\bnot|n't|\bwithout) (\w+ ){0,2}(error|warn|crash|fail|segfault|rais)\w*"
)
_LEAVES_DOUBT = re.compile(
    r"(?i)\d\.\d|n't|\b(but|not|no|only|should|expect\w*|above|cpu|gpu|cuda|mps|silent\w*)\b"
    r"|fail|rais|crash|throw|error|segf|warn|wrong|incorrect|\bbug"
)


def extract_script(text: str, name: str, changes: list[str]) -> str:
    sections = [section for section in prose.split_sections(text) if section.text.strip()]
    is_python_file = name.endswith(".py") and [section.kind for section in sections] == ["prose"]
    if is_python_file:
        sections = [Section("python", text, 1)]
    lines = []
    for section in sections:
        lines += _blank_logs(section).split("\n")
        lines += ["", "."]  # these end any traceback, so that it stays within its section
    outside_tracebacks = prose.blank_tracebacks(lines)
    statement_count = len(PROMPT.findall(text))
    for line in outside_tracebacks:
        if prose.is_statement(line) and not prose.is_sentence(line):
            statement_count += 1
        check_limit(statement_count, MAX_STATEMENTS, "statements")

    found: list[CodeBlock] = []
    working: set[CodeBlock] = set()
    for lead, section in prose.with_leads(sections):
        in_section = _find_blocks(section, name, is_python_file, changes)
        found += in_section
        if _introduces_working_code(lead):
            working.update(in_section)
        check_limit(len(found), MAX_BLOCKS, "blocks")
        check_limit(sum(len(block.code) for block in found))
        if not in_section and section.kind != "prose":
            changes.append(f"Left out the block `{excerpt(section.text)}`.")
    blocks = [block for block in _drop_output(found) if not _is_duplicate(block, found)]
    blocks = _keep_one_script(blocks, working, name)
    changes += [f"Left out the block `{excerpt(b.code)}`." for b in found if b not in blocks]
    code = "\n\n".join(block.code.strip("\n") for block in blocks)

    # A traceback that quotes a call in the script shows that the failing line is there.
    blanked = {x.strip() for x, kept in zip(lines, outside_tracebacks, strict=True) if not kept}
    if not any("(" in line and line in blanked for line in code.split("\n")):
        remarks = sorted(line for line in blanked if "`" in line and not ERROR_LINE.match(line))
        _refuse_missing_step([*outside_tracebacks, *remarks], found, _defined_names(*blocks), name)
    if blocks and not is_python_file:
        noun = "line" if len(blocks) == 1 else "lines"
        numbers = ", ".join(str(block.line) for block in blocks)
        changes.insert(0, f"Took the code that starts on {noun} {numbers}.")
    return code


def _find_blocks(
    section: Section, name: str, is_python_file: bool, changes: list[str]
) -> list[CodeBlock]:
    text = _blank_logs(section)
    may_be_python = section.kind in ("python", "unlabelled")
    looks_like_code = prose.has_import(text) or (may_be_python and prose.starts_like_code(text))
    limit = MAX_CODE if looks_like_code or section.kind == "python" else _MAX_DOUBTFUL_CODE
    if may_be_python and len(text) < limit:
        block = repair(text, section.line, changes)
        if isinstance(block, CodeBlock) and (block.tree.body or "# /// script" in text):
            return [block]
    if PROMPT.search(text):
        return list(read_transcript(text, section.line, name, changes))
    scripts = list(_command_line_scripts(section, changes))
    if scripts:
        return scripts
    if section.kind == "python" and looks_like_code and len(text) < limit:
        return [_code_before_output(section, name, is_python_file, changes)]
    if section.kind == "prose" or looks_like_code:
        return list(prose.find_code(text, section.line, name, changes))
    return []


def _blank_logs(section: Section) -> str:
    """Blank out hundreds of lines like `loss = 0.3`. They parse, but they are a log."""

    def blank(match: re.Match[str]) -> str:
        count = match[0].count("\n")
        return match[0] if count < 200 else "\n" * count

    if section.kind == "python":
        return section.text
    return _NUMBER_ASSIGNMENTS.sub(blank, section.text)


def _command_line_scripts(section: Section, changes: list[str]) -> Iterator[CodeBlock]:
    """Yield the code that is given to `python -c`, unless the section has other code."""
    if " -c " not in section.text or prose.has_import(_PYTHON_DASH_C.sub("", section.text)):
        return
    for match in islice(_PYTHON_DASH_C.finditer(section.text), MAX_BLOCKS):
        line = section.line + section.text.count("\n", 0, match.start())
        with suppress(ValueError):
            block = repair(shlex.split(match[1])[0], line, changes)
            if isinstance(block, CodeBlock) and not _is_version_check(block):
                yield block


def _code_before_output(
    section: Section, name: str, is_python_file: bool, changes: list[str]
) -> CodeBlock:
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
    rest = lines[cut:]
    is_output = (
        rest and not _CONTINUES_CODE.match(rest[0]) and not any(map(prose.is_statement, rest))
    )
    if is_python_file or not is_output or isinstance(code, SyntaxError):
        raise syntax_error(whole, name, section.line)
    changes.append(f"Took `{excerpt(rest[0])}` and what follows it for output.")
    return code


def _drop_output(blocks: list[CodeBlock]) -> Iterator[CodeBlock]:
    """Drop blocks that look like output or a function's body, unless they use the other blocks."""
    certain = [block for block in blocks if _is_code(block) and not _is_function_body(block)]
    defined = _defined_names(*certain)
    aliases = [node for node in _top_level_nodes(*certain) if isinstance(node, ast.alias)]
    imported = {alias.asname or alias.name for alias in aliases}
    for block in blocks:
        used = used_names(block.tree)
        if block in certain or (not certain and _is_function_body(block)):
            yield block
        elif prose.is_printed_value(block.code):
            # `tensor([1.])` is output even if a variable has that name, but not if an import has.
            if used & (imported - {"torch"}):
                yield block
        elif used:
            missing = names.unbound_names(block.tree).difference(imported, names.COMMON_IMPORTS)
            if used & defined or not missing:
                yield block


def _is_code(block: CodeBlock) -> bool:
    """Tell whether a block must be code. Printed values and lists of versions often parse too."""
    lines = block.code.split("\n")
    for statement in block.tree.body:
        line = lines[statement.lineno - 1]
        if prose.is_printed_value(line) or (_PARSABLE_OUTPUT.match(line) and ")." not in line):
            continue
        match statement:
            case ast.AnnAssign(value=None):
                continue
            case ast.Expr() | ast.Return(value=None):
                if not any(isinstance(node, ast.Call) for node in ast.walk(statement)):
                    continue
        return True
    return "# /// script" in block.code


def _is_function_body(block: CodeBlock) -> bool:
    for node in _top_level_nodes(block):
        match node:
            case ast.Return() | ast.Name("self"):
                return True
    return False


def _is_duplicate(block: CodeBlock, blocks: list[CodeBlock]) -> bool:
    """Tell whether a block only quotes another. A later block that reruns a line is no quote."""
    lines = _distinct_lines(block)
    for other in blocks:
        if other is block or not all(line in other.code for line in lines):
            continue
        if other.line < block.line:
            runs_again = (
                not prose.has_import(block.code) and f"\n{block.code.strip()}" in other.code
            )
            if not runs_again and lines <= _distinct_lines(other):
                return True
        elif lines < _distinct_lines(other):
            return True
    return False


def _distinct_lines(block: CodeBlock) -> set[str]:
    return {line.strip() for line in block.code.split("\n") if line.strip()}


def _is_version_check(block: CodeBlock) -> bool:
    return all(_VERSION_CHECK_LINE.match(part) for part in re.split(r"[;\n]", block.code))


def _introduces_working_code(lead: str) -> bool:
    """Tell whether a lead says "This works:".

    "It should work" and "It works on 2.0" do not count.
    """
    rest, count = _SAYS_NO_BUG.subn("", re.sub("`[^`]*`", "", straighten(lead)))
    return count > 0 and lead.rstrip("* ").endswith(":") and not _LEAVES_DOUBT.search(rest)


def _keep_one_script(
    blocks: list[CodeBlock], working: set[CodeBlock], name: str
) -> list[CodeBlock]:
    """Refuse two scripts, unless one is a comparison: it is said to work, or does not use torch.

    Two blocks are different scripts if they define the same function. So are two that do not use
    each other's names, if both import torch or both set the same name.
    """
    scripts = [block for block in blocks if not _is_version_check(block)]
    defined = {block: _defined_names(block) for block in scripts}
    groups = _group_by_dependency(defined)
    uses_torch = {block for block in scripts if re.search(r"torch|\b(nn|F)\.", block.code)}
    imports_torch = {b for b in scripts if re.search(r"(?m)^(import|from) torch\b", b.code)}
    comparisons = set()
    for first, second in combinations(scripts, 2):
        are_alike = defined[first] & defined[second] or imports_torch >= {first, second}
        are_separate = are_alike and first not in groups[second]
        controls = working & {first, second}
        if are_separate and len(controls) == 1 and uses_torch >= {first, second}:
            comparisons |= groups[controls.pop()]
        elif are_separate and first in uses_torch and uses_torch.isdisjoint(groups[second]):
            comparisons |= groups[second]
        elif are_separate or _functions_and_classes(first) & _functions_and_classes(second):
            raise InputError(
                f"{name} holds two different scripts, on lines {first.line} and {second.line}.",
                "Keep the one that shows the bug, or put both in one block.",
            )
    return [block for block in blocks if block not in comparisons]


def _group_by_dependency(defined: dict[CodeBlock, set[str]]) -> dict[CodeBlock, set[CodeBlock]]:
    """Map each block to all the blocks that it is linked to by the names that they use."""
    blocks = list(defined)
    groups = {block: {block} for block in blocks}
    for index, block in enumerate(blocks):
        search_order = [*reversed(blocks[:index]), *blocks[index:]]
        for name in names.undefined_names(block.tree):
            source = next((other for other in search_order if name in defined[other]), None)
            if source:
                merged = groups[block] | groups[source]
                groups.update(dict.fromkeys(merged, merged))
    return groups


def _refuse_missing_step(
    lines: list[str], blocks: list[CodeBlock], variables: set[str], name: str
) -> None:
    """Refuse a report that mentions the failing line only outside the code that was taken."""
    code = re.sub(r"\s", "", straighten("\n".join(block.code for block in blocks)))
    with_code = (line[:500] for line in lines if re.search("[(`]", line) and not line.endswith(";"))
    relevant = (x for x in dict.fromkeys(with_code) if variables & set(re.findall(r"\w+", x)))
    for line in islice(relevant, 2 * MAX_STATEMENTS):
        if PROMPT.match(line) or prose.is_printed_value(line):
            continue
        for mention in _INLINE_CODE.findall(straighten(line)):
            step = mention.strip("`")
            if not _is_missing_step(step, line, code):
                continue
            tree = try_parse(step)
            if isinstance(tree, ast.Module) and variables & used_names(tree):
                raise InputError(
                    f"{name} has `{excerpt(step)}`, but no block of code holds it.",
                    "Add that line to the code if it shows the bug, and otherwise take it out.",
                )


def _is_missing_step(step: str, line: str, code: str) -> bool:
    """Tell whether `line` mentions a step that the code lacks. `code` has no whitespace."""
    step = re.sub(r"[\s`]", "", step)
    with_more_arguments = f"{step[:-1]},"
    if step in code or with_more_arguments in code:
        return False
    if step.isidentifier() or prose.is_printed_value(step):
        return False
    calls_something_new = any(call not in code for call in re.findall(r"\w+\(", step))
    if _SAYS_IT_FAILS.search(line):
        return calls_something_new or not step.endswith("()")
    return calls_something_new and not _SAYS_IT_WORKS.match(line)


def _defined_names(*blocks: CodeBlock) -> set[str]:
    """Return the variables, functions and classes that the blocks define at the top level."""
    defined = set()
    for node in _top_level_nodes(*blocks):
        if isinstance(node, Definition):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id != "_":
            defined.add(node.id)
    return defined


def _functions_and_classes(block: CodeBlock) -> set[str]:
    return {node.name for node in block.tree.body if isinstance(node, Definition)}


def _top_level_nodes(*blocks: CodeBlock) -> Iterator[ast.AST]:
    """Yield the nodes that are not inside a function or a class."""
    stack: list[ast.AST] = [block.tree for block in blocks]
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, Definition):
            stack += ast.iter_child_nodes(node)
