"""The answer of `explain`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch_repro._answer.blocks import (
    Block,
    Code,
    Details,
    Items,
    Line,
    Paragraph,
    Span,
    Summary,
    Table,
    paragraphs,
)
from torch_repro._answer.crash import crash_blocks
from torch_repro._boundary.blame import Blame
from torch_repro._boundary.operators import Operator
from torch_repro._explain.commit_answer import SuspectCommit, commit_blocks
from torch_repro._explain.native import NativeFunction
from torch_repro._explain.stages import Stage, StageResult
from torch_repro._explain.suspects import Function, Result
from torch_repro._intake.opening import Input
from torch_repro._verdict.crash import Crash

_LABELS = {
    Result.CURES: Span("✓ cures", "good"),
    Result.CURES_WITH_OTHERS: Span("✓ cures with others", "good"),
    Result.BYPASSES: Span("! avoids the path", "warning"),
    Result.STILL_FAILS: Span("✗ still fails", "bad"),
    Result.BREAKS: Span("! does not fit", "warning"),
    Result.NOT_TRIED: Span("? not tried", "faint"),
}
_STAGE_LABELS = {
    StageResult.PASSES: Span("✓ passes", "good"),
    StageResult.SHOWS_BUG: Span("✗ shows the bug", "bad"),
    StageResult.FAILS_ON_BOTH: Span("! fails on both releases", "warning"),
    StageResult.BREAKS: Span("! fails in another way", "warning"),
    StageResult.BYPASSES: Span("! skips a graph or a check", "warning"),
    StageResult.ESCAPES: Span("! may still run a later stage", "warning"),
}
_MOST_LISTED = 10
_MOST_DIFF_LINES = 120


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A function, variable or statement that the run depends on, and that differs."""

    file: str
    name: str
    cures: bool
    """True only if the bad release passed with the good one's code for this function alone."""
    result: Result
    diff: str
    """From the older release to the newer."""
    history: str | None
    """A link to the file's commits, up to the newer release."""
    changes: str | None = None
    """A link to the file's changes between the two releases."""

    def __str__(self) -> str:
        return str(Function(self.file, self.name))


@dataclass(frozen=True)
class Censored:
    """What a comment says instead, if the runs may have read the user's data."""

    summary: str
    error: str


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What changed between two releases. The fields are those of the command's JSON."""

    summary: str
    proven: bool
    """Whether a run showed the cause: some functions, or a package other than torch."""
    functions: list[Suspect]
    """The likeliest comes first."""
    operator: Operator | None
    notes: list[str]
    cannot_tell: bool = False
    """Nothing is proven, and the evidence singles out no function, in Python or in C++."""
    native: list[NativeFunction] = field(default_factory=list)
    """These C++ functions are only ever suspects. The likeliest comes first."""
    stage: Stage | None = None
    """The first stage of torch.compile to show the bug, if the runs could tell."""
    stages: dict[Stage, StageResult] = field(default_factory=dict)
    """What the bad release does at each stage. It is empty if the script does not compile."""
    package: str = "torch"
    good: str = ""
    bad: str = ""
    error: str = ""
    """The bad release's failure on one line. `detail` has all of it."""
    detail: str = ""
    crash: Crash | None = field(default=None, compare=False)
    rank: int | None = None
    functions_run: int = 0
    blame: Blame | None = None
    """It is looked for only if no function cures the bad release."""
    compare: str | None = None
    """A link to the commits between the two releases."""
    commits: list[SuspectCommit] = field(default_factory=list)
    """The likeliest comes first."""
    repository: str | None = None
    """The address on GitHub under which those commits and pull requests have their pages."""
    no_history_because: str | None = None
    """It is one of the notes too. A comment leaves it out, since it is about this machine."""
    interrupted: bool = False
    """Ctrl-C stopped the search for the commit."""
    censored: Censored | None = None
    device: str = ""
    backend: str = ""
    downloaded_bytes: int = field(default=0, compare=False)
    input: Input | None = None


def culprits(functions: list[Suspect]) -> list[Suspect]:
    """Return the function that cures the bad release, or those that do so together."""
    return [suspect for suspect in functions if suspect.result.weight > 0]


def unproven(functions: list[Suspect]) -> list[Suspect]:
    """Return the functions that were neither proven nor ruled out."""
    return [suspect for suspect in functions if suspect.result.weight == 0]


def blocks(found: Explanation, is_comment: bool) -> Iterator[Block]:
    censored = found.censored if is_comment else None
    yield Summary((censored or found).summary)
    yield Paragraph(f"On {found.bad}: {(censored or found).error}")
    yield from crash_blocks(found.crash, found.rank, is_comment)
    if found.operator and found.operator.difference and not censored:
        yield Paragraph(found.operator.difference.describe(found.good, found.bad))

    if found.native:
        suspects: list[list[Line]] = [[str(f), f.evidence] for f in found.native]
        yield Table(
            suspects, ["Lead in C++" if found.cannot_tell else "Suspect in C++", "Evidence"]
        )

    if found.stages:
        rows: list[list[Line]] = [
            [_STAGE_LABELS[r], s.label, s.setting] for s, r in found.stages.items()
        ]
        yield Table(rows, [f"On {found.bad}", "Stage", "Run with"])

    yield from commit_blocks(found.commits, found.repository)
    has_cause = found.proven or found.operator or found.native
    shown = culprits(found.functions) if has_cause else unproven(found.functions)[:1]
    details = [*map(_diff, shown), *_listing(found)]
    yield from [Details("The Python that differs", details)] if found.functions else details
    yield from paragraphs(n for n in found.notes if not is_comment or n != found.no_history_because)
    links = {"commits": found.compare}
    if shown:
        links = {"history": shown[0].history, "changes": shown[0].changes}
    yield Items([Span(label, url=url) for label, url in links.items() if url])


def _diff(suspect: Suspect) -> Block:
    lines = suspect.diff.split("\n")
    if rest := lines[_MOST_DIFF_LINES:]:
        lines[_MOST_DIFF_LINES:] = [f"… {len(rest)} more lines, in --json"]
    return Code("\n".join(lines), "diff")


def _listing(found: Explanation) -> Iterator[Block]:
    ran, differ = found.functions_run, len(found.functions)
    count = (
        f"Python functions of {found.package} that ran: {ran}. Definitions that differ: {differ}."
    )
    yield Paragraph(f"{count} With {found.good}'s code for each, {found.bad}:" if differ else count)
    rows: list[list[Line]] = [[_LABELS[s.result], str(s)] for s in found.functions[:_MOST_LISTED]]
    yield Table(rows, ["Result", "Definition"])
    if rest := found.functions[_MOST_LISTED:]:
        yield Paragraph(Span(f"--json lists {len(rest)} more, and every diff.", "faint"))
