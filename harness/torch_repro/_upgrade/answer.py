"""What `upgrade` answers, and the blocks and annotations that show it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from torch_repro._answer.blocks import Block, Heading, Items, Paragraph, Span, Summary, Table
from torch_repro._answer.github import Annotation
from torch_repro._common.text import join_names, join_nonempty

Kind = Literal["removed", "error", "warning", "output", "time", "memory"]
_LABELS: dict[Kind, str] = {
    "removed": "removed in",
    "error": "error from",
    "warning": "warning from",
    "output": "other output from",
    "time": "slower from",
    "memory": "more memory from",
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that the upgrade does to the user's code."""

    kind: Kind
    file: str | None
    """It is relative to the project, and None if no line of the user's took part."""
    line: int | None
    release: str
    """This is the first release that has it."""
    message: str
    next_step: str
    last_without: str | None = None
    """This release ran and lacks it. It is None for a finding that no run showed."""
    tests: list[str] = field(default_factory=list)
    package: str | None = None
    """It names the installed dependency that holds `file`, if that is not the user's own."""

    @property
    def is_breaking(self) -> bool:
        return self.kind in ("removed", "error")


@dataclass(frozen=True, kw_only=True)
class Upgrade:
    summary: str
    before: str | None
    """It is None if nothing says which torch the project has."""
    after: str
    findings: list[Finding]
    newest_working: str | None
    """This release ran and passed, and has lost nothing that the code uses. It may be None."""
    complete: bool
    """It is False if code that may use torch could not be read or run, so that more may break."""
    notes: list[str]
    releases: list[str] = field(default_factory=list)
    """These releases ran."""
    device: str | None = field(default=None, compare=False)
    backend: str | None = field(default=None, compare=False)
    downloaded_bytes: int = field(default=0, compare=False)

    @property
    def breaks(self) -> bool:
        return any(finding.is_breaking for finding in self.findings)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def blocks(answer: Upgrade, is_comment: bool) -> Iterator[Block]:
    yield Summary(answer.summary)
    if is_comment:
        rows = [[_where(f), _since(f), _what(f), f.next_step] for f in answer.findings]
        yield Table(rows, ["Where", "Release", "What", "Next step"])
    else:
        for finding in answer.findings:
            yield Heading(join_nonempty(": ", _where(finding), _since(finding)))
            tone: Literal["bad", "warning"] = "bad" if finding.is_breaking else "warning"
            yield Items([Span(_what(finding), tone), finding.next_step])
    yield from (Paragraph(Span(note, "faint")) for note in answer.notes)


def annotations_of(answer: Upgrade) -> Iterator[Annotation]:
    for finding in answer.findings:
        place = f"In {_where(finding)}:" if finding.package else ""
        yield Annotation(
            level="error" if finding.is_breaking else "warning",
            title=f"torch: {_since(finding)}",
            message=join_nonempty("\n", place, _what(finding), finding.next_step),
            file=None if finding.package else finding.file,
            line=finding.line,
        )
    if not answer.complete and not answer.breaks:
        yield Annotation(level="error", title="torch: no answer", message=answer.summary)


def _where(finding: Finding) -> str:
    place = join_nonempty(":", finding.file, str(finding.line or ""))
    return join_nonempty(", ", finding.package, place)


def _since(finding: Finding) -> str:
    return f"{_LABELS[finding.kind]} {finding.release}"


def _what(finding: Finding) -> str:
    tests = f"It fails {join_names(finding.tests)}." if finding.tests else ""
    return join_nonempty(" ", finding.message, tests)
