"""Trace a script's operators on two releases, and find those that behave differently."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from packaging.version import Version

from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._verdict.outcome import Outcome

# For each type, this is the gap between 1 and the next larger number.
_EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
_EPSILON |= {"complex64": _EPSILON["float32"], "complex128": _EPSILON["float64"]}
_INSIDE = Path(__file__).parent / "inside"
Method = Literal["modes", "wrappers"]
_FIRST_WITH_MODES = Version("1.13.0.dev0")
_MOST_MEASURED = 8


class Output(NamedTuple):
    kind: str  # such as "float32[4, 3]"
    hash: str


class Sample(msgspec.Struct, frozen=True):
    values: bytes  # doubles, evenly spread over a tensor
    is_whole: bool


class Call(msgspec.Struct, frozen=True):
    """One call of an operator, as inside/trace_operators.py notes it."""

    number: int
    name: str
    file: str
    line: int
    within: int | None = None  # the number of the call from Python that ran it
    inputs: str = ""  # a hash, unless they could not be read
    drew_from: str = ""  # the state of the random numbers, if it drew any
    outputs: tuple[Output, ...] = ()
    sample: Sample | None = None


@dataclass(frozen=True)
class Trace:
    ended: list[Call]  # in the order of their ends, so an operator precedes the call that ran it
    failing: list[Call]  # the calls under way when the script failed, innermost first
    is_whole: bool  # False if the run reached the tracer's limit

    @classmethod
    def read(cls, notes: Iterable[Mapping[str, Any]]) -> "Trace":
        under_way: dict[int, dict[str, Any]] = {}
        ended, raised, is_whole = [], [], True
        for note in notes:
            match note:
                case {"started": call}:
                    under_way[call["number"]] = call | {"within": next(iter(under_way), None)}
                case {"ended": end}:
                    ended.append(under_way.pop(end["number"]) | end)
                case {"abandoned": number}:
                    del under_way[number]
                case {"raised": calls}:
                    raised = calls
                case {"is_full": True}:
                    is_whole = False
        return cls(_calls(ended), _calls(raised or list(under_way.values())[::-1]), is_whole)

    @cached_property
    def by_number(self) -> dict[int | None, Call]:
        return {call.number: call for call in self.ended}

    def has_call_like(self, other: Call) -> bool:
        return bool(other.inputs) and any(call.inputs == other.inputs for call in self.ended)


@dataclass(frozen=True)
class Divergence:
    """One call on two releases, with the same inputs and other outputs."""

    first: Call
    second: Call

    @property
    def output(self) -> int:
        """The index of the first output that differs."""
        pairs = zip(self.first.outputs, self.second.outputs, strict=True)
        return next(place for place, (one, other) in enumerate(pairs) if one != other)


@dataclass(frozen=True)
class Difference:
    """How far apart two outputs are. Only their kinds are compared, if those differ."""

    kinds: tuple[str, str]
    compared: int = 0
    is_sample: bool = False
    unequal: int = 0
    not_finite: int = 0  # of the unequal values, those that are NaN or infinite on a side
    largest: float = 0.0  # among the rest
    scale: float = 0.0  # the largest magnitude among the values

    @property
    def is_rounding(self) -> bool:
        """True if the two outputs agree in the first half of their digits."""
        if self.kinds[0] != self.kinds[1] or self.not_finite:
            return False
        epsilon = _EPSILON.get(self.kinds[0].partition("[")[0], 0)
        return self.largest <= math.sqrt(epsilon) * self.scale

    def describe(self, first: object, second: object) -> str:
        """Describe the difference in a sentence that names the two releases."""
        one, other = self.kinds
        if one != other:
            return f"Its output is {one} on {first}, and {other} on {second}."
        output = f"Its output, {one.partition(' that ')[0]},"
        if not self.unequal:
            return f"{output} differs only outside a sample of {self.compared:,} values."
        values = "sampled values" if self.is_sample else "values"
        text = f"{output} differs in {self.unequal:,} of {self.compared:,} {values}"
        if self.not_finite:
            return f"{text}; {self.not_finite:,} of those are NaN or infinite on one release."
        return f"{text}, by up to {self.largest:.3g}; the values reach {self.scale:.3g}."


@dataclass(frozen=True)
class Operator:
    """An operator that behaves differently on two releases, and the script's call of it."""

    name: str
    file: str
    line: int
    how: Literal["differs", "fails"]
    same_inputs: bool = True  # if not, the other release never makes this call
    difference: Difference | None = None

    def __str__(self) -> str:
        return f"{self.name}, at line {self.line} of {self.file}"


def divergences(first: Trace, second: Trace) -> list[Divergence]:
    """Pair the calls by their inputs, and list the pairs that differ, in the second's order."""

    def is_contained(twin: Call, call: Call) -> bool:
        """A difference in scratch space is harmless if the enclosing call's outputs agree."""
        one, other = first.by_number.get(twin.within), second.by_number.get(call.within)
        return bool(one and other and one.outputs and one.outputs == other.outputs)

    earlier = dict(_by_inputs(first))
    return [
        Divergence(twin, call)
        for key, call in _by_inputs(second)
        if (twin := earlier.get(key))
        and len(twin.outputs) == len(call.outputs)
        and twin.outputs != call.outputs
        and not is_contained(twin, call)
    ]


