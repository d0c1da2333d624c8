"""The answer of `known`, for a terminal."""

from itertools import groupby

from rich.text import Text

from torch_repro._answer.text import styled
from torch_repro._cli.text import Lines
from torch_repro._common.text import shorten
from torch_repro._known.known import Entry, Known
from torch_repro._results.upgrade import Effect
from torch_repro._table.markdown import KINDS

_MOST_IN_FULL = 3


def as_text(found: Known) -> Lines:
    old, new = found.torch, found.upgrade_to
    headings = {
        Effect.APPEARS: styled(f"Appears: passes on {old}, fails on {new}", "bold red"),
        Effect.FIXED: styled(f"Fixed: fails on {old}, and no longer on {new}", "bold green"),
        Effect.STAYS: styled("Stays: fails on both", "bold"),
        Effect.UNKNOWN: styled("Cannot tell: fails on one; the other gave no evidence", "bold"),
    }
    entries = found.repros + found.undecided
    yield styled(found.summary, "bold")
    for change, group in groupby(entries, key=lambda entry: entry.change):
        if change:
            yield from ("", headings[change])
        for entry in group:
            if change in (Effect.FIXED, Effect.STAYS):
                yield _title(entry)
            else:
                yield from _described(entry, in_full=len(entries) <= _MOST_IN_FULL)
    yield ""
    if len(entries) > _MOST_IN_FULL:
        yield f"For a problem's error, cause and source: torch-repro known {entries[0].row.name}"
    yield from (styled(note, "dim") for note in found.notes)


def _title(entry: Entry) -> Text:
    return styled(f"  {entry.row.title}  ") + styled(entry.row.name, "cyan")


def _described(entry: Entry, in_full: bool) -> Lines:
    row, about = entry.row, entry.row.about
    facts = {"Kind": KINDS[about.kind], "Releases": entry.releases, "Workaround": about.workaround}
    if in_full:
        facts |= {
            "Tested on": entry.workaround_works_on,
            "Error": shorten(row.errors[0], 300) if row.errors else "",
            "Cause": about.cause,
            "Source": about.source,
        }
    yield from ("", _title(entry))
    for label, fact in facts.items():
        if fact:
            yield styled(f"    {label:<13}", "dim") + styled(fact)
