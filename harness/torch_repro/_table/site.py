"""The static site. Every link is relative, and nothing is loaded from elsewhere."""

import difflib
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from uuid import NAMESPACE_URL, uuid5

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from packaging.version import Version
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from torch_repro._api.record import Record
from torch_repro._common.errors import InputError
from torch_repro._common.text import escape_controls, join_nonempty, shorten
from torch_repro._results.cell import Cell
from torch_repro._results.folder import SCHEMA
from torch_repro._results.lane import (
    LANES,
    MANUAL,
    WHAT_IT_IS,
    DeviceResults,
    JudgedCell,
    is_free_of_bug,
)
from torch_repro._results.table import ReproRow, ResultsTable
from torch_repro._script.header import EMULATED, split_header, with_edit
from torch_repro._table import markdown
from torch_repro._table.catalogue import catalogue_script
from torch_repro._verdict.summary import NOT_FAULTS
from torch_repro._verdict.verdict import Verdict

_TEMPLATES = Path(__file__).parent / "templates"
_MOST_IN_FEED = 200
_PAGES = {"cpu": "index.html", "cuda": "cuda.html", EMULATED: "emulated.html"}
_WEB_ADDRESS = re.compile(r"https?://[^\s/@?#]+(/[^\s?#]*)?")


@dataclass(frozen=True)
class Addresses:
    """Where the site is served, and where its source lives. Either may be unknown."""

    site: str = ""
    repository: str = ""

    def __post_init__(self) -> None:
        for flag, url in (("--site-url", self.site), ("--repository", self.repository)):
            if url and not _WEB_ADDRESS.fullmatch(url):
                raise InputError(
                    f"{flag} is not a plain web address.",
                    "Write it like https://example.org/table, with no password, ? or #.",
                )

    def of(self, path: str) -> str:
        """A file's address, which is relative to the site's root if that is unknown."""
        return join_nonempty("/", self.site.rstrip("/"), quote(path))

    @property
    def manual(self) -> str:
        """The page on emulation, if the repository is known."""
        return self.repository and f"{self.repository.rstrip('/')}/blob/HEAD/{MANUAL}"


def site_files(
    table: ResultsTable, addresses: Addresses, record: Record
) -> Iterator[tuple[str, bytes]]:
    """Yield each file's path and content. With an empty record, the site has no names."""
    jinja = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    pages = {device: _PAGES[device] for device in table.devices}
    jinja.globals |= {"table": table, "words": markdown, "Verdict": Verdict, "pages": pages}
    jinja.globals |= {"lanes": LANES, "EMULATED": EMULATED, "what_emulation_is": WHAT_IT_IS}
    jinja.globals |= {"commands": _commands, "coloured": _coloured, "edit_of": _edit_of}
    jinja.globals |= {"addresses": addresses, "is_free_of_bug": is_free_of_bug}
    jinja.globals |= {"has_names": bool(record.releases)}
    jinja.filters |= {"description": _description, "anchor": _anchor}
    for device, path in pages.items():
        rows = table.rows
        if device == EMULATED:  # few rows may have cells, and those come first
            rows = sorted(rows, key=lambda row: not row.has_emulated)
        cells = [judged.cell for row in rows for judged in row.on(device).cells]
        page = jinja.get_template("grid.html").render(device=device, rows=rows, cells=cells)
        yield path, page.encode()
    for row in table.rows:
        yield f"repros/{row.name}.html", jinja.get_template("repro.html").render(row=row).encode()
        yield f"repros/{row.name}.py", row.script.encode()
    for asset in ("style.css", "search.js", "grid.js", "repro.js"):
        yield asset, (_TEMPLATES / asset).read_bytes()
    if record.releases:
        yield "names.js", (_TEMPLATES / "names.js").read_bytes()
        yield "catalogue.js", catalogue_script(record)
    yield "feed.xml", _as_xml(jinja.get_template("feed.xml").render(news=_feed_entries(table)))
    if addresses.site:  # a sitemap cannot hold relative addresses
        yield "sitemap.xml", _as_xml(jinja.get_template("sitemap.xml").render())
    yield "table.json", _as_json(table)
    yield "table.md", markdown.full_page(table, addresses.manual).encode()


