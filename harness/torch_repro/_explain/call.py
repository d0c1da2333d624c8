"""`explain`, and what it returns. The fields are named as in the command's JSON."""

from dataclasses import dataclass
from typing import Unpack

from torch_repro._answer.keywords import AnyPath, Keywords, check, convert
from torch_repro._boundary.operators import Operator
from torch_repro._common.errors import explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.versions import parse_version
from torch_repro._explain import explain as _explain
from torch_repro._intake.opening import open_repro


@dataclass(frozen=True, kw_only=True)
class Function:
    """A function of torch that the script ran, and that differs between the two releases."""

    file: str
    name: str
    cures: bool
    """True only if the bad release passed with the good one's code for this function alone."""
    result: str
    diff: str
    history: str | None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    summary: str
    proven: bool
    """Whether a run showed the cause: some functions, or a package other than torch."""
    functions: list[Function]
    """Likeliest first."""
    operator: Operator | None
    notes: list[str]


def explain(path: AnyPath, good: str, bad: str, **options: Unpack[Keywords]) -> Explanation:
    """Find the function or operator that makes a script fail on `bad` and pass on `good`."""
    releases = parse_version(good, "good"), parse_version(bad, "bad")
    checked, progress = check([path], options), Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        found = _explain.explain(intake.repro, checked, progress, *releases)
    return convert(found.as_json(), Explanation)
