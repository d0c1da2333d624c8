"""Add to an outcome the paths that its run used, and whatever the run was refused."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from torch_repro._common.files import fingerprint
from torch_repro._runner.events import read_events
from torch_repro._runner.inside.supervisor.states import ABSENT, FOLDER, NAMES, state_of
from torch_repro._script.repro import Repro, file_state
from torch_repro._verdict.outcome import Ending, Outcome

_TRIED_TO = {
    "write": "change",
    "read": "read",
    "connect": "reach",
    "socket": "reach the socket",
    "signal": "signal the process",
}
_LINK, _TREE = "leads to ", "tree "


class Refusal(msgspec.Struct, frozen=True):
    action: Literal["write", "read", "connect", "socket", "signal"]
    target: str
    report_size: int = 0  # in bytes, which tells what test was running

    def __str__(self) -> str:
        return f"may not {_TRIED_TO[self.action]} {self.target}"


class Touched(msgspec.Struct):
    refusals: list[Refusal]
    seen: dict[str, str]  # the state of each path outside the system and the scratch folder
    links: dict[str, str]  # the names with a link in them that led to those paths
    changed: list[str]  # outside the scratch folder, by a run that is not confined


def data_inputs(repro: Repro) -> dict[str, str]:
    """The state of each --data. The supervisor does not list its files, which may be millions."""
    return {str(path): _tree_state(path) for path in repro.declared.data.values()}


def is_unchanged(path: str, state: str) -> bool:
    if state.startswith(_LINK):
        return state == _LINK + os.path.realpath(path)
    if state.startswith(_TREE):
        return state == _tree_state(Path(path))
    return state in (state_of(path, with_names=state.startswith(NAMES)), file_state(path))


def with_touched(
    outcome: Outcome, touched: Touched, repro: Repro, script: str, events: str, in_container: bool
) -> Outcome:
    """`script` is where the run found its script, which may be a copy."""

    def users_path(path: str) -> str:
        return repro.users_path(beside_original(path, script, repro))

    seen = {users_path(path): state for path, state in touched.seen.items()}
    refusals = [msgspec.structs.replace(r, target=users_path(r.target)) for r in touched.refusals]
    own = {str(place) for file in repro.files for place in (file, file.resolve())}
    own |= {repro.users_path(str(repro.path)), script}
    above = {str(folder) for file in own for folder in Path(file).parents}
    inputs = {
        path: state
        for path, state in seen.items()
        if path not in own and not (path in above and state == FOLDER)
    }
    if in_container or repro.is_hidden_from_files:
        left_out = [beside_original(p, script, repro) for p in _absent_beside(script, touched)]
        if in_container:  # other absent paths may be this machine's system files
            left_out += [path for path in repro.outside_files() if seen.get(path) == ABSENT]
        refusals += [Refusal("read", users_path(p)) for p in left_out if os.path.exists(p)]
        inputs = {p: state for p, state in inputs.items() if state == ABSENT == state_of(p)}
    elif script != str(repro.path):  # the run saw a copy of the script's folder
        inputs = {p: state_of(p) if state == FOLDER else state for p, state in inputs.items()}
    for name, path in touched.links.items():
        if users_path(path) in inputs and not in_container:
            inputs.setdefault(users_path(name), _LINK + path)
    changed = tuple(map(users_path, touched.changed))
    outcome = replace(outcome, inputs=outcome.inputs | inputs, changed=changed)
    for refusal in reversed(refusals):  # the first is applied last, and so is named
        outcome = _with_refusal(outcome, refusal, events, remedy_for(refusal, repro, in_container))
    return outcome


def beside_original(path: str, script: str, repro: Repro) -> str:
    """Turn a path beside the run's copy of the script into the one beside the repro's own."""
    folder = os.path.dirname(script)
    if repro.command or not Path(path).is_relative_to(folder) or script == str(repro.path):
        return path
    return str(repro.path.parent / Path(path).relative_to(folder))


def _tree_state(top: Path) -> str:
    """A file's change time moves with its content, even if its size and its date are kept."""
    entries = [top.resolve(), *sorted(top.rglob("*"))] if top.exists() else []
    stamps = [
        (bytes(entry), entry.lstat().st_ctime_ns if entry.is_symlink() or entry.is_file() else 0)
        for entry in entries
    ]
    return _TREE + fingerprint(stamps)


def _absent_beside(script: str, touched: Touched) -> list[str]:
    absent = (path for path, state in touched.seen.items() if state == ABSENT)
    return [path for path in absent if Path(path).is_relative_to(os.path.dirname(script))]


def _with_refusal(outcome: Outcome, refusal: Refusal, events: str, remedy: str) -> Outcome:
    """A refused run is no evidence. Nor are its later tests, which may share a fixture."""

    def refused(run: Outcome) -> Outcome:
        return replace(
            run,
            ending=Ending.REFUSED,
            name="",
            message=f"the run {refusal}",
            next_step=remedy,
            statements=(),
            cause="",
            in_script=False,
            raised_by="",
            origin="input",
        )

    ended = _ended_tests(events.encode()[: refusal.report_size]) if outcome.tests else set()
    tests = {name: test if name in ended else refused(test) for name, test in outcome.tests.items()}
    return replace(refused(outcome), tests=tests if ended else {})


def _ended_tests(report: bytes) -> set[str]:
    """A test is torn down after its verdict is written, so the last to start has not ended."""
    events = [event for event in read_events(report.decode(errors="replace")) if event.id]
    ended = {event.id for event in events if event.ending not in ("collected", "started")}
    started = [event.id for event in events if event.ending == "started"]
    return ended - set(started[-1:])


def remedy_for(refusal: Refusal, repro: Repro, in_container: bool) -> str:
    data = (path.resolve() for path in repro.declared.data.values())
    lift = "--backend venv --unconfined" if in_container else "--unconfined"
    match refusal.action:
        case "read":
            return f"Allow that with --data {shlex.quote(refusal.target)}."
        case "connect":
            return "Allow that with --network."
        case "write" if any(map(Path(refusal.target).is_relative_to, data)):
            return f"--data is read-only. Have it work on a copy, or allow that with {lift}."
        case "write":
            return f"Have it write to a relative path, or allow that with {lift}."
    return f"Allow that with {lift}."
