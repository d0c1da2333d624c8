"""What follows a bisect's answer when it was asked to reduce or to explain."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from torch_repro._answer import markdown, text
from torch_repro._answer.blocks import Block
from torch_repro._answer.markdown import escape_note
from torch_repro._cli.terminal import print_json, print_lines
from torch_repro._cli.text import Lines
from torch_repro._explain import answer as explanation
from torch_repro._reduce import answer as reducing

if TYPE_CHECKING:
    from torch_repro._bisect.triage import Triage


def as_text(done: Triage) -> Lines:
    if done.reduction:
        yield ""
        yield from text.as_text(reducing.blocks(done.reduction, is_comment=False))
    if done.explanation:
        yield ""
        yield from text.as_text(explanation.blocks(done.explanation, is_comment=False))
    for note in done.notes:
        yield from ("", note)


def as_markdown(done: Triage) -> Iterator[str]:
    if done.reduction:
        yield markdown.as_markdown(reducing.blocks(done.reduction, is_comment=True))
    if done.explanation:
        yield markdown.as_markdown(explanation.blocks(done.explanation, is_comment=True))
    yield from map(escape_note, done.public_notes)


def show_with_triage(
    answer: object, blocks: list[Block], done: Triage, json: bool, is_comment: bool
) -> None:
    if json:
        print_json(msgspec.to_builtins(answer, enc_hook=str) | done.as_json())
    elif is_comment:
        parts = [
            markdown.as_markdown(blocks[:-1]),
            *as_markdown(done),
            markdown.as_markdown(blocks[-1:]),
        ]
        print_lines([markdown.as_comment("\n\n".join(filter(None, parts)))])
    else:
        print_lines([*text.as_text(blocks), *as_text(done)])
