"""What follows a bisect's answer when it was asked to reduce or to explain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from torch_repro._answer.markdown import escape_note
from torch_repro._cli.text import Lines
from torch_repro._explain import render as explanation
from torch_repro._reduce import render as reducing

if TYPE_CHECKING:
    from torch_repro._bisect.triage import Triage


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
