"""A pytest run holds an outcome for each test. These choose the one that speaks for it."""

from dataclasses import replace

from harness.core.outcome import Ending, Outcome
from harness.core.verdict import Kind, kind_of


def of_test(run: Outcome, test: str) -> Outcome:
    """The run as that test saw it."""
    if not run.tests:
        return run
    within = [own for name, own in run.tests.items() if test.startswith((f"{name}::", f"{name}/"))]
    own = run.tests.get(test) or next(iter(within), Outcome(Ending.SKIPPED, "did not run"))
    return replace(
        run,
        test=test,
        ending=own.ending,
        status=own.status,
        name=own.name,
        message=own.message,
        cause=own.cause,
        in_script=own.in_script,
    )


def as_a_whole(run: Outcome) -> Outcome:
    """Its first failure; or else a pass, if a test passed and none was kept from running."""
    kinds = {name: kind_of(own) for name, own in run.tests.items()}
    failed = [name for name, kind in kinds.items() if kind is Kind.FAILED]
    stopped = [n for n, own in run.tests.items() if not own.passed and own.name != "skipped"]
    skipped = [] if Kind.PASSED in kinds.values() else list(kinds)
    return next((of_test(run, name) for name in [*failed, *stopped, *skipped]), run)
