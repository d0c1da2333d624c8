"""A history put into words."""

from collections.abc import Iterable

from packaging.version import Version

from harness.core.history import NEWER, OLDER, History, Window
from harness.core.outcome import Outcome
from harness.core.versions import format_ranges


def summarise(history: History, newest: Version, is_deliberate: bool = False) -> str:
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
    if is_deliberate and not later and not first.fixed_in:
        return f"The behaviour changed in {start}, on purpose, so the script has to change too."
    sentences = [f"The bug appeared in {start}{_end(history, first, newest)}."]
    for window in later:
        returns = "came back in" if window.last_good else "shows again in"
        sentences.append(f"It {returns} {window.first_bad}{_end(history, window, newest)}.")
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
    """The rest of a sentence that has named the window's first release."""
    if window.fixed_in:
        return f" and was fixed in {window.fixed_in}"
    if release := history.raises_from(window):
        error = history.outcomes[release].name
        return f" and was fixed in {release}, which raises {error} instead of crashing"
    last = window.last_bad
    lasts = (
        "" if window.last_good and last == window.first_bad else f" and is still there in {last}"
    )
    if last == newest:
        return f"{lasts}, the newest release"
    if last == history.releases[-1]:
        return f"{lasts}, where the search ends"
    return f"{lasts}; whether {history.neighbour(last, NEWER)} has it is unknown"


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
    if release := history.raises_from(window):
        return f"{span}; fixed in {release}, which raises instead"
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
