"""Put a history into words: the answer, the notes that qualify it, and the next step."""

import shlex
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from packaging.version import Version

from torch_repro._common.text import as_pattern, join_names, join_nonempty
from torch_repro._common.versions import format_ranges
from torch_repro._script.repro import NO_SYMPTOM, Shown
from torch_repro._verdict.emulation import NO_HOST_ERROR
from torch_repro._verdict.history import NEWER, OLDER, History, Window
from torch_repro._verdict.outcome import Inconclusive, Outcome
from torch_repro._verdict.verdict import Verdict, remedy

VERDICTS = {
    Verdict.REPRODUCED: "reproduces",
    Verdict.PASSED: "passes",
    Verdict.OTHER_FAILURE: "fails in another way",
    Verdict.CANNOT_RUN: "cannot run",
    None: "not run",
}
NOT_FAULTS = ("change", "mistake")
ON_STAND_IN = "on a CPU stand-in"
NEEDS_GPU = (
    "No answer: the report uses CUDA, and no run here could confirm its bug, so it needs a "
    "real GPU."
)
STAND_IN = "This is a CPU stand-in for a CUDA script: a GPU may fail or pass on other releases."
OWN_LINE = "it fails in the script's own line"
_WORDS: dict[Shown, tuple[str, str]] = {
    "failure": ("The bug", "was fixed"),
    "output": ("The reported output", "was gone"),
    "warning": ("The reported warning", "was gone"),
    "error": ("The reported error", "was gone"),
    "assertion": ("The reported internal assertion", "was gone"),
    "mismatch": ("The mismatch that the script prints", "was gone"),
    "unquoted": ("A failure that the report does not quote", "was gone"),
}
"""Each pair is an answer's subject and verb.

Other output may be wrong too, so it is not "fixed".
"""


class Note(NamedTuple):
    """A comment leaves out the advice, which is meant for the user at the terminal."""

    fact: str = ""
    advice: str = ""


def subject_of(shown: Shown) -> str:
    """Name what a run has in common with its report, if that may not be the whole bug."""
    return _WORDS[shown][0] if shown in _WORDS and shown != "failure" else ""


def worded(found: Iterable[Note], is_comment: bool) -> list[str]:
    texts = (note.fact if is_comment else join_nonempty(" ", *note) for note in found)
    return [text for text in dict.fromkeys(texts) if text]


def summarise(history: History, newest: Version, is_deliberate: bool = False) -> str:
    """Give the answer in a sentence or two. `newest` is the index's newest release."""
    if not history.windows:
        return _no_bug(history)
    shown = history.bug.shown
    subject, ended = _WORDS.get(shown, _WORDS["error"])
    first, *later = history.windows
    always_fails = not later and len(history.reproduced) == len(history.trials)
    is_reworded = history.bug.reported and _last_in_reported_words(history, first)
    if always_fails and not is_reworded and first.first_bad < newest and first.last_bad == newest:
        is_sample = history.inferred or history.left_out_between(first.first_bad, newest)
        every = "every release tried" if is_sample else "every release"
        span = f"from {first.first_bad} to {newest}"
        if shown != "failure":
            return f"{subject} shows on {every} {span}."
        return f"It fails on {every} {span}, so upgrading will not help."
    start = f"in {first.first_bad} or earlier"
    if first.last_good:
        start = _when(history, first.last_good, first.first_bad)
    if is_deliberate and not later and not first.fixed_in:
        return f"The behaviour changed {start}, on purpose, so the script has to change too."
    sentences = [f"{subject} appeared {start}{_end(history, first, newest, ended)}."]
    for window in later:
        returns = f"shows again in {window.first_bad}"
        if window.last_good:
            returns = f"came back {_when(history, window.last_good, window.first_bad)}"
        sentences.append(f"It {returns}{_end(history, window, newest, ended)}.")
    return " ".join(sentences)


def _when(history: History, before: Version, after: Version) -> str:
    """Name one release for a change only if the search included the release just before it."""
    if history.left_out_between(before, after):
        return f"after {before}, and by {after}"
    return f"in {after}"


