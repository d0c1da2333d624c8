"""The things that a release may have and the first one lacks. Each can tell if a run shows it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache

from torch_repro._runner.places import Place, Stack
from torch_repro._track.outputs import Outputs
from torch_repro._track.printed import ChangedLine, Why
from torch_repro._upgrade.run import Run, Warned, same_statement
from torch_repro._verdict.bug import on_one_line
from torch_repro._verdict.outcome import is_cut_short

_SIMILAR_ENOUGH = 0.7
_COMPARED_LETTERS = 300


@dataclass(frozen=True)
class Error:
    """One test, or the whole run, ends in this type of error at this place."""

    test: str
    name: str
    stack: Stack

    @classmethod
    def of(cls, run: Run, test: str) -> "Error":
        ending = run.ending(test)
        return cls(test, ending.name.rpartition(".")[2] or ending.text, run.stack(test))

    @property
    def place(self) -> Place | None:
        return self.stack[-1] if self.stack else None

    def is_in(self, run: Run) -> bool | None:
        if run.fails(self.test):
            own = Error.of(run, self.test)
            if own.name == self.name and _same_place(run, own.place, self.place):
                return True
        return False if run.gets_past(self.test, self.stack) else None


@dataclass(frozen=True)
class NewWarning:
    warned: Warned

    @property
    def place(self) -> Place | None:
        return self.warned.stack[-1] if self.warned.stack else None

    def is_in(self, run: Run) -> bool | None:
        if any(self.is_like(run, other) for other in run.warnings):
            return True
        return False if run.gets_past(self.warned.test, self.warned.stack) else None

    def is_like(self, run: Run, other: Warned) -> bool:
        """Releases reword a warning, and change its category. It is then still the same one."""
        if not _same_place(run, self.place, NewWarning(other).place):
            return False
        return _are_similar(self.warned.text, other.text)


@dataclass(frozen=True)
class Conflict:
    """The project's version of a package does not install beside the release."""

    package: str
    place: Place | None

    def is_in(self, run: Run) -> bool | None:
        if self.package in run.choice.blockers:
            return True
        return False if run.outcome.started else None


@dataclass(frozen=True)
class ChangedOutput:
    """One line of the user's prints something else than on the first release."""

    place: Place | None
    lines: Sequence[ChangedLine] = field(compare=False)
    changes: "Changes" = field(compare=False)

    def is_in(self, run: Run) -> bool | None:
        if not run.outcome.started or is_cut_short(run.outcome.stdout):
            return None
        lines = self.changes.by_place(run).get(self.place, [])
        if run.outcome.passed or any(line.after is not None for line in lines):
            return bool(lines)
        return False if self.place in run.printed and not lines else None


Symptom = Error | NewWarning | Conflict | ChangedOutput


class Changes:
    """Compares what runs print with what the first release does, by the rules of `_track`."""

    def __init__(self, outputs: Outputs, first: Run) -> None:
        self.outputs, self._first = outputs, first
        self.outputs.runs[first.choice.spec] = [first.outcome]
        self.by_place = cache(self._by_place)

    def _by_place(self, run: Run) -> dict[Place | None, list[ChangedLine]]:
        self.outputs.runs.setdefault(run.choice.spec, [run.outcome])
        old, new = self._first.printed, run.printed
        differing = [place for place in {**new, **old} if old.get(place) != new.get(place)]
        before, after = _places_by_text(old, differing), _places_by_text(new, differing)
        found = defaultdict(list)
        for line, why in self.outputs.differences(self._first.choice.spec, run.choice.spec):
            if why is Why.CHANGED:
                ones, others = before.get(line.before, []), after.get(line.after, [])
                shared = [place for place in ones if place in others]
                found[next(iter(shared or others or ones), None)].append(line)
        return found


def new_errors(first: Run, run: Run) -> Iterator[Error]:
    """A test that fails on the first release too, or cannot run there, says nothing."""
    tests = (test for test in run.failing if first.ending(test).passed or first.omits(test))
    return (Error.of(run, test) for test in tests)


def new_warnings(first: Run, run: Run) -> list[NewWarning]:
    """A warning that comes only once may move to another line, so its words alone make it old."""
    old = {on_one_line(warned.text) for warned in first.warnings}
    found: list[NewWarning] = []
    for warned in run.warnings:
        symptom = NewWarning(warned)
        is_new = (
            on_one_line(warned.text) not in old
            and symptom.is_in(first) is False
            and not first.omits(warned.test)
        )
        if is_new and not any(known.is_like(run, warned) for known in found):
            found.append(symptom)
    return found


def _same_place(run: Run, one: Place | None, other: Place | None) -> bool:
    return same_statement(run.files.root, one, other) if one and other else one == other


def _are_similar(one: str, other: str) -> bool:
    one, other = (on_one_line(text)[:_COMPARED_LETTERS] for text in (one, other))
    return SequenceMatcher(None, one, other, autojunk=False).ratio() >= _SIMILAR_ENOUGH


def _places_by_text(
    printed: Mapping[Place, list[str]], places: Sequence[Place]
) -> dict[str | None, list[Place]]:
    found: dict[str | None, list[Place]] = defaultdict(list)
    for place in places:
        for text in set(printed.get(place, ())):
            found[text].append(place)
    return found
