"""Writing to the user. Scripts' text passes through here, and stays text."""

import json
import re
import sys
from collections.abc import Iterable, Mapping

from rich.console import Console
from rich.text import Text

SCHEMA = 1


def safe(text: str) -> str:
    """Spell out the control characters that a terminal would obey."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], text)


def styled(text: object, style: str = "") -> Text:
    return Text(safe(str(text)), style)


def print_lines(lines: Iterable[Text | str]) -> None:
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    console = Console(soft_wrap=True)
    for line in lines:
        console.print(line if isinstance(line, Text) else styled(line))


def print_json(fields: Mapping[str, object]) -> None:
    print(json.dumps({"schema": SCHEMA, **fields}, indent=2, default=str))
