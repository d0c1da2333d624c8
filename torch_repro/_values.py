"""What the calls return. The fields are named as in the command's JSON."""

from dataclasses import dataclass, field

from harness.api.matrix import Gap
from harness.core.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Probe:
    """What happened on one release."""

    torch: str | None
    verdict: Verdict
    detail: str
    cached: bool
    setup: dict[str, str]
    version: str | None = None
    """In a bisect, that of the package being bisected."""
    stdout: str = ""
    stderr: str = ""
    build: str = "whole"
    """Or "thin", if it ran without the GPU's code."""


@dataclass(frozen=True, kw_only=True)
class Window:
    """Releases that have the bug. Its neighbours are None unless they passed."""

    last_good: str | None
    first_bad: str
    last_bad: str
    fixed_in: str | None
    raises_from: str | None = None
    """In a bisect, the release that fixed a crash by raising an exception in its place."""
    nearest_older_pass: str | None = field(default=None, compare=False)
    nearest_newer_pass: str | None = field(default=None, compare=False)
    """In a bisect, these bound the window even where the adjacent releases did not run."""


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


@dataclass(frozen=True, kw_only=True)
class Matrix:
    written: int
    """The number of new cells."""
    gaps: list[Gap]
    device: str
    backend: str
    downloaded_bytes: int


@dataclass(frozen=True, kw_only=True)
class Row:
    """One repro on one kind of device, in a folder of results."""

    name: str
    title: str
    lane: str
    summary: str
    windows: list[Window]
    verdicts: dict[str, Verdict]
    """By release. One that was not run is absent."""
