"""The size limits of a report, and turning its bytes into text."""

import codecs
import re
from contextlib import suppress
from importlib.util import decode_source

from harness.core.errors import InputError
from harness.core.text import shorten

LIMIT = 2_000_000
"""The most bytes in a report. Callers read one byte more, to learn whether it is too large."""
MAX_CODE = 50_000
"""The most characters of code in a report. A longer script is accepted without the checks."""
MAX_LINES = 100_000
MAX_BLOCKS = 200
MAX_STATEMENTS = 1000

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


def check_limit(count: int, limit: int = MAX_CODE, unit: str = "characters of code") -> None:
    if count > limit:
        raise InputError(
            f"The report holds more than {limit:,} {unit}, which is the limit.",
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
    return _checked(normalize_newlines(text), name)


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def excerpt(text: str) -> str:
    """The start of some code, for use in a message."""
    first_line = text.strip().partition("\n")[0]
    return shorten(first_line, 70)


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
