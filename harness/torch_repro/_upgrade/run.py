"""One watched run of the user's code: its errors, warnings and printed lines, with their places."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from torch_repro._api.record import PACKAGES
from torch_repro._runner.places import OwnFiles, Place, Stack
from torch_repro._support.search import FAILED, release_verdict
from torch_repro._upgrade.packages import Choice
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.guards import code_of
from torch_repro._verdict.outcome import Ending, Outcome, without_colours

WHOLE = ""
"""This stands for a test's id where the run has no tests, or ended outside them."""


@dataclass(frozen=True)
class Warned:
    category: str
    text: str
    stack: Stack
    test: str


@dataclass(frozen=True, eq=False)
class Run:
    choice: Choice
    outcome: Outcome
    files: OwnFiles

    @property
    def release(self) -> Version:
        return self.choice.spec.torch

    def ending(self, test: str) -> Outcome:
        """Return how one test ended, or the whole run."""
        outcome = self.outcome
        if not outcome.tests:
            return outcome
        if test != WHOLE:
            return replace(outcome.for_test(test), test="")
        # pytest's status says only that some test failed. A crash between tests says more.
        is_crash = outcome.ending is Ending.SIGNALLED
        is_explained = any(own.ending is Ending.SIGNALLED for own in outcome.tests.values())
        return (
            replace(outcome, tests={})
            if is_crash and not is_explained
            else Outcome(Ending.EXITED, status=0)
        )

    def fails(self, test: str) -> bool:
        """Tell whether it failed, as opposed to passing or being unable to run."""
        ending = replace(self.ending(test), tests={})
        return not ending.passed and release_verdict(ending) is FAILED

    def omits(self, test: str) -> bool:
        """Tell whether a test skipped itself, or does not exist on this release."""
        return bool(self.outcome.tests) and self.ending(test).name in ("skipped", "did not run")

    def is_stopped(self, test: str) -> bool:
        """Tell whether something other than a failure kept a test from passing."""
        return not (self.ending(test).passed or self.omits(test) or self.fails(test))

    @cached_property
    def failing(self) -> list[str]:
        return list(filter(self.fails, [WHOLE, *self.outcome.tests]))

    @cached_property
    def passing(self) -> list[str]:
        tests = self.outcome.tests or {WHOLE: self.outcome}
        return [test for test, ending in tests.items() if ending.passed]

    @property
    def imports_torch(self) -> bool:
        return any("imports_torch" in note for note in self.outcome.watched)

    @property
    def trouble(self) -> Outcome:
        """The ending that best says why the run did not pass."""
        return Bug().read(self.outcome)

    def stack(self, test: str) -> Stack:
        return self.files.of_failure(self.ending(test))

    def gets_past(self, test: str, stack: Stack) -> bool:
        """Tell whether the run is known to have gone beyond a place."""
        if self.outcome.tests and test == WHOLE:  # pytest was there while it collected the tests
            return bool(self.passing) and all("::" in name for name in self.failing)
        if self.ending(test).passed or (self.omits(test) and self.passing):
            return True
        pairs = zip(self.stack(test), stack, strict=False)
        ours, theirs = next((pair for pair in pairs if pair[0] != pair[1]), (None, None))
        return bool(ours and theirs and _comes_after(self.files.root, ours, theirs))

    @cached_property
    def warnings(self) -> list[Warned]:
        return list(self._warnings())

    @cached_property
    def printed(self) -> dict[Place, list[str]]:
        found: dict[Place, list[str]] = defaultdict(list)
        for note in self.outcome.watched:
            if "printed" in note and (stack := self.files.stack(note["stack"])):
                found[stack[-1]] += map(str.strip, without_colours(note["printed"]).splitlines())
        return found

    def _warnings(self) -> Iterator[Warned]:
        """Read the notes of inside/observe.py, without what the user can do nothing about."""
        for note in self.outcome.watched:
            if note.get("warning") in (None, "ResourceWarning", "ImportWarning"):
                continue
            stack = self.files.stack(note["stack"])
            is_torchs_own = all(
                note[key].split(".")[0] in PACKAGES for key in ("module", "importing")
            )
            if not note["is_deprecation"] or (stack and not is_torchs_own):
                yield Warned(note["warning"], note["text"], stack, note["test"])


def same_statement(root: Path, one: Place, other: Place) -> bool:
    """A traceback may name any line of a long statement."""
    return one == other or (
        one.file == other.file
        and bool(found := _around(root, one))
        and found == _around(root, other)
    )


def _comes_after(root: Path, one: Place, other: Place) -> bool:
    """Tell whether a place is a later statement of the same function."""

    def functions(place: Place) -> list[ast.stmt]:
        kinds = ast.FunctionDef | ast.AsyncFunctionDef
        return [node for node in _around(root, place) if isinstance(node, kinds)]

    is_later = one.file == other.file and one.line > other.line
    return is_later and functions(one) == functions(other) and not same_statement(root, one, other)


def _around(root: Path, place: Place) -> list[ast.stmt]:
    """List the statements that hold a line, outermost first."""
    try:
        blocks = code_of((root / place.file).read_bytes()).blocks_at(place.line)
    except OSError:
        return []
    return [block for block in blocks if isinstance(block, ast.stmt)]
