"""A history put into words."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from packaging.version import Version

from torch_repro._common.versions import format_ranges
from torch_repro._script.repro import Shown
from torch_repro._verdict.emulation import NO_HOST_ERROR
from torch_repro._verdict.history import NEWER, OLDER, History, Window
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.unchecked import NO_CHECK
from torch_repro._verdict.verdict import Verdict

VERDICTS = {
    Verdict.REPRODUCED: "reproduces",
    Verdict.PASSED: "passes",
    Verdict.OTHER_FAILURE: "fails in another way",
    Verdict.CANNOT_RUN: "cannot run",
    None: "not run",
}
NOT_FAULTS = ("change", "mistake")
_WORDS: dict[Shown, tuple[str, str]] = {
    "failure": ("The bug", "was fixed"),
    "output": ("The reported output", "was gone"),
    "nothing": ("A failure that the report does not mention", "was gone"),
}
"""What an answer is about, and how that ends. Other output may be wrong too, so it is no fix."""


def summarise(
    history: History, newest: Version, is_deliberate: bool = False, shown: Shown = "failure"
) -> str:
    """The verdict in a sentence or two. `newest` is the index's newest release."""
    if not history.windows:
        return _no_bug(history, shown)
    subject, ended = _WORDS[shown]
    first, *later = history.windows
    always_fails = not later and len(history.reproduced) == len(history.trials)
    if always_fails and first.first_bad < newest and first.last_bad == newest:
        is_sample = history.inferred or history.left_out_between(first.first_bad, newest)
        every = "every release tried" if is_sample else "every release"
        span = f"from {first.first_bad} to {newest}"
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
    """A change can be put in a release only if the one just before it ran."""
    if history.left_out_between(before, after):
        return f"after {before}, and by {after}"
    return f"in {after}"


def _no_bug(history: History, shown: Shown) -> str:
    if not history.trials:
        return "No release has been tried."
    if history.passes:
        count = f"{len(history.passes)} of the {len(history.trials)} releases tried"
        if shown == "output":
            return f"The reported output did not show: the script ran without it on {count}."
        return f"The bug did not reproduce: the script passes on {count}."
    if history.ran:
        return "No answer: wherever the script ran, it failed in another way than the one expected."
    if any(outcome.message == NO_CHECK for outcome in history.outcomes.values()):
        return "No answer: the report does not say what the bug is, and its code checks nothing."
    if quiet := _without_host_error(history):
        count = f"{len(quiet)} of the {len(history.trials)} releases tried"
        return f"No answer: {NO_HOST_ERROR} on {count}."
    if any(outcome.emulation for outcome in history.outcomes.values()):
        return "No answer: no run is evidence of what a real GPU would do."
    return "No answer: the script could not run on any release that was tried."


def _end(history: History, window: Window, newest: Version, ended: str) -> str:
    """The rest of a sentence that has named the window's first release."""
    last = window.last_bad
    has_comma = window.last_good and history.left_out_between(window.last_good, window.first_bad)
    then = "; it" if has_comma else " and"
    if window.fixed_in:
        return f"{then} {ended} {_when(history, last, window.fixed_in)}"
    if release := history.raises_from(window):
        instead = f"which raises {history.outcomes[release].name} instead of crashing"
        return f"{then} {ended} {_when(history, last, release)}, {instead}"
    is_single = window.last_good and last == window.first_bad
    lasts = "" if is_single else f"{then} is still there in {last}"
    if last == newest:
        return f"{lasts}, the newest release"
    if last == history.releases[-1]:
        return f"{lasts}, where the search ends"
    return f"{lasts}; whether {history.neighbour(last, NEWER)} has it is unknown"


def summarise_briefly(history: History, kind: str | None = None) -> str:
    """Such as "fails 1.10.0–1.11.0 · fixed in 1.12.0 · cannot run before 1.10.0".

    `kind` is the header's: only PyTorch's own faults are called fixed or not fixed.
    """
    if not history.windows:
        return _briefly_no_bug(history)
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
    if quiet := _without_host_error(history):
        return f"{NO_HOST_ERROR} on {_span(history, quiet)}"
    return "cannot run" if history.trials else "not run"


def _without_host_error(history: History) -> list[Version]:
    return [release for release, run in history.outcomes.items() if run.message == NO_HOST_ERROR]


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
    """What lies beyond a window's edge, unless that is a pass."""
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
    """Why a window has no boundary beyond `edge`; None if it has one."""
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
    """The releases that gave each error, under the headline of the first."""
    headlines: dict[str, str] = {}
    groups: dict[str, list[Version]] = {}
    for release, outcome in outcomes:
        headline = headlines.setdefault(outcome.wording, outcome.headline)
        groups.setdefault(headline, []).append(release)
    return groups
