"""`--plot`: an answer as an image. matplotlib is optional, and slow to import."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

from torch_repro._cli.pictures import is_picture_or_empty
from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically
from torch_repro._verdict.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from torch_repro._cross.crossing import Crossing
    from torch_repro._track.tracking import Tracking

_FORMATS = (".png", ".svg", ".pdf")
_BLUE, _ORANGE = "#0072b2", "#d55e00"
_CELLS = {
    Verdict.PASSED: ("loads", "#b3dcf2"),
    Verdict.REPRODUCED: ("fails", "#f5b482"),
    Verdict.OTHER_FAILURE: ("other\nerror", "#f7eca1"),
    Verdict.CANNOT_RUN: ("cannot\nrun", "#e0e0e0"),
}


def check(path: Path) -> None:
    """Refuse now what would fail after the runs."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot is {path}.", "Give a name that ends in .png, .svg or .pdf.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}.", "Name a file in a folder that exists.")
    _require_replaceable(path)
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        step = "Install it, or torch-repro's extra: pip install 'torch-repro[plot]'"
        raise InputError("--plot needs matplotlib.", step) from None


def _require_replaceable(path: Path) -> None:
    kind = path.suffix[1:].upper()
    if path.exists() and not (path.is_file() and is_picture_or_empty(path, kind)):
        cause = f"--plot {path} exists and is no {kind} file, so it is not replaced."
        raise InputError(cause, "Name another file.")


def of_tracking(found: Tracking, path: Path) -> None:
    releases = sorted(found.tracker.first_runs)
    heights = found.figures or found.variants
    with _drawing(path, found.summary, 0.4 * len(releases), 4) as axes:
        axes.set_xticks(range(len(releases)), map(str, releases), rotation=45, ha="right")
        axes.set(xlabel="torch", ylabel=found.subject)
        axes.plot(list(map(releases.index, heights)), list(heights.values()), "o-", color=_BLUE)
        for step in found.changes:
            ends = releases.index(step.before), releases.index(step.after)
            axes.axvspan(*ends, color=_ORANGE, alpha=0.2, linewidth=0)
        if found.figures:
            axes.yaxis.set_major_formatter(lambda value, _: found.tracker.format(value))
        else:
            variants = sorted(set(found.variants.values()))
            axes.set_yticks(variants, map(str, variants))
        if found.quantity != "output":
            axes.set_ylim(0, 1.1 * max(heights.values(), default=1))


def of_crossing(found: Crossing, path: Path) -> None:
    names, size = list(map(str, found.releases)), 2 + 0.6 * len(found.releases)
    with _drawing(path, found.summary, size, size) as axes:
        for y, row in enumerate(found.grid.values()):
            for x, verdict in enumerate(row.values()):
                label, colour = _CELLS[verdict]
                axes.bar(x, 0.94, width=0.94, bottom=y - 0.47, color=colour)
                axes.text(x, y, label, ha="center", va="center", size="small")
        axes.set_xticks(range(len(names)), names)
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="loaded on", ylabel="saved on", ylim=(len(names) - 0.5, -0.5))


@contextmanager
def _drawing(path: Path, title: str, width: float, height: float) -> Iterator[Axes]:
    from matplotlib.figure import Figure

    figure = Figure((max(7, width), height), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(fill(title, 70), loc="left", size="medium", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
    _require_replaceable(path)  # a file may have appeared during the runs
    write_atomically(path, image.getvalue())
