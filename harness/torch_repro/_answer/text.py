"""The renderer for a terminal. Control characters in a script's text are shown, and not obeyed."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

from rich.text import Text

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
    Tone,
    spans_of,
)
from torch_repro._common.text import escape_controls, join_nonempty

_STYLES: dict[Tone, str] = {
    "plain": "",
    "strong": "bold",
    "faint": "dim",
    "good": "green",
    "bad": "red",
    "warning": "yellow",
    "absent": "blue",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def styled(text: object, style: str = "") -> Text:
    return Text(escape_controls(str(text)), style)


def as_text(blocks: Iterable[Block]) -> Iterator[Text]:
    """Blank lines part the blocks, except within a run of sentences and below a heading."""
    previous = None
    for block in blocks:
        if lines := list(_lines(block)):
            goes_on = isinstance(previous, Summary | Paragraph) and isinstance(block, Paragraph)
            if previous and not goes_on and not isinstance(previous, Heading):
                yield Text()
            yield from lines
            previous = block


def _lines(block: Block) -> Iterator[Text]:
    match block:
        case Summary(text, tone):
            yield styled(text, f"bold {_STYLES[tone]}")
        case Heading(text):
            yield styled(text, "bold")
        case Paragraph(line):
            yield _inline(line)
        case Items(lines):
            yield from (Text("  ") + _inline(line) for line in lines)
        case Table():
            yield from _aligned(block)
        case Code(text, language):
            styles = _DIFF_STYLES if language == "diff" else {}
            yield from (styled(row, styles.get(row[:1], "")) for row in text.rstrip().split("\n"))
        case Details(_, blocks):
            yield from as_text(blocks)


def _inline(line: Line) -> Text:
    spans = [span for span in spans_of(line) if span.text or span.url]
    parts = (styled(join_nonempty(" ", s.text, s.url), _STYLES[s.tone]) for s in spans)
    return Text(" ").join(parts)


def _aligned(table: Table) -> Iterator[Text]:
    rows = [list(map(_inline, row)) for row in table.rows]
    if rows and table.heads:
        rows.insert(0, [styled(head, "bold") for head in table.heads])
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue=Text())]
    for row in rows:
        line = Text()
        for cell, width in zip(row, widths, strict=False):
            line += Text("  ") + cell + " " * (width - len(cell))
        line.rstrip()
        yield line
