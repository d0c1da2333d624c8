"""`compare`: a script on two releases, by its output, time, memory and operators."""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from torch_repro._boundary.blame import Blame
from torch_repro._boundary.boundary import two_runners
from torch_repro._boundary.operators import Operator
from torch_repro._boundary.pin_swap import ChangeSwap
from torch_repro._boundary.tracing import trace
from torch_repro._common.errors import ReproError
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_names, join_nonempty
from torch_repro._install.builds import on_one_build
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._track.gauge import Gauge
from torch_repro._track.measure import Measurement, measure
from torch_repro._track.operator_times import OperatorTime, account_for
from torch_repro._track.outputs import (
    STDERR_NOT_COMPARED,
    OutputDiff,
    Outputs,
    apart_from,
    left_out_notes,
)
from torch_repro._track.printed import ChangedLine, is_cut_short
from torch_repro._verdict.emulation import NO_VALUES, refuse_emulation
from torch_repro._verdict.noise import Agreement, Contrast
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.privacy import OUTPUT_LEFT_OUT, may_read_data, without_quote
from torch_repro._verdict.summary import next_step

_INSIDE = Path(__file__).parent / "inside"
TIME, MEMORY = Gauge("time"), Gauge("memory")
_MOST_ROUNDS = 10


@dataclass(frozen=True)
class SideBySide:
    sides: tuple[Runner, Runner]
    measured: Measurement
    diff: OutputDiff
    time: Contrast
    memory: Contrast
    operator: Operator | None = None  # the first whose inputs agree and whose outputs differ
    no_operator_because: str = ""
    operator_times: list[OperatorTime] = field(default_factory=list)
    why_no_times: str = ""  # of operators, although the time differs
    blames: dict[str, Blame] = field(default_factory=dict)  # for each aspect that differs

    def for_posting(self) -> "SideBySide":
        """The same answer, without the words of its runs if they may have read the user's data."""
        if not may_read_data(self.sides[0].repro, self.first_runs):
            return self
        return replace(
            self,
            diff=self.diff.without_quotes,
            time=without_quote(self.time),
            memory=without_quote(self.memory),
            operator=self.operator and replace(self.operator, difference=None),
            operator_times=[time.without_label for time in self.operator_times],
            blames={aspect: blame.without_quote for aspect, blame in self.blames.items()},
        )

    @property
    def releases(self) -> list[Version]:
        return [side.release for side in self.sides]

    @property
    def output(self) -> Contrast:
        return self.diff.comparison

    @property
    def first_runs(self) -> tuple[Outcome, Outcome]:
        before, after = self.measured.runs.values()
        return before[0], after[0]

    @property
    def comparisons(self) -> dict[str, Contrast]:
        return {"output": self.output, "time": self.time, "memory": self.memory}

    @property
    def changed_lines(self) -> list[ChangedLine]:
        is_different = self.output.verdict is Agreement.DIFFERENT
        return self.diff.changed if is_different else []

    @property
    def summary(self) -> str:
        def having(verdict: Agreement) -> str:
            return join_names(
                [self._label(n) for n, c in self.comparisons.items() if c.verdict is verdict]
            )

        releases = join_names(list(map(str, self.releases)))
        different, same, unknown = map(having, Agreement)
        if different:
            lead = f"{releases} differ in {different}" + (f", and agree in {same}" if same else "")
        else:
            lead = f"{releases} agree in {same}" if same else f"{releases} both run the script"
        if self.output.verdict is Agreement.SAME:
            lead += apart_from([self.diff])
        return lead + (f"; {unknown} could not be compared." if unknown else ".")

    @property
    def notes(self) -> list[str]:
        notes = [
            join_nonempty(" ", f"{name.capitalize()}: {found.reason}.", found.next_step)
            for name, found in self.comparisons.items()
            if found.verdict is Agreement.UNKNOWN
        ]
        notes += left_out_notes([self.diff])
        if self.diff.is_private and self.diff.lines:
            notes.append(OUTPUT_LEFT_OUT)
        if self._passes_over_stderr:
            notes.append(STDERR_NOT_COMPARED)
        return [*notes, self.why_no_times] if self.why_no_times else notes

    def as_json(self) -> dict[str, object]:
        lines = [{"before": line.before, "after": line.after} for line in self.changed_lines]
        left_out = [line._asdict() for line in self.diff.left_out]
        times = list(map(asdict, self.operator_times))
        return self.sides[0].session.as_json() | {
            "summary": self.summary,
            "before": self.releases[0],
            "after": self.releases[1],
            "output": _verdict_json(self.output) | {"lines": lines, "left_out": left_out},
            "time": self._figure_json(self.time, TIME) | {"operators": times},
            "memory": self._figure_json(self.memory, MEMORY),
            "blame": {aspect: blame.as_json() for aspect, blame in self.blames.items()},
            "operator": self.operator.as_json() if self.operator else None,
            "no_operator_because": self.no_operator_because or None,
            "notes": self.notes,
        }

    @property
    def _passes_over_stderr(self) -> bool:
        return self.output.verdict is Agreement.SAME and any(run.stderr for run in self.first_runs)

    def _label(self, aspect: str) -> str:
        if aspect == "output" and self._passes_over_stderr:
            return "standard output"
        name = MEMORY.name(self.first_runs) if aspect == "memory" else aspect
        blame = self.blames.get(aspect)
        return f"{name} ({blame})" if blame and blame.cause != "package" else name

    def _figure_json(self, found: Contrast, gauge: Gauge) -> dict[str, object]:
        before, after = self.measured.figures(gauge)
        figures = {"before": before, "after": after}
        return _verdict_json(found) | figures | {"ratio": found.ratio, "interval": found.interval}


