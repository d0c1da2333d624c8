"""Which files a flag that writes a picture may replace."""

from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

_STARTS = {"PNG": b"\x89PNG\r\n\x1a\n", "PDF": b"%PDF-"}


def is_picture_or_empty(path: Path, kind: str) -> bool:
    """By its content. The kind is PNG, PDF or SVG."""
    if kind in _STARTS:
        with path.open("rb") as stream:
            return stream.read(len(_STARTS[kind])) in (_STARTS[kind], b"")
    with suppress(ElementTree.ParseError, LookupError, ValueError):
        return ElementTree.parse(path).getroot().tag.rpartition("}")[2] == "svg"
    return not path.stat().st_size
