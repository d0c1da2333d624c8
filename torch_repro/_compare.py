"""`compare`, and what it returns. The fields are named as in the command's JSON."""

from dataclasses import dataclass, field
from typing import Unpack

from harness.api import compare as _compare
from harness.api.repros import open_repro
from harness.core.errors import explaining_disk_errors
from harness.core.operator_times import OperatorTime
from harness.core.operators import Operator
from harness.core.progress import Progress
from harness.core.versions import parse_version
from torch_repro._options import AnyPath, Keywords, check, convert


@dataclass(frozen=True, kw_only=True)
class Aspect:
    """A script's output, time or memory on two releases."""

    verdict: str
    """`different`, `same` or `unknown`."""
    reason: str | None
    """Why it is unknown."""
    before: float | None = None
    """The median, in seconds or bytes. Output has no figures."""
    after: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    operators: list[OperatorTime] = field(default_factory=list)
    """Those that account for a change in time."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    summary: str
    output: Aspect
    time: Aspect
    memory: Aspect
    operator: Operator | None
    """The first whose inputs agree and whose outputs differ."""
    notes: list[str]


def compare(path: AnyPath, before: str, after: str, **options: Unpack[Keywords]) -> Comparison:
    """Compare the output, time and memory of a script that passes on two releases."""
    releases = parse_version(before, "before"), parse_version(after, "after")
    checked, progress = check([path], options), Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        found = _compare.compare(intake.repro, checked, progress, *releases)
    return convert(found.as_json(), Comparison)
