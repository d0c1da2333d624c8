"""Runs that ended well without reaching their check: skipped tests and swallowed tracebacks."""

import re
import shlex
from collections import Counter
from dataclasses import replace

from torch_repro._common.text import as_pattern
from torch_repro._verdict.outcome import Ending, Outcome, without_colours

NO_CHECK = "it ran to its end, and nothing in the report says what a right result is"

_UNITTEST_TOTALS = re.compile(r"^Ran (\d+) tests? in .*\n\n(?:OK|NO TESTS RAN)(.*)", re.MULTILINE)
# Tests may run in a process of their own, so the runner's last line is all that is seen of them.
_PYTEST_COUNT = (
    r"[1-9]\d* (?:subtests )?(?:x?passed|x?failed|skipped|deselected|warnings?|errors?|rerun)"
)
_PYTEST_TOTALS = re.compile(
    rf"^(?:=+ )?({_PYTEST_COUNT}(?:, {_PYTEST_COUNT})*|no tests ran)"
    r" in \d+\.\d\d(?:s| seconds)(?: \([\d:]+\))?(?: =+)?$",
    re.MULTILINE,
)
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n(?P<frames>(?: .*\n)++)(?P<error>\w[\w.]*(?::.*|$))",
    re.MULTILINE,
)
_PRINTED_MISSING_API = re.compile(r"(module 'torch[\w.]*' has no attribute '\w+')")
_OWN_FRAME = re.compile(r'File "(?!<|.*(-packages|/lib/python3[\d.]*)/)')


def without_check(outcome: Outcome) -> Outcome:
    """The run of a report that shows no bug: reaching the end of its code is no pass."""
    return replace(outcome, ending=Ending.SKIPPED, message=NO_CHECK) if outcome.passed else outcome


def count_tests(outcome: Outcome) -> tuple[int, int] | None:
    """How many of a script's tests ran and how many were skipped, over all its runners' totals."""
    printed = without_colours(f"{outcome.stdout}\n{outcome.stderr}")
    totals = []
    for found, details in _UNITTEST_TOTALS.findall(printed):
        skipped = sum(map(int, re.findall(r"=(\d+)", details)))
        totals.append((max(0, int(found) - skipped), skipped))
    for line in _PYTEST_TOTALS.findall(printed):
        counts = Counter({word: int(count) for count, word in re.findall(r"(\d+) (\w+)", line)})
        ran = sum(counts[word] for word in ("passed", "failed", "xpassed", "error", "errors"))
        totals.append((ran, counts["skipped"] + counts["xfailed"]))
    if not totals:
        return None
    return sum(ran for ran, _ in totals), sum(skipped for _, skipped in totals)


def without_tests(outcome: Outcome) -> Outcome | None:
    """The run as a skipped one, if none of its tests ran."""
    counts = count_tests(outcome)
    if outcome.ending not in (Ending.EXITED, Ending.RAISED) or outcome.name not in (
        "",
        "SystemExit",
    ):
        return None
    if counts is None or counts[0]:
        return None
    message = "every test was skipped" if counts[1] else "no test ran"
    step = "Give the tests what they ask for, or take out the condition that skips them."
    skipped = replace(outcome, ending=Ending.SKIPPED, name="skipped", message=message)
    return replace(skipped, next_step=step if counts[1] else "Check the tests' names.")


def with_swallowed_error(outcome: Outcome, printed: str) -> Outcome | None:
    """The run as a skipped one, if it printed an error from the user's code and went on."""
    tracebacks = [m for m in _TRACEBACK.finditer(printed) if _OWN_FRAME.search(m["frames"])]
    totals = _PYTEST_TOTALS.search(without_colours(printed))
    if tracebacks:
        error = tracebacks[-1]["error"]
        last_frame = "File " + tracebacks[-1]["frames"].rpartition("File ")[2]
        outcome = replace(outcome, in_script=bool(_OWN_FRAME.match(last_frame)))
    elif missing := _PRINTED_MISSING_API.search(printed):
        error = f"AttributeError: {missing[1]}"
    elif totals and (failed := re.search(r"\d+ (failed|error)", totals[1])):
        error = failed[0]
    else:
        return None
    flag = f"--expect-output {shlex.quote(as_pattern(error))}"
    step = f"If that error is the bug, add {flag}. If it is harmless, do not print it."
    message = f"it printed an error and went on: {error}"
    return replace(outcome, ending=Ending.SKIPPED, message=message, cause=error, next_step=step)
