"""`explain`, and what it returns. The fields are named as in the command's JSON."""

from dataclasses import dataclass
from typing import Unpack

from harness.api import explain as _explain
from harness.api.repros import open_repro
from harness.core.errors import explaining_disk_errors
from harness.core.operators import Operator
from harness.core.progress import Progress
from harness.core.versions import parse_version
from torch_repro._options import AnyPath, Keywords, check, convert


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
