"""Write the table as Markdown, for the site and for a README."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from torch_repro._answer.markdown import escape, grid
from torch_repro._common.errors import InputError
from torch_repro._results.lane import MANUAL, WHAT_IT_IS, DeviceResults
from torch_repro._results.table import KINDS, ReproRow, ResultsTable, devices_of
from torch_repro._script.header import EMULATED, Device
from torch_repro._verdict.summary import VERDICTS
from torch_repro._verdict.verdict import Verdict

_HEADS: dict[Device, str] = {
    "cpu": "On the CPU",
    "cuda": "On a GPU",
    EMULATED: "On an emulated GPU",
}
_WORKAROUND_VERDICTS = {
    Verdict.PASSED: "works on",
    Verdict.REPRODUCED: "fails on",
    Verdict.CANNOT_RUN: "cannot run on",
}
_START = "<!-- table: written by torch-repro publish -->"
_END = "<!-- end of table -->"
_CHOSEN_ROWS = re.compile(r"<!-- rows: (.*?) -->")


def describe_variant(ranges: dict[Verdict, str]) -> str:
    return "; ".join(f"{VERDICTS[verdict]} on {releases}" for verdict, releases in ranges.items())


def describe_workaround(results: DeviceResults) -> list[str]:
    """Return a phrase such as "works on 1.10.0 to 1.11.0" for each verdict that it got."""
    phrases, ranges = _WORKAROUND_VERDICTS, results.workaround_ranges
    if results.is_emulated:  # a pass gets no verdict where there is no bug to work around
        phrases = phrases | {Verdict.CANNOT_RUN: "gets no verdict on"}
    return [f"{phrases[verdict]} {ranges[verdict]}" for verdict in phrases if verdict in ranges]


def short_table(shown: Sequence[ReproRow], manual: str = MANUAL) -> str:
    """Write a line for each repro, linked into repros/, which the site and the project both have.

    `manual` is the address of the page on emulation, if that is known.
    """
    devices = devices_of(shown)
    rows = []
    for row in shown:
        link = f"[{escape(row.title)}](repros/{quote(row.name)}.py)"
        summaries = [escape(row.on(device).summary) for device in devices]
        rows.append([link, KINDS[row.about.kind], *summaries])
    table = grid(["Repro", "What it is", *(_HEADS[device] for device in devices)], rows)
    if EMULATED not in devices:
        return table
    link = f"[emulated GPU]({manual})" if manual else "emulated GPU"
    return f"{table}\n\n{WHAT_IT_IS.replace('emulated GPU', link)}"


def full_page(table: ResultsTable, manual: str = "") -> str:
    parts = ["# PyTorch compatibility table", short_table(table.rows, manual)]
    for row in table.rows:
        parts += [f"## {escape(row.title)}", *_details(row)]
    return "\n\n".join(parts) + "\n"


def _details(row: ReproRow) -> Iterator[str]:
    for key in ("source", "cause", "workaround"):
        if text := getattr(row.about, key):
            yield f"**{key.capitalize()}:** {escape(text)}"
    for lane, results in row.lanes.items():
        if lane not in row.devices:
            yield f"**{escape(lane)}:** {escape(results.summary)}"
    workarounds = []
    errors = []
    for device, results in row.lanes.items():
        workarounds += [
            f"- {device}: the workaround {how}." for how in describe_workaround(results)
        ]
        for error, releases in results.wordings(Verdict.REPRODUCED).items():
            errors.append([device, releases, escape(error)])
    if workarounds:
        yield "\n".join(workarounds)
    if errors:
        yield grid(["Device", "Releases", "Error"], errors)
    if variants := row.on("cuda").variants:
        lines = "\n".join(f"- {name}: {describe_variant(own)}" for name, own in variants.items())
        yield f"<details><summary>By CUDA variant</summary>\n\n{lines}\n\n</details>"


def with_table(document: str, table: ResultsTable, name: str) -> str:
    """Return the document with the short table between its two markers."""
    before, _, rest = document.partition(_START)
    old, found, after = rest.partition(_END)
    if not found:
        raise InputError(f"{name} has no place for the table.", f"Add {_START} and {_END}")
    line_end = "\r\n" if "\r\n" in document else "\n"
    chosen = _CHOSEN_ROWS.search(old)
    new = _chosen_rows(table, chosen, name) if chosen else short_table(table.rows)
    return before + f"{_START}\n{new}\n{_END}".replace("\n", line_end) + after


def _chosen_rows(table: ResultsTable, comment: re.Match[str], document: str) -> str:
    rows, names = {row.name: row for row in table.rows}, comment[1].split()
    if unknown := [name for name in names if name not in rows]:
        cause = f"{document} asks for the row {unknown[0]}, which the results lack."
        raise InputError(cause, f"Correct its line {comment[0]}")
    rest = f"These are {len(names)} of [the {len(rows)} repros](repros/)."
    return f"{comment[0]}\n{short_table([rows[name] for name in names])}\n\n{rest}"
