"""The facts about a run on an emulated GPU: what the emulator noted, and what more runs show.

The run that gives the verdict is never touched. A second one counts the script's statements, and if
an uncomputed value was read, a third reads other values. core/emulation.py draws the conclusions.
"""

import ast
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.backends.events import Event
from harness.core.outcome import Count, Emulation, Ending, Outcome
from harness.core.repro import Repro
from harness.core.verdict import Kind, kind_of

RunAgain = Callable[[str, float], Outcome]
"""Runs the same job with a variable set, for at most so many seconds."""

_OTHER_VALUES, _COUNT_STATEMENTS = "TORCH_REPRO_OTHER_VALUES", "TORCH_REPRO_COUNT_STATEMENTS"
_ADDRESS_OR_SCRATCH = re.compile(r"0x[0-9a-f]+|\S*torch-repro-\S+")
_CLOCKS = {"time", "timeit", "datetime", "torch.utils.benchmark"}


def with_emulator_notes(outcome: Outcome, events: Sequence[Event]) -> Outcome:
    for event in events:
        if event.ending == "not_emulated":
            message, step = f"{event.name} is not emulated", "The script needs a real GPU."
            skipped = Outcome(Ending.SKIPPED, message=message, next_step=step)
            kept = ("stdout", "stderr", "seconds", "day", "inputs")
            return replace(skipped, **{name: getattr(outcome, name) for name in kept})
    if any(event.ending == "uncomputed_read" for event in events):
        return replace(outcome, emulation=Emulation(has_read=True))
    return outcome


def cross_checked(outcome: Outcome, repro: Repro, run_again: RunAgain) -> Outcome:
    seen = replace(outcome.emulation or Emulation(), has_clock=_imports_clock(repro))
    seconds = 10 + 3 * outcome.seconds  # other values may make a loop endless
    has_ended = outcome.ending in (Ending.EXITED, Ending.RAISED, Ending.SIGNALLED)
    if has_ended and not repro.command and kind_of(outcome) is not Kind.MISSING_API:
        seen = _with_counts(seen, outcome, run_again(_COUNT_STATEMENTS, seconds), repro)
    needs_other_values = seen.has_read and (has_ended or outcome.tests)
    other = run_again(_OTHER_VALUES, seconds) if needs_other_values else outcome
    tests = {
        name: _beside(test, other.for_test(name), seen) for name, test in outcome.tests.items()
    }
    return replace(_beside(outcome, other, seen), tests=tests)


def _beside(outcome: Outcome, other: Outcome, seen: Emulation) -> Outcome:
    """`other` is the run that read other values."""
    seen = replace(seen, raised_in=outcome.raised_in)
    if seen.has_read:
        texts = {_ADDRESS_OR_SCRATCH.sub("", run.text) for run in (outcome, other)}
        seen = replace(
            seen,
            ends_alike=len(texts) == 1 and _ending(outcome) == _ending(other),
            other_failure=(other.name, other.statements) if other.name else None,
        )
    return replace(outcome, emulation=seen)


def _with_counts(seen: Emulation, outcome: Outcome, counted: Outcome, repro: Repro) -> Emulation:
    """Counting may change a run, and then tells nothing of the one that matters."""
    is_faithful = _ending(counted) == _ending(outcome)
    lines = [note["line"] for note in counted.watched if "line" in note] if is_faithful else []
    statement_at = {line: repro.statement_at(line) for line in set(lines)}
    started = [statement_at[line] for line in lines]
    counts = Counter(started)
    if outcome.passed:
        return replace(seen, reached=tuple(sorted(counts.items())))
    place = list(outcome.statements or started[-1:])  # a crash has no traceback
    if place and (outcome.raised_in == "raise" or outcome.name == "SystemExit"):
        place[-1] = _condition_of(place[-1], repro)
    failed_at: list[Count] = [(statement, counts[statement] or 1) for statement in place]
    return replace(seen, failed_at=tuple(failed_at))


def _condition_of(statement: int, repro: Repro) -> int:
    """The `if` or `try` that leads to a script's own `raise`, which a pass never starts."""
    found = statement
    for node in ast.walk(repro.tree):  # outermost first
        if isinstance(node, ast.If | ast.Try):
            inside = (part for part in ast.walk(node) if isinstance(part, ast.Raise | ast.Expr))
            if any(repro.statement_at(part.lineno) == statement for part in inside):
                found = repro.statement_at(node.lineno)
    return found


def _ending(outcome: Outcome) -> tuple[Ending, bool, str, tuple[int, ...]]:
    return outcome.ending, outcome.passed, outcome.name, outcome.statements


def _imports_clock(repro: Repro) -> bool:
    modules = set()
    for node in ast.walk(repro.tree):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules |= {str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)}
    return not _CLOCKS.isdisjoint(modules)
