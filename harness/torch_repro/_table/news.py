"""The feed's entries, worked out from the results alone, so that no earlier site is needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from uuid import NAMESPACE_URL, uuid5

from packaging.version import Version

from torch_repro._results.table import DeviceResults, Row, Table
from torch_repro._verdict.summary import NOT_FAULTS

_MOST_ENTRIES = 200


@dataclass(frozen=True)
class News:
    day: str
    release: Version
    event: str
    row: Row
    results: DeviceResults

    @property
    def id(self) -> str:
        """It outlives a new title, a new run of the cell, and a move of the site."""
        return uuid5(NAMESPACE_URL, f"{self.row.name} {self.results.lane} {self.event}").urn


def news_of(table: Table) -> list[News]:
    """The latest first: each release on which a bug starts or ends, dated by its run."""
    news = []
    for row in table.rows:
        for results in row.devices.values():
            for release, event in _events(row, results):
                day = max(own.cell.day for own in results.cells if own.cell.release == release)
                news.append(News(day, release, f"{event} {release}", row, results))
    return sorted(news, key=lambda one: (one.day, one.release), reverse=True)[:_MOST_ENTRIES]


def _events(row: Row, results: DeviceResults) -> Iterator[tuple[Version, str]]:
    history, kind = results.history, row.about.kind
    for window in history.windows:
        is_change = kind == "change" and window.last_good
        yield window.first_bad, "Changed in" if is_change else "Fails from"
        if release := window.fixed_in or history.raises_from(window):
            yield release, "Passes from" if kind in NOT_FAULTS else "Fixed in"
