"""The renderer for Markdown. An answer becomes a comment that is ready to paste into an issue."""

import html
import re
from collections.abc import Callable, Iterable

from torch_repro._answer.blocks import (
    Block,
    Code,
    Details,
    Heading,
    Items,
    Line,
    Paragraph,
    Summary,
    Table,
    spans_of,
)
from torch_repro._common.text import escape_controls, join_nonempty

_COMMENT_LIMIT = 65_000
"""GitHub takes 65,536 characters, which leaves the user a few lines."""
_SHORT_CODE = 2000
_FENCED = re.compile(r"^(`{3,})\w*\n.*?\n\1$", re.MULTILINE | re.DOTALL)
_CODE_LEFT_OUT = "*This is too long for a comment, and is left out. Attach it as a file.*"
_REST_LEFT_OUT = "\n\n*The rest is too long for a comment. The answer with --json has it.*"


def as_comment(page: str) -> str:
    """Make an answer fit a comment on GitHub. Its longest code goes first, and then its end."""
    page = escape_controls(page)
    for block in sorted((m[0] for m in _FENCED.finditer(page)), key=len, reverse=True):
        if len(page) > _COMMENT_LIMIT and len(block) > _SHORT_CODE:
            page = page.replace(block, _CODE_LEFT_OUT)
    if len(page) <= _COMMENT_LIMIT:
        return page
    end = _COMMENT_LIMIT - len(_REST_LEFT_OUT)
    end = next((m.start() for m in _FENCED.finditer(page) if m.start() < end <= m.end()), end)
    kept = page[:end].rpartition("\n")[0] or page[:end]
    return kept + _REST_LEFT_OUT


def fenced(code: str, language: str) -> str:
    longest = max(map(len, re.findall(r"`+", code)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


_CODE_SPAN = re.compile(r"(?<!`)(`(?:torch-repro|bisect|support)\b[^`]*`)(?!`)")
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//|\w+:)|(?<=www)\.")  # markup, links and emoji


def escape(text: object) -> str:
    """Text that stays text, in a table's cell too."""
    return _SPECIAL.sub(r"\\\g<0>", " ".join(str(text).split()))


def escape_note(text: str) -> str:
    """As `escape`, for a paragraph in which a command stands between backticks."""
    parts = _CODE_SPAN.split(" ".join(text.split()))
    return "".join(
        part if number % 2 else _SPECIAL.sub(r"\\\g<0>", part) for number, part in enumerate(parts)
    )


def grid(heads: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def as_markdown(blocks: Iterable[Block]) -> str:
    return join_nonempty("\n\n", *map(_block, blocks))


def _block(block: Block) -> str:
    match block:
        case Summary(text) | Heading(text):
            return f"**{escape(text)}**"
        case Paragraph(line):
            return _inline(line)
        case Items(lines):
            return "\n".join(f"- {_inline(line)}" for line in lines)
        case Table(rows, heads):
            # A cell holds no code, since a | ends a cell even between backticks.
            cells = [[_inline(cell, escape) for cell in row] for row in rows]
            return grid(list(map(escape, heads)), cells) if cells else ""
        case Code(text, language):
            return fenced(text, language)
        case Details(title, blocks):
            summary = f"<details>\n<summary>{html.escape(title)}</summary>"
            return join_nonempty("\n\n", summary, as_markdown(blocks), "</details>")


def _inline(line: Line, escaped: Callable[[str], str] = escape_note) -> str:
    spans = spans_of(line)
    parts = (f"[{escape(s.text)}]({s.url})" if s.url else escaped(s.text) for s in spans)
    return join_nonempty(" ", *parts)
