"""What `compare` found, for a terminal and as Markdown."""

from collections.abc import Iterator

from torch_repro._answer.markdown import escape, escape_note, fenced, grid
from torch_repro._answer.repeat import how_to_repeat
from torch_repro._answer.text import styled
from torch_repro._answer.wording import ON_DEVICE
from torch_repro._cli.text import Lines
from torch_repro._common.text import join_nonempty
from torch_repro._track.compare import MEMORY, TIME, SideBySide
from torch_repro._track.render_tracking import LINE_COLOURS, output_diff

Rows = list[list[str]]


def as_text(found: SideBySide) -> Lines:
    yield styled(found.summary, "bold")
    yield ""
    yield from _aligned(_figures(found))
    if diff := list(output_diff(found.changed_lines)):
        yield ""
        yield from (styled(f"  {line}", LINE_COLOURS.get(line[0], "dim")) for line in diff)
    yield ""
    yield from _operator(found)
    if found.operator_times:
        yield ""
        yield from _aligned(_operator_times(found))
    yield ""
    yield from found.notes
    yield styled(_basis(found), "dim")


def as_markdown(found: SideBySide) -> str:
    found = found.for_posting()
    diff, side = "\n".join(output_diff(found.changed_lines)), found.sides[0]
    words = ["compare", *map(str, found.releases)]
    return join_nonempty(
        "\n\n",
        f"**{escape(found.summary)}**",
        _table(_figures(found)),
        diff and fenced(diff, "diff"),
        escape(" ".join(_operator(found))),
        _table(_operator_times(found)) if found.operator_times else "",
        *map(escape_note, [*found.notes, _basis(found)]),
        *how_to_repeat(side.session, [side.repro], found.first_runs, words),
    )


def _figures(found: SideBySide) -> Rows:
    rows = [["", *map(str, found.releases), ""], ["output", "", "", str(found.output)]]
    for gauge, comparison in ((TIME, found.time), (MEMORY, found.memory)):
        figures = found.measured.figures(gauge)
        shown = (gauge.format(figure) if figure else "" for figure in figures)
        rows.append([gauge.quantity, *shown, str(comparison)])
    return rows


def _operator_times(found: SideBySide) -> Rows:
    rows = [[t.name, TIME.format(t.before), TIME.format(t.after)] for t in found.operator_times]
    return [["Time by operator", *map(str, found.releases)], *rows]


def _operator(found: SideBySide) -> Iterator[str]:
    operator = found.operator
    if not operator:
        yield f"No operator is blamed for other output: {found.no_operator_because}."
        return
    yield f"The first operator seen to give other outputs for the same inputs is {operator}."
    if operator.difference:
        yield operator.difference.describe(*found.releases)


def _basis(found: SideBySide) -> str:
    runs, session = next(iter(found.measured.runs.values())), found.sides[0].session
    return (
        f"Medians of {len(runs)} runs of each, {ON_DEVICE[session.device]}, "
        "without the time and memory of imports."
    )


def _aligned(rows: Rows) -> Lines:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _table(rows: Rows) -> str:
    heads, *cells = ([escape(cell) for cell in row] for row in rows)
    return grid(heads, cells)
