"""What a run used and what it was refused, read from the supervisor's reply into its outcome."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from harness.backends.events import read_events
from harness.backends.inside.supervisor.states import ABSENT, FOLDER, NAMES, state_of
from harness.core.outcome import Ending, Outcome
from harness.core.repro import Repro, file_state

_TRIED_TO = {"write": "change", "read": "read", "connect": "reach", "socket": "reach the socket"}


class Refusal(msgspec.Struct, frozen=True):
    action: Literal["write", "read", "connect", "socket"]
    target: str
    report_size: int = 0  # in bytes, which tells what test was running


class Touched(msgspec.Struct):
    refusals: list[Refusal]
    seen: dict[str, str]  # the state of each path outside the system and the scratch folder
    changed: list[str]  # outside the scratch folder, by a run that is not confined


def is_unchanged(path: str, state: str) -> bool:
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
        if in_container:  # what else it lacks may be this system's own
            left_out += [path for path in repro.outside_files() if seen.get(path) == ABSENT]
        refusals += [Refusal("read", users_path(p)) for p in left_out if os.path.exists(p)]
        inputs = {}
    elif script != str(repro.path):  # the state is a copy's
        inputs = {p: state_of(p) if state == FOLDER else state for p, state in inputs.items()}
    changed = tuple(map(users_path, touched.changed))
    outcome = replace(outcome, inputs=outcome.inputs | inputs, changed=changed)
    for refusal in reversed(refusals):  # the first is the one to be named
        outcome = _with_refusal(outcome, refusal, events, in_container)
    return outcome


def beside_original(path: str, script: str, repro: Repro) -> str:
    """Turn a path beside the run's copy of the script into the one beside the repro's own."""
    folder = os.path.dirname(script)
    if repro.command or not Path(path).is_relative_to(folder) or script == str(repro.path):
        return path
    return str(repro.path.parent / Path(path).relative_to(folder))


def _absent_beside(script: str, touched: Touched) -> list[str]:
    absent = (path for path, state in touched.seen.items() if state == ABSENT)
    return [path for path in absent if Path(path).is_relative_to(os.path.dirname(script))]


def _with_refusal(outcome: Outcome, refusal: Refusal, events: str, in_container: bool) -> Outcome:
    """Whatever came of it is no evidence. Of pytest's tests, only the one that met it is lost."""

    def refused(run: Outcome) -> Outcome:
        return replace(
            run,
            ending=Ending.REFUSED,
            name="",
            message=f"the run may not {_TRIED_TO[refusal.action]} {refusal.target}",
            next_step=_remedy(refusal, in_container),
            statements=(),
            cause="",
            in_script=False,
            origin="input",
        )

    running = _running_tests(events.encode()[: refusal.report_size]) if outcome.tests else set()
    tests = {name: refused(t) if name in running else t for name, t in outcome.tests.items()}
    return replace(refused(outcome), tests=tests if running else {})


def _running_tests(report: bytes) -> set[str]:
    """A test is torn down after its verdict is written, so the one that started last counts too."""
    events = [event for event in read_events(report.decode(errors="replace")) if event.id]
    latest = {event.id: event.ending for event in events}
    started = [event.id for event in events if event.ending == "started"]
    return {*started[-1:], *(test for test in started if latest[test] == "started")}


def _remedy(refusal: Refusal, in_container: bool) -> str:
    lift = "--backend venv --unconfined" if in_container else "--unconfined"
    match refusal.action:
        case "read":
            return f"Allow that with --data {shlex.quote(refusal.target)}."
        case "connect":
            return "Allow that with --network."
        case "write":
            return f"Have it write to a relative path, or allow that with {lift}."
    return f"Allow that with {lift}."
