"""Find the functions that a script ran and that differ between two releases, and rank them."""

import difflib
import io
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from torch_repro._boundary.boundary import Boundary
from torch_repro._common.errors import ReproError
from torch_repro._explain.package import installed
from torch_repro._explain.source_file import MODULE, SourceFile
from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._script.repro import load_repro
from torch_repro._verdict.outcome import Outcome

Sources = Mapping[str, SourceFile]

INSIDE = Path(__file__).parent / "inside"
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
        """The weight is positive for a culprit, and negative for a cleared function."""
        if self in (Result.CURES, Result.CURES_WITH_OTHERS):
            return 1
        return -1 if self in (Result.STILL_FAILS, Result.BYPASSES) else 0


@dataclass(frozen=True)
class Leads:
    """Hundreds of a compiler's functions differ, and a wrong value has no traceback into them."""

    folders: tuple[str, ...] = ()  # they hold the stage that shows the bug
    operators: frozenset[str] = frozenset()  # the script runs these, such as aten.div.Tensor


@dataclass(frozen=True)
class Suspects:
    diffs: dict[Function, str]  # the likeliest culprit comes first
    functions_run: int
    good: Sources
    bad: Sources
    notes: list[str]


def find_suspects(boundary: Boundary, leads: Leads) -> Suspects:
    runners = boundary.good, boundary.bad
    watcher = Watcher(INSIDE / "trace_functions.py", {"packages": packages(boundary)})
    outcomes = [runner.run_or_raise("noting which functions run", watcher) for runner in runners]
    notes = [
        f"Noting its calls changed how the script ends on {runner.release}, so some may be missing."
        for runner, outcome in zip(runners, outcomes, strict=True)
        if not boundary.is_undisturbed(runner, outcome)
    ]
    good_calls, bad_calls = map(_calls, outcomes)
    files = {file for file, _ in good_calls + bad_calls}
    good, bad = (_read_sources(runner, files) for runner in runners)

    # Of equally likely functions, those that the bad release called last come first.
    ran = _functions_at(reversed(bad_calls), bad)
    ran += [f for f in _functions_at(reversed(good_calls), good) if f not in ran]
    by_release = sorted({boundary.good.release: good, boundary.bad.release: bad}.items())
    versions = {str(release): sources for release, sources in by_release}
    diffs = {f: _diff(f, versions) for f in ran if _differs(f, good, bad)}
    frames = (frame for note in outcomes[1].watched for frame in note.get("traceback", ()))
    traceback = _functions_at(frames, bad)
    diffs = _ranked(diffs, traceback, boundary.failure.text, boundary.bad.repro.source)
    diffs = _led_by(leads, diffs, good, bad)
    return Suspects(diffs, sum(function.name != MODULE for function in ran), good, bad, notes)


def packages(boundary: Boundary) -> list[str]:
    """Return the top-level modules whose code is watched."""
    if boundary.bad.package == "torch":
        return ["torch", "torchvision"]
    return sorted({*installed(boundary.good).modules, *installed(boundary.bad).modules})


def parse_sources(texts: Mapping[str, bytes]) -> Sources:
    """Parse each file. One whose syntax is too new for this Python counts as empty."""
    sources = dict.fromkeys(texts, SourceFile(""))
    for file, text in texts.items():
        with suppress(SyntaxError, ValueError):
            sources[file] = SourceFile(text.decode())
    return sources


def _calls(outcome: Outcome) -> list[tuple[str, int]]:
    """Return the file and line of each function that ran, in the order of their first calls."""
    return [tuple(note["ran"]) for note in outcome.watched if "ran" in note]


def _read_sources(runner: Runner, files: Collection[str]) -> Sources:
    program = replace(load_repro(INSIDE / "copy_sources.py"), arguments=tuple(sorted(files)))
    outcome = replace(runner, repro=program, keep=("*.zip",)).run_or_raise("reading their code")
    if not outcome.passed:
        cause = f"The code of {runner.package} {runner.release} could not be read"
        raise ReproError(f"{cause}: {outcome.headline}", outcome.next_step)
    with zipfile.ZipFile(io.BytesIO(outcome.files["sources.zip"])) as archive:
        return parse_sources({name: archive.read(name) for name in archive.namelist()})


def _functions_at(places: Iterable[tuple[str, int]], sources: Sources) -> list[Function]:
    found = []
    for file, line in places:
        if file in sources and (name := sources[file].function_at(line) if line else MODULE):
            found.append(Function(file, name))
    return list(dict.fromkeys(found))


def _differs(function: Function, good: Sources, bad: Sources) -> bool:
    file, name = function
    if file not in good or file not in bad:
        return name != MODULE or file in good
    return good[file].code_of(name) != bad[file].code_of(name)


def _text(function: Function, sources: Sources) -> str:
    file, name = function
    if file not in sources:
        return ""
    return sources[file].text if name == MODULE else sources[file].text_of(name)


def _diff(function: Function, versions: Mapping[str, Sources]) -> str:
    """`versions` has two releases, the older first."""
    old, new = (_text(function, sources).splitlines() for sources in versions.values())
    labels = [f"{function.file} ({release})" for release in versions]
    return "\n".join(difflib.unified_diff(old, new, labels[0], labels[1], lineterm=""))


def _ranked(
    diffs: Mapping[Function, str], traceback: Sequence[Function], error: str, script: str
) -> dict[Function, str]:
    """Rank by nearness to the traceback's end, and by words shared with the error or the script."""
    error_words, script_words = _words(error), _words(script)

    def likelihood(function: Function) -> float:
        changed = _words("\n".join(re.findall(r"^[-+](?![-+]).*", diffs[function], re.MULTILINE)))
        own_words = _words(function.name if function.name != MODULE else function.file)
        points = 2 * (_share(own_words, script_words | error_words) + _share(error_words, changed))
        if function in traceback:
            points += 1 + 3 / (1 + traceback.index(function))
        return points + any(function.file == frame.file for frame in traceback[:1])

    return {function: diffs[function] for function in sorted(diffs, key=likelihood, reverse=True)}


def _led_by(
    leads: Leads, diffs: Mapping[Function, str], good: Sources, bad: Sources
) -> dict[Function, str]:
    """Put the stage's functions first, and of those the ones that name an operator as few do."""
    texts = {f: _text(f, good) + _text(f, bad) for f in diffs if f.file.startswith(leads.folders)}
    points = dict.fromkeys(texts, 0.0)
    for name in {op.split(".")[1].strip("_") for op in leads.operators if op.startswith("aten.")}:
        mention = re.compile(rf"(?<![a-z]){name}(?![a-z])")
        naming = [function for function, text in texts.items() if mention.search(text)]
        for function in naming:
            points[function] += 1 / len(naming)
    return {f: diffs[f] for f in sorted(diffs, key=lambda f: points.get(f, -1), reverse=True)}


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _share(words: set[str], among: set[str]) -> float:
    return len(words & among) / len(words) if words else 0
