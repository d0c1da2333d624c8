"""The table, and changes to it, as Markdown for GitHub."""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote

from harness.core.errors import InputError
from harness.core.summary import VERDICTS as VERDICTS
from harness.core.verdict import Verdict
from harness.results.table import Change, Row, Table

KINDS = {
    "bug": "PyTorch bug",
    "limitation": "PyTorch limitation",
    "change": "Deliberate change",
    "mistake": "Mistake in the calling code",
    "control": "Control",
    None: "",
}
WORKAROUND_VERDICTS = {
    Verdict.PASSED: "works on",
    Verdict.REPRODUCED: "fails on",
    Verdict.CANNOT_RUN: "cannot run on",
}
_START = "<!-- table: written by torch-repro publish -->"
_END = "<!-- end of table -->"
_CHOSEN_ROWS = re.compile(r"<!-- rows: (.*?) -->")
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


def describe_variant(ranges: dict[Verdict, str]) -> str:
    return "; ".join(f"{VERDICTS[verdict]} on {releases}" for verdict, releases in ranges.items())


def short_table(shown: Iterable[Row]) -> str:
    """A line for each repro. Its links are to repros/, which the site and the project both have."""
    rows = []
    for row in shown:
        link = f"[{escape(row.title)}](repros/{quote(row.name)}.py)"
        summaries = [escape(results.summary) for results in row.devices.values()]
        rows.append([link, KINDS[row.about.kind], *summaries])
    return grid(["Repro", "What it is", "On the CPU", "On a GPU"], rows)


def full_page(table: Table) -> str:
    parts = ["# PyTorch compatibility table", short_table(table.rows)]
    for row in table.rows:
        parts += [f"## {escape(row.title)}", *_details(row)]
    return "\n\n".join(parts) + "\n"


def _details(row: Row) -> Iterator[str]:
    for key in ("source", "cause", "workaround"):
        if text := getattr(row.about, key):
            yield f"**{key.capitalize()}:** {escape(text)}"
    for lane, results in row.lanes.items():
        if lane not in row.devices:
            yield f"**{escape(lane)}:** {escape(results.summary)}"
    workarounds = []
    errors = []
    for device, results in row.lanes.items():
        for verdict, phrase in WORKAROUND_VERDICTS.items():
            if releases := results.workaround_ranges.get(verdict):
                workarounds.append(f"- {device}: the workaround {phrase} {releases}.")
        for error, releases in results.wordings(Verdict.REPRODUCED).items():
            errors.append([device, releases, escape(error)])
    if workarounds:
        yield "\n".join(workarounds)
    if errors:
        yield grid(["Device", "Releases", "Error"], errors)
    if variants := row.devices["CUDA"].variants:
        lines = "\n".join(f"- {name}: {describe_variant(own)}" for name, own in variants.items())
        yield f"<details><summary>By CUDA variant</summary>\n\n{lines}\n\n</details>"


def changes_page(changes: Sequence[Change]) -> str:
    sections: dict[str, list[list[str]]] = {"newly broken": [], "newly fixed": [], "changed": []}
    for change in changes:
        now = f"{VERDICTS[change.verdict]} on {change.torch}"
        before = f"{VERDICTS[change.was]} on {change.was_on}"
        sections[change.news].append([escape(change.repro), change.lane, now, before])
    parts = []
    for news, rows in sections.items():
        if rows:
            parts += [f"## {news.capitalize()}", grid(["Repro", "Device", "Now", "Before"], rows)]
    return "\n\n".join(parts) or "No verdict changed."


def with_table(document: str, table: Table, name: str) -> str:
    """A document with the short table in place of what its two markers enclose."""
    before, _, rest = document.partition(_START)
    old, found, after = rest.partition(_END)
    if not found:
        raise InputError(f"{name} has no place for the table.", f"Add {_START} and {_END}")
    line_end = "\r\n" if "\r\n" in document else "\n"
    chosen = _CHOSEN_ROWS.search(old)
    new = _chosen_rows(table, chosen, name) if chosen else short_table(table.rows)
    return before + f"{_START}\n{new}\n{_END}".replace("\n", line_end) + after


def _chosen_rows(table: Table, comment: re.Match[str], document: str) -> str:
    rows, names = {row.name: row for row in table.rows}, comment[1].split()
    if unknown := [name for name in names if name not in rows]:
        cause = f"{document} asks for the row {unknown[0]}, which the results lack."
        raise InputError(cause, f"Correct its line {comment[0]}")
    rest = f"These are {len(names)} of [the {len(rows)} repros](repros/)."
    return f"{comment[0]}\n{short_table(rows[name] for name in names)}\n\n{rest}"


def grid(heads: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])
