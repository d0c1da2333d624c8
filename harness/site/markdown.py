"""The table, and changes to it, as Markdown for GitHub."""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from harness.core.errors import InputError
from harness.core.verdict import Verdict
from harness.results.changes import Change
from harness.results.table import GPU, Row, Table
from harness.site.words import KINDS, VERDICTS, WORKAROUND_VERDICTS, of_variant

_START, _END = "<!-- table: written by torch-repro publish -->", "<!-- end of table -->"


def text(words: object) -> str:
    """Words that stay words, in a table's cell too."""
    one_line = " ".join(str(words).split())
    return re.sub(r"[\\`*_\[\]<>|&~$#@!]|:(?=//|\w+:)|(?<=www)\.", r"\\\g<0>", one_line)


def short_table(table: Table) -> str:
    """A line for each repro. Its links are to repros/, which the site and the project both have."""
    return grid(
        ["Repro", "What it is", "On the CPU", "On a GPU"],
        (
            [
                f"[{text(row.title)}](repros/{quote(row.name)}.py)",
                KINDS[row.about.kind],
                *(text(strip.summary) for strip in row.strips.values()),
            ]
            for row in table.rows
        ),
    )


def full_page(table: Table) -> str:
    parts = ["# PyTorch compatibility table", short_table(table)]
    for row in table.rows:
        parts += [f"## {text(row.title)}", *_details(row)]
    return "\n\n".join(parts) + "\n"


def _details(row: Row) -> Iterator[str]:
    about = row.about
    for label, words in (
        ("Source", about.source),
        ("Cause", about.cause),
        ("Workaround", about.workaround),
    ):
        if words:
            yield f"**{label}:** {text(words)}"
    facts = [
        f"- {lane}: the workaround {phrase} {where}."
        for lane, strip in row.strips.items()
        for verdict, phrase in WORKAROUND_VERDICTS.items()
        if (where := strip.workaround_spans(verdict))
    ]
    errors = [
        [lane, where, text(error)]
        for lane, strip in row.strips.items()
        for error, where in strip.wordings(Verdict.REPRODUCED).items()
    ]
    if facts:
        yield "\n".join(facts)
    if errors:
        yield grid(["Device", "Releases", "Error"], errors)
    if variants := row.strips[GPU].variants:
        lines = "\n".join(f"- {lane}: {of_variant(where)}" for lane, where in variants.items())
        yield f"<details><summary>By CUDA variant</summary>\n\n{lines}\n\n</details>"


def changes_page(changes: Sequence[Change]) -> str:
    parts = []
    for news in ("newly broken", "newly fixed", "changed"):
        rows = [
            [
                text(c.repro),
                c.lane,
                f"{VERDICTS[c.verdict]} on {c.torch}",
                f"{VERDICTS[c.was]} on {c.was_on}",
            ]
            for c in changes
            if c.news == news
        ]
        if rows:
            parts += [f"## {news.capitalize()}", grid(["Repro", "Device", "Now", "Before"], rows)]
    return "\n\n".join(parts) or "No verdict changed."


def with_table(document: str, table: Table, name: str) -> str:
    """A document with the short table in place of what its two markers enclose."""
    before, _, rest = document.partition(_START)
    _, found, after = rest.partition(_END)
    if not found:
        raise InputError(
            f"{name} has no place for the table.", f"Add the lines {_START} and {_END}"
        )
    return f"{before}{_START}\n{short_table(table)}\n{_END}{after}"


def grid(heads: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])
