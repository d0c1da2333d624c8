"""What a project's command left behind, read as an outcome."""

import re
from dataclasses import dataclass, replace

import msgspec

from harness.core.outcome import PASS, Ending, Outcome
from harness.core.text import last_line

_CANNOT_RUN, _NOT_FOUND = 125, 127
_WRAPPERS = ("ChildFailedError", "CalledProcessError")


@dataclass(frozen=True)
class _Line:
    """As inside/pytest_report.py and inside/watch_python.py write it."""

    id: str = ""
    ending: str = "raised"
    name: str = ""
    message: str = ""
    cause: str = ""
    lines: tuple[int, ...] = ()
    in_script: bool = False


def read_command(outcome: Outcome, events: str, pytest_report: str | None) -> Outcome:
    """`pytest_report` is None unless the command ran pytest."""
    raised, last_words = _lines(events), last_line(outcome.stderr)
    if other := next((line.message for line in raised if not line.name), None):
        message = f"The command started {other}, which has a torch of its own."
        step = "Name what it runs with --with, such as pytest; or the release lacks it."
        return replace(outcome, ending=Ending.SKIPPED, message=message, next_step=step)
    if pytest_report is not None:
        return _read_pytest(outcome, _lines(pytest_report), last_words)
    if outcome.ending is not Ending.EXITED or outcome.passed:
        return outcome
    if module := re.search(
        r"python[\d.]*: (?:.*\((\w+Error: .*)\)|No module named (\S+))$", last_words
    ):
        cause = module[1] or f"ModuleNotFoundError: No module named {module[2]!r}"
        return replace(outcome, ending=Ending.SKIPPED, message=cause, cause=cause)
    if outcome.status in (_CANNOT_RUN, _NOT_FOUND):
        message = f"exit status {outcome.status}. {last_words}".strip()
        return replace(outcome, ending=Ending.SKIPPED, message=message, cause=last_words)
    if not raised:
        return outcome
    # A launcher fails because a rank did, and ranks fail because the first one did.
    line = raised[0 if raised[-1].name.endswith(_WRAPPERS) else -1]
    return replace(_raised(outcome, line), statements=line.lines)


def _lines(text: str) -> list[_Line]:
    return [msgspec.json.decode(line, type=_Line) for line in text.split("\n")[:-1]]


def _raised(outcome: Outcome, line: _Line) -> Outcome:
    outcome = replace(outcome, name=line.name, message=line.message, cause=line.cause)
    return replace(outcome, ending=Ending.RAISED, in_script=line.in_script)


def _read_pytest(outcome: Outcome, lines: list[_Line], last_words: str) -> Outcome:
    latest: dict[str, _Line] = {}
    for line in lines:
        known = latest.get(line.id)
        if not known or (known.ending != "raised" and line.ending != "collected"):
            latest[line.id] = line
    tests = {test: _test(line, outcome) for test, line in latest.items()}
    if outcome.ending is Ending.EXITED and (outcome.status or not tests):
        # Its status says only that something is amiss. The tests say whether that is evidence.
        message = f"pytest left with status {outcome.status}. {last_words}".strip()
        message = "no test was selected" if outcome.status in (0, 5) else message
        cause = last_words.removeprefix("E").strip()
        outcome = replace(outcome, ending=Ending.SKIPPED, message=message, cause=cause)
    return replace(outcome, tests=tests)


def _test(line: _Line, process: Outcome) -> Outcome:
    match line.ending:
        case "passed":
            return PASS
        case "raised":
            return _raised(Outcome(Ending.RAISED), line)
        case "skipped":
            return Outcome(Ending.SKIPPED, "skipped", line.message)
        case "uncollected":
            return Outcome(Ending.SKIPPED, "not collected", line.cause, cause=line.cause)
        case "started" if process.ending is not Ending.EXITED:
            return Outcome(process.ending, process.name, process.message)
    return Outcome(Ending.SKIPPED, "did not run to its end")