@on_one_build
def compare(
    repro: Repro, options: Options, progress: Progress, before: Version, after: Version
) -> SideBySide:
    """Raises ReproError unless the script passes on both."""
    refuse_emulation(options, "compare", NO_VALUES)
    with Session(options, progress, repro.about.devices) as session:
        sides = two_runners(session, repro, {"A": before, "B": after})
        specs = sides[0].spec, sides[1].spec
        measured = measure(session, repro, specs, [TIME, MEMORY], _MOST_ROUNDS)
        _require_passes(measured)
        outputs = Outputs(session, repro, runs=dict(measured.runs))
        output = _compare_output(outputs, specs)
        found = SideBySide(
            sides, measured, output, measured.compare(TIME), measured.compare(MEMORY)
        )
        found = replace(found, blames=_blames(found, outputs))
        if found.time.verdict is Agreement.DIFFERENT:
            found = _with_operator_times(found)
        return _with_operator(found, outputs)


def _require_passes(measured: Measurement) -> None:
    for spec, runs in measured.runs.items():
        if failure := next((run for run in runs if not run.passed), None):
            step = "compare needs a script that passes on both. For a failure, use explain."
            cause = f"The script does not pass on torch {spec.torch}: {failure.headline}"
            raise ReproError(cause, next_step(failure) or step)


def _compare_output(outputs: Outputs, specs: tuple[EnvSpec, EnvSpec]) -> OutputDiff:
    def unknown(reason: str, step: str) -> OutputDiff:
        return OutputDiff(Contrast(Agreement.UNKNOWN, reason=reason, next_step=step))

    runs = list(map(outputs.first_run, specs))
    if not any(run.stdout.strip() for run in runs):
        return unknown("the script prints nothing", "Print the values that matter.")
    if any(map(is_cut_short, runs)):
        return unknown("the script prints more than is kept", "Make it print less.")
    return outputs.compare(*specs)


def _blames(found: SideBySide, outputs: Outputs) -> dict[str, Blame]:
    session, repro = outputs.session, outputs.repro
    specs = {spec.torch: spec for spec in found.measured.runs}
    runs = dict(zip(specs, found.first_runs, strict=True))

    def compare_in(aspect: str, one: EnvSpec, other: EnvSpec) -> Contrast:
        if aspect == "output":
            return outputs.compare(one, other).comparison
        gauge = TIME if aspect == "time" else MEMORY
        return measure(session, repro, (one, other), [gauge], _MOST_ROUNDS).compare(gauge)

    return {
        aspect: ChangeSwap(session, repro, specs, runs, partial(compare_in, aspect)).blame()
        for aspect, comparison in found.comparisons.items()
        if comparison.verdict is Agreement.DIFFERENT
    }


def _with_operator_times(found: SideBySide) -> SideBySide:
    profiler = Watcher(_INSIDE / "time_operators.py")
    runs = [s.run_or_raise("profiling", profiler, fresh=True) for s in found.sides]
    for release, run in zip(found.releases, runs, strict=True):
        if not (run.passed and run.watched):
            note = f"No operator was timed: under the profiler, the run on {release} failed."
            limits = {Ending.OUT_OF_MEMORY: "Raise --memory.", Ending.TIMED_OUT: "Raise --timeout."}
            return replace(found, why_no_times=join_nonempty(" ", note, limits.get(run.ending)))
    before, after = found.measured.figures(TIME)
    profiles = (run.watched[-1]["seconds"] for run in runs)
    if before and after and (times := account_for(after - before, *profiles)):
        return replace(found, operator_times=times)
    note = "The profiler did not find the change in time within any operator."
    return replace(found, why_no_times=note)


def _with_operator(found: SideBySide, outputs: Outputs) -> SideBySide:
    def is_undisturbed(side: Runner, traced: Outcome) -> bool:
        spec = list(found.measured.runs)[found.sides.index(side)]
        is_comparable = found.output.verdict is not Agreement.UNKNOWN
        return traced.passed and (not is_comparable or outputs.is_like(spec, traced))

    traces = trace(*found.sides, is_undisturbed)
    if not traces:
        reason = "the script could not be traced without changing what it does"
        return replace(found, no_operator_because=reason)
    if differing := traces.differing():
        return replace(found, operator=differing[0])
    return replace(found, no_operator_because=traces.why_none_differs)


def _verdict_json(found: Contrast) -> dict[str, object]:
    return {"verdict": found.verdict, "reason": found.reason or None}
