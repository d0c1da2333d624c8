"""The grid as a picture."""

from pathlib import Path

from torch_repro._cli.pictures import drawing
from torch_repro._cross.crossing import Crossing
from torch_repro._verdict.verdict import Verdict

_CELLS = {
    Verdict.PASSED: ("loads", "#b3dcf2"),
    Verdict.REPRODUCED: ("fails", "#f5b482"),
    Verdict.OTHER_FAILURE: ("other\nerror", "#f7eca1"),
    Verdict.CANNOT_RUN: ("cannot\nrun", "#e0e0e0"),
}


def of_crossing(found: Crossing, path: Path) -> None:
    names, size = list(map(str, found.releases)), 2 + 0.6 * len(found.releases)
    with drawing(path, found.summary, size, size) as axes:
        for y, row in enumerate(found.grid.values()):
            for x, verdict in enumerate(row.values()):
                label, colour = _CELLS[verdict]
                axes.bar(x, 0.94, width=0.94, bottom=y - 0.47, color=colour)
                axes.text(x, y, label, ha="center", va="center", size="small")
        axes.set_xticks(range(len(names)), names)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="loaded on", ylabel="saved on", ylim=(len(names) - 0.5, -0.5))
