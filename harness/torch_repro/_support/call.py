"""The call for `support`, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert, listed, versions
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._intake.opening import open_repro
from torch_repro._script.header import SIGNATURES
from torch_repro._support import support as _support


@dataclass(frozen=True, kw_only=True)
class Support:
    summary: str
    holds: bool
    """No declared release fails, and one passes."""
    declared: str | None
    supported: list[str]
    oldest_supported: str | None
    broken: list[str]
    """The declared releases that ran and failed."""
    tests: dict[str, dict[str, dict[str, str]]]
    """By test and release: its `verdict` and `detail`."""
    notes: list[str]
    complete: bool


def support(
    project: AnyPath,
    *,
    allow_failing: Sequence[str] = (),
    exhaustive: bool = False,
    oldest: str | None = None,
    newest: str | None = None,
    releases: Sequence[str] = (),
    **options: Unpack[Keywords],
) -> Support:
    """Check the torch that a project declares against its `command`, by default pytest."""
    if unusable := options.keys() & {"arguments", "cuda_as_cpu", "repeat", *SIGNATURES}:
        raise TypeError(f"unexpected keyword argument {min(unusable)!r}")
    options.setdefault("command", ["pytest"])
    bounds = versions(oldest=oldest, newest=newest)
    checked = check([project], options, exhaustive=exhaustive, releases=listed(releases), **bounds)
    allowed = [allow_failing] if isinstance(allow_failing, str) else allow_failing
    with explaining_disk_errors(), open_repro(checked, Progress()) as intake:
        found = _support.support(intake.repro, checked, Progress(), allowed)
    return convert(found.as_json(), Support)
