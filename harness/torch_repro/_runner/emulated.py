"""The facts about a run on an emulated GPU: what the emulator noted, and what more runs show.

The run that gives the verdict is never touched. A second one counts the script's statements, and if
an uncomputed value was read, two more read other values. _verdict/emulation.py judges the facts.
"""

import ast
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from torch_repro._common.files import fingerprint
from torch_repro._runner.events import Event
from torch_repro._script.header import split_header
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Count, Emulation, Ending, Inconclusive, Outcome
from torch_repro._verdict.verdict import Evidence, evidence_of

RunAgain = Callable[[Mapping[str, str], float], Outcome]
"""It runs the same job with some variables set, for at most so many seconds."""

_COUNTING = {"TORCH_REPRO_COUNT_STATEMENTS": "1"}
_OTHER_VALUES = ({"TORCH_REPRO_VALUES": "zero"}, {"TORCH_REPRO_VALUES": "large"})
_ADDRESS_OR_SCRATCH = re.compile(r"0x[0-9a-f]+|\S*torch-repro-\S+")


def with_emulator_notes(outcome: Outcome, events: Sequence[Event]) -> Outcome:
    notes = {event.ending: event.name for event in reversed(events)}
    if "not_emulated" in notes:
        return _needing_a_gpu(outcome, f"{notes['not_emulated']} is not emulated")
    if "exiting" in notes and outcome.ending is Ending.SIGNALLED:
        # Kernels that take no time let Python exit while autograd's thread is still at work.
        message = "the script ended, but its process crashed on the way out"
        return replace(_needing_a_gpu(outcome, message), inconclusive=Inconclusive.FAILED_TO_EXIT)
    seen = Emulation(
        has_read="uncomputed_read" in notes,
        has_polled="polled" in notes,
        has_refused_launch="refused_launch" in notes,
    )
    return outcome if seen == Emulation() else replace(outcome, emulation=seen)


def _needing_a_gpu(outcome: Outcome, message: str) -> Outcome:
    skipped = Outcome(Ending.SKIPPED, message=message, next_step="The script needs a real GPU.")
    kept = ("stdout", "stderr", "seconds", "day", "inputs")
    return replace(skipped, **{name: getattr(outcome, name) for name in kept})


def cross_checked(outcome: Outcome, repro: Repro, run_again: RunAgain) -> Outcome:
    seen = outcome.emulation or Emulation()
    seconds = 10 + 3 * outcome.seconds  # other values may make a loop endless
    has_ended = outcome.ending in (Ending.EXITED, Ending.RAISED, Ending.SIGNALLED)
    is_in_script = not (repro.command or outcome.is_in_module)
    if has_ended and is_in_script and evidence_of(outcome) is not Evidence.MISSING_API:
        seen = _with_counts(seen, outcome, run_again(_COUNTING, seconds), repro)
    others = []
    if seen.has_read and (has_ended or outcome.tests):
        others = [run_again(values, seconds) for values in _OTHER_VALUES]
    tests = {
        name: _beside(test, [other.tests.get(name, other) for other in others], seen)
        for name, test in outcome.tests.items()
    }
    return replace(_beside(outcome, others, seen), tests=tests)


def _beside(outcome: Outcome, others: Sequence[Outcome], seen: Emulation) -> Outcome:
    """Note how an outcome compares with `others`, the runs that read other values."""
    endings = {(_ending(run), _ADDRESS_OR_SCRATCH.sub("", run.text)) for run in [outcome, *others]}
    seen = structs.replace(
        seen,
        raised_in=outcome.raised_in,
        error=_hash_of_error(outcome),
        ends_alike=bool(others) and len(endings) == 1,
        other_errors=tuple(sorted(set(map(_hash_of_error, others)) - {""})),
    )
    return replace(outcome, emulation=seen)


def _hash_of_error(outcome: Outcome) -> str:
    return "" if outcome.passed else fingerprint(outcome.wording)[:8]


def _with_counts(seen: Emulation, outcome: Outcome, counted: Outcome, repro: Repro) -> Emulation:
    """Add how far the run got. The counts are ignored if counting changed how it ends."""
    is_faithful = _ending(counted) == _ending(outcome)
    lines = [note["line"] for note in counted.watched if "line" in note] if is_faithful else []
    statement_at = {line: repro.statement_at(line) for line in set(lines)}
    started = [statement_at[line] for line in lines]
    counts = Counter(started)
    if outcome.passed:
        return structs.replace(seen, reached=tuple(sorted(counts.items())))
    place = list(outcome.statements or started[-1:])  # a crash has no traceback
    if place and (outcome.raised_in == "raise" or outcome.name == "SystemExit"):
        place[-1] = _condition_of(place[-1], repro)
    failed_at: list[Count] = [(statement, counts[statement] or 1) for statement in place]
    return structs.replace(seen, failed_at=tuple(failed_at))


def _condition_of(statement: int, repro: Repro) -> int:
    """Find the `if` or `try` around a script's `raise`, since a passing run reaches only that."""
    header_lines = split_header(repro.source)[0].count("\n")  # as statement_at counts
    found = statement
    for node in ast.walk(repro.tree):  # outermost first
        if isinstance(node, ast.If | ast.Try):
            inside = (part for part in ast.walk(node) if isinstance(part, ast.Raise | ast.Expr))
            if any(part.lineno - header_lines == statement for part in inside):
                found = node.lineno - header_lines
    return found


def _ending(outcome: Outcome) -> tuple[Ending, bool, str, tuple[int, ...]]:
    return outcome.ending, outcome.passed, outcome.name, outcome.statements
