"""What sets the emulated GPU's lane apart: it is a sample of the releases, and proves less."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from packaging.version import Version

from torch_repro._common.versions import format_ranges
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import (
    OLDEST_EMULATED,
    fails_with_other_values,
    skip_unproven_pass,
)
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.summary import summarise_briefly
from torch_repro._verdict.verdict import Verdict

WHAT_IT_IS = "An emulated GPU runs the host code of a real CUDA build, and its kernels do nothing."
MANUAL = "docs/emulation.md"


def summarise_sample(history: History, kind: str | None) -> str:
    """A range spans the untried releases between two that are alike, and a boundary never does."""
    spanned: set[Version] = set()
    for (older, one), (newer, other) in pairwise(history.verdicts.items()):
        if one is other and (one is not Verdict.REPRODUCED or history.alike(older, newer)):
            spanned.update(history.between(older, newer))
    if not spanned:
        return summarise_briefly(history, kind)
    shortened = replace(history, releases=[r for r in history.releases if r not in spanned])
    possible = sum(r >= OLDEST_EMULATED or r in history.trials for r in history.releases)
    tried = f"{len(history.trials)} of {possible} releases tried"
    return f"{summarise_briefly(shortened, kind)} · {tried}"


def ranges_of_sample(history: History, chosen: Collection[Version]) -> str:
    """Such as "1.9.0 to 1.11.0 (where tried)"."""
    ranges = format_ranges(sorted({*history.trials, *chosen}), chosen)
    is_unbroken = ranges == format_ranges(history.releases, chosen)
    return ranges if is_unbroken else f"{ranges} (where tried)"


def read_workaround(outcome: Outcome, release: Version, history: History) -> Outcome:
    """It passes only where the script has the bug, and if other values do not bring that back."""
    outcome = Bug().read(outcome)
    has_bug = release in history.reproduced
    if has_bug and not fails_with_other_values(outcome, history.outcomes[release]):
        return outcome
    return skip_unproven_pass(outcome, [])
