"""Writing to the user. Scripts' text passes through here, and stays text."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, TextIO

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from harness.core.costs import Estimate

SCHEMA = 1


def safe(text: str) -> str:
    """Spell out the control characters that a terminal would obey."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], text)


def styled(text: object, style: str = "") -> Text:
    return Text(safe(str(text)), style)


def write(stream: TextIO, text: str) -> None:
    """A reader that has left, as `head` does, must not change the exit code."""
    try:
        stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_lines(lines: Iterable[Text | str]) -> None:
    console = Console(soft_wrap=True)
    with console.capture() as captured:
        for line in lines:
            console.print(line if isinstance(line, Text) else styled(line))
    write(sys.stdout, captured.get())


def print_json(fields: Mapping[str, object]) -> None:
    write(sys.stdout, json.dumps({"schema": SCHEMA, **fields}, indent=2, default=str) + "\n")


def print_estimate(estimate: "Estimate", json: bool) -> None:
    if json:
        print_json({"estimate": asdict(estimate) | {"fits_cache": estimate.fits_cache}})
    else:
        print_lines([str(estimate)])


def show_installers() -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write(sys.stderr, safe(record.getMessage()) + "\n")

    (installers := logging.getLogger("torch_repro")).setLevel(logging.INFO)
    installers.addHandler(Handler())
