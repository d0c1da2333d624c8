"""What `run` and `new` answer, and the blocks that show it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from msgspec import structs

from torch_repro._answer.blocks import (
    Block,
    Code,
    Heading,
    Paragraph,
    Span,
    Summary,
    Table,
    paragraphs,
)
from torch_repro._answer.crash import crash_blocks
from torch_repro._answer.repeat import steps_to_repeat
from torch_repro._answer.wording import LABELS, ON_DEVICE, describe_setup
from torch_repro._common.text import as_run, join_nonempty
from torch_repro._intake.opening import Input
from torch_repro._known.answer import KnownRepro
from torch_repro._known.known import Entry, lookalikes
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.crash import Crash
from torch_repro._verdict.emulation import NO_HOST_ERROR
from torch_repro._verdict.outcome import Ending, Inconclusive, Outcome, without_colours
from torch_repro._verdict.privacy import Censor
from torch_repro._verdict.summary import (
    NEEDS_GPU,
    ON_STAND_IN,
    OWN_LINE,
    STAND_IN,
    VERDICTS,
    Note,
    how_to_follow,
    next_step,
    subject_of,
    worded,
)
from torch_repro._verdict.verdict import Evidence, Verdict, overall_verdict

_LEADS = {
    Verdict.REPRODUCED: "The bug shows",
    Verdict.PASSED: "It passes",
    Verdict.OTHER_FAILURE: "It fails in another way",
    Verdict.CANNOT_RUN: "No answer: it cannot run",
}


@dataclass(frozen=True, kw_only=True)
class Probe:
    """What happened on one release."""

    torch: str | None
    verdict: Verdict
    detail: str
    cached: bool
    setup: dict[str, str]
    version: str | None = None
    """In a bisect, this is the version of the package that is bisected."""
    stdout: str = ""
    stderr: str = ""
    """Only `run` fills in these two."""
    build: str = "whole"
    """It is "thin" if the release ran without parts that it did not use, such as GPU code."""
    cuda: str | None = field(default=None, compare=False)
    test: str | None = field(default=None, compare=False)
    seconds: float = field(default=0.0, compare=False)
    source: Literal["run", "store", "results"] = field(default="run", compare=False)
    runs: int = field(default=1, compare=False)
    similar: bool = field(default=False, compare=False)
    """In a bisect, the failure resembles the bug, but has other words and its own window."""
    crash: Crash | None = field(default=None, compare=False)
    rank: int | None = field(default=None, compare=False)
    """The crash, or else the error, was in this one of several ranks."""

    @classmethod
    def of(cls, outcome: Outcome, torch: str | None, verdict: Verdict, runs: int) -> Self:
        return cls(
            torch=torch,
            verdict=verdict,
            detail=outcome.text,
            cached=outcome.source != "run",
            setup=dict(outcome.setup),
            build=outcome.build,
            cuda=outcome.setup.get("cuda"),
            test=outcome.test or None,
            seconds=outcome.seconds,
            source=outcome.source,
            runs=runs,
            crash=outcome.crash,
            rank=outcome.rank,
        )


@dataclass(frozen=True, kw_only=True)
class Rate:
    reproduced: int
    runs: int


@dataclass(frozen=True, kw_only=True)
class RunAnswer:
    device: str
    backend: str
    downloaded_bytes: int
    probes: list[Probe]
    """It has one probe, and is a list so that programs can read it as they read a bisect's."""
    stand_in: bool
    rate: Rate
    notes: list[str]
    known: list[KnownRepro]
    input: Input
    kept: list[Path]


@dataclass(frozen=True, kw_only=True)
class Saved(Input):
    """The answer of `new`."""

    path: Path


@dataclass(frozen=True)
class Run:
    """The trials of one repro on one release."""

    session: Session
    repro: Repro
    torch: str | None  # None if the user's interpreter has no torch that imports
    outcome: Outcome  # the trial that gave the verdict
    verdicts: list[Verdict]  # one for each trial

    @property
    def verdict(self) -> Verdict:
        return overall_verdict(self.verdicts)

    @property
    def probe(self) -> Probe:
        probe = Probe.of(self.outcome, self.torch, self.verdict, len(self.verdicts))
        return replace(probe, stdout=self.outcome.stdout, stderr=self.outcome.stderr)

    @cached_property
    def known(self) -> list[Entry]:
        return lookalikes([self.outcome], self.session.device)

    @property
    def summary(self) -> str:
        outcome, shown = self.outcome, self.repro.shown
        if shown == "gpu":
            return NEEDS_GPU
        lead = _LEADS[self.verdict]
        if outcome.inconclusive is Inconclusive.NO_HOST_ERROR:
            lead = f"No answer: {NO_HOST_ERROR}"
        elif outcome.emulation and outcome.ending is Ending.SKIPPED:
            lead = "No answer: the run is no evidence"
        elif outcome.inconclusive is Inconclusive.NO_CHECK:
            lead = "No answer: it checks nothing, and ran to its end"
        elif outcome.raised_by == "script" and self.verdict is Verdict.OTHER_FAILURE:
            lead = f"No answer: {OWN_LINE}"
        elif subject_of(shown) and self.verdict is Verdict.REPRODUCED:
            lead = f"{subject_of(shown)} shows"
        elif subject_of(shown) and self.verdict is Verdict.PASSED:
            lead = f"{subject_of(shown)} does not show"
        elif shown == "unmatched" and self.verdict is Verdict.PASSED:
            lead = "It ends without an error"
        torch = f"on torch {self.torch}" if self.torch else "with that Python"
        text = f"{lead} {torch}, {ON_DEVICE[self.session.device]}."
        return as_run(text, ON_STAND_IN) if self.repro.about.stand_in else text

    def notes(self, is_comment: bool = False) -> list[str]:
        return worded(self._notes(), is_comment)

    def _notes(self) -> Iterator[Note]:
        repro, outcome, bug = self.repro, self.outcome, Bug.of(self.repro)
        yield Note(repro.match, repro.advice)
        if repro.shown == "gpu":
            return
        if bug.stand_in:
            yield Note(STAND_IN)
        if len(self.verdicts) > 1:
            reproduced = self.verdicts.count(Verdict.REPRODUCED)
            yield Note(f"It reproduced in {reproduced} of {len(self.verdicts)} runs.")
        is_unexpected = not outcome.passed and not bug.is_reported(outcome)
        if repro.from_report and bug.reported and is_unexpected and not repro.match:
            yield Note(f"The report's error is: {bug.reported}")
        if bug.is_crash and bug.is_ordinary_error(outcome):
            yield Note("The crash is gone: this release raises an exception in its place.")
            yield Note(advice="`bisect` names the release that fixed it.")
        elif self.verdict is Verdict.OTHER_FAILURE:
            yield Note(advice=how_to_follow(outcome))
        yield Note(advice=next_step(outcome))
        if bug.evidence(outcome) is Evidence.MISSING_API and not next_step(outcome):
            if repro.from_report and bug.is_reported(outcome):
                yield Note(
                    "This is the reported error. It names an API that the release lacks, which "
                    "counts as a bug only where an older release had it. "
                    "Upgrade to one that passes."
                )
            else:
                yield Note("This release lacks something that the script uses.", "Try another.")
                yield Note(
                    advice=f"If its removal is the bug, use `bisect --seen-on {self.torch}`."
                )
        yield from (Note(advice=entry.as_note(repro)) for entry in self.known)


def answer_of(run: Run, input: Input, kept: list[Path]) -> RunAnswer:
    return RunAnswer(
        **run.session.usage,
        probes=[run.probe],
        stand_in=run.repro.about.stand_in,
        rate=Rate(reproduced=run.verdicts.count(Verdict.REPRODUCED), runs=len(run.verdicts)),
        notes=run.notes(),
        known=[entry.as_repro() for entry in run.known],
        input=input,
        kept=kept,
    )


def blocks(run: Run, is_comment: bool) -> Iterator[Block]:
    outcome, session = run.outcome, run.session
    yield Summary(run.summary, LABELS[run.verdict].tone)
    if is_comment:
        censor = Censor(run.repro, [outcome])
        yield verdict_table("torch", {run.torch or "(none)": (run.verdict, outcome)}, censor)
        yield from crash_blocks(outcome.crash, outcome.rank, is_comment)
        yield from paragraphs(map(censor, run.notes(is_comment=True)))
        options = structs.replace(session.options, torch=run.torch)
        yield steps_to_repeat(session, [run.repro], [outcome], ["run"], options)
        return
    if outcome.inconclusive is not Inconclusive.NO_HOST_ERROR:  # the summary has said that
        yield from paragraphs([outcome.headline])
    yield from crash_blocks(outcome.crash, outcome.rank, is_comment)
    if printed := join_nonempty("\n", outcome.stdout.rstrip(), outcome.stderr.rstrip()):
        yield from (Heading("It printed:"), Code(without_colours(printed)))
    yield from paragraphs(run.notes())
    stored = "a stored outcome; --refresh runs it again" if outcome.source == "store" else ""
    backend = f"{session.backend.name} back end"
    yield Paragraph(Span(join_nonempty("; ", describe_setup(outcome), backend, stored), "faint"))


def verdict_table(
    package: str, rows: Mapping[str, tuple[Verdict, Outcome]], censor: Censor
) -> Table:
    """Make a comment's table, with a row for each version of `package`."""
    cells = [[name, VERDICTS[verdict], censor.error(run)] for name, (verdict, run) in rows.items()]
    return Table(cells, [package, "Result", "Detail"])
