"""Decode a report within its size limits, and undo the damage that pasting does to code."""

import ast
import html
import json
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source

from charset_normalizer import from_bytes

from torch_repro._common.errors import InputError
from torch_repro._common.text import shorten
from torch_repro._script.syntax import try_parse

LIMIT = 2_000_000
"""A report may have this many bytes, apart from a notebook's pictures."""
NOTEBOOK_LIMIT = 50_000_000
"""A notebook may have this many with its pictures. Callers read one more, to detect more."""
MAX_CODE = 50_000
"""A report may have this many characters of code. A longer script runs without the checks."""
MAX_LINES = 100_000
MAX_BLOCKS = 200
MAX_STATEMENTS = 1000
MAX_READINGS = 6

_ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16-LE",
    "utf_16_be": "UTF-16-BE",
    "utf_32": "UTF-32",
    "cp1252": "Windows-1252",
}

_STRING_OR_COMMENT = (
    r'"""(?:[^\\]|\\[\s\S])*?(?:"""|\Z)'
    r"|'''(?:[^\\]|\\[\s\S])*?(?:'''|\Z)"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'(?:[^'\\\n]|\\.)*+'?"
    r"|#.*"
)
# This matches "(venv) ann@host:~$ " or "PS C:\work>".
_SHELL_PROMPT = (
    r"(?:\([\w.-]+\) )?(?:[\w.-]+@[\w.:~/ -]{1,80})?\$(?: |$)|(?:PS )?[A-Z]:\\[^>\n]{0,200}>"
)
# This matches "DEBUG=1 python bug.py".
_SHELL_PROGRAM = (
    r"(?:[A-Z_]+=\S+ )*+(?:pip3?|python[\d.]*|ipython|conda|mamba|uv|export|cd|git|sudo|apt-get"
    r"|wget|curl|pytest|torchrun) +[\w./~-]|nvidia-smi"
)
# This matches "!ls", "%time" or "torch.add?".
_IPYTHON_COMMAND = r"![^=]|%%?[a-z]|\w++(?:\.\w++)++\?\??$"
_COMMAND = re.compile(
    rf"^(?P<indent>[ \t]*+)(?P<command>(?:{_IPYTHON_COMMAND}|{_SHELL_PROMPT}|{_SHELL_PROGRAM}).*)"
)
_TIME_MAGIC = re.compile(r"%(?:time|timeit|prun|memit)(?: +-[nr] ?\d+| +-[a-z])* +(?P<code>.+)")

_CURLY_DOUBLE = "\u201c\u201d\u201e"
_CURLY_SINGLE = "\u2018\u2019"
# This matches a string that opens with a curly quote, and may close with a straight one.
_CURLY_STRING = (
    rf'[{_CURLY_DOUBLE}][{_CURLY_DOUBLE}"]{{2}}[\s\S]*?(?:[{_CURLY_DOUBLE}"]{{3}}|\Z)'
    rf'|[{_CURLY_DOUBLE}][^{_CURLY_DOUBLE}"\n]*+[{_CURLY_DOUBLE}"]?'
    rf"|[{_CURLY_SINGLE}][^{_CURLY_SINGLE}'\n]*+[{_CURLY_SINGLE}']?"
)
_QUOTES = str.maketrans(dict.fromkeys(_CURLY_DOUBLE, '"') | dict.fromkeys(_CURLY_SINGLE, "'"))
_LOOKALIKES = str.maketrans(
    dict.fromkeys("\xa0\u2002\u2003\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\xad\x1a", "")
    | dict.fromkeys("\u2013\u2212", "-")
    | {"…": "...", "\u2028": "\n"}
)
_STRAIGHTEN = _QUOTES | _LOOKALIKES


@dataclass(frozen=True)
class CodeBlock:
    """A code block holds code that parses, and the line of the report on which it starts."""

    code: str
    tree: ast.Module
    line: int


@dataclass(frozen=True)
class Draft:
    """A draft is one way to take a script from a report, before its names are checked."""

    code: str
    changes: list[str]
    error: str = ""  # of a transcript's errors, the code keeps the input that gave this one


def refuse_large(size: int, name: str) -> None:
    if size > LIMIT:
        raise InputError(
            f"{name} is larger than {LIMIT // 10**6} MB, the limit for a report.",
            "Keep the code, the error and the versions, and leave out long logs and data.",
        )


def check_limit(count: int, limit: int = MAX_CODE, unit: str = "characters of code") -> None:
    if count > limit:
        raise InputError(
            f"The report holds more than {limit:,} {unit}, which is the limit.",
            "Keep only what shows the bug, or give the code as a script of its own.",
        )


