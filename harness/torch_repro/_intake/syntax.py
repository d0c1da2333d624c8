"""Parsing pasted code, repairing it where it does not parse, and editing it."""

import ast
import html
import json
import re
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from torch_repro._common.errors import syntax_error
from torch_repro._intake.text import check_limit, excerpt

Node = ast.expr | ast.stmt
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Import = ast.Import | ast.ImportFrom

_STRING_OR_COMMENT = (
    r'"""(?:[^\\]|\\[\s\S])*?(?:"""|\Z)'
    r"|'''(?:[^\\]|\\[\s\S])*?(?:'''|\Z)"
    r'|"(?:[^"\\\n]|\\.)*+"?'
    r"|'(?:[^'\\\n]|\\.)*+'?"
    r"|#.*"
)
# "(venv) ann@host:~$ " or "PS C:\work>"
_SHELL_PROMPT = (
    r"(?:\([\w.-]+\) )?(?:[\w.-]+@[\w.:~/ -]{1,80})?\$(?: |$)|(?:PS )?[A-Z]:\\[^>\n]{0,200}>"
)
# "DEBUG=1 python bug.py"
_SHELL_PROGRAM = (
    r"(?:[A-Z_]+=\S+ )*+(?:pip3?|python[\d.]*|ipython|conda|mamba|uv|export|cd|git|sudo|apt-get"
    r"|wget|curl|pytest|torchrun) +[\w./~-]|nvidia-smi"
)
# "!ls", "%time" or "torch.add?"
_IPYTHON_COMMAND = r"![^=]|%%?[a-z]|\w++(?:\.\w++)++\?\??$"
_COMMAND = re.compile(
    rf"^(?P<indent>[ \t]*+)(?P<command>(?:{_IPYTHON_COMMAND}|{_SHELL_PROMPT}|{_SHELL_PROGRAM}).*)"
)
_TIME_MAGIC = re.compile(r"%(?:time|timeit|prun|memit)(?: +-[nr] ?\d+| +-[a-z])* +(?P<code>.+)")
_ENV_MAGIC = re.compile(r"%(?:set_)?env +(?P<name>\w+)[= ](?P<value>.*)")
_HTML_ENTITY = re.compile(r"&(quot|gt|lt|amp|nbsp|#39|#x27);")

_CURLY_DOUBLE = "\u201c\u201d\u201e"
_CURLY_SINGLE = "\u2018\u2019"
# A string that opens with a curly quote, and may close with a straight one.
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
class Block:
    """Code that parses, and the line of the report on which it starts."""

    code: str
    tree: ast.Module
    line: int


def try_parse(code: str) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return SyntaxError("it is nested too deeply, or is not text")


def parse(code: str, name: str) -> ast.Module:
    tree = try_parse(code)
    if isinstance(tree, SyntaxError):
        raise syntax_error(tree, name)
    return tree


