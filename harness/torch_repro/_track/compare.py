"""`compare`: set a script's output, time, memory and operators on two releases side by side."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords, check
from torch_repro._boundary.blame import Blame
from torch_repro._boundary.boundary import two_runners
from torch_repro._boundary.operators import trace
from torch_repro._common.errors import ReproError, explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.text import join_nonempty
from torch_repro._common.versions import parse_version
from torch_repro._install.builds import on_one_build
from torch_repro._install.spec import EnvSpec
from torch_repro._intake.opening import open_repro
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.watcher import Watcher
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._track.compare_answer import MEMORY, TIME, Comparison, OperatorTime, SideBySide
from torch_repro._track.measure import Gauge, Measurement, measure
from torch_repro._track.outputs import OutputDiff, Outputs
from torch_repro._track.search import find_blame
from torch_repro._verdict.emulation import NO_VALUES, refuse_emulation
from torch_repro._verdict.noise import Agreement
from torch_repro._verdict.outcome import Ending, Outcome, is_cut_short
from torch_repro._verdict.summary import next_step

_PROFILER = Watcher(Path(__file__).parent / "inside/time_operators.py")
_MOST_ROUNDS = 10
_PREFIX = "aten::"  # the profiler of torch before 1.7 leaves it out
_SMALLEST_SHARE = 0.1
_MOST_OPERATORS = 5


def compare(path: AnyPath, before: str, after: str, **options: Unpack[Keywords]) -> Comparison:
    """Compare the output, time and memory of a script that passes on two releases."""
    releases = parse_version(before, "before"), parse_version(after, "after")
    checked, progress = check([path], options), Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        return run_both(intake.repro, checked, progress, *releases).answer(intake.input)


@on_one_build
def run_both(
    repro: Repro, options: Options, progress: Progress, before: Version, after: Version
) -> SideBySide:
    """Raise ReproError unless the script passes on both releases."""
    refuse_emulation(options, "compare", NO_VALUES)
    with Session(options, progress, repro.about.devices) as session:
        runners = two_runners(session, repro, {"A": before, "B": after})
        measured = measure(runners, [TIME, MEMORY], _MOST_ROUNDS)
        _require_passes(measured)
        outputs = Outputs(session, repro, runs=dict(measured.runs))
        output = _compare_output(outputs, *measured.runs)
        time, memory = measured.compare(TIME), measured.compare(MEMORY)
        found = SideBySide(runners, measured, output, time, memory)
        found = replace(found, blames=_blames(found, outputs))
        if time.verdict is Agreement.DIFFERENT:
            found = _with_operator_times(found)
        return _with_operator(found, outputs)


def _require_passes(measured: Measurement) -> None:
    for spec, runs in measured.runs.items():
        if failure := next((run for run in runs if not run.passed), None):
            step = "compare needs a script that passes on both. For a failure, use explain."
            cause = f"The script does not pass on torch {spec.torch}: {failure.headline}"
            raise ReproError(cause, next_step(failure) or step)


def _compare_output(outputs: Outputs, *specs: EnvSpec) -> OutputDiff:
    runs = list(map(outputs.first_run, specs))
    if not any(run.stdout.strip() for run in runs):
        cause, step = "the script prints nothing", "Print the values that matter."
    elif any(is_cut_short(run.stdout) for run in runs):
        cause, step = "the script prints more than is kept", "Make it print less."
    else:
        return outputs.compare(*specs)
    return OutputDiff(Agreement.UNKNOWN, cause=cause, next_step=step)


def _blames(found: SideBySide, outputs: Outputs) -> dict[str, Blame]:
    tracked: dict[str, Outputs | Gauge] = {"output": outputs, "time": TIME, "memory": MEMORY}
    return {
        aspect: find_blame(tracked[aspect], found.runners, found.first_runs, _MOST_ROUNDS)
        for aspect, contrast in found.contrasts.items()
        if contrast.verdict is Agreement.DIFFERENT
    }


def _with_operator(found: SideBySide, outputs: Outputs) -> SideBySide:
    def is_undisturbed(runner: Runner, traced: Outcome) -> bool:
        is_comparable = found.output.verdict is not Agreement.UNKNOWN
        return traced.passed and (not is_comparable or outputs.is_like(runner.spec, traced))

    traces = trace(*found.runners, is_undisturbed)
    if not traces:
        reason = "the script could not be traced without changing what it does"
        return replace(found, no_operator_because=reason)
    if differing := traces.differing():
        return replace(found, operator=differing[0].operator)
    return replace(found, no_operator_because=traces.why_none_differs)


def _with_operator_times(found: SideBySide) -> SideBySide:
    runs = [runner.run_or_raise("profiling", _PROFILER, fresh=True) for runner in found.runners]
    for release, run in zip(found.releases, runs, strict=True):
        if not (run.passed and run.watched):
            note = f"No operator was timed: under the profiler, the run on {release} failed."
            limits = {Ending.OUT_OF_MEMORY: "Raise --memory.", Ending.TIMED_OUT: "Raise --timeout."}
            return replace(found, why_no_times=join_nonempty(" ", note, limits.get(run.ending)))
    before, after = found.measured.figures(TIME)
    profiles = (max((n["seconds"] for n in run.watched), key=_total) for run in runs)
    if before and after and (times := account_for(after - before, *profiles)):
        return replace(found, operator_times=times)
    note = "The profiler did not find the change in time within any operator."
    return replace(found, why_no_times=note)


def _total(profile: Mapping[str, float]) -> float:
    return sum(profile.values())


def account_for(
    change: float, before: Mapping[str, float], after: Mapping[str, float]
) -> list[OperatorTime]:
    """List the operators whose time changed most, if the profiles show half of the `change`."""
    if (sum(after.values()) - sum(before.values())) / change < 0.5:
        return []
    prefixed = {name for name in (*before, *after) if name.startswith(_PREFIX)}
    old, new = (_by_name(profile, prefixed) for profile in (before, after))
    times = [OperatorTime(name, old.get(name, 0), new.get(name, 0)) for name in {**old, **new}]
    times.sort(key=lambda time: abs(time.change), reverse=True)
    return [
        time for time in times[:_MOST_OPERATORS] if abs(time.change / change) >= _SMALLEST_SHARE
    ]


def _by_name(profile: Mapping[str, float], prefixed: set[str]) -> dict[str, float]:
    return {
        (_PREFIX + name if _PREFIX + name in prefixed else name).replace("::", "."): seconds
        for name, seconds in profile.items()
    }