def _no_bug(history: History) -> str:
    bug = history.bug
    if bug.shown == "gpu":
        return NEEDS_GPU
    if not history.trials:
        return "No release has been tried."
    if lacking := _lacks_reported_api(history):
        newer = history.nearest_pass(lacking, NEWER)
        cure = f" {newer} has it, and passes." if newer else ""
        return f"{lacking} gives the reported error, as it lacks an API that the script uses.{cure}"
    if history.passes:
        count = f"{len(history.passes)} of the {len(history.trials)} releases tried"
        if bug.shown == "unquoted":
            return f"The script, which checks nothing, ends without an error on {count}."
        if subject := subject_of(bug.shown):
            return f"{subject} did not show: the script ran without it on {count}."
        return f"The bug did not reproduce: the script passes on {count}."
    if _inconclusive(history, Inconclusive.NO_CHECK):
        if bug.reported:
            return "No answer: the reported error shows on no release that was tried."
        return "No answer: no run could be matched with the report, and its code checks nothing."
    if history.ran and len(_in_place_of_crash(history)) == len(history.ran):
        error = history.outcomes[history.ran[-1]].name
        return (
            f"The reported crash shows on no release that was tried: {history.ran[-1]} raises "
            f"{error} in its place. It may be fixed, or need another build or machine."
        )
    if history.own_errors:
        return f"No answer: {OWN_LINE}, and nothing says that this is the bug."
    if history.ran:
        return "No answer: wherever the script ran, it failed in another way than the one expected."
    if quiet := _inconclusive(history, Inconclusive.NO_HOST_ERROR):
        count = f"{len(quiet)} of the {len(history.trials)} releases tried"
        return f"No answer: {NO_HOST_ERROR} on {count}."
    if any(outcome.emulation for outcome in history.outcomes.values()):
        return "No answer: no run is evidence of what a real GPU would do."
    return "No answer: the script could not run on any release that was tried."


def _lacks_reported_api(history: History) -> Version | None:
    """Return the newest release whose lack of an API gives the reported error."""
    found = (r for r in history.lacking_api if history.bug.is_reported(history.outcomes[r]))
    return max(found, default=None) if history.ran and not history.reference else None


def _in_place_of_crash(history: History) -> list[Version]:
    """List the releases that raise an ordinary error, where the bug is a crash."""
    bug = history.bug
    return [r for r, run in history.outcomes.items() if bug.is_crash and bug.is_ordinary_error(run)]


def _end(history: History, window: Window, newest: Version, ended: str) -> str:
    """Finish a sentence that has named the window's first release."""
    last = window.last_bad
    has_comma = window.last_good and history.left_out_between(window.last_good, window.first_bad)
    then = "; it" if has_comma else " and"
    if window.fixed_in:
        return f"{then} {ended} {_when(history, last, window.fixed_in)}"
    if release := history.raises_from(window):
        instead = f"which raises {history.outcomes[release].name} instead"
        instead += " of crashing" * (history.bug.shown != "assertion")
        return f"{then} {ended} {_when(history, last, release)}, {instead}"
    is_single = window.last_good and last == window.first_bad
    lasts = "" if is_single else f"{then} is still there in {last}"
    if history.bug.reported and lasts and (same := _last_in_reported_words(history, window)):
        lasts = f"{then} is still there in {same}; the script fails with another message in {last}"
    if last == newest:
        return f"{lasts}, the newest release"
    if last == history.releases[-1]:
        return f"{lasts}, where the search ends"
    return f"{lasts}; whether {history.neighbour(last, NEWER)} has it is unknown"


def _last_in_reported_words(history: History, window: Window) -> Version | None:
    """Return the last release with the reported wording, if later ones fail in another.

    The later error may be the same bug, or the proper refusal that fixed it.
    """
    inside = [r for r in history.reproduced if window.first_bad <= r <= window.last_bad]
    same = [release for release in inside if history.bug.accepts(history.outcomes[release])]
    return same[-1] if same and same[-1] != window.last_bad else None


