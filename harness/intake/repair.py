"""Undoing what pasting does to code. Code that parses is never touched."""

import ast
import html
import json
import re
import textwrap
from collections.abc import Callable

from harness.intake.syntax import Block, parse
from harness.intake.text import clipped, refuse_excess

# Matched first, and put back as they were, so that no repair reaches into them.
_STRING_OR_COMMENT = (
    r'"""(?:[^\\]|\\[\s\S])*?(?:"""|\Z)|' r"'''(?:[^\\]|\\[\s\S])*?(?:'''|\Z)"
    r'|"(?:[^"\\\n]|\\.)*+"?|' r"'(?:[^'\\\n]|\\.)*+'?|#.*"
)  # fmt: skip
_SHELL = (
    r"(?:\([\w.-]+\) )?(?:[\w.-]+@[\w.:~/ -]{1,80})?\$(?: |$)|(?:PS )?[A-Z]:\\[^>\n]{0,200}>"
    r"|(?:[A-Z_]+=\S+ )*+(?:pip3?|python[\d.]*|ipython|conda|mamba|uv|export|cd|git|sudo|apt-get"
    r"|wget|curl|pytest|torchrun) +[\w./~-]|nvidia-smi|\w++(?:\.\w++)++\?\??$"
)
_COMMAND = re.compile(rf"^(?P<indent>[ \t]*+)(?P<command>(?:![^=]|%%?[a-z]|{_SHELL}).*)", re.M)
_TIMED = re.compile(r"%(?:time|timeit|prun|memit)(?: +-[nr] ?\d+| +-[a-z])* +(.+)")
_VARIABLE = re.compile(r"%(?:set_)?env +(\w+)[= ](.*)")
_DOUBLE, _SINGLE = "\u201c\u201d\u201e", "\u2018\u2019"
_STRAIGHT = str.maketrans(dict.fromkeys(_DOUBLE, '"') | dict.fromkeys(_SINGLE, "'"))
_LOOKALIKES = str.maketrans(
    dict.fromkeys("\xa0\u2002\u2003\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\xad\x1a", "")
    | dict.fromkeys("\u2013\u2212", "-")
    | {"…": "...", "\u2028": "\n"}
)


def straightened(text: str) -> str:
    return text.translate(_STRAIGHT | _LOOKALIKES)


def is_command(line: str) -> bool:
    return bool(_COMMAND.match(line))


def repaired(code: str, line: int, changes: list[str]) -> Block | SyntaxError:
    """Apply one repair after another until the code parses. Only then do they count as changes."""
    refuse_excess(len(code) - code.count("\n"))
    made: list[str] = []
    tree = parse(code)
    repairs: dict[Callable[[str], str], str] = {
        _quotes: "Straightened curly quotes.",
        _lookalikes: "Replaced typographic spaces and signs with plain ones.",
        textwrap.dedent: "Removed the indentation around the code.",
        lambda code: _commands(code, made): "",
        _tabs: "Turned tabs into spaces.",
        _first_line: "Lined up the first line of the code with the rest.",
        _entities: "Turned HTML entities into their characters.",
    }
    for repair, change in repairs.items():
        if isinstance(tree, SyntaxError) and (better := repair(code)) != code:
            code, tree = better, parse(better)
            made += filter(None, [change])
    if isinstance(tree, SyntaxError):
        return tree
    changes += made
    return Block(code, tree, line)


def _outside_strings(pattern: str, change: Callable[[re.Match[str]], str], code: str) -> str:
    either = re.compile(f"{pattern}|(?P<kept>{_STRING_OR_COMMENT})", re.M)
    return either.sub(lambda match: match["kept"] or change(match), code)


def _entities(code: str) -> str:
    return re.sub(r"&(quot|gt|lt|amp|nbsp|#39|#x27);", lambda m: html.unescape(m[0]), code)


def _quotes(code: str) -> str:
    def straighten(match: re.Match[str]) -> str:
        marks, plain = (_DOUBLE, '"') if match[0][0] in _DOUBLE else (_SINGLE, "'")
        return re.sub(f"[{marks}]", plain, match[0])

    three = f'[{_DOUBLE}][{_DOUBLE}"]{{2}}'
    pairs = [f"[{c}][^{c}{s}\n]*+[{c}{s}]?" for c, s in ((_DOUBLE, '"'), (_SINGLE, "'"))]
    pattern = "|".join([rf'{three}[\s\S]*?(?:[{_DOUBLE}"]{{3}}|\Z)', *pairs])
    return code if code.isascii() else _outside_strings(pattern, straighten, code)


def _lookalikes(code: str) -> str:
    odd = f"[{''.join(map(chr, _LOOKALIKES))}]"
    return _outside_strings(odd, lambda match: match[0].translate(_LOOKALIKES), code)


def _commands(code: str, made: list[str]) -> str:
    def change(match: re.Match[str]) -> str:
        indent, command = match["indent"], match["command"].strip()
        if timed := _TIMED.fullmatch(command):
            made.append(f"Took the code out of `{clipped(command)}`.")
            return indent + timed[1]
        if variable := _VARIABLE.fullmatch(command):
            made.append(f"Turned `{clipped(command)}` into Python.")
            return f'{indent}os.environ["{variable[1]}"] = {json.dumps(variable[2].strip())}'
        made.append(f"Left out `{clipped(command)}`.")
        return indent and f"{indent}pass"

    return _outside_strings(_COMMAND.pattern, change, code) if _COMMAND.search(code) else code


def _tabs(code: str) -> str:
    for width in (4, 8, 2) if "\t" in code else ():
        lines = (re.split(r"(?=\S)", line, maxsplit=1) for line in code.split("\n"))
        spaced = "\n".join("".join([indent.expandtabs(width), *rest]) for indent, *rest in lines)
        if isinstance(parse(spaced := textwrap.dedent(spaced)), ast.Module):
            return spaced
    return code


def _first_line(code: str) -> str:
    """A selection often starts at the first word, and leaves that line's margin behind."""
    first, _, rest = code.partition("\n")
    aligned = f"{first.lstrip()}\n{textwrap.dedent(rest)}"
    is_worse = first.rstrip().endswith(":") or isinstance(parse(aligned), SyntaxError)
    return code if is_worse else aligned
