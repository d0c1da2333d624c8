"""The lines that the programs in inside/ write to a run's report."""

from typing import Any

import msgspec

from torch_repro._verdict.origin import Raised


class Event(Raised):
    """An exception, an import, a note or a stage of a test, as the programs in inside/ write it."""

    id: str = ""
    ending: str = "raised"
    found: dict[str, Any] = msgspec.field(default_factory=dict)
    context: Raised | None = None  # the exception that was being handled


def read_events(lines: str) -> list[Event]:
    whole_lines = lines.split("\n")[:-1]
    return [msgspec.json.decode(line, type=Event) for line in whole_lines]
