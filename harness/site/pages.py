"""The static site. Every link is relative, and nothing is loaded from elsewhere."""

import difflib
import shlex
from collections.abc import Iterator
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from packaging.version import Version
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from harness.core.header import split_header, with_edit
from harness.core.verdict import Verdict
from harness.results.cell import CPU, Cell
from harness.results.table import LANES, Row, Strip, Table
from harness.site import markdown, words
from harness.site.data import as_json

_TEMPLATES = Path(__file__).parent / "templates"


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
    jinja.globals |= {"table": table, "words": words, "Verdict": Verdict, "page_of": _page_of}
    jinja.globals |= {"marks": _marks, "runs": _runs, "coloured": _coloured, "edit_of": _edit_of}
    jinja.globals |= {"lanes": LANES}
    for lane in LANES:
        cells = table.cells(lane)
        yield (
            _page_of(lane),
            jinja.get_template("grid.html").render(lane=lane, cells=cells).encode(),
        )
    for row in table.rows:
        yield f"repros/{row.name}.html", jinja.get_template("repro.html").render(row=row).encode()
        yield f"repros/{row.name}.py", row.script.encode()
    for asset in ("style.css", "grid.js", "repro.js"):
        yield asset, (_TEMPLATES / asset).read_bytes()
    yield "table.json", as_json(table)
    yield "table.md", markdown.full_page(table).encode()


def _page_of(lane: str) -> str:
    return "index.html" if lane == CPU else f"{lane.lower()}.html"


def _marks(strip: Strip, page: str) -> Markup:
    """A mark for each release, linked to its run. A template would take seconds over so many."""
    marks, start = [], f"{escape(page)}#{strip.lane}"
    for release in strip.history.releases:
        verdict = strip.history.verdicts.get(release)
        label = f"{(number := str(release))}: {words.VERDICTS[verdict]}"
        shared = f'class="cell {verdict or "not_run"}" title="{label}"'
        link = verdict and f'href="{start}-{number}" aria-label="{label}" tabindex="-1"'
        marks.append(f"<a {shared} {link}></a>" if link else f"<i {shared}></i>")
    return Markup(f'<div class="marks">{"".join(marks)}</div>')


def _runs(row: Row, strip: Strip) -> Iterator[tuple[str, Verdict, list[tuple[str, ...]]]]:
    """What a repro's page says of each release, newest first, and of each variant's run on it."""
    edited = {(run.cell.lane, run.cell.torch): run.cell for run in strip.workaround_runs}
    told: dict[Version, list[tuple[str, ...]]] = {}
    for cell, outcome, verdict in strip.runs:
        provenance = [
            f"Python {cell.python}",
            cell.torchvision and f"torchvision {cell.torchvision}",
            cell.cuda and f"CUDA {cell.cuda} build",
            f"on {cell.hardware} ({cell.backend}), {cell.day}",
            f"{cell.runs} runs" if cell.runs > 1 else "",
        ]
        heading = "" if cell.lane == CPU else f"{cell.lane}: {words.VERDICTS[verdict]}"
        cells = filter(None, [cell, edited.get((cell.lane, cell.torch))])
        commands = "\n".join(_command(row, one) for one in cells)
        said = heading, outcome.text, ", ".join(filter(None, provenance)), commands
        told.setdefault(cell.release, []).append(said)
    for release, verdict in reversed(strip.history.verdicts.items()):
        yield str(release), verdict, told[release]


def _command(row: Row, cell: Cell) -> str:
    """What repeats a cell."""
    parts = ["torch-repro", "run", f"repros/{row.name}.py", "--torch", cell.torch]
    parts += ["--device", cell.device, "--backend", cell.backend]
    parts += ["--cuda", cell.cuda] if cell.cuda else []
    return shlex.join(parts + ["--workaround"] * cell.workaround)


def _coloured(script: str) -> Markup:
    return Markup(highlight(split_header(script)[1], PythonLexer(), HtmlFormatter(nowrap=True)))


def _edit_of(row: Row) -> list[str]:
    """The lines that the workaround removes and adds, each after a - or a +."""
    if not (edit := row.about.workaround_edit):
        return []
    before, after = (split_header(text)[1] for text in (row.script, with_edit(row.script, edit)))
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return [line for line in lines if line[0] in "-+"]