def decode(data: bytes, name: str, changes: list[str]) -> str:
    """Read the bytes as Python reads a script. Any other encoding is listed in `changes`."""
    refuse_large(len(data), name)
    if b"\0" not in data:  # Python refuses zero bytes, which UTF-16 and UTF-32 are full of
        with suppress(SyntaxError, UnicodeError, LookupError):
            return decode_source(data)
    match = from_bytes(data, cp_isolation=list(_ENCODINGS), preemptive_behaviour=False).best()
    # Windows-1252 reads any bytes, and would garble the parts of a file that are in UTF-8.
    has_utf8 = not data.decode("utf-8", "ignore").isascii()
    if match is None or (match.encoding == "cp1252" and has_utf8):
        raise InputError(
            f"{name} is not text, or its encoding is mixed or unknown.",
            "Give a script, a notebook, or the report as plain text or Markdown, saved as UTF-8.",
        )
    changes.append(f"Read the text as {_ENCODINGS[match.encoding]}.")
    return normalize_newlines(str(match).removeprefix("\ufeff"))


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def excerpt(text: str) -> str:
    """Return the start of some code, for use in a message."""
    first_line = text.strip().partition("\n")[0]
    return shorten(first_line, 70)


def straighten(text: str) -> str:
    """Replace typographic quotes, spaces and dashes with ASCII ones."""
    return text.translate(_STRAIGHTEN)


def is_command(line: str) -> bool:
    """Tell whether a line is meant for a shell or for IPython."""
    return bool(_COMMAND.match(line))


def repair(code: str, line: int, changes: list[str]) -> CodeBlock | SyntaxError:
    """Apply one repair after another until the code parses. If it never does, none is recorded."""
    check_limit(len(code) - code.count("\n"))
    applied: list[str] = []
    repairs: list[tuple[Callable[[str], str], str | None]] = [
        (_fix_typography, "Replaced typographic quotes, spaces and signs with plain ones."),
        (textwrap.dedent, "Removed the indentation around the code."),
        (lambda code: _fix_commands(code, applied), None),
        (_fix_tabs, "Turned tabs into spaces."),
        (_fix_first_line, "Lined up the first line of the code with the rest."),
        (html.unescape, "Turned HTML entities into their characters."),
        (_fix_arrows, "Turned a remark after an arrow into a comment."),
    ]
    tree = try_parse(code)
    for fix, message in repairs:
        if isinstance(tree, ast.Module):
            break
        fixed = fix(code)
        if fixed != code:
            code = fixed
            tree = try_parse(code)
            if message:
                applied.append(message)
    if isinstance(tree, SyntaxError):
        return tree
    changes += applied
    return CodeBlock(code, tree, line)


def _sub_outside_strings(pattern: str, replace: Callable[[re.Match[str]], str], code: str) -> str:
    """Substitute like re.sub, but leave strings and comments as they are."""
    either = re.compile(f"{pattern}|(?P<keep>{_STRING_OR_COMMENT})", re.M)
    return either.sub(lambda match: match["keep"] or replace(match), code)


def _fix_typography(code: str) -> str:
    for pattern in (_CURLY_STRING, "|".join(map(chr, _LOOKALIKES))):
        code = _sub_outside_strings(pattern, lambda match: straighten(match[0]), code)
    return code


def _fix_arrows(code: str) -> str:
    return _sub_outside_strings(" (?:<--|-->).*", lambda match: f" #{match[0]}", code)


def _fix_commands(code: str, changes: list[str]) -> str:
    def replace(match: re.Match[str]) -> str:
        indent = match["indent"]
        command = match["command"].strip()
        if magic := _TIME_MAGIC.fullmatch(command):
            changes.append(f"Took the code out of `{excerpt(command)}`.")
            return indent + magic["code"]
        if command.startswith(("%env ", "%set_env ")):
            changes.append(f"Turned `{excerpt(command)}` into Python.")
            name, *value = command.replace("=", " ", 1).split(maxsplit=2)[1:] or [""]
            return f"{indent}os.environ[{json.dumps(name)}] = {json.dumps(''.join(value))}"
        changes.append(f"Left out `{excerpt(command)}`.")
        return f"{indent}pass" if indent else ""

    return _sub_outside_strings(_COMMAND.pattern, replace, code)


def _fix_tabs(code: str) -> str:
    if "\t" not in code:
        return code
    for width in (4, 8, 2):
        lines = [expand_indent(line, width) + line.lstrip() for line in code.split("\n")]
        fixed = textwrap.dedent("\n".join(lines))
        if isinstance(try_parse(fixed), ast.Module):
            return fixed
    return code


def expand_indent(line: str, tab_width: int = 4) -> str:
    """Return the whitespace that starts a line, with its tabs turned into spaces."""
    return line.removesuffix(line.lstrip()).expandtabs(tab_width)


def _fix_first_line(code: str) -> str:
    """Restore the first line's alignment, which is lost if a selection starts at the first word."""
    first, _, rest = code.partition("\n")
    fixed = f"{first.lstrip()}\n{textwrap.dedent(rest)}"
    if first.rstrip().endswith(":") or isinstance(try_parse(fixed), SyntaxError):
        return code
    return fixed
