"""Write a picture where a flag such as --plot names. matplotlib is optional, and slow to import."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMATS = (".png", ".svg", ".pdf")
_STARTS = {"PNG": b"\x89PNG\r\n\x1a\n", "PDF": b"%PDF-"}


def is_picture_or_empty(path: Path, kind: str) -> bool:
    """Judge by the file's content whether it is a PNG, PDF or SVG, as `kind` says."""
    if kind in _STARTS:
        with path.open("rb") as stream:
            return stream.read(len(_STARTS[kind])) in (_STARTS[kind], b"")
    with suppress(ElementTree.ParseError, LookupError, ValueError):
        return ElementTree.parse(path).getroot().tag.rpartition("}")[2] == "svg"
    return not path.stat().st_size


def check_plot(path: Path) -> None:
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


@contextmanager
def drawing(path: Path, title: str, width: float, height: float) -> Iterator["Axes"]:
    """Yield the axes to draw on, and then write the file."""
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


def _require_replaceable(path: Path) -> None:
    kind = path.suffix[1:].upper()
    if path.exists() and not (path.is_file() and is_picture_or_empty(path, kind)):
        cause = f"--plot {path} exists and is no {kind} file, so it is not replaced."
        raise InputError(cause, "Name another file.")
