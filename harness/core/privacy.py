"""Whether a run may have read the user's data, and how to keep that data out of a comment."""

import ast
import os
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.core.advice import how_to_follow
from harness.core.outcome import Ending, Outcome
from harness.core.repro import Repro

LEFT_OUT = "(left out, since it may quote private data)"
_ABSOLUTE_PATH = re.compile(r"(?<![\w.])/(?!(?:dev|proc|sys|usr|bin|lib|lib64)\b)[^\s'\"]+")
_EVERYONES = (Path("/"), Path("/tmp"))
_IN_OUR_WORDS = (Ending.TIMED_OUT, Ending.HUNG, Ending.OUT_OF_MEMORY, Ending.OVERFLOWED)


def may_read_data(repro: Repro, outcomes: Iterable[Outcome]) -> bool:
    """Whether anything of the user's, other than the script itself, could have reached a run."""
    if repro.declared.data:
        return True
    if repro.command:  # a project's own files are the code that the comment is about
        return False
    if repro.files[1:] or any(map(_found_something, outcomes)):
        return True
    return not repro.from_report and (repro.declared.network or _can_name_a_file(repro))


def quotes_the_run(outcome: Outcome) -> bool:
    """Whether its message comes from the script's process, and not from this tool."""
    return bool(outcome.message) and outcome.started and outcome.ending not in _IN_OUR_WORDS


def without_message(outcome: Outcome) -> str:
    return f"{outcome.name}: {LEFT_OUT}"


@dataclass(frozen=True)
class Censor:
    """Takes the messages of some runs out of a text that is to be posted, if they had data."""

    repro: Repro
    outcomes: Collection[Outcome]
    other_messages: Collection[str] = ()  # from runs whose outcomes are not at hand

    @cached_property
    def is_needed(self) -> bool:
        return may_read_data(self.repro, self.outcomes)

    def __call__(self, text: str) -> str:
        if not self._replacements:
            return text
        longest_first = sorted(self._replacements, key=len, reverse=True)
        pattern = "|".join(map(re.escape, longest_first))
        return re.sub(pattern, lambda match: self._replacements[match[0]], text).strip()

    @cached_property
    def _replacements(self) -> dict[str, str]:
        if not self.is_needed:
            return {}
        found = dict.fromkeys(self.other_messages, LEFT_OUT)
        for outcome in filter(quotes_the_run, self.outcomes):
            found |= {how_to_follow(outcome): "", outcome.next_step: ""}
            found[outcome.headline] = without_message(outcome)
        return {text: replacement for text, replacement in found.items() if text}


def _found_something(outcome: Outcome) -> bool:
    """Whether it used a file of the user's, or the names in a folder."""
    return any(state not in ("", "absent", "folder") for state in outcome.inputs.values())


def _can_name_a_file(repro: Repro) -> bool:
    """Not every system lets a run record what compiled code reads, such as h5py or cat.

    It starts in an empty folder, so the path must come from the script, an argument or a variable.
    """
    texts = [*repro.arguments, *repro.declared.env.values()]
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(repro.source)
    for node in ast.walk(tree):
        match node:
            case ast.Name("__file__"):
                return True
            case ast.Constant(str(text)):
                texts.append(text)
    paths = (Path("/", path.lstrip("/")) for text in texts for path in _ABSOLUTE_PATH.findall(text))
    places = (place for path in paths for place in [path, *path.parents])
    return any(place not in _EVERYONES and os.path.exists(place) for place in places)
