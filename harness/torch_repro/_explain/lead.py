"""Where no Python cures the bad release, find the call at which the two part, and its C++."""

from dataclasses import dataclass, field, replace

from torch_repro._boundary.boundary import Boundary
from torch_repro._boundary.operators import Operator, Parting, Traces, following_all, trace
from torch_repro._explain.native import NativeFunction, NativeRun, rank
from torch_repro._explain.stages import Stage, Stages
from torch_repro._verdict.outcome import Ending

_MOST_STOOD_IN = 4


@dataclass(frozen=True)
class Lead:
    operator: Operator | None = None
    doubt: str = ""  # why the operator may be innocent, or why there is none
    native: list[NativeFunction] = field(default_factory=list)
    is_clear: bool = False  # the evidence singles out the first of `native`
    is_in_engine: bool = False  # `native` was chosen from the autograd engine


def find_lead(boundary: Boundary, stages: Stages, has_python_suspects: bool) -> Lead:
    if stages.eager_change:
        return _within(boundary, *stages.eager_change)
    if stages.first not in (None, Stage.EAGER):
        return Lead(doubt="the bug needs the compiler")
    traces = trace(boundary.good, boundary.bad, boundary.is_undisturbed)
    if not traces:
        doubt = "the script could not be traced without changing how it ends"
        return _in_whole_run(boundary, doubt, has_backward_pass=False)
    failing = traces.failing()
    differing = [] if failing and failing.first else traces.differing()
    gross = (parting for parting in differing if parting.is_gross)
    if parting := _curing(boundary, traces, differing) or next(gross, failing):
        lead = _within(boundary, traces, parting)
        doubt = _doubt_about(parting, traces, has_python_suspects)
        return replace(lead, doubt=doubt, is_clear=False, is_in_engine=False) if doubt else lead
    doubt = f"none fails, and {traces.why_none_differs}"
    if differing:
        doubt = (
            f"none fails, and only rounding was seen to differ, first in {differing[0].operator}"
        )
    return _in_whole_run(boundary, doubt, any(c.is_backward_pass for c in traces.second.ended))


def _curing(boundary: Boundary, traces: Traces, differing: list[Parting]) -> Parting | None:
    """Find a call whose output from the good release makes the bad one pass.

    A call's output cures whenever that of one within it does, so the innermost comes first.
    """
    for parting in sorted(differing, key=lambda p: not p.is_gross)[:_MOST_STOOD_IN]:
        if (run := traces.with_first_output(parting)) and boundary.passes(run):
            return replace(parting, operator=replace(parting.operator, cures=True))
    return None


def _doubt_about(parting: Parting, traces: Traces, has_python_suspects: bool) -> str:
    good, bad = (runner.release for runner in traces.runners)
    call = parting.second
    if not parting.first:
        return f"{good} was not seen to make the same call, so the cause may lie before it"
    if parting.operator.how == "differs" and parting.can_stand_in and not parting.operator.cures:
        return f"{bad} was not seen to pass with {good}'s output for that call"
    if call.is_backward_pass:
        within = [c for c in traces.second.ended if c.within == call.number]
        nodes = [c for c in (*within, *traces.second.failing) if c.is_node]
        if traces.method == "wrappers" or not all(c.inputs for c in traces.second.ended):
            return "not every node of that backward pass could be traced"
        if not all(map(traces.first.call_like, nodes)):
            return (
                "the releases run other nodes in that backward pass, or give them other gradients"
            )
    if call.runs_python and has_python_suspects:
        return "that call runs Python that differs and is not ruled out"
    return ""


def _within(boundary: Boundary, traces: Traces, parting: Parting) -> Lead:
    good, bad = traces.runners
    if bad.package != "torch":  # both sides have the same C++ of torch's
        return Lead(parting.operator)
    ours = NativeRun(str(good.release))
    if parting.first:
        ours = NativeRun.follow(boundary, good, traces.following(parting.first))
    theirs = NativeRun.follow(boundary, bad, traces.following(parting.second))
    call = parting.second
    if parting.operator.how == "fails" and call.runs_python and not theirs.site:
        return Lead(parting.operator)  # the error is Python's
    is_in_engine = call.is_backward_pass and not theirs.site
    return Lead(parting.operator, "", *rank(ours, theirs, call), is_in_engine)


def _in_whole_run(boundary: Boundary, doubt: str, has_backward_pass: bool) -> Lead:
    """With no call to follow, look for a failure in C++, or else in the autograd engine."""
    failure = boundary.failure
    may_fail_in_native = failure.ending is not Ending.EXITED and not failure.failed_check
    if boundary.bad.package != "torch" or not (has_backward_pass or may_fail_in_native):
        return Lead(doubt=doubt)
    theirs = NativeRun.follow(boundary, boundary.bad, following_all())
    if not theirs.site and not has_backward_pass:
        return Lead(doubt=doubt)
    ours = NativeRun.follow(boundary, boundary.good, following_all())
    native, is_clear = rank(ours, theirs, None)
    if theirs.site:
        return Lead(None, doubt, native[:1], is_clear)
    return Lead(None, doubt, native, is_in_engine=bool(native))
