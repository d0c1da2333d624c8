"""Turn what inside/supervise.py prints about a script or a command into an outcome."""

import os
import signal
import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from torch_repro._common.errors import InputError, TooThinError, TransientError, UnavailableError
from torch_repro._common.text import format_size, last_line, shorten
from torch_repro._runner.crashes import with_crash
from torch_repro._runner.emulated import with_emulator_notes
from torch_repro._runner.events import Event, facts_of, read_command, read_events
from torch_repro._runner.processes import watched_notes
from torch_repro._runner.touched import Touched, beside_original, with_touched
from torch_repro._script.options import DeclaredInputs
from torch_repro._script.repro import Repro
from torch_repro._verdict.crash import Crash
from torch_repro._verdict.facts import Raised
from torch_repro._verdict.origin import judged
from torch_repro._verdict.outcome import Ending, Inconclusive, Limits, Outcome
from torch_repro._verdict.verdict import redacted

_SIGNAL_NAMES = {known.value: known.name for known in signal.Signals}


class _File(msgspec.Struct):
    mode: int
    content: bytes


class _Reply(msgspec.Struct):
    stopped: str
    status: int
    script: str  # where it lay: an edited one runs from a scratch folder
    events: str
    crashes: list[Crash]
    stdout: str
    stderr: str
    seconds: float
    files: dict[str, _File] | None
    touched: Touched
    left_out: str  # what the run asked of a thin environment in vain, a line each


def read_reply(
    printed: bytes, repro: Repro, limits: Limits, in_container: bool, setup: Mapping[str, str]
) -> Outcome:
    """The outcome gets `setup` if the run showed that its environment works."""
    redact = repro.declared.redact
    try:
        reply = msgspec.json.decode(printed.strip().rpartition(b"\n")[2], type=_Reply)
    except msgspec.DecodeError:
        raise _no_report(redact(printed.decode(errors="replace"))) from None
    if reply.left_out:
        missed = reply.left_out.splitlines()[0]
        raise TooThinError(f"the run needed {shorten(missed, 60) or 'a stub'}", missed=missed)
    if reply.stopped == "not_launched":
        raise _no_report(redact(reply.stderr))
    if reply.stopped == "killed_for_memory":  # that is no evidence about the script
        raise TransientError("The machine ran out of memory, and the kernel killed the script.")
    if reply.files is None:
        raise UnavailableError("The files to keep are too large.", "Have the script write less.")
    outcome = Outcome(
        Ending.EXITED,
        status=reply.status,
        stdout=redact(reply.stdout),
        stderr=redact(reply.stderr),
        seconds=reply.seconds,
        day=datetime.now(UTC).date().isoformat(),
        files={name: file.content for name, file in reply.files.items()},
        modes={name: file.mode for name, file in reply.files.items()},
    )
    outcome = _with_ending(outcome, reply, limits)
    events = read_events(reply.events)
    outcome = replace(outcome, watched=watched_notes(events))
    if repro.command:
        outcome = read_command(outcome, events)
    else:
        outcome = _read_script(outcome, events, reply, repro)
    outcome = with_crash(judged(outcome, repro), reply.crashes, events, repro.declared)
    outcome = with_emulator_notes(outcome, events)
    outcome = with_touched(outcome, reply.touched, repro, reply.script, reply.events, in_container)
    # Any other ending could come from a library that breaks on the way out.
    has_left_cleanly = outcome.passed or (outcome.ending is Ending.RAISED and reply.status == 1)
    if has_left_cleanly and any(event.ending == "imports_worked" for event in events):
        outcome = replace(outcome, setup=dict(setup))
    return _redacted(outcome, repro.declared)


def _read_script(outcome: Outcome, events: list[Event], reply: _Reply, repro: Repro) -> Outcome:
    imported = {
        beside_original(path, reply.script, repro): (event.name, state)
        for event in events
        if event.ending == "imported"
        for path, state in event.found.items()
    }
    if not outcome.passed:
        _refuse_shadowing({path: name for path, (name, _) in imported.items()}, repro)
    in_key = {str(place) for file in repro.files for place in (file, file.resolve())}
    inputs = {path: state for path, (_, state) in imported.items() if path not in in_key}
    outcome = replace(outcome, inputs=inputs)

    if reply.stopped:
        return outcome
    errors = [event for event in events if event.ending == "raised"]
    facts = facts_of(events, errors[-1] if errors else None)
    if not errors and outcome.ending is Ending.SIGNALLED:  # the crash outranks a failed test
        facts.error = None
    facts.folder = os.path.dirname(reply.script)
    _make_portable(facts.error, reply.script)
    places = facts.error.places if facts.error else ()
    return replace(outcome, facts=facts, is_in_module=bool(places and places[-1][0]))


def _make_portable(error: Raised | None, script: str) -> None:
    """Name the user's files as seen from the script, which may be a copy in a scratch folder."""
    if error:
        folder = os.path.dirname(script) + os.sep
        places = [("" if file == script else file, line) for file, line in error.places]
        error.places = tuple((file.removeprefix(folder), line) for file, line in places)
        for earlier in (error.cause, error.context):
            _make_portable(earlier, script)


def _refuse_shadowing(modules: dict[str, str], repro: Repro) -> None:
    for path, name in modules.items():
        if name in sys.stdlib_module_names or path == str(repro.path):
            shown = repro.name if path == str(repro.path) else path
            cause = f"{shown} is imported in place of the real {name}."
            raise InputError(cause, "Rename it.")


def _with_ending(outcome: Outcome, reply: _Reply, limits: Limits) -> Outcome:
    if reply.stopped == "timed_out":
        message = f"stopped at the time limit of {limits.seconds:g} s"
        step = "If the script needs longer, raise --timeout."
        return replace(outcome, ending=Ending.TIMED_OUT, message=message, next_step=step)
    if reply.stopped == "hung_on_exit":
        message = "the script ended, but its process hung on the way out"
        reason = Inconclusive.FAILED_TO_EXIT
        return replace(outcome, ending=Ending.TIMED_OUT, message=message, inconclusive=reason)
    if reply.stopped == "out_of_memory":
        message = f"stopped at the memory limit of {format_size(limits.memory)}"
        step = "If the script needs more memory, raise --memory."
        return replace(outcome, ending=Ending.OUT_OF_MEMORY, message=message, next_step=step)
    if reply.status < 0:
        name = _SIGNAL_NAMES.get(-reply.status, f"signal {-reply.status}")
        return replace(outcome, ending=Ending.SIGNALLED, name=name)
    return outcome


def _redacted(outcome: Outcome, declared: DeclaredInputs) -> Outcome:
    tests = {declared.redact(name): _redacted(t, declared) for name, t in outcome.tests.items()}
    # A path that holds a secret cannot be stored. It gets a state that forces a new run.
    inputs = {
        declared.redact(path): state if declared.redact(path) == path else "secret"
        for path, state in outcome.inputs.items()
    }
    changed = tuple(map(declared.redact, outcome.changed))
    outcome = replace(outcome, places=tuple((declared.redact(f), n) for f, n in outcome.places))
    if declared.secrets:  # a secret may be anywhere in the facts, so only what they showed is kept
        outcome = replace(
            outcome, facts=None, caught=outcome.caught and _redacted(outcome.caught, declared)
        )
    return replace(redacted(outcome, declared), tests=tests, inputs=inputs, changed=changed)


def _no_report(output: str) -> TransientError:
    reason = last_line(output)[:300] or "it was killed"
    return TransientError(f"The run ended without a report: {reason}")
