"""The paths that runs took through the code, and whether a cure left the one that failed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch_repro._explain.suspects import Sources

SCRIPT = ""
"""The name of the script's own file."""


class Mark(NamedTuple):
    """Something that a statement did. Its text stands for its line, which releases move."""

    file: str
    function: str
    statement: str
    event: str  # empty for running at all; or such as "raises KeyError" or "calls addmm"


@dataclass(frozen=True)
class Path:
    marks: frozenset[Mark]
    sources: Sources

    @classmethod
    def read(cls, notes: Iterable[Mapping[str, Any]], sources: Sources) -> "Path":
        """From the notes of inside/trace_lines.py."""
        marks = (
            Mark(file, *statement, event)
            for file, line, event in (note["mark"] for note in notes)
            if file in sources and (statement := sources[file].statements.get(line))
        )
        return cls(frozenset(marks), sources)

    def could_make(self, mark: Mark) -> bool:
        source = self.sources.get(mark.file)
        return bool(source and (mark.function, mark.statement) in source.statements.values())


def detours(cured: Path, good: Path, bad: Path) -> set[Mark]:
    """What both releases do and the cure does not, and what it does that both could but do not.

    A true cure turns the bad release's path into the good one's, and so has none of either.
    """
    dropped = (good.marks & bad.marks) - cured.marks
    return {*dropped, *filter(good.could_make, cured.marks - good.marks - bad.marks)}
