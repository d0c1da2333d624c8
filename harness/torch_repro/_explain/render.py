"""What `explain` found, for a terminal and as Markdown."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from torch_repro._answer.markdown import escape, escape_note, fenced, grid
from torch_repro._answer.text import styled
from torch_repro._cli.text import Lines
from torch_repro._explain.suspects import Result, Suspect
from torch_repro._verdict.privacy import Censor

if TYPE_CHECKING:
    from torch_repro._explain.explain import Explanation

_LABELS = {
    Result.CURES: ("✓ cures", "green"),
    Result.CURES_WITH_OTHERS: ("✓ cures with others", "green"),
    Result.BYPASSES: ("! avoids the path", "yellow"),
    Result.STILL_FAILS: ("✗ still fails", "red"),
    Result.BREAKS: ("! does not fit", "yellow"),
    Result.NOT_TRIED: ("? not tried", "dim"),
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_MOST_LISTED = 10
_MOST_DIFF_LINES = 120


def as_text(found: Explanation) -> Lines:
    yield styled(found.summary, "bold")
    yield from _evidence(found)
    for suspect in _shown_in_full(found):
        yield ""
        yield from (styled(line, _DIFF_STYLES.get(line[:1], "")) for line in _diff(suspect))
    yield ""
    yield _count(found)
    for suspect in found.functions.suspects[:_MOST_LISTED]:
        label, colour = _LABELS[suspect.result]
        yield styled(f"  {label:<21}", colour) + styled(suspect.function)
    yield from (styled(f"  {line}", "dim") for line in _unlisted(found))
    yield ""
    yield from found.notes
    yield from (f"{label:<9}{url}" for label, url in _links(found).items())


def as_markdown(found: Explanation) -> list[str]:
    """Paragraphs, to be joined by blank lines."""
    censor = Censor(found.boundary.bad.repro, [found.boundary.failure])
    if censor.is_needed and found.blame:
        found = replace(found, blame=found.blame.without_quote)
    error, *values = _evidence(found)
    evidence = [censor(error), *([] if censor.is_needed else values)]
    parts = [f"**{escape(found.summary)}**", *map(escape_note, [*evidence, *found.notes])]
    if links := _links(found):
        parts.append(" · ".join(f"[{label}]({url})" for label, url in links.items()))
    if not found.functions.suspects:
        return [*parts, escape(_count(found))]
    rows = [
        [escape(suspect.function), _LABELS[suspect.result][0]]
        for suspect in found.functions.suspects[:_MOST_LISTED]
    ]
    return [
        *parts,
        "<details>\n<summary>The functions that differ</summary>",
        *(fenced("\n".join(_diff(suspect)), "diff") for suspect in _shown_in_full(found)),
        escape(_count(found)),
        grid(["Function", "Result"], rows),
        *map(escape, _unlisted(found)),
        "</details>",
    ]


def _evidence(found: Explanation) -> Iterator[str]:
    yield f"On {found.bad}: {found.boundary.failure.headline}"
    if found.operator and found.operator.difference:
        yield found.operator.difference.describe(found.good, found.bad)


def _shown_in_full(found: Explanation) -> list[Suspect]:
    return found.culprits or ([] if found.operator else found.unproven[:1])


def _links(found: Explanation) -> dict[str, str]:
    shown = _shown_in_full(found)
    return found.links(shown[0].function.file if shown else None)


def _diff(suspect: Suspect) -> list[str]:
    lines = suspect.diff.split("\n")
    if len(lines) <= _MOST_DIFF_LINES:
        return lines
    return [*lines[:_MOST_DIFF_LINES], f"… {len(lines) - _MOST_DIFF_LINES} more lines, in --json"]


def _count(found: Explanation) -> str:
    ran, differ = found.functions.ran, len(found.functions.suspects)
    text = f"Python functions of torch that ran: {ran}. Those that differ: {differ}."
    return f"{text} With {found.good}'s code for each, {found.bad}:" if differ else text


def _unlisted(found: Explanation) -> Iterator[str]:
    if rest := found.functions.suspects[_MOST_LISTED:]:
        yield f"--json lists {len(rest)} more, and every diff."
