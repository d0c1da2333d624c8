"""The events that a run writes to its report, and what they say of a project's command."""

import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from torch_repro._common.text import last_line
from torch_repro._script.repro import Repro
from torch_repro._verdict.facts import Facts, Raised
from torch_repro._verdict.outcome import ALL_TESTS, PASS, Ending, Outcome

_CANNOT_RUN, _NOT_FOUND = 125, 127
_PYTEST_LEFT = "pytest left with status"
_LAUNCHER_ERRORS = ("ChildFailedError", "CalledProcessError")
_NO_MAIN_MODULE = re.compile(r"python[\d.]*: (?:.*\((\w+Error: .*)\)|No module named (\S+))$")


class Event(Raised):
    """An exception, an import, a note or a stage of a test, as the programs in inside/ write it."""

    id: str = ""
    ending: str = "raised"
    pid: int = 0  # a watcher's note has this and a rank, unless the script's own process made it
    found: dict[str, Any] = msgspec.field(default_factory=dict)
    statuses: dict[int, int] = msgspec.field(default_factory=dict)  # torchrun's, by rank


def read_events(lines: str) -> list[Event]:
    whole_lines = lines.split("\n")[:-1]
    return [msgspec.json.decode(line, type=Event) for line in whole_lines]


def facts_of(events: list[Event], error: Event | None) -> Facts:
    """Gather a run's facts. `error` is the exception that ended it."""
    tested = [event for event in events if event.ending == "tested"]
    # A test that has failed stays failed, whatever its later parts do.
    ordered = sorted(tested, key=lambda event: "failed" in event.found.values())
    failure = next((event for event in tested if event.name), None)
    has_gpu = bool(error and error.found.get("has_gpu"))
    if failure and (not error or error.name == "SystemExit"):
        error = failure
    return Facts(
        error=error and _as_raised(error),
        caught=tuple(_as_raised(e) for e in events if e.ending == "caught" and e.message),
        checks=tuple(sorted({e.found["line"] for e in events if e.ending == "checked"})),
        tests={test: end for e in ordered for test, end in e.found.items()} if tested else None,
        has_gpu=has_gpu,
    )


def read_command(outcome: Outcome, events: list[Event]) -> Outcome:
    for event in events:
        if event.ending == "other_torch":
            message = f"The command started {event.message}, which has a torch of its own."
            step = "Name what it runs with --with, such as pytest; or the release lacks it."
            return replace(outcome, ending=Ending.SKIPPED, message=message, next_step=step)
    if any(event.ending == "pytest_started" for event in events):
        return _read_pytest(outcome, _of_tests(events))
    if outcome.ending is not Ending.EXITED:
        return outcome
    if outcome.passed:
        return replace(outcome, facts=facts_of(events, None))
    error = last_line(outcome.stderr)
    if match := _NO_MAIN_MODULE.search(error):
        cause = match[1] or f"ModuleNotFoundError: No module named {match[2]!r}"
        return replace(outcome, ending=Ending.SKIPPED, message=cause, cause=cause)
    if outcome.status in (_CANNOT_RUN, _NOT_FOUND):
        message = f"exit status {outcome.status}. {error}".strip()
        return replace(outcome, ending=Ending.SKIPPED, message=message, cause=error)
    if crash := fatal_crash(events):
        return replace(outcome, ending=Ending.SIGNALLED, name=crash.name)
    errors = [event for event in events if event.ending == "raised"]
    return replace(outcome, facts=facts_of(events, _first_cause(errors) if errors else None))


def _first_cause(errors: list[Event]) -> Event:
    """A launcher fails because a rank did, and ranks fail because the first one did."""
    last = errors[-1]
    if last.name.endswith(_LAUNCHER_ERRORS):
        return errors[0]
    return last if last.rank is None else next(e for e in errors if e.rank is not None)


def fatal_crash(events: Sequence[Event]) -> Event | None:
    """Return the first failure, if it is a crash and torchrun says that its rank died of it.

    A crash alone shows nothing, since a rank may outlive the crash of a process that it started.
    """
    failures = [event for event in events if event.ending in ("raised", "crashed")]
    if not failures or not failures[-1].name.endswith(_LAUNCHER_ERRORS):
        return None
    first = failures[0]
    if first.rank is None or first.name not in signal.Signals.__members__:
        return None
    death = first.rank, -signal.Signals[first.name]
    return first if any(death in event.statuses.items() for event in failures) else None


def _of_tests(events: list[Event]) -> list[Event]:
    """Pick the events about tests. An error at the root, or in pytest itself, is about all."""
    found = [event for event in events if event.id]
    found = found or [event for event in events if event.ending == "raised" and event.places]
    return [msgspec.structs.replace(e, id=ALL_TESTS) if e.id in ("", ".") else e for e in found]


def _read_pytest(outcome: Outcome, events: list[Event]) -> Outcome:
    latest: dict[str, Event] = {}
    for event in events:
        # A failure is final, and each of pytest-xdist's workers collects every test again.
        known = latest.get(event.id)
        if not known or (known.ending != "raised" and event.ending != "collected"):
            latest[event.id] = event
    tests = {test: _read_test(event, outcome) for test, event in latest.items()}
    if outcome.ending is Ending.EXITED and (outcome.status or not tests):
        # Its status says only that something is amiss. The tests say whether that is evidence.
        error = last_line(outcome.stderr)
        message = f"{_PYTEST_LEFT} {outcome.status}. {error}".strip()
        if outcome.status in (0, 5):
            message = "no test was selected"
        cause = error.removeprefix("E").strip()
        outcome = replace(outcome, ending=Ending.SKIPPED, message=message, cause=cause)
    return replace(outcome, tests=tests)


def lacks_reason(outcome: Outcome) -> bool:
    """Whether a stored outcome omits why pytest stopped. A new run may record the reason."""
    is_unexplained = outcome.message.startswith(_PYTEST_LEFT) and not outcome.tests
    return is_unexplained or any(test.name == "not collected" for test in outcome.tests.values())


def lacks_facts(outcome: Outcome, repro: Repro) -> bool:
    """Whether a stored outcome predates a fact that its output suggests could decide it."""
    if (
        outcome.facts
        or outcome.tests
        or not (outcome.ending is Ending.EXITED or outcome.name == "SystemExit")
    ):
        return False
    printed = f"{outcome.stdout}\n{outcome.stderr}"
    return "pytest" in repro.source or "\nRan " in printed or "' has no attribute '" in printed


def _read_test(event: Event, process: Outcome) -> Outcome:
    match event.ending:
        case "passed":
            return PASS
        case "raised":
            return Outcome(Ending.RAISED, facts=Facts(_as_raised(event)), rank=event.rank)
        case "skipped":
            return Outcome(Ending.SKIPPED, "skipped", event.message)
        case "started" if process.ending is not Ending.EXITED:
            return Outcome(process.ending, process.name, process.message)
    return Outcome(Ending.SKIPPED, "did not run to its end")


def _as_raised(event: Event) -> Raised:
    return Raised(**{name: getattr(event, name) for name in Raised.__struct_fields__})
