"""The search decides in which order cuts are tried."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import libcst as cst

from torch_repro._intake.names import undefined_names
from torch_repro._reduce import expressions, inlining, statements
from torch_repro._reduce.tree import Edit, ScriptTree, count_lines

Cut = Callable[[ScriptTree], Iterator[Edit]]

_LONG_SCRIPT = 150
"""Above so many lines, one edit at a time would take too many runs."""
_SMALLEST_GROUP = 4
_DEEP_ENOUGH = 30
"""Inlining could nest expressions until neither a person nor libcst can read them."""


@dataclass(frozen=True)
class Cuts:
    in_groups: Sequence[Cut]  # many of their edits are tried at once, in a long script
    singly: Sequence[Cut]


def cuts(values_in: Callable[[str], Mapping[str, str]], keep_sizes: bool) -> Cuts:
    """The cuts that make later runs faster come first, and those that save no line come last."""
    literals = expressions.Literals(values_in)
    in_groups = [
        statements.one_turn,
        literals.assigned,
        statements.each,
        inlining.functions,
        inlining.names,
        literals.anywhere,
        expressions.operands,
        statements.unwrapped,
    ]
    singly = [
        statements.all_unused,
        inlining.shortcuts,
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
    return Cuts(in_groups, singly)


def shrink(
    code: str,
    traceback: Sequence[int],
    cuts: Cuts,
    holds: Callable[[str], bool],
    pause: Callable[[], None] = lambda: None,
) -> Iterator[str]:
    """Yield each smaller script that `holds`, until no cut of the last one does.

    `pause` is called between any two steps that may be slow, and can raise to end the search.
    """
    search = _Search(code, holds, pause)
    if traceback and search.adopts(statements.backward_slice(search.script, traceback)):
        yield search.code
    if count_lines(search.code) > _LONG_SCRIPT:
        yield from search.singly([statements.all_unused, inlining.shortcuts])
    if count_lines(search.code) > _LONG_SCRIPT:
        yield from search.in_groups(cuts.in_groups)
    yield from search.singly(cuts.singly)


class _Search:
    def __init__(self, code: str, holds: Callable[[str], bool], pause: Callable[[], None]) -> None:
        self.code = code
        self._holds, self._pause = holds, pause
        self._undefined = set(undefined_names(ast.parse(code)))
        self._deepest = max(_depth(ast.parse(code)), _DEEP_ENOUGH)
        self._seen = {code}

    @cached_property
    def script(self) -> ScriptTree:
        self._pause()
        return ScriptTree(self.code)

    def adopts(self, candidate: str) -> bool:
        """Go on from the candidate and return True, if it is new and holds."""
        self._pause()
        if candidate in self._seen or not self._is_worth_running(candidate):
            return False
        self._seen.add(candidate)
        if not self._holds(candidate):
            return False
        self.code = candidate
        del self.script
        return True

    def in_groups(self, cuts: Sequence[Cut]) -> Iterator[str]:
        """Try all of a cut's edits at once, then each half, and so on. This is delta debugging."""
        parts = 1
        while parts * _SMALLEST_GROUP <= len(self.script.statements):
            lines = count_lines(self.code)
            for cut in cuts:
                yield from self._in_parts(cut, parts)
            parts = 1 if count_lines(self.code) <= lines / 2 else 2 * parts

    def singly(self, cuts: Sequence[Cut]) -> Iterator[str]:
        """Try one edit at a time, and start again from the first cut after every success.

        Edits that have failed are skipped. Since a success can make one of them possible, they get
        a new try at the end.
        """
        failed: set[object] = set()
        has_changed = False
        while True:
            for identity, edit in _edits(self.script, cuts):
                self._pause()
                if identity not in failed and self._adopts_edit(edit):
                    yield self.code
                    has_changed = True
                    break
                failed.add(identity)
            else:
                if not has_changed:
                    return
                failed.clear()
                has_changed = False

    def _in_parts(self, cut: Cut, parts: int) -> Iterator[str]:
        edits = self._all_of(cut)
        start, size = 0, -(-len(edits) // parts)
        fewest = 1 if parts == 1 else _SMALLEST_GROUP
        while len(group := edits[start : start + size]) >= fewest:
            if self._adopts_edit(self.script.together(group)):
                yield self.code
                yield from self._without_unused()
                edits = self._all_of(cut)
            else:
                start += size

    def _without_unused(self) -> Iterator[str]:
        if any(map(self._adopts_edit, statements.all_unused(self.script))):
            yield self.code

    def _all_of(self, cut: Cut) -> list[Edit]:
        edits = []
        for edit in cut(self.script):
            self._pause()
            edits.append(edit)
        return edits

    def _is_worth_running(self, code: str) -> bool:
        """A candidate must compile, and must leave no more names undefined than the original."""
        try:
            compile(code, "candidate", "exec", dont_inherit=True)
        except SyntaxError:
            return False
        tree = ast.parse(code)
        return _depth(tree) <= self._deepest and set(undefined_names(tree)) <= self._undefined

    def _adopts_edit(self, edit: Edit) -> bool:
        try:
            candidate = self.script.edited(self.script.module, edit).code
        except cst.CSTValidationError:  # it would break the grammar
            return False
        return self.adopts(candidate)


def _edits(script: ScriptTree, cuts: Sequence[Cut]) -> Iterator[tuple[object, Edit]]:
    """Yield each edit with a key that stays the same when other parts of the script change."""
    for cut in cuts:
        alike: Counter[tuple[str, ...]] = Counter()
        for edit in cut(script):
            old, new = next(iter(edit.items()))
            first_lines = tuple(script.text(node).partition("\n")[0] for node in [old, *new[:1]])
            alike[first_lines] += 1
            yield (cut, first_lines, alike[first_lines]), edit


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth
