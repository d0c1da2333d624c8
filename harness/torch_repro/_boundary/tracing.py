"""Trace a script's operators on two releases, and find those that behave differently."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.version import Version

from torch_repro._boundary.operators import Operator, Trace, divergences, measure
from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._verdict.outcome import Outcome

_INSIDE = Path(__file__).parent / "inside"
Method = Literal["modes", "wrappers"]
Check = Callable[[Runner, Outcome], bool]

_FIRST_WITH_MODES = Version("1.13.0.dev0")
_MOST_MEASURED = 8


@dataclass(frozen=True)
class Traces:
    sides: tuple[Runner, Runner]
    method: Method
    first: Trace
    second: Trace

    @property
    def why_none_differs(self) -> str:
        reason = "none was seen to give other outputs for the same inputs"
        if not (self.first.is_whole and self.second.is_whole):
            return f"{reason}, but the run is so long that only its start was traced"
        if unread := sum(not step.inputs for step in self.second.ended):
            share = f"{unread:,} of {len(self.second.ended):,} calls"
            return f"{reason}, but the inputs of {share} could not be read"
        return reason

    def differing(self) -> list[Operator]:
        """The first few whose inputs agree and whose outputs differ.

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
            Trace.read(_run(side, self.method, samples).watched)
            for side, samples in zip(self.sides, wanted, strict=True)
        ]
        return [
            Operator(d.second.name, d.second.file, d.second.line, "differs", difference=difference)
            for d in found
            if (difference := measure(d, *again))
        ]

    def failing(self) -> Operator | None:
        """The one that fails on the second: the innermost whose inputs the first has too."""
        shared = [step for step in self.second.failing if self.first.has_call_like(step)]
        for step in shared or self.second.failing:
            return Operator(step.name, step.file, step.line, "fails", same_inputs=bool(shared))
        return None


def trace(first: Runner, second: Runner, is_undisturbed: Check) -> Traces | None:
    """By the first method that disturbs neither run. None if each does."""
    methods: list[Method] = ["wrappers"]
    if min(first.release, second.release) >= _FIRST_WITH_MODES:
        methods.insert(0, "modes")
    for method in methods:
        traces = []
        for side in (first, second):
            outcome = _run(side, method, {})
            if not outcome.watched or not is_undisturbed(side, outcome):
                break
            traces.append(Trace.read(outcome.watched))
        else:
            return Traces((first, second), method, *traces)
    return None


def _run(side: Runner, method: Method, samples: Mapping[int, int]) -> Outcome:
    folder = side.repro.path.parent
    files = [str(file.relative_to(folder)) for file in side.repro.files if file.suffix == ".py"]
    settings = {
        "method": method,
        "files": [side.repro.name, *files],
        "samples": {str(number): output for number, output in samples.items()},
    }
    purpose = "measuring the difference" if samples else "tracing operators"
    return side.run_or_raise(purpose, Watcher(_INSIDE / "trace_operators.py", settings))
