"""Tell whether a run may have read the user's data, and keep that data out of a comment.

Not every system lets a run record what compiled code such as h5py reads, so the text of the script
or project is searched for paths too.
"""

import ast
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch_repro._common.text import join_nonempty
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.summary import how_to_follow

LEFT_OUT = "(left out, since it may quote private data)"
OUTPUT_LEFT_OUT = "What it printed is left out, since that may quote private data."
_IN_OUR_WORDS = (Ending.TIMED_OUT, Ending.HUNG, Ending.OUT_OF_MEMORY, Ending.OVERFLOWED)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.])/(?!(?:dev|proc|sys|usr|bin|lib|lib64)\b)[^\s'\"]+")
_SHARED_FOLDERS = (Path("/"), Path("/tmp"))
_SHARED_DEPTH = max(len(path.parts) for path in _SHARED_FOLDERS)
_CODE_SUFFIXES = (".py", ".sh", ".toml", ".cfg", ".ini", ".yaml", ".yml")
"""A project's code and settings have these suffixes, and may name other files that it reads."""
_NOT_DATA = re.compile(
    r"""\.git.*/.* | docs?/.*\.(png|jpe?g|gif|ico|css|js|html|bat)
    | .*\.(pyi|typed|lock|in|md|rst|svg)
    | (.*/)?( \.(?!env)[^/]* | (requirements|constraints)[^/]*\.txt | makefile | dockerfile
    | (licen[cs]e|readme|notice|version)(\.txt)? )""",
    re.IGNORECASE | re.VERBOSE,
)


def may_read_data(repro: Repro, outcomes: Iterable[Outcome]) -> bool:
    """Tell whether anything of the user's, other than the script, could have reached a run."""
    declared = repro.declared
    if declared.data or any(map(_read_a_file, outcomes)):
        return True
    if repro.command:
        return declared.network or _project_can_reach_data(repro)
    if repro.files[1:]:
        return True
    return not repro.from_report and (declared.network or _script_can_name_a_file(repro))


def quotes_the_run(outcome: Outcome) -> bool:
    """Tell whether an outcome's message comes from the script's process, and not from this tool."""
    return bool(outcome.message) and outcome.started and outcome.ending not in _IN_OUR_WORDS


def without_message(outcome: Outcome) -> str:
    return join_nonempty(": ", outcome.name, LEFT_OUT)


@dataclass(frozen=True)
class Censor:
    """A censor keeps messages and test parameters out of a comment if a run may have read data."""

    repro: Repro
    outcomes: Collection[Outcome]
    other_messages: Collection[str] = ()  # these come from runs that are not among `outcomes`

    @cached_property
    def is_needed(self) -> bool:
        return may_read_data(self.repro, self.outcomes)

    def error(self, outcome: Outcome) -> str:
        """Return an outcome's headline in a form that may be posted."""
        if not self.is_needed:
            return outcome.headline
        if not quotes_the_run(outcome):
            return self(outcome.headline)
        return join_nonempty(": ", self.test(outcome.test), without_message(outcome))

    def test(self, name: str) -> str:
        """Return a test's id, with a number in place of its parameters."""
        return self._numbered_tests.get(name, name)

    def __call__(self, text: str) -> str:
        if not self._replacements:
            return text
        return self._pattern.sub(lambda match: self._replacements[match[0]], text).strip()

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self._replacements, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)))

    @cached_property
    def _replacements(self) -> dict[str, str]:
        if not self.is_needed:
            return {}
        found = self._numbered_tests | dict.fromkeys(self.other_messages, LEFT_OUT)
        for outcome in filter(quotes_the_run, self.outcomes):
            found |= {how_to_follow(outcome): "", outcome.next_step: ""}
            found[outcome.headline] = self.error(outcome)
        return {text: replacement for text, replacement in found.items() if text}

    @cached_property
    def _numbered_tests(self) -> dict[str, str]:
        if not self.is_needed:
            return {}
        cases: Counter[str] = Counter()
        found = {}
        for name in dict.fromkeys(name for run in self.outcomes for name in run.tests):
            function, bracket, _ = name.partition("[")
            if bracket:
                cases[function] += 1
                found[name] = f"{function}[case {cases[function]}]"
        return found


def _read_a_file(outcome: Outcome) -> bool:
    """Tell whether a run read a file of the user's, or listed a folder."""
    return any(state not in ("", "absent", "folder") for state in outcome.inputs.values())


def _script_can_name_a_file(repro: Repro) -> bool:
    """A script starts in an empty folder, so any path is in its text, arguments or variables."""
    texts = [*repro.arguments, *repro.declared.env.values()]
    for node in ast.walk(repro.tree):
        match node:
            case ast.Name("__file__"):
                return True
            case ast.Constant(str(text)):
                texts.append(text)
    return _name_a_users_folder(texts)


def _project_can_reach_data(repro: Repro) -> bool:
    """Tell whether a project names a file outside itself, or holds a data file.

    Its code, settings and manuals are not data, since a comment is about them.
    """
    source = repro.path / "source"
    files = [path for path in source.rglob("*") if path.is_file()]
    others = (
        file.relative_to(source).as_posix() for file in files if file.suffix not in _CODE_SUFFIXES
    )
    try:
        code = [
            file.read_text("utf-8", "replace") for file in files if file.suffix in _CODE_SUFFIXES
        ]
        source.stat()
    except OSError:  # the copy has been evicted, so nothing can be ruled out
        return True
    texts = [*code, *repro.command, *repro.declared.env.values()]
    return not all(map(_NOT_DATA.fullmatch, others)) or _name_a_users_folder(texts)


def _name_a_users_folder(texts: Iterable[str]) -> bool:
    named = {path for text in texts for path in _ABSOLUTE_PATH.findall(text)}
    paths = (Path("/", path.lstrip("/")) for path in named)
    tops = (Path(*path.parts[: _SHARED_DEPTH + 1]) for path in paths)
    places = (place for top in tops for place in [top, *top.parents])
    return any(place not in _SHARED_FOLDERS and os.path.exists(place) for place in places)
