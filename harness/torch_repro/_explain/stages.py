"""Find the first stage of torch.compile that shows a bug, by ending the compiler at each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from torch_repro._boundary.boundary import Boundary
from torch_repro._boundary.operators import Parting, Traces, trace
from torch_repro._explain.suspects import INSIDE, Leads
from torch_repro._runner.watcher import Watcher
from torch_repro._verdict.outcome import Ending, Outcome

_RUNS_TO_PASS = 3


class Stage(StrEnum):
    """The stages are in their order, and each includes those before it."""

    EAGER = "eager"
    DYNAMO = "dynamo"
    AOT_AUTOGRAD = "aot_autograd"
    INDUCTOR = "inductor"

    @property
    def label(self) -> str:
        return _LABELS[self]

    @property
    def setting(self) -> str:
        """Say how a script is run to end at this stage."""
        return f'backend="{_BACKENDS[self]}"' if _BACKENDS[self] else "torch.compile off"


class StageResult(StrEnum):
    """What the bad release does when the compiler ends at a stage."""

    PASSES = "passes"
    SHOWS_BUG = "shows_bug"
    FAILS_ON_BOTH = "fails_on_both"  # the good release does not pass there either
    BREAKS = "breaks"  # it fails in another way
    BYPASSES = "bypasses"  # it passes, but the stage did not compile, or a check was left out
    ESCAPES = "escapes"  # it fails, but a later stage may have run too


_BACKENDS = dict(zip(Stage, ("", "eager", "aot_eager", "inductor"), strict=True))
_LABELS = dict(zip(Stage, ("eager mode", "Dynamo", "AOTAutograd", "Inductor"), strict=True))
_CODE = {
    Stage.DYNAMO: ("torch/_dynamo/",),
    Stage.AOT_AUTOGRAD: ("torch/_functorch/", "torch/_subclasses/"),
    Stage.INDUCTOR: ("torch/_inductor/",),
}


@dataclass(frozen=True)
class Stages:
    results: Mapping[Stage, StageResult]  # it is empty if the script does not compile
    other_backends: tuple[str, ...] = ()  # the script gave these, and they belong to no stage
    operators: frozenset[str] = frozenset()  # these ran with torch.compile off, if that was traced
    eager_change: tuple[Traces, Parting] | None = None  # this call differs even there

    @property
    def first(self) -> Stage | None:
        """Return the stage that shows the bug, provided that the one before it passes."""
        last_two = [StageResult.PASSES, *self.results.values()][-2:]
        is_sound = last_two == [StageResult.PASSES, StageResult.SHOWS_BUG] and not self.eager_change
        return list(self.results)[-1] if is_sound else None

    @property
    def leads(self) -> Leads:
        return Leads(_CODE.get(self.first, ()), self.operators) if self.first else Leads()


def find_stages(boundary: Boundary) -> Stages:
    off = boundary.bad.run_or_raise(f"with {Stage.EAGER.setting}", _ending_at(Stage.EAGER))
    asked = set(_noted(off, "asked"))
    results: dict[Stage, StageResult] = {}
    for stage in (Stage.EAGER, Stage.DYNAMO, Stage.AOT_AUTOGRAD):
        if asked <= {_BACKENDS[earlier] for earlier in results}:
            break
        results[stage], run = _try(boundary, stage)
        asked.update(_noted(run, "asked"))
        if results[stage] is StageResult.SHOWS_BUG:
            break
    else:
        if "inductor" in asked and asked <= set(_BACKENDS.values()):
            results[Stage.INDUCTOR] = StageResult.SHOWS_BUG  # that is the script as it is
    found = Stages(results, tuple(sorted(asked - set(_BACKENDS.values()))))
    if found.first in (None, Stage.EAGER) or boundary.bug.is_ordinary_error(boundary.failure):
        return found
    # A script that compares with eager mode also passes the early stages if eager mode is wrong.
    if not (traces := _trace_eager_mode(boundary)):
        return found
    gross = ((traces, parting) for parting in traces.differing() if parting.is_gross)
    operators = frozenset(call.name for call in traces.second.ended)
    return replace(found, operators=operators, eager_change=next(gross, None))


def _try(boundary: Boundary, stage: Stage) -> tuple[StageResult, Outcome]:
    purpose, watcher = f"with {stage.setting}", _ending_at(stage)
    for run in boundary.trials(boundary.bad, purpose, watcher, _RUNS_TO_PASS):
        if not boundary.passes(run):
            break
    else:
        is_thorough = _is_thorough(boundary, stage, run)
        return StageResult.PASSES if is_thorough else StageResult.BYPASSES, run
    if boundary.bug.read(run).ending is Ending.SKIPPED:
        return StageResult.BYPASSES, run
    if not _is_the_bug(boundary, run):
        return StageResult.BREAKS, run
    if _noted(run, "escaped"):
        return StageResult.ESCAPES, run
    good_passes = all(map(boundary.passes, boundary.trials(boundary.good, purpose, watcher)))
    return StageResult.SHOWS_BUG if good_passes else StageResult.FAILS_ON_BOTH, run


def _trace_eager_mode(boundary: Boundary) -> Traces | None:
    good, bad = (r.with_env({"TORCHDYNAMO_DISABLE": "1"}) for r in (boundary.good, boundary.bad))
    return trace(good, bad, lambda _, run: boundary.passes(run))


def _is_thorough(boundary: Boundary, stage: Stage, run: Outcome) -> bool:
    """Tell whether a pass compiled its graphs, and reached every check of the good release's."""
    wanted, reached = (set(o.facts.checks if o.facts else ()) for o in (boundary.passing, run))
    return wanted <= reached and (stage is Stage.EAGER or set(_noted(run, "compiled")) == {True})


def _is_the_bug(boundary: Boundary, run: Outcome) -> bool:
    """An operator's error counts from any line, since compiled code does not keep its lines."""
    run, failure = boundary.bug.read(run), boundary.failure
    if boundary.bug.has_signature or not boundary.bug.is_ordinary_error(failure):
        return boundary.fails_as_before(run)
    return run.wording == failure.wording and run.statements[:1] == failure.statements[:1]


def _ending_at(stage: Stage) -> Watcher:
    return Watcher(INSIDE / "swap_backend.py", {"backend": _BACKENDS[stage]}, may_borrow=True)


def _noted(run: Outcome, name: str) -> list[Any]:
    return [note[name] for note in run.watched if name in note]
