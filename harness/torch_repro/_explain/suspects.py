"""The functions that ran and that differ between two releases, likeliest culprit first."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from torch_repro._explain.source_file import MODULE, SourceFile

Sources = Mapping[str, SourceFile]

_WORD = re.compile(r"[A-Za-z_]\w{3,}")


class Function(NamedTuple):
    file: str  # such as torch/serialization.py
    name: str

    def __str__(self) -> str:
        return self.file if self.name == MODULE else f"{self.name} in {self.file}"


class Result(StrEnum):
    """What the bad release does with the good one's function."""

    CURES = "cures"
    CURES_WITH_OTHERS = "cures_with_others"
    BYPASSES = "bypasses"  # it passes by another path than the good release takes
    STILL_FAILS = "still_fails"
    BREAKS = "breaks"  # it fails in another way, so the function does not fit there
    NOT_TRIED = "not_tried"

    @property
    def weight(self) -> int:
        """Above 0 for a culprit, and below for a function that is no suspect any more."""
        if self in (Result.CURES, Result.CURES_WITH_OTHERS):
            return 1
        return -1 if self in (Result.STILL_FAILS, Result.BYPASSES) else 0


@dataclass(frozen=True)
class Suspect:
    function: Function
    diff: str  # from the older release to the newer
    result: Result = Result.NOT_TRIED


@dataclass(frozen=True)
class Calls:
    """What inside/trace_functions.py noted, as files and lines."""

    ran: list[tuple[str, int]]  # in the order of their first calls
    traceback: list[tuple[str, int]]  # innermost first

    @classmethod
    def read(cls, notes: Sequence[Mapping[str, Any]]) -> "Calls":
        ran = [tuple(note["ran"]) for note in notes if "ran" in note]
        return cls(ran, [tuple(frame) for note in notes for frame in note.get("traceback", ())])


def parse_sources(texts: Mapping[str, bytes]) -> Sources:
    """A file whose syntax is newer than our Python's has no functions that we can see."""
    sources = dict.fromkeys(texts, SourceFile(""))
    for file, text in texts.items():
        with suppress(SyntaxError, ValueError):
            sources[file] = SourceFile(text.decode())
    return sources


def functions_at(places: Iterable[tuple[str, int]], sources: Sources) -> list[Function]:
    found = []
    for file, line in places:
        if file in sources and (name := sources[file].function_at(line) if line else MODULE):
            found.append(Function(file, name))
    return list(dict.fromkeys(found))


def differs(function: Function, good: Sources, bad: Sources) -> bool:
    file, name = function
    if file not in good or file not in bad:
        return name != MODULE or file in good
    return good[file].code_of(name) != bad[file].code_of(name)


def text_of(function: Function, sources: Sources) -> str:
    file, name = function
    if file not in sources:
        return ""
    return sources[file].text if name == MODULE else sources[file].text_of(name)


def diff_of(function: Function, versions: Mapping[str, Sources]) -> str:
    """`versions` has two releases, the older first."""
    old, new = (text_of(function, sources).splitlines() for sources in versions.values())
    labels = [f"{function.file} ({release})" for release in versions]
    return "\n".join(difflib.unified_diff(old, new, labels[0], labels[1], lineterm=""))


def rank(
    suspects: Sequence[Suspect], traceback: Sequence[Function], error: str, script: str
) -> list[Suspect]:
    """By the traceback, and by the words that each shares with the error and the script."""
    error_words, script_words = _words(error), _words(script)

    def likelihood(suspect: Suspect) -> float:
        function = suspect.function
        changed = _words("\n".join(re.findall(r"^[-+](?![-+]).*", suspect.diff, re.MULTILINE)))
        own_words = _words(function.name if function.name != MODULE else function.file)
        points = 2 * _share(own_words, script_words | error_words) + 2 * _share(
            error_words, changed
        )
        if function in traceback:
            points += 1 + 3 / (1 + traceback.index(function))
        return points + any(function.file == frame.file for frame in traceback[:1])

    return sorted(suspects, key=likelihood, reverse=True)


def transplanted(functions: Collection[Function], good: Sources, bad: Sources) -> dict[str, str]:
    """The text of the bad release's files, with these functions as the good release has them."""
    texts = {}
    for file in sorted({function.file for function in functions}):
        names = [function.name for function in functions if function.file == file]
        texts[file] = (
            bad[file].with_functions_of(good[file], names) if file in bad else good[file].text
        )
    return texts


def can_transplant(function: Function, good: Sources, bad: Sources) -> bool:
    """Not from or to a file that has moved."""
    file, name = function
    if file not in good or file not in bad:
        return name == MODULE
    return bad[file].can_take(name, good[file])


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _share(words: set[str], among: set[str]) -> float:
    return len(words & among) / len(words) if words else 0
