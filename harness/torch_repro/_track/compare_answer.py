"""The answer of `compare`: its fields, its sentences, and how it is shown."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from packaging.version import Version

from torch_repro._answer.blocks import Block, Paragraph, Span, Summary, Table, paragraphs
from torch_repro._answer.repeat import steps_to_repeat
from torch_repro._answer.wording import ON_DEVICE
from torch_repro._boundary.blame import Blame
from torch_repro._boundary.operators import Operator
from torch_repro._common.text import join_names, join_nonempty
from torch_repro._intake.opening import Input
from torch_repro._runner.runner import Runner
from torch_repro._track.measure import Gauge, Measurement
from torch_repro._track.outputs import (
    STDERR_NOT_COMPARED,
    OutputDiff,
    apart_from,
    diff_block,
    left_out_notes,
)
from torch_repro._track.printed import ChangedLine, LineFields, as_fields
from torch_repro._verdict.noise import Agreement, Contrast
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import OUTPUT_LEFT_OUT, may_read_data

TIME, MEMORY = Gauge("time"), Gauge("memory")


@dataclass(frozen=True)
class OperatorTime:
    """The seconds spent in an operator itself, without the operators that it calls."""

    name: str
    before: float
    after: float

    @property
    def change(self) -> float:
        return self.after - self.before

    @property
    def without_label(self) -> "OperatorTime":
        """Hide the name of a block that the script labelled, since it may hold private data."""
        return self if self.name.startswith("aten.") else replace(self, name="(outside aten)")


@dataclass(frozen=True, kw_only=True)
class Aspect:
    """A script's output, time or memory on two releases."""

    verdict: str
    """This is `different`, `same` or `unknown`."""
    reason: str | None
    """Why the verdict is unknown, if it is."""
    before: float | None = None
    """The median, in seconds or bytes. Output has no figures."""
    after: float | None = None
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    operators: list[OperatorTime] = field(default_factory=list)
    """The operators that account for a change in time."""
    lines: list[LineFields] = field(default_factory=list, compare=False)
    """The lines of output that differ."""
    left_out: list[LineFields] = field(default_factory=list, compare=False)
    """The lines of output that differ only in noise."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    summary: str
    output: Aspect
    time: Aspect
    memory: Aspect
    operator: Operator | None
    """The first operator whose inputs agree and whose outputs differ."""
    notes: list[str]
    before: str = ""
    after: str = ""
    no_operator_because: str | None = None
    blame: dict[str, Blame] = field(default_factory=dict)
    """For each aspect that differs, whether torch is the cause."""
    device: str = ""
    backend: str = ""
    downloaded_bytes: int = field(default=0, compare=False)
    input: Input | None = None


@dataclass(frozen=True)
class SideBySide:
    """What the runs on two releases showed. The answer and its blocks both come from this."""

    runners: tuple[Runner, Runner]
    measured: Measurement
    output: OutputDiff
    time: Contrast
    memory: Contrast
    operator: Operator | None = None
    no_operator_because: str = ""
    operator_times: list[OperatorTime] = field(default_factory=list)
    why_no_times: str = ""  # why no operator is listed, although the time differs
    blames: dict[str, Blame] = field(default_factory=dict)

    def answer(self, given: Input) -> Comparison:
        return Comparison(
            summary=self.summary,
            output=Aspect(
                verdict=self.output.verdict.value,
                reason=self.output.reason or None,
                lines=as_fields(self.changed_lines),
                left_out=as_fields(self.output.left_out),
            ),
            time=replace(self._aspect(TIME), operators=self.operator_times),
            memory=self._aspect(MEMORY),
            operator=self.operator,
            notes=self.notes,
            before=str(self.releases[0]),
            after=str(self.releases[1]),
            no_operator_because=self.no_operator_because or None,
            blame=self.blames,
            input=given,
            **self.runners[0].session.usage,
        )

    def for_comment(self) -> "SideBySide":
        """Leave out the words of the runs, if they may have read the user's data."""
        if not may_read_data(self.runners[0].repro, self.first_runs):
            return self
        return replace(
            self,
            output=self.output.without_quote,
            time=self.time.without_quote,
            memory=self.memory.without_quote,
            operator=self.operator and replace(self.operator, difference=None),
            operator_times=[time.without_label for time in self.operator_times],
            blames={aspect: blame.without_quote for aspect, blame in self.blames.items()},
        )

    @property
    def releases(self) -> list[Version]:
        return [runner.release for runner in self.runners]

    @property
    def first_runs(self) -> tuple[Outcome, Outcome]:
        before, after = self.measured.runs.values()
        return before[0], after[0]

    @property
    def contrasts(self) -> dict[str, Contrast]:
        return {"output": self.output, "time": self.time, "memory": self.memory}

    @property
    def changed_lines(self) -> list[ChangedLine]:
        is_different = self.output.verdict is Agreement.DIFFERENT
        return self.output.changed if is_different else []

    @property
    def summary(self) -> str:
        def having(verdict: Agreement) -> str:
            return join_names(
                [self._label(n) for n, c in self.contrasts.items() if c.verdict is verdict]
            )

        releases = join_names(list(map(str, self.releases)))
        different, same, unknown = map(having, Agreement)
        if different:
            lead = f"{releases} differ in {different}" + (f", and agree in {same}" if same else "")
        else:
            lead = f"{releases} agree in {same}" if same else f"{releases} both run the script"
        if self.output.verdict is Agreement.SAME:
            lead += apart_from([self.output])
        return lead + (f"; {unknown} could not be compared." if unknown else ".")

    @property
    def notes(self) -> list[str]:
        notes = [
            join_nonempty(" ", f"{name.capitalize()}: {found.reason}.", found.next_step)
            for name, found in self.contrasts.items()
            if found.verdict is Agreement.UNKNOWN
        ]
        notes += left_out_notes([self.output])
        if self.output.is_private and self.output.lines:
            notes.append(OUTPUT_LEFT_OUT)
        if self._ignores_stderr:
            notes.append(STDERR_NOT_COMPARED)
        return [*notes, self.why_no_times] if self.why_no_times else notes

    @property
    def _ignores_stderr(self) -> bool:
        return self.output.verdict is Agreement.SAME and any(run.stderr for run in self.first_runs)

    def _label(self, aspect: str) -> str:
        if aspect == "output" and self._ignores_stderr:
            return "standard output"
        name = MEMORY.name(self.first_runs) if aspect == "memory" else aspect
        blame = self.blames.get(aspect)
        return f"{name} ({blame})" if blame and blame.cause != "package" else name

    def _aspect(self, gauge: Gauge) -> Aspect:
        found, (before, after) = self.contrasts[gauge.quantity], self.measured.figures(gauge)
        return Aspect(
            verdict=found.verdict.value,
            reason=found.reason or None,
            before=before,
            after=after,
            ratio=found.ratio,
            interval=found.interval,
        )


def blocks(found: SideBySide, is_comment: bool) -> Iterator[Block]:
    found = found.for_comment() if is_comment else found
    runner, releases = found.runners[0], list(map(str, found.releases))
    yield Summary(found.summary)
    rows = [["output", "", "", str(found.output)]]
    for gauge in (TIME, MEMORY):
        figures = (gauge.format(each) if each else "" for each in found.measured.figures(gauge))
        rows.append([gauge.quantity, *figures, str(found.contrasts[gauge.quantity])])
    yield Table(rows, ["", *releases, ""])
    if found.changed_lines:
        yield diff_block(found.changed_lines)
    if operator := found.operator:
        lead = "The first operator seen to give other outputs for the same inputs is"
        size = operator.difference.describe(*releases) if operator.difference else ""
        yield from paragraphs([f"{lead} {operator}.", size])
    else:
        yield Paragraph(f"No operator is blamed for other output: {found.no_operator_because}.")
    times = [[t.name, TIME.format(t.before), TIME.format(t.after)] for t in found.operator_times]
    yield Table(times, ["Time by operator", *releases])
    yield from paragraphs(found.notes)
    count, device = len(found.measured.runs[runner.spec]), ON_DEVICE[runner.session.device]
    basis = f"Medians of {count} runs of each, {device}, without the time and memory of imports."
    yield Paragraph(Span(basis, "faint"))
    if is_comment:
        words = ["compare", *releases]
        yield steps_to_repeat(runner.session, [runner.repro], found.first_runs, words)