def summarise_briefly(history: History, kind: str | None = None) -> str:
    """Give a line such as "fails 1.10.0–1.11.0 · fixed in 1.12.0 · cannot run before 1.10.0".

    `kind` comes from the header. Only PyTorch's own faults are called fixed or not fixed.
    """
    if not history.windows:
        return _briefly_no_bug(history)
    if len(history.trials) == 1 and history.reproduced[0] in history.releases[1:-1]:
        return f"fails {history.reproduced[0]} · no other release was run"
    parts: list[str] = []
    for window in history.windows:
        parts += _how_it_starts(history, window, kind)
        parts += _how_it_ends(history, window, kind)
    parts += _open_end(history, history.windows[0].first_bad, OLDER)
    return " · ".join(parts)


def _briefly_no_bug(history: History) -> str:
    if history.passes:
        return f"no bug seen · passes {_span(history, history.passes)}"
    if history.ran:
        return "fails only in other ways"
    if quiet := _inconclusive(history, Inconclusive.NO_HOST_ERROR):
        return f"{NO_HOST_ERROR} on {_span(history, quiet)}"
    return "cannot run" if history.trials else "not run"


def _inconclusive(history: History, reason: Inconclusive) -> list[Version]:
    return [release for release, run in history.outcomes.items() if run.inconclusive is reason]


def _how_it_starts(history: History, window: Window, kind: str | None) -> Iterator[str]:
    first, last = window.first_bad, window.last_bad
    if kind == "change" and window.last_good:
        yield f"changed in {first}"
    elif kind == "change" and not window.fixed_in:
        yield f"changed in {first} or earlier"
    failing = [release for release in history.reproduced if first <= release <= last]
    verb = "fails" if window == history.windows[0] else "fails again"
    yield f"{verb} {_span(history, failing)}"


def _how_it_ends(history: History, window: Window, kind: str | None) -> Iterator[str]:
    if window.fixed_in and kind == "change" and not window.last_good:
        yield f"changed in {window.fixed_in}"
    elif window.fixed_in:
        yield f"{'passes from' if kind in NOT_FAULTS else 'fixed in'} {window.fixed_in}"
    elif release := history.raises_from(window):
        yield f"fixed in {release}, which raises an error in place of the crash"
    elif window.last_bad != history.releases[-1]:
        yield from _open_end(history, window.last_bad, NEWER)
    elif kind not in NOT_FAULTS:
        yield "not fixed"


def _open_end(history: History, edge: Version, direction: int) -> Iterator[str]:
    """Describe the releases beyond a window's edge, unless the nearest one passes."""
    beyond = history.beyond(edge, direction)
    if not beyond or beyond[0] in history.passes:
        return
    verdict = history.verdicts.get(beyond[0])
    alike = list(takewhile(lambda release: history.verdicts.get(release) is verdict, beyond))
    if len(alike) == len(beyond):
        yield f"{VERDICTS[verdict]} {'before' if direction == OLDER else 'after'} {edge}"
        return
    yield f"{VERDICTS[verdict]} on {_span(history, alike)}"
    if beyond[len(alike)] in history.passes:
        yield f"passes on {beyond[len(alike)]}"


def _span(history: History, releases: Iterable[Version]) -> str:
    return format_ranges(history.releases, releases, through="–")


def why_no_boundary(history: History, edge: Version, direction: int) -> str | None:
    """Say why a window has no boundary beyond `edge`. Return None if it has one."""
    beyond = history.neighbour(edge, direction)
    if beyond is None:
        return f"{edge} is the {'oldest' if direction == OLDER else 'newest'} release in the search"
    if gap := history.left_out_between(edge, beyond):
        return f"the search leaves out {format_ranges(history.left_out, gap)}"
    if beyond not in history.trials:
        return f"{beyond} was not tried"
    if beyond in history.passes:
        return None
    how = "fails in another way" if beyond in history.ran else "cannot run"
    if history.follows_crash(beyond):
        how = "raises instead of crashing"
    return f"{beyond} {how}: {history.outcomes[beyond].headline}"


def by_wording(outcomes: Iterable[tuple[Version, Outcome]]) -> dict[str, list[Version]]:
    """Group releases by their error's wording, under the headline of each group's first."""
    headlines: dict[str, str] = {}
    groups: dict[str, list[Version]] = {}
    for release, outcome in outcomes:
        headline = headlines.setdefault(outcome.wording, outcome.headline)
        groups.setdefault(headline, []).append(release)
    return groups


