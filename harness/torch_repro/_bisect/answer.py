"""What the calls return. The fields are named as in the command's JSON."""

from dataclasses import dataclass

from torch_repro._results.window import Window
from torch_repro._run.answer import Probe


@dataclass(frozen=True, kw_only=True)
class Answer:
    summary: str
    windows: list[Window]
    probes: list[Probe]
    notes: list[str]
    complete: bool
    """False if a fault, such as a failed download, may have left the windows too wide."""
    device: str
    backend: str
    downloaded_bytes: int
