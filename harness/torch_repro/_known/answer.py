"""The answer of `known`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from torch_repro._answer.blocks import Block, Heading, Items, Line, Paragraph, Span, Summary, Table
from torch_repro._api.lifetime import Status
from torch_repro._api.wording import LABELS
from torch_repro._common.text import shorten
from torch_repro._results.lane import Effect
from torch_repro._results.table import KINDS

_MOST_IN_FULL = 3


@dataclass(frozen=True, kw_only=True)
class KnownRepro:
    """A problem in the published table."""

    name: str
    title: str
    change: Effect | None
    """It is None without `upgrade_to`, and "unknown" only in `undecided`."""
    kind: str | None
    releases: str
    errors: list[str]
    cause: str
    workaround: str
    workaround_works_on: str
    source: str


@dataclass(frozen=True, kw_only=True)
class KnownName:
    """A name or a keyword in the record of each release's API."""

    name: str
    added_in: str | None
    """It is None if the oldest release has it."""
    removed_in: str | None
    """From this release on, it is absent or only raises."""
    releases: dict[Status, str]
    """The ranges in which it is present, only raises or is absent, or the record cannot tell."""
    advice: str
    """torch's own message, of the error or of a deprecation."""


@dataclass(frozen=True, kw_only=True)
class Known:
    summary: str
    repros: list[KnownRepro]
    undecided: list[KnownRepro]
    """These fail on one side of an upgrade, while the other side gave no evidence."""
    torch: str | None
    upgrade_to: str | None
    similar: bool
    """No repro has the error itself, and those listed only resemble it."""
    notes: list[str]
    api: KnownName | None = None
    """It is set if the text is a name that some release has."""


def blocks(answer: Known) -> Iterator[Block]:
    old, new = answer.torch, answer.upgrade_to
    headings = {
        Effect.APPEARS: f"Appears: passes on {old}, fails on {new}",
        Effect.FIXED: f"Fixed: fails on {old}, and no longer on {new}",
        Effect.STAYS: "Stays: fails on both",
        Effect.UNKNOWN: "Cannot tell: fails on one; the other gave no evidence",
    }
    repros = answer.repros + answer.undecided
    in_full = len(repros) <= _MOST_IN_FULL
    yield Summary(answer.summary)
    if api := answer.api:
        facts = {LABELS[status]: span for status, span in api.releases.items()}
        facts = facts if len(facts) > 1 else {}
        if api.advice:
            facts["torch says"] = api.advice
        if facts:
            yield Table([[Span(label, "faint"), fact] for label, fact in facts.items()])
    for change, group in groupby(repros, key=lambda repro: repro.change):
        if change:
            yield Heading(headings[change])
        if change in (Effect.FIXED, Effect.STAYS):
            yield Items([_title(repro) for repro in group])
        else:
            yield from (_facts(repro, in_full) for repro in group)
    if not in_full:
        command = f"torch-repro known {repros[0].name}"
        yield Paragraph(f"For a problem's error, cause and source: {command}")
    yield from (Paragraph(Span(note, "faint")) for note in answer.notes)


def _title(repro: KnownRepro) -> Line:
    return repro.title, Span(f"({repro.name})", "faint")


def _facts(repro: KnownRepro, in_full: bool) -> Table:
    facts = {
        "Problem": _title(repro),
        "Kind": KINDS[repro.kind],
        "Releases": repro.releases,
        "Workaround": repro.workaround,
    }
    if in_full:
        facts |= {
            "Tested on": repro.workaround_works_on,
            "Error": shorten(repro.errors[0], 300) if repro.errors else "",
            "Cause": repro.cause,
            "Source": repro.source,
        }
    return Table([[Span(label, "faint"), fact] for label, fact in facts.items() if fact])
