"""What `run` found, for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch_repro._answer.text import styled
from torch_repro._common.text import join_nonempty
from torch_repro._verdict.emulation import NO_HOST_ERROR
from torch_repro._verdict.outcome import Ending
from torch_repro._verdict.verdict import Verdict

if TYPE_CHECKING:
    from torch_repro._run.run import Run
from torch_repro._answer.wording import _LABELS, ON_DEVICE, describe_setup
from torch_repro._cli.text import Lines
from torch_repro._verdict.outcome import Inconclusive

_RUN_VERDICTS = {
    Verdict.REPRODUCED: "The bug shows",
    Verdict.PASSED: "It passes",
    Verdict.OTHER_FAILURE: "It fails in another way",
    Verdict.CANNOT_RUN: "No answer: it cannot run",
}


def of_run(run: Run) -> Lines:
    outcome = run.outcome
    yield styled(run_summary(run), f"bold {_LABELS[run.verdict][1]}")
    if outcome.headline and outcome.inconclusive is not Inconclusive.NO_HOST_ERROR:
        yield outcome.headline
    if printed := join_nonempty("\n", outcome.stdout.rstrip(), outcome.stderr.rstrip()):
        yield from ("", styled("It printed:", "dim"), printed, "")
    yield from run.notes
    stored = "a stored outcome; --refresh runs it again" if outcome.source == "store" else ""
    backend = f"{run.session.backend.name} back end"
    yield styled(join_nonempty("; ", describe_setup(outcome), backend, stored), "dim")


def run_summary(run: Run) -> str:
    torch = f"on torch {run.torch}" if run.torch else "with that Python"
    lead = _RUN_VERDICTS[run.verdict]
    if run.outcome.inconclusive is Inconclusive.NO_HOST_ERROR:
        lead = f"No answer: {NO_HOST_ERROR}"
    elif run.outcome.emulation and run.outcome.ending is Ending.SKIPPED:
        lead = "No answer: the run is no evidence"
    elif run.outcome.inconclusive is Inconclusive.NO_CHECK:
        lead = "No answer: it checks nothing, and ran to its end"
    elif run.repro.shown == "output" and run.verdict is Verdict.PASSED:
        lead = "The reported output does not show"
    elif run.repro.shown == "nothing" and run.verdict is Verdict.REPRODUCED:
        lead = "A failure that the report does not mention shows"
    return f"{lead} {torch}, {ON_DEVICE[run.session.device]}."
