"""What a project's command left behind, read as an outcome."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from harness.core.outcome import PASS, Ending, Outcome

_CANNOT_RUN, _NOT_FOUND = 125, 127
_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: )?Traceback \(most recent call last\):\n"
    r"(?:(?:\[rank\d+\]: )?\s.*\n|(?:\[rank\d+\]: )?Traceback .*\n)+?"
    r"(?:\[rank\d+\]: )?([A-Za-z_][\w.]*)(?:: (.*))?$(?!\n.*\n.*(?:During handling|direct cause))",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _Line:
    """As inside/pytest_report.py writes it."""

    id: str
    ending: Literal["started", "passed", "raised", "skipped", "uncollected"]
    name: str = ""
    message: str = ""
    cause: str = ""
    in_script: bool = False


def read_command(outcome: Outcome, pytest_report: str | None) -> Outcome:
    """`pytest_report` is None unless the command ran pytest."""
    last_words = outcome.stderr.strip().rpartition("\n")[2]
    if pytest_report is not None:
        lines = (msgspec.json.decode(line, type=_Line) for line in pytest_report.split("\n")[:-1])
        tests = {line.id: _test(line, outcome) for line in lines}
        if outcome.ending is Ending.EXITED and (outcome.status or not tests):
            # Its status says only that something is amiss. The tests say whether that is evidence.
            message = f"pytest left with status {outcome.status}. {last_words}".strip()
            message = "no test was selected" if outcome.status in (0, 5) else message
            cause = last_words.removeprefix("E").strip()
            outcome = replace(outcome, ending=Ending.SKIPPED, message=message, cause=cause)
        return replace(outcome, tests=tests)
    if outcome.ending is not Ending.EXITED or outcome.passed:
        return outcome
    if outcome.status in (_CANNOT_RUN, _NOT_FOUND):
        message = f"exit status {outcome.status}. {last_words}".strip()
        return replace(outcome, ending=Ending.SKIPPED, message=message, cause=last_words)
    if found := _EXCEPTION.findall(outcome.stderr):
        # torchrun adds a traceback of its own, and ranks fail one after the other.
        name, message = found[0 if "ChildFailedError" in outcome.stderr else -1]
        return replace(outcome, ending=Ending.RAISED, name=name, message=message)
    return outcome


def _test(line: _Line, process: Outcome) -> Outcome:
    match line.ending:
        case "passed":
            return PASS
        case "raised":
            return Outcome(
                Ending.RAISED, line.name, line.message, cause=line.cause, in_script=line.in_script
            )
        case "skipped":
            return Outcome(Ending.SKIPPED, "skipped", line.message)
        case "uncollected":
            return Outcome(Ending.SKIPPED, "not collected", line.cause, cause=line.cause)
        case "started" if process.ending is not Ending.EXITED:
            return Outcome(process.ending, process.name, process.message)
    return Outcome(Ending.SKIPPED, "not finished")
