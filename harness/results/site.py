"""The static site. Every link is relative, and nothing is loaded from elsewhere."""

import difflib
import shlex
from collections.abc import Iterator
from pathlib import Path

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from harness.core.header import split_header, with_edit
from harness.core.verdict import Verdict
from harness.results import markdown
from harness.results.cell import Cell
from harness.results.folder import SCHEMA
from harness.results.table import DEVICES, DeviceResults, JudgedCell, Row, Table

_TEMPLATES = Path(__file__).parent / "templates"
_PAGES = {"CPU": "index.html", "CUDA": "cuda.html"}


def site_files(table: Table) -> Iterator[tuple[str, bytes]]:
    """Each file's path and content."""
    jinja = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.globals |= {"table": table, "words": markdown, "Verdict": Verdict, "pages": _PAGES}
    jinja.globals |= {"commands": _commands, "coloured": _coloured, "edit_of": _edit_of}
    for device in DEVICES:
        cells = [judged.cell for row in table.rows for judged in row.devices[device].cells]
        page = jinja.get_template("grid.html").render(device=device, cells=cells)
        yield _PAGES[device], page.encode()
    for row in table.rows:
        yield f"repros/{row.name}.html", jinja.get_template("repro.html").render(row=row).encode()
        yield f"repros/{row.name}.py", row.script.encode()
    for asset in ("style.css", "grid.js", "repro.js"):
        yield asset, (_TEMPLATES / asset).read_bytes()
    yield "table.json", _as_json(table)
    yield "table.md", markdown.full_page(table).encode()


def _as_json(table: Table) -> bytes:
    """Fields may be added here, and never renamed or removed."""

    def cells(judged: list[JudgedCell]) -> list[dict[str, object]]:
        return [{"verdict": verdict, **msgspec.to_builtins(cell)} for cell, _, verdict in judged]

    repros = []
    for row in table.rows:
        devices = {
            device: {
                "summary": results.summary,
                "windows": results.history.windows,
                "variants": results.variants,
                "cells": cells(results.cells),
                "workaround_cells": cells(results.workaround_cells),
            }
            for device, results in row.devices.items()
        }
        about = msgspec.structs.asdict(row.about)
        repros.append({"name": row.name, **about, "script": row.script, "lanes": devices})
    content = {"schema": SCHEMA, "releases": table.releases, "repros": repros}
    return msgspec.json.encode(content, enc_hook=str)


def _commands(row: Row, results: DeviceResults, cell: Cell) -> str:
    """What repeats a cell, and the cell of its workaround."""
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


def _edit_of(row: Row) -> list[str]:
    """The lines that the workaround removes and adds, each after a - or a +."""
    edit = row.about.workaround_edit
    if not edit:
        return []
    before, after = (split_header(text)[1] for text in (row.script, with_edit(row.script, edit)))
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return [line for line in lines if line[0] in "-+"]
