"""The size limits of a report, and turning its bytes into text."""

import re
from contextlib import suppress
from importlib.util import decode_source

from charset_normalizer import CharsetMatch, from_bytes

from torch_repro._common.errors import InputError
from torch_repro._common.text import shorten

LIMIT = 2_000_000
"""The most bytes in a report, apart from a notebook's pictures."""
NOTEBOOK_LIMIT = 50_000_000
"""With those. Callers read one byte more, to learn whether it is too large."""
MAX_CODE = 50_000
"""The most characters of code in a report. A longer script is accepted without the checks."""
MAX_LINES = 100_000
MAX_BLOCKS = 200
MAX_STATEMENTS = 1000

_ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16-LE",
    "utf_16_be": "UTF-16-BE",
    "utf_32": "UTF-32",
    "cp1252": "Windows-1252",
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
    """Return the text. It counts as a change only if Python could not have read the bytes."""
    refuse_large(len(data), name)
    with suppress(SyntaxError, UnicodeError, LookupError):
        source = decode_source(data)
        if "\0" not in source:
            return source
    match = from_bytes(data, cp_isolation=list(_ENCODINGS), preemptive_behaviour=False).best()
    if match is None or _is_garbled(match):
        raise InputError(
            f"{name} is not text: it holds a zero byte, or its encoding is mixed or unknown.",
            "Give a script, a notebook, or the report as plain text or Markdown, saved as UTF-8.",
        )
    changes.append(f"Read the text as {_ENCODINGS[match.encoding]}.")
    return normalize_newlines(str(match).removeprefix("\ufeff"))


def _is_garbled(match: CharsetMatch) -> bool:
    """Whether the guess is wrong: it has no Latin word, or it reads UTF-8 as Windows-1252."""
    text = str(match)
    if "\0" in text or not re.search("[a-z]{2}", text):
        return True
    return match.encoding == "cp1252" and not match.raw.decode("utf-8", "ignore").isascii()


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def excerpt(text: str) -> str:
    """The start of some code, for use in a message."""
    first_line = text.strip().partition("\n")[0]
    return shorten(first_line, 70)
