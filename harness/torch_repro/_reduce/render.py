"""What `reduce` asks and answers."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from torch_repro._answer.markdown import escape, escape_note, fenced
from torch_repro._answer.text import styled
from torch_repro._cli.text import Lines
from torch_repro._script.header import EMULATED

if TYPE_CHECKING:
    from torch_repro._reduce.reduction import Reduction


def as_text(found: Reduction, out: Path | None = None) -> Lines:
    yield styled(found.summary, "bold")
    yield ""
    yield from (f"  {line}".rstrip() for line in found.code.splitlines())
    yield ""
    yield found.failure.headline
    yield from filter(None, [*found.notes, found.obstacle])
    yield styled(f"It took {found.runs} runs and {found.seconds:.0f} s.", "dim")
    if out:
        yield f"Saved {out}. Next: torch-repro bisect {shlex.join([str(out), *_inputs(found)])}"


def _inputs(found: Reduction) -> Iterator[str]:
    """The words that give the result what the original was given, which no header holds."""
    declared, arguments = found.repro.declared, found.repro.arguments
    if found.session.device == EMULATED:
        yield f"--device={EMULATED}"
    yield from (f"--data={path}" for path in declared.data.values())
    yield from (f"--env={variable}" for variable in declared.env_flags)
    yield from ["--network"] if declared.network else []
    yield from ["--unconfined"] if declared.unconfined else []
    yield from ["--", *map(declared.redact, arguments)] if arguments else []


def as_markdown(found: Reduction) -> Iterator[str]:
    """Paragraphs, to be joined by blank lines."""
    yield f"**{escape(found.summary)}**"
    yield fenced(found.code, "python")
    yield fenced(found.public_error, "text")
    yield from map(escape_note, found.notes)
