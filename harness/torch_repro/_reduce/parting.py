"""Find the step at which two releases part, in a way that leads to the failure."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from torch_repro._reduce.candidates import Original
from torch_repro._reduce.recording import Recording, Step
from torch_repro._runner.places import OwnFiles
from torch_repro._script.repro import Repro
from torch_repro._verdict.guards import code_of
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
    tolerates: str = ""  # the good release raises this exception here, and that is no bug
    guesses: tuple[Step, ...] = ()  # these are only thought to lead to the failure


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
    if not _ends_alike(run, failure, original.repro):
        yield from (Parting(step, failure) for step in raised[:1])
        yield from _at_the_failing_line(bad, failure)
        return
    if not bad.has_failed:
        ending = failure if failure.ending is not Ending.RAISED else Outcome(Ending.SIGNALLED)
        running = [step for step in bad.steps.values() if step.is_running]
        yield from (_tolerant(step, ending, bad.twin(step, good)) for step in running[-1:])
        return
    raising = [
        _tolerant(step, Outcome(Ending.RAISED, step.error, step.message), twin)
        for step in raised
        if not (twin := bad.twin(step, good)) or twin.error != step.error
    ]
    by_torch = [p for p in raising if not p.step.is_library_error and not p.step.operands]
    yield from by_torch
    if not by_torch:
        yield from _failed_checks(bad, good, may_quote=not original.has_data)
        yield from raising


def _tolerant(step: Step, failure: Outcome, twin: Step | None) -> Parting:
    return Parting(step, failure, tolerates=twin.error_class if twin else "")


def _ends_alike(run: Outcome, failure: Outcome, repro: Repro) -> bool:
    """A recorded run may get past the bug, and then fail for another reason."""
    is_same_kind = (run.ending, run.name) == (failure.ending, failure.name)
    return is_same_kind and _statements(failure, repro) <= _statements(run, repro)


def _statements(outcome: Outcome, repro: Repro) -> set[tuple[str, int]]:
    """Give the statements in a traceback, since recording changes which of their lines it names."""
    if not repro.command:
        return {("", line) for line in outcome.statements}
    folder = repro.path / "source"
    return {
        (file, statement.lineno)
        for file, line in OwnFiles(repro, folder).stack(outcome.places)
        for statement in code_of((folder / file).read_bytes()).blocks_at(line)[-1:]
    }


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
                yield Parting(step, _FAILED_CHECK, check, guesses=(step,))
                return
        elif step.shown != twin.shown or step.error != twin.error:
            guesses, step = tuple(_traced_to(step, bad, good)), _unwrapped(step, bad)
            if may_quote and (other := bad.twin(step, good)):
                yield from _with_the_good_value(step, other)
            if step.code and not step.error and twin.shown in ("True", "False"):
                yield Parting(step, _FAILED_CHECK, _assertion(step, twin.shown), guesses=guesses)
            return


def _traced_to(check: Step, bad: Recording, good: Recording) -> Iterator[Step]:
    """Yield the steps on other lines whose constants differ, and seem to be what a check tests."""
    for step in (bad.steps[number] for number in check.uses):
        if step.shown is None:
            continue
        if step.place == check.place:
            yield from _traced_to(step, bad, good)
        elif not (twin := bad.twin(step, good)) or twin.shown != step.shown:
            yield step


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
    """Where NumPy compared, check the number that is furthest from the good release's.

    If several operands have changed, one alone may show a difference that is not the bug.
    """
    operands = zip(step.operands.items(), twin.operands.values(), strict=False)
    changed = {n: gaps for (n, ours), theirs in operands if (gaps := _gaps(ours, theirs))}
    if len(changed) == 1:
        number, gaps = changed.popitem()
        gap, place, wanted = max(gaps)
        limit = min(max(abs(wanted), 1) / 100, gap / 2 if math.isfinite(gap) else math.inf)
        value = f"torch.as_tensor(«{number}»).flatten()[{place}]"
        yield Parting(step, _FAILED_CHECK, f"assert abs({value} - {wanted:.8g}) < {limit:.1g}")


def _gaps(ours: list[str], theirs: list[str]) -> list[tuple[float, int, float]]:
    pairs = zip(map(float, ours), map(float, theirs), strict=False)
    return [
        (abs(got - wanted), place, wanted)
        for place, (got, wanted) in enumerate(pairs)
        if math.isfinite(wanted) and not math.isclose(got, wanted, rel_tol=_ROUNDING)
    ]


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
