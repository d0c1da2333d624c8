"""Find the functions that differ across a boundary, and try the good release's in the bad one."""

import io
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch_repro._boundary.boundary import Boundary
from torch_repro._common.errors import ReproError
from torch_repro._explain import suspects
from torch_repro._explain.source_file import MODULE
from torch_repro._explain.suspects import Calls, Result, Sources, Suspect
from torch_repro._explain.transplants import PACKAGES, Transplants
from torch_repro._runner.base import Watcher
from torch_repro._runner.runner import Runner
from torch_repro._script.repro import load_repro

_INSIDE = Path(__file__).parent / "inside"


@dataclass(frozen=True)
class Functions:
    ran: int
    suspects: list[Suspect]  # those that differ
    notes: list[str] = field(default_factory=list)


def find_functions(boundary: Boundary) -> Functions:
    sides = boundary.good, boundary.bad
    watcher = Watcher(_INSIDE / "trace_functions.py", {"packages": PACKAGES})
    outcomes = [side.run_or_raise("noting which functions run", watcher) for side in sides]
    notes = [
        f"Noting its calls changed how the script ends on {side.release}, so some may be missing."
        for side, outcome in zip(sides, outcomes, strict=True)
        if not boundary.is_undisturbed(side, outcome)
    ]
    good_calls, bad_calls = (Calls.read(outcome.watched) for outcome in outcomes)
    files = {file for file, _ in good_calls.ran + bad_calls.ran}
    good, bad = (_sources(side, files) for side in sides)

    # Of equally likely ones, those that the bad release called last come first.
    ran = suspects.functions_at(reversed(bad_calls.ran), bad)
    ran += [f for f in suspects.functions_at(reversed(good_calls.ran), good) if f not in ran]
    by_release = sorted({boundary.good.release: good, boundary.bad.release: bad}.items())
    versions = {str(release): sources for release, sources in by_release}
    found = [
        Suspect(f, suspects.diff_of(f, versions)) for f in ran if suspects.differs(f, good, bad)
    ]
    traceback = suspects.functions_at(bad_calls.traceback, bad)
    found = suspects.rank(found, traceback, boundary.failure.text, boundary.bad.repro.source)

    transplants = Transplants(boundary, good, bad)
    results = transplants.search([suspect.function for suspect in found])
    found = [replace(s, result=results.get(s.function, Result.NOT_TRIED)) for s in found]
    found.sort(key=lambda suspect: suspect.result.weight, reverse=True)
    count = sum(function.name != MODULE for function in ran)
    return Functions(count, found, notes + transplants.notes)


def _sources(side: Runner, files: Collection[str]) -> Sources:
    program = replace(load_repro(_INSIDE / "copy_sources.py"), arguments=tuple(sorted(files)))
    outcome = replace(side, repro=program, keep=("*.zip",)).run("reading their code")
    if not outcome.passed:
        cause = f"The code of torch {side.release} could not be read: {outcome.headline}"
        raise ReproError(cause, outcome.next_step)
    with zipfile.ZipFile(io.BytesIO(outcome.files["sources.zip"])) as archive:
        return suspects.parse_sources({name: archive.read(name) for name in archive.namelist()})
