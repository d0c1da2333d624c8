"""The order in which cuts are tried."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import libcst as cst

from harness.intake.names import undefined_names
from harness.reduce import expressions, inlining, statements
from harness.reduce.script import Edit, Script
from harness.reduce.slicing import backward_slice

Cut = Callable[[Script], Iterator[Edit]]


def cuts(values_in: Callable[[str], Mapping[str, str]], keep_sizes: bool) -> list[Cut]:
    """First those that make every later run shorter, and last those that save no line."""
    literals = expressions.Literals(values_in)
    return [
        statements.unused,
        statements.one_turn,
        statements.tails,
        literals.assigned,
        statements.with_dependents,
        statements.unwrapped,
        inlining.functions,
        inlining.names,
        statements.plainer,
        statements.imports,
        inlining.parameters,
        literals.anywhere,
        inlining.models,
        expressions.operands,
        expressions.arguments,
        *([] if keep_sizes else [expressions.sizes]),
    ]


def shrink(
    code: str, traceback: Sequence[int], cuts: Sequence[Cut], holds: Callable[[str], bool]
) -> Iterator[str]:
    """Yield each smaller script that `holds`, until no cut of the last one does.

    After every success the search starts again from the first cut, and passes over the edits that
    have failed. Since a success can make one of those possible, they get a new try at the end.
    """
    undefined = set(undefined_names(ast.parse(code)))
    guess = backward_slice(code, traceback) if traceback else code
    if guess != code and _is_worth_running(guess, undefined) and holds(guess):
        code = guess
        yield code
    script = Script(code)
    seen = {code}
    failed: set[object] = set()
    has_changed = False
    while True:
        for identity, edit in _edits(script, cuts):
            if identity in failed:
                continue
            candidate = _apply(script, edit)
            if candidate not in seen and _is_worth_running(candidate, undefined):
                seen.add(candidate)
                if holds(candidate):
                    yield candidate
                    script, has_changed = Script(candidate), True
                    break
            failed.add(identity)
        else:
            if not has_changed:
                return
            failed.clear()
            has_changed = False


def _edits(script: Script, cuts: Sequence[Cut]) -> Iterator[tuple[object, Edit]]:
    """Each edit, with an identity that outlives changes elsewhere in the script."""
    for cut in cuts:
        alike: Counter[tuple[str, ...]] = Counter()
        for edit in cut(script):
            old, new = next(iter(edit.items()))
            first_lines = tuple(script.text(node).partition("\n")[0] for node in [old, *new[:1]])
            alike[first_lines] += 1
            yield (cut, first_lines, alike[first_lines]), edit


def _apply(script: Script, edit: Edit) -> str:
    """An edit that would break the grammar changes nothing."""
    try:
        return script.edited(script.module, edit).code
    except cst.CSTValidationError:
        return script.code


def _is_worth_running(code: str, undefined: set[str]) -> bool:
    """It compiles, and leaves no more names undefined than the original did."""
    try:
        compile(code, "candidate", "exec", dont_inherit=True)
    except SyntaxError:
        return False
    return set(undefined_names(ast.parse(code))) <= undefined
