"""The calls of operators in a run, and how those of two runs differ."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

# For each type, this is the gap between 1 and the next larger number.
_EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}
_EPSILON |= {"complex64": _EPSILON["float32"], "complex128": _EPSILON["float64"]}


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

    @property
    def key(self) -> str:
        """The tracer knows the call again by this, in whichever process it is made."""
        return f"{self.number} {self.inputs}"

    @property
    def is_node(self) -> bool:
        """Tell whether it is a node of a backward pass, such as autograd.MulBackward0."""
        return self.name.startswith("autograd.")

    @property
    def runs_python(self) -> bool:
        """Tell whether it is a function of torch's, as opposed to an operator or a node."""
        return self.name.startswith("torch.")

    @property
    def is_backward_pass(self) -> bool:
        return self.name in (
            "torch.Tensor.backward",
            "torch.autograd.backward",
            "torch.autograd.grad",
        )


@dataclass(frozen=True)
class Trace:
    ended: list[Call]  # in the order of their ends, so an operator precedes the call that ran it
    failing: list[Call]  # the calls under way when the script failed, innermost first
    is_whole: bool  # False if the run reached the tracer's limit

    @classmethod
    def read(cls, notes: Iterable[Mapping[str, Any]]) -> "Trace":
        """Read one process's notes. A fork may end steps that its parent started."""
        under_way: dict[int, dict[str, Any]] = {}
        ended, raised, is_whole = [], [], True
        for note in notes:
            match note:
                case {"started": call}:
                    under_way[call["number"]] = call | {"within": next(iter(under_way), None)}
                case {"ended": end} if end["number"] in under_way:
                    ended.append(under_way.pop(end["number"]) | end)
                case {"abandoned": number}:
                    under_way.pop(number, None)
                case {"raised": calls}:
                    raised = calls
                case {"is_full": True}:
                    is_whole = False
        return cls(_calls(ended), _calls(raised or list(under_way.values())[::-1]), is_whole)

    @cached_property
    def by_number(self) -> dict[int | None, Call]:
        return {call.number: call for call in self.ended}

    def call_like(self, other: Call) -> Call | None:
        """Return the call with the same inputs that is nearest to the other's place in its run."""
        alike = (call for call in self.ended if other.inputs and call.inputs == other.inputs)
        return min(alike, key=lambda call: abs(call.number - other.number), default=None)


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
