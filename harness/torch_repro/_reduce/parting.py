"""Find the step at which two releases part, in a way that leads to the failure."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from torch_repro._reduce.candidates import Original
from torch_repro._reduce.recording import Recording, Step
from torch_repro._verdict.outcome import Ending, Outcome

_LATEST = 10
"""A failed check is among this many of the last tests, since its message may need a few more."""
_ROUNDING = 1e-4
_TRUTH_OF = re.compile(r"bool\(«(\d+)»\)")
_FAILED_CHECK = Outcome(Ending.RAISED, "AssertionError")


@dataclass(frozen=True)
class Parting:
    """A script ends in this step, or in a check that stands in its place."""

    step: Step
    failure: Outcome  # how the script must end on the bad release
    check: str = ""


def partings(
    original: Original, bad: Recording, good: Recording, run: Outcome
) -> Iterator[Parting]:
    """Yield the likeliest first. `run` is the bad release's outcome while it was recorded."""
    failure, pattern = original.failure, original.bug.output
    if pattern:
        warned = (step for step in bad.steps.values() if pattern.search(step.warning))
        yield from (Parting(step, failure) for step in islice(warned, 1))
        return
    raised = [bad.steps[number] for number in bad.raised]
    if (run.ending, run.name) != (failure.ending, failure.name):
        yield from (Parting(step, failure) for step in raised[:1])
        yield from _at_the_failing_line(bad, failure)
        return
    if not bad.has_failed:
        ending = failure if failure.ending is not Ending.RAISED else Outcome(Ending.SIGNALLED)
        running = [step for step in bad.steps.values() if step.is_running]
        yield from (Parting(step, ending) for step in running[-1:])
        return
    raised = [step for step in raised if not ((twin := bad.twin(step, good)) and twin.error)]
    by_torch = [step for step in raised if not step.is_library_error and not step.operands]
    yield from map(_raising, by_torch)
    if not by_torch:
        yield from _failed_checks(bad, good, may_quote=not original.has_data)
        yield from map(_raising, raised)


def _raising(step: Step) -> Parting:
    return Parting(step, Outcome(Ending.RAISED, step.error, step.message))


def _failed_checks(bad: Recording, good: Recording, may_quote: bool) -> Iterator[Parting]:
    """Find the last test that comes out otherwise, or a last call that should have raised."""
    pairs = ((step, bad.twin(step, good)) for step in reversed(bad.steps.values()))
    tests = (
        (step, twin)
        for step, twin in pairs
        if twin and step.number > bad.checked_after
        if _TRUTH_OF.fullmatch(step.code or "") or step.error != twin.error
    )
    for step, twin in islice(tests, _LATEST):
        if twin.error and not step.error:
            check = f"try:\n    {step.code}\nexcept {twin.error_class}:\n    pass\nelse:\n"
            check += f'    raise AssertionError("{twin.error} was not raised")'
            if step.code and step.kind != "enter" and twin.error != "StopIteration":
                yield Parting(step, _FAILED_CHECK, check)
                return
        elif step.shown != twin.shown or step.error != twin.error:
            step = _unwrapped(step, bad)
            if may_quote and (other := bad.twin(step, good)):
                yield from _with_the_good_value(step, other)
            if step.code and not step.error and twin.shown in ("True", "False"):
                yield Parting(step, _FAILED_CHECK, _assertion(step, twin.shown))
            return


def _unwrapped(step: Step, recording: Recording) -> Step:
    """Go from `bool(result)` to the comparison that gave that result."""
    while match := _TRUTH_OF.fullmatch(step.code or ""):
        inner = recording.steps[int(match[1])]
        if inner.shown not in ("True", "False"):
            break
        step = inner
    return step


def _assertion(step: Step, wanted: str) -> str:
    code = _TRUTH_OF.sub(r"«\1»", step.code or "")
    return f"assert {code}" if wanted == "True" else f"assert not ({code})"


def _with_the_good_value(step: Step, twin: Step) -> Iterator[Parting]:
    """Where NumPy compared, check the number that is furthest from the good release's."""
    for (number, ours), theirs in zip(step.operands.items(), twin.operands.values(), strict=False):
        gaps = [
            (abs(float(a) - float(b)), place, float(b))
            for place, (a, b) in enumerate(zip(ours, theirs, strict=False))
            if math.isfinite(float(b)) and not math.isclose(float(a), float(b), rel_tol=_ROUNDING)
        ]
        if gaps:
            gap, place, wanted = max(gaps)
            limit = min(max(abs(wanted), 1) / 100, gap / 2 if math.isfinite(gap) else math.inf)
            value = f"torch.as_tensor(«{number}»).flatten()[{place}]"
            yield Parting(step, _FAILED_CHECK, f"assert abs({value} - {wanted:.8g}) < {limit:.1g}")


def _at_the_failing_line(recording: Recording, failure: Outcome) -> Iterator[Parting]:
    """Nothing is compiled while it is recorded, so such a bug is placed by its own traceback."""
    facts = failure.tests[failure.test].facts if failure.test in failure.tests else failure.facts
    for path, line in reversed(facts.error.places if facts and facts.error else ()):
        steps = [
            step
            for step in recording.steps.values()
            if step.code and step.site and not step.within
            if step.place[1] == line and (not path or path.endswith(step.place[0]))
        ]
        if steps and steps[-1].shown in ("True", "False") and failure.failed_check:
            check = _assertion(_unwrapped(steps[-1], recording), steps[-1].shown)
            yield Parting(steps[-1], _FAILED_CHECK, check)
        elif steps:
            yield Parting(steps[-1], failure)