def next_step(outcome: Outcome) -> str:
    if outcome.text.endswith("SIGILL"):
        return "This CPU may lack an instruction that the build uses. If not, pass --expect SIGILL."
    if outcome.passed and "Exception in thread " in outcome.stderr:
        return "A thread raised, which does not fail a script. To look for it, use --expect-output."
    return outcome.next_step or remedy(outcome)


def how_to_follow(outcome: Outcome) -> str:
    """Give the next step after a failure other than the one that was looked for."""
    error = (
        outcome.headline.removeprefix(f"{outcome.test}: ").rpartition(" … ")[2].removesuffix("…")
    )
    flag = f"--expect {shlex.quote(as_pattern(error))}"
    if outcome.raised_by == "script":
        return f"Mend the script, or if that error is the bug, add {flag}."
    return f"If this is the bug in other words, or the one that you want, add {flag}."


def notes(history: History, is_comment: bool = False) -> list[str]:
    found = [*_about_the_bug(history), *_about_the_report(history), *_about_flakiness(history)]
    for release, outcome in history.outcomes.items():
        could_not_run = history.verdicts[release] is Verdict.CANNOT_RUN
        if (could_not_run and history.bug.shown != "gpu") or (
            outcome.passed and not history.windows
        ):
            found.append(Note(advice=next_step(outcome)))
    others = [r for r, verdict in history.verdicts.items() if verdict is Verdict.OTHER_FAILURE]
    fixes = _in_place_of_crash(history)
    if others := [r for r in others if r not in fixes and not history.follows_crash(r)]:
        step = how_to_follow(history.outcomes[others[-1]])
        found.append(Note(f"{others[-1]} fails in another way.", step))
    return worded(found, is_comment)


def _about_the_bug(history: History) -> Iterator[Note]:
    bug, hint, reference = history.bug, history.hint, history.reference
    if bug.stand_in:
        yield Note(STAND_IN)
    is_refuted = hint != reference and len(history.trials) > 1 and not _lacks_reported_api(history)
    if hint and hint in history.trials and is_refuted:
        detail = history.outcomes[hint].headline or "the script passes there"
        yield Note(f"{hint} was said to have the bug, but does not show it: {detail}")
    if reference and reference != hint and not bug.has_signature and not bug.reported:
        yield Note(
            f"The failure on {reference} was the newest one found, and was taken as the bug.",
            "Choose another with --seen-on or --expect.",
        )
    missing = history.lacking_api
    if reference in missing:
        yield Note(
            f"{reference} lacks something that the script uses, and that older releases had."
        )
    elif not reference and history.passes and missing and missing[-1] > history.passes[0]:
        yield Note(advice=f"If the missing API is the bug, say so with --seen-on {missing[-1]}.")
    if len(history.failing_tests) > 1:
        followed, *others = history.failing_tests
        yield Note(
            f"This follows {followed}. Also failing: {join_names(others)}.", "Choose with -k."
        )


def _about_the_report(history: History) -> Iterator[Note]:
    bug, outcomes = history.bug, history.outcomes.values()
    if bug.shown in NO_SYMPTOM and bug.reported:
        yield Note(f"The report's error is: {bug.reported}")
    elif not bug.reported or bug.has_signature or not history.ran:
        return
    elif not any(bug.is_reported(outcome) for outcome in outcomes):
        yield Note(f"No run gave the reported error word for word: {bug.reported}")
    if not history.reference and len(history.passes) < len(history.ran) and not bug.is_crash:
        yield Note(advice="To follow another failure, name its release with --seen-on.")


def _about_flakiness(history: History) -> Iterator[Note]:
    if not history.failure_rate:
        return
    failures, total = history.failure_rate
    share = f"{failures} of {total} runs ({failures / total:.0%})"
    yield Note(f"On the releases that have it, the bug showed in {share}.")
    for window in history.windows:
        for release, chance in history.false_pass_chances(window).items():
            percent = f"{chance:.0%}" if chance >= 0.01 else "under 1%"
            runs = len(history.trials[release])
            fact = f"{release} passed {runs} runs; the chance that this was luck is {percent}."
            yield Note(fact, "Raise --repeat." if chance > 0.05 else "")
