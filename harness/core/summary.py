"""A history put into words."""

import re
from collections.abc import Iterable, Iterator

from packaging.version import Version

from harness.core.history import NEWER, OLDER, History, Window
from harness.core.outcome import Outcome
from harness.core.text import join_names
from harness.core.verdict import Kind, Verdict, remedy
from harness.core.versions import format_ranges

STAND_IN = "This is a CPU stand-in for a CUDA script: a GPU may fail or pass on other releases."


def summarise(history: History, newest: Version) -> str:
    """The verdict in a sentence or two. `newest` is the index's newest release."""
    if not history.windows:
        return _no_bug(history)
    first, *later = history.windows
    always_fails = not later and len(history.reproduced) == len(history.trials)
    if always_fails and first.first_bad < newest and first.last_bad == newest:
        every = "every release tried" if history.inferred else "every release"
        span = f"from {first.first_bad} to {newest}"
        return f"It fails on {every} {span}, so upgrading will not help."
    start = first.first_bad if first.last_good else f"{first.first_bad} or earlier"
    sentences = [f"The bug appeared in {start} and {_end(history, first, newest)}."]
    for window in later:
        returns = "came back in" if window.last_good else "shows again in"
        sentences.append(f"It {returns} {window.first_bad} and {_end(history, window, newest)}.")
    return " ".join(sentences)


def _no_bug(history: History) -> str:
    if not history.trials:
        return "No release has been tried."
    if history.passes:
        count = f"{len(history.passes)} of the {len(history.trials)} releases tried"
        return f"The bug did not reproduce: the script passes on {count}."
    if history.ran:
        return "No answer: wherever the script ran, it failed in another way than the one expected."
    return "No answer: the script could not run on any release that was tried."


def _end(history: History, window: Window, newest: Version) -> str:
    if window.fixed_in:
        return f"was fixed in {window.fixed_in}"
    if window.last_bad == newest:
        return f"is still there in the newest release, {newest}"
    if window.last_bad == history.releases[-1]:
        return f"is still there in {window.last_bad}, where the search ends"
    return f"its state is unknown after {window.last_bad}"


def summarise_briefly(history: History) -> str:
    """The verdict for a row of the table: "1.10.0 or earlier to 1.11.0; fixed in 1.12.0"."""
    if history.windows:
        return ". Again ".join(_briefly(history, window) for window in history.windows)
    if history.passes:
        is_complete = len(history.informative) == len(history.releases)
        lead = "does not reproduce" if is_complete else "not seen yet"
        return f"{lead}; passes on {format_ranges(history.releases, history.passes)}"
    if history.ran:
        return "fails in other ways"
    return "cannot run" if history.trials else "not run"


def _briefly(history: History, window: Window) -> str:
    first, last = window.first_bad, window.last_bad
    oldest, newest = history.releases[0], history.releases[-1]
    if first == oldest and last == newest and first != last:
        count, total = len(history.reproduced), len(history.releases)
        share = "every release" if count == total else f"{count} of {total} releases"
        return f"{share}, {first} to {last}"
    start = first if window.last_good or first == oldest else f"{first} or earlier"
    span = start if first == last else f"{start} to {last}"
    if window.fixed_in:
        return f"{span}; fixed in {window.fixed_in}"
    if last == newest:
        return f"{span}; not fixed"
    later = history.nearest_pass(last, NEWER)
    if later and not any(last < other.first_bad < later for other in history.windows):
        return f"{span}; unknown after that, but passes on {later}"
    return f"{span}; unknown after that"


def why_no_boundary(history: History, edge: Version, direction: int) -> str | None:
    """Why a window has no boundary beyond `edge`; None if it has one."""
    beyond = history.neighbour(edge, direction)
    if beyond is None:
        return f"{edge} is the {'oldest' if direction == OLDER else 'newest'} release in the search"
    if beyond not in history.trials:
        return f"{beyond} was not tried"
    if beyond in history.passes:
        return None
    how = "fails in another way" if beyond in history.ran else "cannot run"
    return f"{beyond} {how}: {history.outcomes[beyond].headline}"


def by_wording(outcomes: Iterable[tuple[Version, Outcome]]) -> dict[str, list[Version]]:
    """The releases that gave each error, under the headline of the first."""
    headlines: dict[str, str] = {}
    groups: dict[str, list[Version]] = {}
    for release, outcome in outcomes:
        headline = headlines.setdefault(outcome.wording, outcome.headline)
        groups.setdefault(headline, []).append(release)
    return groups


def next_step(outcome: Outcome) -> str:
    if outcome.text.endswith("SIGILL"):
        return "This CPU may lack an instruction that the build uses. If not, pass --expect SIGILL."
    if outcome.passed and re.search(r"^Exception in thread ", outcome.stderr, re.MULTILINE):
        return "A thread raised, which does not fail a script. To look for it, use --expect-output."
    return outcome.next_step or remedy(outcome)


def notes(history: History) -> list[str]:
    """What a reader must know to trust the answer, or to get a better one."""
    found = [*_about_the_bug(history), *_about_the_report(history), *_about_flakiness(history)]
    for release, outcome in history.outcomes.items():
        could_not_run = history.verdicts[release] is Verdict.CANNOT_RUN
        if could_not_run or (outcome.passed and not history.windows):
            found.append(next_step(outcome))
    return [note for note in dict.fromkeys(found) if note]


def _about_the_bug(history: History) -> Iterator[str]:
    bug, hint, reference = history.bug, history.hint, history.reference
    if bug.stand_in:
        yield STAND_IN
    if hint and hint != reference and hint in history.trials and len(history.trials) > 1:
        detail = history.outcomes[hint].headline or "the script passes there"
        yield f"The hint, {hint}, did not reproduce the bug: {detail}"
    if reference and reference != hint and not bug.has_signature and not bug.reported:
        yield (
            f"The failure on {reference} was the newest one found, and was taken as the bug. "
            "Choose another with --seen-on or --expect."
        )
    if not reference and history.passes:
        missing = [release for release, kind in history.kinds.items() if kind is Kind.MISSING_API]
        if missing and missing[-1] > history.passes[0]:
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
