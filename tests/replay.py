"""Running the search on a history that is already known."""

import json
from dataclasses import astuple
from pathlib import Path

from packaging.version import Version

from torch_repro._bisect.search import plan
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Ending, Outcome

CASES = json.loads((Path(__file__).parent / "data" / "histories.json").read_text())
REAL_RELEASES = [
    Version(number)
    for number in """
    1.0.0 1.0.1 1.1.0 1.2.0 1.3.0 1.3.1 1.4.0 1.5.0 1.5.1 1.6.0 1.7.0 1.7.1 1.8.0 1.8.1 1.9.0 1.9.1
    1.10.0 1.10.1 1.10.2 1.11.0 1.12.0 1.12.1 1.13.0 1.13.1 2.0.0 2.0.1 2.1.0 2.1.1 2.1.2 2.2.0
    2.2.1 2.2.2 2.3.0 2.3.1 2.4.0 2.4.1 2.5.0 2.5.1 2.6.0 2.7.0 2.7.1 2.8.0 2.9.0 2.9.1 2.10.0
    2.11.0 2.12.0 2.12.1 2.13.0 2.14.0 2.14.1 2.15.0 2.16.0
    """.split()  # noqa: SIM905
]


def outcome(text, line=1):
    """The histories do not name statements, so every failure gets the same one: the hard case."""
    if text == "passes":
        return Outcome(Ending.EXITED, status=0)
    if text == "no wheel":
        return Outcome(Ending.NOT_STARTED, message=text)
    if text.startswith("SIG"):
        return Outcome(Ending.SIGNALLED, text)
    name, _, message = text.partition(": ")
    return Outcome(Ending.RAISED, name, message, (line,), status=1, in_script=True)


def truth_of(case):
    return {
        release: outcome(span["outcome"])
        for span in CASES[case]["history"]
        for release in REAL_RELEASES
        if Version(span["from"]) <= release <= Version(span["to"])
    }


def search(truth, hint=None, pattern=None, exhaustive=False, cost=lambda _: 1, bug=None):
    """`truth` gives each release an outcome, or a function from the run's number to one."""
    history = History(list(truth), bug or Bug(pattern), Version(str(hint)) if hint else None)
    for _ in range(50 * len(truth)):
        runs = plan(history, exhaustive, cost)
        if not runs:
            return history
        release = next(iter(runs))
        result, number = truth[release], len(history.trials.get(release, ()))
        history = history.record(release, result(number) if callable(result) else result)
    raise AssertionError("the search does not end")


def windows(history):
    return [tuple(v and str(v) for v in astuple(window)) for window in history.windows]
