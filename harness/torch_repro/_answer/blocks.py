"""The blocks that an answer is shown in. They hold plain text, and each renderer escapes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "strong", "faint", "good", "bad", "warning", "absent"]
"""How a terminal colours some text. Markdown has no colours."""


@dataclass(frozen=True)
class Span:
    text: str
    tone: Tone = "plain"
    url: str = ""


Line = str | Span | tuple[str | Span, ...]
"""Several spans are joined by spaces."""


@dataclass(frozen=True)
class Summary:
    """The answer's first sentence, which must be true when it is read alone."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Items:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Table:
    """Markdown needs `heads`, and a terminal does without them."""

    rows: Sequence[Sequence[Line]]
    heads: Sequence[str] = ()


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"


@dataclass(frozen=True)
class Details:
    """Markdown folds these blocks away under the title, and a terminal shows them."""

    title: str
    blocks: Sequence["Block"]


Block = Summary | Heading | Paragraph | Items | Table | Code | Details


def paragraphs(texts: Iterable[str]) -> list[Paragraph]:
    return [Paragraph(text) for text in texts if text]


def spans_of(line: Line) -> list[Span]:
    parts = line if isinstance(line, tuple) else (line,)
    return [Span(part) if isinstance(part, str) else part for part in parts]
