"""The call for `known`, and what it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch_repro._answer.keywords import AnyPath, convert, versions
from torch_repro._common.errors import InputError, explaining_disk_errors
from torch_repro._known import known as _known


@dataclass(frozen=True, kw_only=True)
class KnownRepro:
    name: str
    title: str
    change: Literal["appears", "fixed", "stays", "unknown"] | None
    """None without `upgrade_to`, and "unknown" only in `undecided`."""
    kind: str | None
    releases: str
    errors: list[str]
    cause: str
    workaround: str
    workaround_works_on: str
    source: str


@dataclass(frozen=True, kw_only=True)
class Known:
    summary: str
    repros: list[KnownRepro]
    undecided: list[KnownRepro]
    """Those that fail on one side of an upgrade, while the other gave no evidence."""
    torch: str | None
    upgrade_to: str | None
    similar: bool
    """No repro has the error itself, and those listed only resemble it."""
    notes: list[str]


def known(
    error: str | None = None,
    *,
    torch: str | None = None,
    upgrade_to: str | None = None,
    device: Literal["cpu", "cuda", "emulated-cuda"] | None = None,
    results: AnyPath | None = None,
) -> Known:
    """Look up an error, a release (by default the installed one) or an upgrade, offline."""
    if device not in (None, "cpu", "cuda", "emulated-cuda"):
        raise InputError(f"device is {device!r}.", 'Give "cpu", "cuda" or "emulated-cuda".')
    given = versions(torch=torch, upgrade_to=upgrade_to)
    old, new = given.get("torch"), given.get("upgrade_to")
    with explaining_disk_errors():
        found = _known.known(error, old, new, device, Path(results) if results else None)
    return convert(found.as_json(), Known)
