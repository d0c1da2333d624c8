"""What follows a bisect's answer when it was asked to reduce or to explain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness.cli import explanation, reducing
from harness.cli.text import Lines
from harness.results.markdown import escape_note

if TYPE_CHECKING:
    from harness.api.triage import Triage


def as_text(done: Triage) -> Lines:
    if done.reduction:
        yield ""
        yield from reducing.as_text(done.reduction)
    if done.explanation:
        yield ""
        yield from explanation.as_text(done.explanation)
    for note in done.notes:
        yield from ("", note)


def as_markdown(done: Triage) -> Iterator[str]:
    if done.reduction:
        yield from reducing.as_markdown(done.reduction)
    if done.explanation:
        yield from explanation.as_markdown(done.explanation)
    yield from map(escape_note, done.public_notes)
