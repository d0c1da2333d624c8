"""What a reader must know to trust an answer, and what to do to get a better one."""

import re
import shlex
from collections.abc import Iterator

from torch_repro._common.text import as_pattern, join_names
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.unchecked import count_tests
from torch_repro._verdict.verdict import Kind, Verdict, remedy

STAND_IN = "This is a CPU stand-in for a CUDA script: a GPU may fail or pass on other releases."
NOT_ADDED_YET = (
    "It names an API that the release lacks, which counts as a bug only where an older release "
    "had it. Upgrade to one that passes."
)


def next_step(outcome: Outcome) -> str:
    if outcome.text.endswith("SIGILL"):
        return "This CPU may lack an instruction that the build uses. If not, pass --expect SIGILL."
    if outcome.passed and re.search(r"^Exception in thread ", outcome.stderr, re.MULTILINE):
        return "A thread raised, which does not fail a script. To look for it, use --expect-output."
    if outcome.passed and re.search(r"(?m)^\w+Error: ", f"{outcome.stdout}\n{outcome.stderr}"):
        return "It printed an error and went on. If that is the bug, name it with --expect-output."
    if outcome.passed and (counts := count_tests(outcome)) and counts[1]:
        return f"{counts[1]} of {sum(counts)} tests were skipped: the bug may lie in one of them."
    return outcome.next_step or remedy(outcome)


def how_to_follow(outcome: Outcome) -> str:
    """The next step after a failure other than the one that was looked for."""
    error = (
        outcome.headline.removeprefix(f"{outcome.test}: ").rpartition(" … ")[2].removesuffix("…")
    )
    flag = f"--expect {shlex.quote(as_pattern(error))}"
    return f"If this is the bug in other words, or the one that you want, add {flag}."


def notes(history: History) -> list[str]:
    found = [*_about_the_bug(history), *_about_the_report(history), *_about_flakiness(history)]
    for release, outcome in history.outcomes.items():
        could_not_run = history.verdicts[release] is Verdict.CANNOT_RUN
        if could_not_run or (outcome.passed and not history.windows):
            found.append(next_step(outcome))
    others = [r for r, verdict in history.verdicts.items() if verdict is Verdict.OTHER_FAILURE]
    if others := [release for release in others if not history.follows_crash(release)]:
        step = how_to_follow(history.outcomes[others[-1]])
        found.append(f"{others[-1]} fails in another way. {step}")
    return [note for note in dict.fromkeys(found) if note]


def _about_the_bug(history: History) -> Iterator[str]:
    bug, hint, reference = history.bug, history.hint, history.reference
    if bug.stand_in:
        yield STAND_IN
    if hint and hint != reference and hint in history.trials and len(history.trials) > 1:
        detail = history.outcomes[hint].headline or "the script passes there"
        yield f"{hint} was said to have the bug, but does not show it: {detail}"
    if reference and reference != hint and not bug.has_signature and not bug.reported:
        yield (
            f"The failure on {reference} was the newest one found, and was taken as the bug. "
            "Choose another with --seen-on or --expect."
        )
    missing = [release for release, kind in history.kinds.items() if kind is Kind.MISSING_API]
    if reference in missing:
        yield f"{reference} lacks something that the script uses, and that older releases had."
    elif not reference and history.passes and missing and missing[-1] > history.passes[0]:
        yield f"If the missing API is the bug, say so with --seen-on {missing[-1]}."
    if len(history.failing_tests) > 1:
        followed, *others = history.failing_tests
        yield f"This follows {followed}. Also failing: {join_names(others)}. Choose with -k."


def _about_the_report(history: History) -> Iterator[str]:
    bug, outcomes = history.bug, history.outcomes.values()
    if not bug.reported or bug.has_signature or not history.ran:
        return
    if not any(bug.is_reported(outcome) for outcome in outcomes):
        yield f"No run gave the reported error word for word: {bug.reported}"
    lacking = [r for r, kind in history.kinds.items() if kind is Kind.MISSING_API]
    if lacking and not history.reference and bug.is_reported(history.outcomes[lacking[-1]]):
        yield f"{lacking[-1]} gives the reported error. {NOT_ADDED_YET}"
    message = bug.reported.partition(": ")[2] or bug.reported
    if any(run.passed and message in run.stdout + run.stderr for run in outcomes):
        yield "The script prints that error, and goes on. Look for it with --expect-output."
    if not history.reference and len(history.passes) < len(history.ran):
        yield "To follow another failure, name its release with --seen-on."


def _about_flakiness(history: History) -> Iterator[str]:
    if not history.failure_rate:
        return
    failures, total = history.failure_rate
    share = f"{failures} of {total} runs ({failures / total:.0%})"
    yield f"On the releases that have it, the bug showed in {share}."
    for window in history.windows:
        for release, chance in history.false_pass_chances(window).items():
            percent = f"{chance:.0%}" if chance >= 0.01 else "under 1%"
            runs = len(history.trials[release])
            note = f"{release} passed {runs} runs; the chance that this was luck is {percent}."
            yield f"{note} Raise --repeat." if chance > 0.05 else note
