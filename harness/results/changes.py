"""What new results say that the old ones did not."""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from harness.core.verdict import Verdict
from harness.results.table import Strip, Table

_NEWS = {
    (Verdict.PASSED, Verdict.REPRODUCED): "newly broken",
    (Verdict.REPRODUCED, Verdict.PASSED): "newly fixed",
}


@dataclass(frozen=True)
class Change:
    news: str
    repro: str
    lane: str
    torch: Version
    verdict: Verdict
    was: Verdict
    was_on: Version
    """The same release if its cell was run again; for a new cell, the release before it."""


def changes(before: Table, after: Table) -> list[Change]:
    old = {(row.name, lane): strip for row in before.rows for lane, strip in row.strips.items()}
    return [
        change
        for row in after.rows
        for lane, strip in row.strips.items()
        for change in _changes(row.name, old.get((row.name, lane)), strip)
    ]


def _changes(name: str, old: Strip | None, new: Strip) -> Iterator[Change]:
    known, verdicts = old.history.verdicts if old else {}, new.history.verdicts
    for release, verdict in verdicts.items():
        was_on = release if release in known else new.history.neighbour(release, -1)
        was = known.get(release) or (verdicts.get(was_on) if was_on else None)
        if was and was_on and was is not verdict:
            yield Change(
                _NEWS.get((was, verdict), "changed"), name, new.lane, release, verdict, was, was_on
            )