def measure(divergence: Divergence, first: Trace, second: Trace) -> Difference | None:
    """Compare the sampled values. Return None if they agree, or a release did not repeat itself."""
    one, other = _repeated(divergence.first, first), _repeated(divergence.second, second)
    if not (one and one.sample and other and other.sample):
        return None
    kinds = one.outputs[divergence.output].kind, other.outputs[divergence.output].kind
    if kinds[0] != kinds[1]:
        return Difference(kinds)
    pairs = list(zip(array("d", one.sample.values), array("d", other.sample.values), strict=True))
    unequal = [(a, b) for a, b in pairs if a != b and not (math.isnan(a) and math.isnan(b))]
    if not unequal and one.sample.is_whole:  # in the sign of a zero, or the bits of a NaN
        return None
    gaps = [gap for a, b in unequal if math.isfinite(gap := abs(a - b))]
    return Difference(
        kinds,
        compared=len(pairs),
        is_sample=not one.sample.is_whole,
        unequal=len(unequal),
        not_finite=len(unequal) - len(gaps),
        largest=max(gaps, default=0.0),
        scale=max((abs(v) for pair in pairs for v in pair if math.isfinite(v)), default=0.0),
    )


def _calls(notes: list[dict[str, Any]]) -> list[Call]:
    return msgspec.convert(notes, list[Call])


def _by_inputs(trace: Trace) -> Iterator[tuple[tuple[str, str, int], Call]]:
    """Number the calls with equal inputs, since autocast or no_grad may change between them."""
    turns: Counter[tuple[str, str]] = Counter()
    for call in trace.ended:
        if call.inputs:
            key = call.inputs, call.drew_from
            turns[key] += 1
            yield (*key, turns[key]), call


def _repeated(call: Call, again: Trace) -> Call | None:
    twin = again.by_number.get(call.number)
    return twin if twin and (twin.inputs, twin.outputs) == (call.inputs, call.outputs) else None


@dataclass(frozen=True)
class Traces:
    runners: tuple[Runner, Runner]
    method: Method
    first: Trace
    second: Trace

    @property
    def why_none_differs(self) -> str:
        reason = "none was seen to give other outputs for the same inputs"
        if not (self.first.is_whole and self.second.is_whole):
            return f"{reason}, but the run is so long that only its start was traced"
        if unread := sum(not call.inputs for call in self.second.ended):
            share = f"{unread:,} of {len(self.second.ended):,} calls"
            return f"{reason}, but the inputs of {share} could not be read"
        return reason

    def differing(self) -> list[Operator]:
        """Return the first few operators whose inputs agree and whose outputs differ.

        A second trace fetches their values, and shows that each release repeats its own.
        """
        found = divergences(self.first, self.second)[:_MOST_MEASURED]
        if not found:
            return []
        wanted = (
            {d.first.number: d.output for d in found},
            {d.second.number: d.output for d in found},
        )
        again = [
            Trace.read(_run(runner, self.method, samples).watched)
            for runner, samples in zip(self.runners, wanted, strict=True)
        ]
        return [
            Operator(d.second.name, d.second.file, d.second.line, "differs", difference=difference)
            for d in found
            if (difference := measure(d, *again))
        ]

    def failing(self) -> Operator | None:
        """Return the innermost failing operator, preferring one that the first release calls."""
        shared = [call for call in self.second.failing if self.first.has_call_like(call)]
        for call in shared or self.second.failing:
            return Operator(call.name, call.file, call.line, "fails", same_inputs=bool(shared))
        return None


def trace(
    first: Runner, second: Runner, is_undisturbed: Callable[[Runner, Outcome], bool]
) -> Traces | None:
    """Trace by the first method that changes neither run's result, or else return None."""
    methods: list[Method] = ["wrappers"]
    if min(first.release, second.release) >= _FIRST_WITH_MODES:
        methods.insert(0, "modes")
    for method in methods:
        traces = []
        for runner in (first, second):
            outcome = _run(runner, method, {})
            if not outcome.watched or not is_undisturbed(runner, outcome):
                break
            traces.append(Trace.read(outcome.watched))
        else:
            return Traces((first, second), method, *traces)
    return None


def _run(runner: Runner, method: Method, samples: Mapping[int, int]) -> Outcome:
    folder = runner.repro.path.parent
    files = [str(file.relative_to(folder)) for file in runner.repro.files if file.suffix == ".py"]
    settings = {
        "method": method,
        "files": [runner.repro.name, *files],
        "samples": {str(number): output for number, output in samples.items()},
    }
    purpose = "measuring the difference" if samples else "tracing operators"
    return runner.run_or_raise(purpose, Watcher(_INSIDE / "trace_operators.py", settings))
