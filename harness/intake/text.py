"""From bytes to text, however an editor or a shell saved them."""

import codecs
import re
from contextlib import suppress
from importlib.util import decode_source

from harness.core.errors import InputError
from harness.core.text import shorten

LIMIT = 2_000_000
"""The most bytes in a report. Readers take one more than this, and no further."""
MOST_CODE = 50_000
"""The most characters of code in a report. A longer script is taken without the checks."""

_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


def refuse_large(size: int, name: str) -> None:
    if size > LIMIT:
        raise InputError(
            f"{name} is larger than {LIMIT // 10**6} MB, the limit for a report.",
            "Keep the code, the error and the versions, and leave out long logs and data.",
        )


def refuse_excess(count: int, most: int = MOST_CODE, what: str = "characters of code") -> None:
    if count > most:
        raise InputError(
            f"The report holds more than {most:,} {what}, which is the limit.",
            "Keep only what shows the bug, or give the code as a script of its own.",
        )


def decode(data: bytes, name: str, changes: list[str]) -> str:
    """The text with plain line ends. Only what Python could not have read counts as a change."""
    refuse_large(len(data), name)
    if not (encoding := _wide_encoding(data)):
        with suppress(SyntaxError, UnicodeError, LookupError):
            return _checked(decode_source(data), name)
        # A stray byte in UTF-8 text does not make the rest of it another encoding.
        is_utf8 = re.search(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}", data)
        encoding = "UTF-8" if is_utf8 else "Windows-1252"
    changes.append(f"Read the text as {encoding}.")
    text = data.decode(encoding, "replace").removeprefix("\ufeff")
    return _checked(plain_line_ends(text), name)


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def clipped(text: str, width: int = 70) -> str:
    """The start of some code, to name it in a message."""
    return shorten(text.strip().partition("\n")[0], width)


def _wide_encoding(data: bytes) -> str | None:
    if marked := next((name for mark, name in _MARKS.items() if data.startswith(mark)), None):
        return marked
    even, odd = data[0:200:2], data[1:200:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "UTF-16-LE"
    return "UTF-16-BE" if even.count(0) > len(even) / 2 > odd.count(0) else None


def _checked(text: str, name: str) -> str:
    if "\0" in text:
        raise InputError(
            f"{name} is not text: it holds a zero byte.",
            "Give a script, a notebook, or the report as plain text or Markdown.",
        )
    return text
