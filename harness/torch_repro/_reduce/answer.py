"""The answer of `reduce`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_repro._answer.blocks import Block, Code, Paragraph, Span, Summary, paragraphs
from torch_repro._answer.crash import crash_blocks
from torch_repro._intake.opening import Input
from torch_repro._verdict.crash import Crash


@dataclass(frozen=True, kw_only=True)
class Reduction:
    """A script that was cut down. The fields are those of the command's JSON."""

    summary: str
    script: str
    """The result, with its header."""
    lines_before: int
    lines_after: int
    runs: int
    bad: str
    good: str | None
    """None if no release is known to pass, so that the cuts went by the failure alone."""
    complete: bool
    """False if more might be cut, as when the budget ran out."""
    notes: list[str]
    code: str = ""
    """The result, without its header."""
    needs_only_torch: bool = False
    """True if the result was written from the calls that a project or a library made."""
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The user's own values, by the names of the files that must lie beside the script."""
    error: str = ""
    public_error: str = ""
    """The error without anything that may come from the user's data."""
    crash: Crash | None = field(default=None, compare=False)
    """Where the result crashes. Its line counts in `code`."""
    confirmed: bool = True
    """False if the search ended before the result was run in a new process."""
    stopped_by: str | None = None
    """An error that ended the search early, such as a full disk."""
    interrupted: bool = False
    seconds: float = field(default=0, compare=False)
    path: str | None = field(default=None, compare=False)
    """The file that the result was saved in."""
    device: str = ""
    backend: str = ""
    downloaded_bytes: int = field(default=0, compare=False)
    input: Input | None = None


def blocks(found: Reduction, is_comment: bool) -> Iterator[Block]:
    yield Summary(found.summary)
    yield Code(found.code, "python")
    yield Code(found.public_error if is_comment else found.error)
    yield from crash_blocks(found.crash, None, is_comment)
    yield from paragraphs(found.notes)
    if not is_comment:
        yield from paragraphs([found.stopped_by or ""])
        yield Paragraph(Span(f"It took {found.runs} runs and {found.seconds:.0f} s.", "faint"))
