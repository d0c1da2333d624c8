"""Trace a script's operators on two releases, and find those that behave differently."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.version import Version

from torch_repro._boundary.calls import Call, Difference, Divergence, Trace, divergences, measure
from torch_repro._runner.processes import counterparts
from torch_repro._runner.runner import Runner
from torch_repro._runner.watcher import Watcher
from torch_repro._verdict.outcome import Outcome

Method = Literal["modes", "wrappers"]
_INSIDE = Path(__file__).parent / "inside"
_FIRST_WITH_MODES = Version("1.13.0.dev0")
_MOST_MEASURED = 8


@dataclass(frozen=True)
class Operator:
    """An operator that behaves differently on two releases, and the script's call of it."""

    name: str
    file: str
    line: int
    how: Literal["differs", "fails"]
    same_inputs: bool = True  # if not, the other release never makes this call
    difference: Difference | None = None
    rank: int | None = None  # of the process that made the call, if there are ranks
    cures: bool = False  # the bad release passes if this one call gives the good one's output

    def __str__(self) -> str:
        rank = "" if self.rank is None else f" on rank {self.rank}"
        return f"{self.name}, at line {self.line} of {self.file}{rank}"


@dataclass(frozen=True)
class Parting:
    """The calls at which two runs part."""

    operator: Operator
    first: Call | None  # None if the first release does not make the call
    second: Call
    output: int = 0  # the index of the output that differs

    @property
    def is_gross(self) -> bool:
        return bool(self.operator.difference and not self.operator.difference.is_rounding)

    @property
    def can_stand_in(self) -> bool:
        """Tell whether the first call's whole output is known, and fits in the second's place."""
        sample, difference = self.first and self.first.sample, self.operator.difference
        return bool(sample and sample.is_whole and difference and len(set(difference.kinds)) == 1)


@dataclass(frozen=True)
class Traces:
    """The traces of one process on two releases."""

    runners: tuple[Runner, Runner]
    method: Method
    first: Trace
    second: Trace
    rank: int | None
    is_only_process: bool

    @property
    def why_none_differs(self) -> str:
        reason = "none was seen to give other outputs for the same inputs"
        if not (self.first.is_whole and self.second.is_whole):
            return f"{reason}, but the run is so long that only its start was traced"
        if unread := sum(not call.inputs for call in self.second.ended):
            share = f"{unread:,} of {len(self.second.ended):,} calls"
            return f"{reason}, but the inputs of {share} could not be read"
        return reason

    def differing(self) -> list[Parting]:
        """Return the first few calls whose inputs agree and whose outputs differ.

        A second trace fetches their values, and shows that each release repeats its own.
        """
        found = divergences(self.first, self.second)[:_MOST_MEASURED]
        if not found:
            return []
        wanted = {d.first.key: d.output for d in found}, {d.second.key: d.output for d in found}
        outcomes = (
            self._again(runner, "measuring the difference", samples=samples)
            for runner, samples in zip(self.runners, wanted, strict=True)
        )
        pairs = [(a, b) for a, b, _ in _traces_by_process(*outcomes)]
        return [parting for d in found if (parting := self._measured(d, pairs))]

    def failing(self) -> Parting | None:
        """Return the innermost failing call, preferring one that the first release makes too."""
        shared = [call for call in self.second.failing if self.first.call_like(call)]
        for call in shared or self.second.failing:
            place = call.name, call.file, call.line
            operator = Operator(*place, "fails", same_inputs=bool(shared), rank=self.rank)
            return Parting(operator, self.first.call_like(call), call)
        return None

    def with_first_output(self, parting: Parting) -> Outcome | None:
        """Run the second release with the first one's output for a call, if that can stand in."""
        sample = parting.first and parting.first.sample
        if not (sample and parting.can_stand_in):
            return None
        stand_in = parting.output, base64.b64encode(sample.values).decode()
        purpose = f"with {self.runners[0].release}'s output for {parting.second.name}"
        return self._again(self.runners[1], purpose, stand_ins={parting.second.key: stand_in})

    def following(self, call: Call) -> Watcher:
        """Return the watcher that notes the C++ functions of one call."""
        return _tracer(self.method, follow=call.key)

    def _again(self, runner: Runner, purpose: str, **settings: object) -> Outcome:
        watcher = _tracer(self.method, may_stop=self.is_only_process, **settings)
        return runner.run_or_raise(purpose, watcher)

    def _measured(self, found: Divergence, again: list[tuple[Trace, Trace]]) -> Parting | None:
        for first, second in again:
            if difference := measure(found, first, second):
                call = found.second
                place = call.name, call.file, call.line
                operator = Operator(*place, "differs", difference=difference, rank=self.rank)
                return Parting(operator, first.by_number[found.first.number], call, found.output)
        return None


def trace(
    first: Runner, second: Runner, is_undisturbed: Callable[[Runner, Outcome], bool]
) -> Traces | None:
    """Trace by the first method that changes neither run's result, or else return None."""
    methods: list[Method] = ["wrappers"]
    if min(first.spec.torch, second.spec.torch) >= _FIRST_WITH_MODES:
        methods.insert(0, "modes")
    for method in methods:
        outcomes = []
        for runner in (first, second):
            outcome = runner.run_or_raise("tracing operators", _tracer(method))
            if not outcome.watched or not is_undisturbed(runner, outcome):
                break
            outcomes.append(outcome)
        else:
            if pairs := list(_traces_by_process(*outcomes)):
                return Traces((first, second), method, *_likeliest(pairs), len(pairs) == 1)
    return None


def following_all() -> Watcher:
    """Return the watcher that notes the C++ functions of a whole run."""
    return Watcher(_INSIDE / "trace_native.py", in_children=True)


def _traces_by_process(
    first: Outcome, second: Outcome
) -> Iterator[tuple[Trace, Trace, int | None]]:
    """A rank that crashed comes first. It raised nothing, so another may seem to have failed."""
    pairs = counterparts(first, second)
    if second.rank is not None:
        pairs.sort(key=lambda pair: pair[1].rank != second.rank)
    for one, other in pairs:
        yield Trace.read(one.notes), Trace.read(other.notes), other.rank


def _likeliest(pairs: list[tuple[Trace, Trace, int | None]]) -> tuple[Trace, Trace, int | None]:
    """Only the first process's failure counts, since the others may fail in waiting for it."""
    if pairs[0][1].failing:
        return pairs[0]
    for first, second, rank in pairs:
        if divergences(first, second):
            return first, Trace(second.ended, [], second.is_whole), rank
    return pairs[0]


def _tracer(method: Method, **given: object) -> Watcher:
    usual = {"samples": {}, "stand_ins": {}, "follow": "", "may_stop": False}
    settings = {"method": method, **usual, **given}
    return Watcher(_INSIDE / "trace_operators.py", settings, in_children=True)
