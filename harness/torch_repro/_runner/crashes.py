"""Add to an outcome the crash that explains its failure, and the rank that failed."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile

from torch_repro._common.text import shorten
from torch_repro._runner.events import Event, fatal_crash
from torch_repro._script.options import DeclaredInputs
from torch_repro._verdict.crash import Crash, Frame
from torch_repro._verdict.outcome import Ending, Outcome

_MOST_FRAMES = 40
_LONGEST = 200
_CRASHES = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")
_PYTHON = re.compile(r"(lib)?python\d")
_TOKEN = re.compile(
    r"\boperator(?:\(\)|\[\]| [\w :]+|<=>|<<?=? ?|>>?=?|->\*?|[-+*/%^&|~!=,]+)|->|."
)
_DECORATION = re.compile(r"\(anonymous namespace\)::| const\b| &+")


def with_crash(
    outcome: Outcome, records: Sequence[Crash], events: Sequence[Event], declared: DeclaredInputs
) -> Outcome:
    """`records` hold the run's first crash and its last."""
    if outcome.passed:
        return outcome
    error = outcome.facts and outcome.facts.error
    outcome = replace(outcome, rank=error.rank if error else None)
    failures = [event for event in events if event.ending in ("raised", "crashed")]
    crashes = [event for event in failures if event.ending == "crashed"]
    if outcome.ending is Ending.SIGNALLED and not fatal_crash(events):
        last = crashes[-1] if crashes else Event(name=outcome.name)  # faulthandler writes no event
        if not (records and last.name == outcome.name in _CRASHES):
            return outcome
        crash = _tidied(replace(records[-1], signal=last.name), declared)
        tests = {
            name: replace(test, crash=crash) if test.ending is Ending.SIGNALLED else test
            for name, test in outcome.tests.items()
        }
        return replace(outcome, crash=crash, tests=tests)
    # Once one rank has raised an error, the others may abort for want of it.
    if (
        not (records and crashes)
        or failures[0] is not crashes[0]
        or crashes[0].name not in _CRASHES
    ):
        return outcome
    crash = replace(records[0], signal=crashes[0].name, in_child=True)
    is_from_spawn = outcome.name.endswith(".ProcessExitedException")
    rank = outcome.rank if is_from_spawn else crashes[0].rank
    return replace(outcome, crash=_tidied(crash, declared), rank=rank)


def _tidied(crash: Crash, declared: DeclaredInputs) -> Crash:
    def safe(text: str) -> str:
        return shorten(declared.redact(text), _LONGEST)

    def plain(frame: Frame) -> Frame:
        function, lambda_in = map(safe, plain_names(frame.function))
        return replace(frame, library=safe(frame.library), function=function, lambda_in=lambda_in)

    frames = map(plain, _above_python(crash.frames)[:_MOST_FRAMES])
    file = crash.file and safe(crash.file)
    return replace(crash, file=file, code=safe(crash.code), frames=tuple(frames))


def _above_python(frames: Sequence[Frame]) -> list[Frame]:
    """Leave out the interpreter's frames, unless the crash lies in them."""
    inner = list(takewhile(lambda frame: "PyEval_EvalFrame" not in frame.function, frames))
    trimmed = list(dropwhile(lambda frame: _PYTHON.match(frame.library), reversed(inner)))
    return trimmed[::-1] or inner or list(frames[:1])


def plain_names(function: str) -> tuple[str, str]:
    """Cut a C++ name down to its function, and the function whose lambda it was compiled for.

    `void at::each<at::(anonymous namespace)::add(int)::{lambda()#1}>(long)` gives both `at::each`
    and `at::add`. Most of torch's kernels are such lambdas.
    """
    names, lambda_in = [""], ""  # the name that is being read, at each depth of brackets
    for token in _TOKEN.findall(_DECORATION.sub("", function)):
        if token == "{" and names[1:] and not lambda_in:
            lambda_in = names[-1].rstrip(":")
        if token == "(" and not names[1:] and names[0] not in ("", "decltype"):
            break
        if token in ("(", "<", "[", "{"):
            names.append("")
        elif token in (")", ">", "]", "}") and names[1:]:
            names.pop()
        else:
            names[-1] = "" if token in (" ", ",") else names[-1] + token
    return names[0].partition(".")[0].strip(), lambda_in