def _as_xml(text: str) -> bytes:
    """Encode text, without the characters that XML cannot hold."""
    return re.sub("[\ufffe\uffff]", "\ufffd", escape_controls(text)).encode()


def _anchor(lane: str) -> str:
    """An id may hold no space."""
    return lane.replace(" ", "-")


def _description(row: ReproRow) -> str:
    """What a search engine shows: the releases, and the error that people look for."""
    run = (own for own in row.devices.values() if own.cells)
    releases = [
        f"PyTorch on {own.place}{' (host code only)' if own.is_emulated else ''}: {own.summary}."
        for own in run
    ]
    error = row.errors[0] if row.errors else row.about.cause or row.title
    return shorten(" ".join([*releases, *error.split()]), 300)


def _as_json(table: ResultsTable) -> bytes:
    """Fields may be added here, and never renamed or removed."""

    def cells(judged: list[JudgedCell]) -> list[dict[str, object]]:
        return [{"verdict": verdict, **msgspec.to_builtins(cell)} for cell, _, verdict in judged]

    repros = []
    for row in table.rows:
        devices = {
            device: {
                "device": results.device,
                "note": WHAT_IT_IS if results.is_emulated else "",
                "platform": results.platform,
                "summary": results.summary,
                "windows": results.history.windows,
                "variants": results.variants,
                "cells": cells(results.cells),
                "workaround_cells": cells(results.workaround_cells),
            }
            for device, results in row.lanes.items()
        }
        about = msgspec.structs.asdict(row.about)
        repros.append({"name": row.name, **about, "script": row.script, "lanes": devices})
    content = {"schema": SCHEMA, "releases": table.releases, "repros": repros}
    return msgspec.json.encode(content, enc_hook=str)


def _commands(row: ReproRow, results: DeviceResults, cell: Cell) -> str:
    """Return the commands that repeat a cell and the cell of its workaround."""
    lines = []
    for own in [cell, *(judged.cell for judged in results.workaround_cells)]:
        if own.torch == cell.torch and own.variant == cell.variant:
            words = ["torch-repro", "run", f"repros/{row.name}.py", "--torch", own.torch]
            words += ["--device", own.device, "--backend", own.backend]
            if own.cuda:
                words += ["--cuda", own.cuda]
            if own.workaround:
                words.append("--workaround")
            lines.append(shlex.join(words))
    return "\n".join(lines)


def _coloured(script: str) -> Markup:
    return Markup(highlight(split_header(script)[1], PythonLexer(), HtmlFormatter(nowrap=True)))


def _edit_of(row: ReproRow) -> list[str]:
    """The lines that the workaround removes and adds, each after a - or a +."""
    edit = row.about.workaround_edit
    if not edit:
        return []
    before, after = (split_header(text)[1] for text in (row.script, with_edit(row.script, edit)))
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return [line for line in lines if line[0] in "-+"]


@dataclass(frozen=True)
class _FeedEntry:
    day: str
    release: Version
    event: str
    row: ReproRow
    results: DeviceResults

    @property
    def id(self) -> str:
        """The id stays the same after a new title, a new run of the cell or a move of the site."""
        return uuid5(NAMESPACE_URL, f"{self.row.name} {self.results.lane} {self.event}").urn


def _feed_entries(table: ResultsTable) -> list[_FeedEntry]:
    """List each release on which a bug starts or ends, the latest run first."""
    news = []
    for row in table.rows:
        for results in row.devices.values():
            for release, event in _events(row, results):
                day = max(own.cell.day for own in results.cells if own.cell.release == release)
                news.append(_FeedEntry(day, release, f"{event} {release}", row, results))
    return sorted(news, key=lambda one: (one.day, one.release), reverse=True)[:_MOST_IN_FEED]


def _events(row: ReproRow, results: DeviceResults) -> Iterator[tuple[Version, str]]:
    history, kind = results.history, row.about.kind
    for window in history.windows:
        is_change = kind == "change" and window.last_good
        yield window.first_bad, "Changed in" if is_change else "Fails from"
        if release := window.fixed_in or history.raises_from(window):
            yield release, "Passes from" if kind in NOT_FAULTS else "Fixed in"
