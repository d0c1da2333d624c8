"""A report cut into its fenced blocks and the text between them."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from markdown_it import MarkdownIt

from harness.intake.text import refuse_excess

MOST_BLOCKS, MOST_LINES = 200, 100_000


class Kind(Enum):
    PYTHON = auto()
    UNLABELLED = auto()
    SHELL = auto()
    PROSE = auto()


@dataclass(frozen=True)
class Piece:
    kind: Kind
    text: str
    line: int


_LABELS = {
    Kind.PYTHON: r"i?py(thon|con|torch)?[\d.]*(-repl|-console)?|torch|.*\.py",
    Kind.UNLABELLED: r"|text|txt|plain(text)?|none|auto|code|lang-auto|markdown|md",
}
_CODE_AS_LABEL = re.compile(
    r"(?:python3? )? *((?:import |from |[\w.]+(?:[(\[]|=\w+[.(])|[\w., ]+ = ).*)"
)
_QUOTE = re.compile(r"^ {0,3}(?!>>>)>(?: ?(?!>>>)>)* ?", re.M)
_TAG = re.compile(r"^(?:<pre\b[^>\n]*>(?:<code\b[^>\n]*>)?|\[code\])\n?", re.M)
_END_TAG = re.compile(r"(?:</code>)?</pre>|\[/code\]")


def pieces(text: str) -> Iterator[Piece]:
    lines = _without_tags(without_comments(text)).split("\n")
    refuse_excess(len(lines), MOST_LINES, "lines")
    # Only the lines that may be fences are parsed, so that a long log costs next to nothing.
    marks = [number for number, line in enumerate(lines) if _may_be_fence(line)]
    refuse_excess(len(marks) // 2, MOST_BLOCKS, "blocks")
    parser = MarkdownIt("zero").enable(["fence", "blockquote", "list"]).disable("inline")
    done = 0
    for token in parser.parse("".join(lines[number][:200] + "\n" for number in marks)):
        if token.type != "fence" or not token.map:
            continue
        first, last = token.map[0], token.map[1] - 1
        closed = token.content.count("\n") < last - first
        start, end = marks[first], marks[last] if closed else len(lines)
        if start < done:
            continue
        body = "\n".join(lines[start + 1 : end])
        yield Piece(Kind.PROSE, _QUOTE.sub("", "\n".join(lines[done:start])), done + 1)
        quoted = lines[start].lstrip().startswith(">")
        # Fences within it mean that its own closing fence was misplaced.
        kind = Kind.PROSE if token.markup in body else _kind(token.info)
        body = _QUOTE.sub("", body) if quoted else body
        if code := _CODE_AS_LABEL.match(lines[start].partition(token.markup)[2]):
            yield Piece(Kind.UNLABELLED, f"{code[1]}\n{body}", start + 1)
        else:
            yield Piece(kind, body, start + 2)
        done = end + 1
    yield Piece(Kind.PROSE, _QUOTE.sub("", "\n".join(lines[done:])), done + 1)


def without_comments(text: str) -> str:
    """Issue templates keep their instructions, and sample code, in HTML comments."""
    if "-->" not in text:
        return text
    comment = r"(?ms)^ *<!--.*?(-->|\Z)"
    return re.sub(
        comment, lambda match: "\n" * match[0].count("\n") if match[1] else match[0], text
    )


def _without_tags(text: str) -> str:
    """HTML and forum tags around code are dropped; the code is then found as it is in prose."""
    before, *tagged = _TAG.split(text)
    parts = [before]
    for part in tagged:
        code, *after = _END_TAG.split(part, maxsplit=1)
        parts += ["\n", html.unescape(code), *after]
    return "".join(parts)


def _may_be_fence(line: str) -> bool:
    """Tracebacks underline code with tildes too."""
    return "```" in line or ("~~~" in line and "^" not in line and "<---" not in line)


def _kind(info: str) -> Kind:
    label = re.split(r"[\s,:}]", info.strip().lower().lstrip("{."))[0]
    return next((k for k, labels in _LABELS.items() if re.fullmatch(labels, label)), Kind.SHELL)
