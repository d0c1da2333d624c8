"""The code that was typed at a Python or IPython prompt."""

import ast
import re
from collections.abc import Collection, Iterator

from harness.core.errors import InputError
from harness.intake.facts import ERROR_LINE, is_slip, reported_error
from harness.intake.prose import is_printed, scan, without_tracebacks
from harness.intake.repair import repaired
from harness.intake.syntax import Block, Editor, dotted, parsed, refusal
from harness.intake.text import clipped

PROMPT = re.compile(r"^[ \t\xa0]*+(?:>>>|In ?\[[\d *]*\]:)[ \xa0]?(?=.*\S)", re.M)
_EMPTY_PROMPT = re.compile(r"^[ \t]*+(?:>>>|In ?\[[\d *]*\]:)[ \t]*$", re.M)
_CONTINUATION = re.compile(r"^[ \t\xa0]*+(?:\.{3,}:?|…)[ \xa0]?", re.M)
_BANNER = re.compile(r"^(?=Python \d\.\d+\.\d+.* [(|])", re.M)
_UNPROMPTED = re.compile(r"(?:[ \t)\]}].*\n)*")


def sessions(text: str, line: int, name: str, changes: list[str]) -> Iterator[Block]:
    for session in _BANNER.split(_EMPTY_PROMPT.sub("", text)):
        yield from _session(session, line, name, changes)
        line += session.count("\n")


def _session(text: str, line: int, name: str, changes: list[str]) -> Iterator[Block]:
    from doctest import DocTestParser  # slow to import

    uniform = _CONTINUATION.sub("... ", PROMPT.sub(">>> ", text)).replace("doctest:", "doctest")
    examples = DocTestParser().get_examples(uniform)
    lines = text.split("\n")
    others = without_tracebacks(lines)
    typed, shown, errors = [""] * len(lines), set(), []
    for example in examples:
        source, error = example.source, reported_error(example.want)
        end = example.lineno + source.count("\n") + example.want.count("\n")
        others[example.lineno : end] = [""] * (end - example.lineno)
        if source.rstrip().endswith((":", ",", "(", "[", "{", "\\")):
            source += rest[0] if (rest := _UNPROMPTED.match(example.want)) else ""
        if is_slip(error, example.want) or re.fullmatch(r"(exit|quit)(\(\))?\s*|\S+\?\s*", source):
            why = f", which gave {error.partition(':')[0]}" if error else ""
            changes.append(f"Left out `{clipped(source)}`{why}.")
        elif is_printed(source) and not error:  # some mark output with >>>
            changes.append(f"Took `{clipped(source)}` for output.")
        else:
            errors += [error] * any(map(ERROR_LINE.match, example.want.split("\n")))
            entry = without_tracebacks(source.split("\n")[:-1])
            typed[example.lineno : example.lineno + len(entry)] = entry
            if example.want and (not error or "__repr__" in example.want):
                shown.add(example.lineno + len(entry))

    refuse_two_errors(errors, name)
    for unprompted in scan("\n".join(others), line, name, changes):
        entry, place = unprompted.code.split("\n"), unprompted.line - line
        typed[place : place + len(entry)] = entry

    start = next((number for number, source in enumerate(typed) if source), 0)
    if isinstance(block := repaired("\n".join(typed), line + start, changes), SyntaxError):
        raise refusal(block, name, line)
    if block.tree.body:
        changes.append("Removed the prompts and the output of a transcript.")
        values = (s for s in block.tree.body if isinstance(s, ast.Expr))
        bare = (s for s in values if not isinstance(s.value, ast.Call | ast.Constant))
        shown |= {s.end_lineno or 0 for s in bare}
        code = re.sub(r"\n\n+", "\n", displaying(block, shown, changes)).strip("\n")
        yield Block(code, parsed(code, name), line + start)


def refuse_two_errors(errors: list[str], name: str) -> None:
    """A prompt goes on after an error, but a script stops at the first."""
    if len(different := [f"`{clipped(error)}`" for error in dict.fromkeys(errors)]) > 1:
        raise InputError(
            f"{name} shows two different errors: {different[0]} and {different[1]}.",
            "Take out the input that gave the one which is not the bug.",
        )


def displaying(block: Block, ends: Collection[int], changes: list[str]) -> str:
    """The code, printing the expressions that end on some lines as a prompt would."""
    editor = Editor(block.code)
    for statement in block.tree.body:
        if isinstance(statement, ast.Expr) and statement.end_lineno in ends:
            value, text = statement.value, editor.text(statement)
            if not (isinstance(value, ast.Call) and dotted(value.func) == "print"):
                text = f"({text})" if isinstance(value, ast.Tuple) else text
                editor.replace(statement, f"sys.displayhook({text})")
                changes.append("Printed the values that a prompt shows, with sys.displayhook.")
    return editor.result()
