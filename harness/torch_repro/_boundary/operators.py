"""Two traces of one script, and the operator at which they part."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

# The gap between 1 and the next number.
_EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
_EPSILON |= {"complex64": _EPSILON["float32"], "complex128": _EPSILON["float64"]}


class Output(NamedTuple):
    kind: str  # such as "float32[4, 3]"
    hash: str


class Sample(msgspec.Struct, frozen=True):
    values: bytes  # doubles, evenly spread over a tensor
    is_whole: bool


class Step(msgspec.Struct, frozen=True):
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
    ended: list[Step]  # in the order of their ends, so an operator precedes the call that ran it
    failing: list[Step]  # those under way when the script raised, crashed or hung; innermost first
    is_whole: bool  # or else it reached the tracer's limit

    @classmethod
    def read(cls, notes: Iterable[Mapping[str, Any]]) -> "Trace":
        under_way: dict[int, dict[str, Any]] = {}
        ended, raised, is_whole = [], [], True
        for note in notes:
            match note:
                case {"started": step}:
                    under_way[step["number"]] = step | {"within": next(iter(under_way), None)}
                case {"ended": end}:
                    ended.append(under_way.pop(end["number"]) | end)
                case {"abandoned": number}:
                    del under_way[number]
                case {"raised": steps}:
                    raised = steps
                case {"is_full": True}:
                    is_whole = False
        return cls(_steps(ended), _steps(raised or list(under_way.values())[::-1]), is_whole)

    @cached_property
    def by_number(self) -> dict[int | None, Step]:
        return {step.number: step for step in self.ended}

    def has_call_like(self, other: Step) -> bool:
        return bool(other.inputs) and any(step.inputs == other.inputs for step in self.ended)


@dataclass(frozen=True)
class Divergence:
    """One call on two releases, with the same inputs and other outputs."""

    first: Step
    second: Step

    @property
    def output(self) -> int:
        """The first of the outputs that differ."""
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
        """Whether the two share the first half of their digits."""
        if self.kinds[0] != self.kinds[1] or self.not_finite:
            return False
        epsilon = _EPSILON.get(self.kinds[0].partition("[")[0], 0)
        return self.largest <= math.sqrt(epsilon) * self.scale

    def describe(self, first: object, second: object) -> str:
        """A sentence, given the two releases."""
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

    def as_json(self) -> dict[str, object]:
        fields: dict[str, object] = msgspec.to_builtins(self)
        return fields


def divergences(first: Trace, second: Trace) -> list[Divergence]:
    """In the second's order. Calls are paired by their inputs, whatever lies between them."""

    def is_contained(twin: Step, step: Step) -> bool:
        """Scratch space and the like may differ, while the call around them gives the same."""
        one, other = first.by_number.get(twin.within), second.by_number.get(step.within)
        return bool(one and other and one.outputs and one.outputs == other.outputs)

    earlier = dict(_by_inputs(first))
    return [
        Divergence(twin, step)
        for key, step in _by_inputs(second)
        if (twin := earlier.get(key))
        and len(twin.outputs) == len(step.outputs)
        and twin.outputs != step.outputs
        and not is_contained(twin, step)
    ]


def measure(divergence: Divergence, first: Trace, second: Trace) -> Difference | None:
    """From traces with samples. None if a release did not repeat itself, or nothing differs."""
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


def _steps(notes: list[dict[str, Any]]) -> list[Step]:
    return msgspec.convert(notes, list[Step])


def _by_inputs(trace: Trace) -> Iterator[tuple[tuple[str, str, int], Step]]:
    """A repeated call is told apart by its turn, since autocast or no_grad may have changed."""
    turns: Counter[tuple[str, str]] = Counter()
    for step in trace.ended:
        if step.inputs:
            key = step.inputs, step.drew_from
            turns[key] += 1
            yield (*key, turns[key]), step


def _repeated(step: Step, again: Trace) -> Step | None:
    twin = again.by_number.get(step.number)
    return twin if twin and (twin.inputs, twin.outputs) == (step.inputs, step.outputs) else None
