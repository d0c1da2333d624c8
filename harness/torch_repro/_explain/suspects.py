"""Find the definitions that a run depends on and that differ by release, and rank them."""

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

from packaging.version import Version

from torch_repro._boundary.boundary import Boundary
from torch_repro._common.errors import ReproError
from torch_repro._explain.package import installed
from torch_repro._explain.source_file import MODULE, SourceFile, Sources
from torch_repro._explain.state import State, States
from torch_repro._runner.processes import processes
from torch_repro._runner.runner import Runner
from torch_repro._runner.watcher import Watcher
from torch_repro._script.repro import load_repro
from torch_repro._verdict.outcome import Outcome

INSIDE = Path(__file__).parent / "inside"
_WORD = re.compile(r"[A-Za-z_]\w{3,}")


class Function(NamedTuple):
    """A function, or any other definition that definitions.py describes."""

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
    side_effects: dict[Function, str]  # this code ran on import, and set nothing that the run read
    moved: Mapping[Function, str]  # the good release has each of these in another file
    packages: list[str]  # the top-level modules whose code is watched
    functions_run: int
    good: Sources
    bad: Sources
    notes: list[str]


def find_suspects(boundary: Boundary, leads: Leads) -> Suspects:
    runners = boundary.good, boundary.bad
    packages = _packages(boundary)
    watcher = Watcher(INSIDE / "trace_functions.py", {"packages": packages}, in_children=True)
    outcomes = [runner.run_or_raise("noting which functions run", watcher) for runner in runners]
    notes = [
        f"Noting its calls changed how the script ends on {runner.release}, so some may be missing."
        for runner, outcome in zip(runners, outcomes, strict=True)
        if not boundary.is_undisturbed(runner, outcome)
    ]
    good_calls, bad_calls = map(calls, outcomes)
    states = States(*map(State.read, outcomes))
    files = dict.fromkeys(file for file, _ in bad_calls + good_calls)
    good, bad = (read_sources(runner, {*files, *states.files}) for runner in runners)

    on_good, on_bad = functions_at(good_calls, good), functions_at(bad_calls, bad)
    moved = _moves(on_good, on_bad, good, bad)
    left = {Function(origin, function.name) for function, origin in moved.items()}
    ran = [function for function in dict.fromkeys(on_bad + on_good) if function not in left]

    def diffs_of(names: Iterable[tuple[str, str]]) -> dict[Function, str]:
        found = {}
        for function in dict.fromkeys(map(Function._make, names)):
            donor = {function.file: good[moved[function]]} if function in moved else good
            if _differs(function, donor, bad):
                versions = {boundary.good.release: donor, boundary.bad.release: bad}
                found[function] = _diff(function, dict(sorted(versions.items())))
        return found

    diffs = diffs_of([*ran, *states.definitions(good, bad)])
    side_effects = diffs_of(n for n in states.side_effects(files, good, bad) if n not in diffs)
    frames = (frame for note in outcomes[1].watched for frame in note.get("traceback", ()))
    traceback = functions_at(frames, bad)
    clues = boundary.failure.text, boundary.bad.repro.source
    diffs = _led_by(leads, _ranked(diffs, traceback, states.changed, *clues), good, bad)
    count = sum(function.name != MODULE for function in ran)
    side_effects = _ranked(side_effects, [], [], *clues)
    return Suspects(diffs, side_effects, moved, packages, count, good, bad, notes)


def _packages(boundary: Boundary) -> list[str]:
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


def calls(outcome: Outcome) -> list[tuple[str, int]]:
    """Return the file and line of each function that ran, with the likeliest culprits first.

    Those were called last, in the process that failed, or in a rank rather than its launcher.
    """
    in_order = sorted(processes(outcome), key=lambda p: (not p.failed_first, p.rank is None))
    return [tuple(note["ran"]) for p in in_order for note in p.notes[::-1] if "ran" in note]


def _moves(
    on_good: Sequence[Function], on_bad: Sequence[Function], good: Sources, bad: Sources
) -> dict[Function, str]:
    """Pair the functions that have one name, and that each release defines in a file of its own."""

    def defines(sources: Sources, function: Function) -> bool:
        """The file that a function has left may still import it."""
        file, name = function
        return file in sources and name in sources[file] and not sources[file].is_variable(name)

    origins = {f.name: f.file for f in on_good if defines(good, f) and not defines(bad, f)}
    arrivals = (f for f in on_bad if defines(bad, f) and not defines(good, f))
    return {function: origins[function.name] for function in arrivals if function.name in origins}


def read_sources(runner: Runner, files: Collection[str]) -> Sources:
    program = replace(load_repro(INSIDE / "copy_sources.py"), arguments=tuple(sorted(files)))
    outcome = replace(runner, repro=program, keep=("*.zip",)).run_or_raise("reading their code")
    if not outcome.passed:
        cause = f"The code of {runner.package} {runner.release} could not be read"
        raise ReproError(f"{cause}: {outcome.headline}", outcome.next_step)
    with zipfile.ZipFile(io.BytesIO(outcome.files["sources.zip"])) as archive:
        return parse_sources({name: archive.read(name) for name in archive.namelist()})


def functions_at(places: Iterable[tuple[str, int]], sources: Sources) -> list[Function]:
    found = []
    for file, line in places:
        if file in sources and (name := sources[file].definition_at(line) if line else MODULE):
            found.append(Function(file, name))
    return list(dict.fromkeys(found))


def _differs(function: Function, good: Sources, bad: Sources) -> bool:
    file, name = function
    if file not in good or file not in bad:
        return name != MODULE or file in good
    return good[file].differs_from(bad[file], name)


def _text(function: Function, sources: Sources) -> str:
    file, name = function
    if file not in sources:
        return ""
    return sources[file].text if name == MODULE else sources[file].text_of(name)


def _diff(function: Function, versions: Mapping[Version, Sources]) -> str:
    """`versions` has two releases, the older first."""
    old, new = (_text(function, sources).splitlines() for sources in versions.values())
    labels = [f"{function.file} ({release})" for release in versions]
    return "\n".join(difflib.unified_diff(old, new, labels[0], labels[1], lineterm=""))


def _ranked(
    diffs: Mapping[Function, str],
    traceback: Sequence[Function],
    changed_values: Collection[tuple[str, str]],
    error: str,
    script: str,
) -> dict[Function, str]:
    """Rank by nearness to the traceback's end, and by words shared with the error or the script.

    A variable that was seen to hold another value counts as much as a distant frame.
    """
    error_words, script_words = _words(error), _words(script)

    def likelihood(function: Function) -> float:
        changed = _words("\n".join(re.findall(r"^[-+](?![-+]).*", diffs[function], re.MULTILINE)))
        own_words = _words(function.name if function.name != MODULE else function.file)
        points = 2 * (_share(own_words, script_words | error_words) + _share(error_words, changed))
        points += function in changed_values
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
