"""`compare`, and what it returns. The fields are named as in the command's JSON."""

from dataclasses import dataclass, field
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert
from torch_repro._boundary.operators import Operator
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.versions import parse_version
from torch_repro._intake.opening import open_repro
from torch_repro._track import compare as _compare
from torch_repro._track.operator_times import OperatorTime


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
