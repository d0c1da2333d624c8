"""What `run` answers."""

from dataclasses import dataclass

from torch_repro._verdict.verdict import Verdict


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