def dotted_name(node: ast.AST) -> str:
    """Return "a.b.c" for such a name, and "" for any other node."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def straighten(text: str) -> str:
    """Replace typographic quotes, spaces and dashes with ASCII ones."""
    return text.translate(_STRAIGHTEN)


def is_command(line: str) -> bool:
    """Whether a line is meant for a shell or for IPython."""
    return bool(_COMMAND.match(line))


def repair(code: str, line: int, changes: list[str]) -> Block | SyntaxError:
    """Apply one repair after another until the code parses. If it never does, none is recorded."""
    check_limit(len(code) - code.count("\n"))
    applied: list[str] = []
    repairs: list[tuple[Callable[[str], str], str | None]] = [
        (_fix_quotes, "Straightened curly quotes."),
        (_fix_lookalikes, "Replaced typographic spaces and signs with plain ones."),
        (textwrap.dedent, "Removed the indentation around the code."),
        (lambda code: _fix_commands(code, applied), None),
        (_fix_tabs, "Turned tabs into spaces."),
        (_fix_first_line, "Lined up the first line of the code with the rest."),
        (_fix_entities, "Turned HTML entities into their characters."),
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
    return Block(code, tree, line)


def _sub_outside_strings(pattern: str, replace: Callable[[re.Match[str]], str], code: str) -> str:
    """Like re.sub, but strings and comments stay as they are."""
    either = re.compile(f"{pattern}|(?P<keep>{_STRING_OR_COMMENT})", re.M)
    return either.sub(lambda match: match["keep"] or replace(match), code)


def _fix_quotes(code: str) -> str:
    def replace(match: re.Match[str]) -> str:
        string = match[0]
        if string[0] in _CURLY_DOUBLE:
            return re.sub(f"[{_CURLY_DOUBLE}]", '"', string)
        return re.sub(f"[{_CURLY_SINGLE}]", "'", string)

    return _sub_outside_strings(_CURLY_STRING, replace, code)


def _fix_lookalikes(code: str) -> str:
    pattern = "|".join(map(chr, _LOOKALIKES))
    return _sub_outside_strings(pattern, lambda match: straighten(match[0]), code)


def _fix_commands(code: str, changes: list[str]) -> str:
    def replace(match: re.Match[str]) -> str:
        indent = match["indent"]
        command = match["command"].strip()
        if magic := _TIME_MAGIC.fullmatch(command):
            changes.append(f"Took the code out of `{excerpt(command)}`.")
            return indent + magic["code"]
        if magic := _ENV_MAGIC.fullmatch(command):
            changes.append(f"Turned `{excerpt(command)}` into Python.")
            return f'{indent}os.environ["{magic["name"]}"] = {json.dumps(magic["value"].strip())}'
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
    """The whitespace that starts a line, with its tabs turned into spaces."""
    return line.removesuffix(line.lstrip()).expandtabs(tab_width)


def _fix_first_line(code: str) -> str:
    """A selection often starts at the first word, which loses that line's indentation."""
    first, _, rest = code.partition("\n")
    fixed = f"{first.lstrip()}\n{textwrap.dedent(rest)}"
    if first.rstrip().endswith(":") or isinstance(try_parse(fixed), SyntaxError):
        return code
    return fixed


def _fix_entities(code: str) -> str:
    return _HTML_ENTITY.sub(lambda match: html.unescape(match[0]), code)


class Editor:
    """Replaces nodes in the code. Every other line keeps its text and its number."""

    def __init__(self, code: str) -> None:
        self._data = code.encode()  # the parser counts columns in bytes
        lengths = (len(line) + 1 for line in self._data.split(b"\n"))
        self._line_starts = dict(enumerate(accumulate(lengths, initial=0), start=1))
        self._edits: list[tuple[int, int, str]] = []

    def span(self, node: Node) -> tuple[int, int]:
        start = self._line_starts[node.lineno] + node.col_offset
        end = self._line_starts[node.end_lineno or node.lineno] + (node.end_col_offset or 0)
        return start, end

    def text(self, node: Node) -> str:
        start, end = self.span(node)
        return self._data[start:end].decode()

    def replace(self, node: Node, text: str) -> None:
        self.replace_span(*self.span(node), text)

    def replace_span(self, start: int, end: int, text: str) -> None:
        missing_lines = self._data.count(b"\n", start, end) - text.count("\n")
        if missing_lines > 0:
            padding = "\n" * missing_lines
            if text.endswith(")"):
                text = f"{text[:-1]}{padding})"
            elif text in ("", "pass"):
                text += padding
            else:
                text = f"({text}{padding})"
        self._edits.append((start, end, text))

    def result(self) -> str:
        """The edited code. Where one edit lies inside another, the outer one wins."""
        parts = []
        position = 0
        for start, end, text in sorted(self._edits, key=lambda edit: (edit[0], -edit[1])):
            if start >= position:
                parts += [self._data[position:start], text.encode()]
                position = end
        parts.append(self._data[position:])
        return b"".join(parts).decode()
