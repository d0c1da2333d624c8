"""A history put into words."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.version import Version

from harness.core.blame import Blame
from harness.core.history import History, Window
from harness.core.luck import luck_of, rate_of
from harness.core.outcome import Outcome
from harness.core.verdict import Kind, Verdict, remedy
from harness.core.versions import spans
from harness.core.words import listed

_PROJECTS = {
    "torch": "https://github.com/pytorch/pytorch",
    "torchvision": "https://github.com/pytorch/vision",
}
STAND_IN = "This is a CPU stand-in for a CUDA script: a GPU may fail or pass on other releases."
_COMPANIONS = ("python", "torch", "numpy", "torchvision", "cuda")


@dataclass(frozen=True)
class Boundary:
    """Two adjacent releases, of which one passes and the other has the bug."""

    before: str
    after: str
    also_changed: dict[str, tuple[str | None, str | None]]
    release_notes: str | None
    commits: str | None
    blame: Blame | None = None


def summarise(history: History, newest: Version) -> str:
    """The verdict in a sentence or two. `newest` is the index's newest release."""
    if not history.windows:
        return _no_bug(history)
    first, *later = history.windows
    verdicts = set(history.verdicts.values())
    if (
        not later
        and first.first_bad != first.last_bad == newest
        and verdicts == {Verdict.REPRODUCED}
    ):
        every = "every release tried" if history.inferred else "every release"
        return (
            f"It fails on {every} from {first.first_bad} to {newest}, so upgrading will not help."
        )
    sentences = [f"The bug {_start(first)} and {_end(history, first, newest)}."]
    for window in later:
        start = "came back in" if window.last_good else "shows again in"
        sentences.append(f"It {start} {window.first_bad} and {_end(history, window, newest)}.")
    return " ".join(sentences)


def _no_bug(history: History) -> str:
    tried = len(history.trials)
    if not tried:
        return "No release has been tried."
    if history.passes:
        count = f"{len(history.passes)} of the {tried} releases tried"
        return f"The bug did not reproduce: the script passes on {count}."
    if history.ran:
        return "No answer: wherever the script ran, it failed in another way than the one sought."
    return "No answer: the script could not run on any release that was tried."


def _start(window: Window) -> str:
    return f"appeared in {window.first_bad}" + ("" if window.last_good else " or earlier")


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
    if not history.windows:
        if history.passes:
            told = [kind for kind in history.kinds.values() if kind is not Kind.BLOCKED]
            whole = len(told) == len(history.releases)
            lead = "does not reproduce" if whole else "not seen yet"
            return f"{lead}; passes on {spans(history.releases, history.passes)}"
        return (
            "fails in other ways" if history.ran else "cannot run" if history.trials else "not run"
        )
    return ". Again ".join(_briefly(history, window) for window in history.windows)


def _briefly(history: History, window: Window) -> str:
    first, last = window.first_bad, window.last_bad
    oldest, newest = history.releases[0], history.releases[-1]
    if (first, last) == (oldest, newest) and first != last:
        count, total = len(history.bug_groups[0]), len(history.releases)
        share = "every release" if count == total else f"{count} of {total} releases"
        return f"{share}, {first} to {last}"
    start = str(first) + ("" if window.last_good or first == oldest else " or earlier")
    span = start if first == last else f"{start} to {last}"
    if window.fixed_in:
        return f"{span}; fixed in {window.fixed_in}"
    if last == newest:
        return f"{span}; not fixed"
    later = nearest_pass(history, last, +1)
    if later and not any(last < other.first_bad < later for other in history.windows):
        return f"{span}; unknown after that, but passes on {later}"
    return f"{span}; unknown after that"


def open_end(history: History, edge: Version, direction: int) -> str | None:
    """Why a window has no boundary beyond `edge`; None if it has one."""
    beyond = history.neighbour(edge, direction)
    if beyond is None:
        return f"{edge} is the {'oldest' if direction < 0 else 'newest'} release in the search"
    if beyond not in history.trials:
        return f"{beyond} was not tried"
    if beyond in history.passes:
        return None
    how = "fails in another way" if beyond in history.ran else "cannot run"
    return f"{beyond} {how}: {history.outcomes[beyond].headline}"


def nearest_pass(history: History, edge: Version, direction: int) -> Version | None:
    if direction < 0:
        return max((release for release in history.passes if release < edge), default=None)
    return min((release for release in history.passes if release > edge), default=None)


def boundaries(
    history: History, window: Window, package: str = "torch", tagged: bool = True
) -> list[Boundary]:
    """Nightlies and candidates are not `tagged`, and are told apart by their commits."""
    found = []
    for before, after in ((window.last_good, window.first_bad), (window.last_bad, window.fixed_in)):
        if before and after:
            old, new = history.outcomes[before].setup, history.outcomes[after].setup
            others = (name for name in _COMPANIONS if name != package)
            changes = {n: (old.get(n), new.get(n)) for n in others if old.get(n) != new.get(n)}
            notes = commits = None
            if (project := _PROJECTS.get(package)) and tagged:
                notes = f"{project}/releases/tag/v{after}"
                commits = f"{project}/compare/v{before}...v{after}"
            elif package == "torch" and "commit" in old.keys() & new.keys():
                commits = f"{project}/compare/{old['commit']}...{new['commit']}"
            found.append(Boundary(str(before), str(after), changes, notes, commits))
    return found


def by_wording(history: History, releases: Iterable[Version]) -> dict[str, list[Version]]:
    """The releases that gave each error, under the headline of the first."""
    groups: dict[str, list[Version]] = {}
    for release in releases:
        groups.setdefault(history.outcomes[release].wording, []).append(release)
    return {history.outcomes[group[0]].headline: group for group in groups.values()}


def next_step(outcome: Outcome) -> str:
    if "SIGILL" in (outcome.name, outcome.message[-6:]):
        return "This CPU may lack an instruction that the build uses. If not, pass --expect SIGILL."
    if outcome.passed and re.search(r"^Exception in thread ", outcome.stderr, re.MULTILINE):
        return "A thread raised, which does not fail a script. To seek that, use --expect-output."
    return outcome.next_step or remedy(outcome)


def notes(history: History) -> list[str]:
    """What a reader must know to trust the answer, or to get a better one."""
    found = [STAND_IN] * history.sought.stand_in
    hint, reference = history.hint, history.reference
    if hint and hint != reference and hint in history.trials and len(history.trials) > 1:
        detail = history.outcomes[hint].headline or "the script passes there"
        found.append(f"The hint, {hint}, did not reproduce the bug: {detail}")
    if (
        reference
        and reference != hint
        and not (history.sought.is_strict or history.sought.reported)
    ):
        found.append(
            f"The failure on {reference} was the newest one found, and was taken as the bug. "
            "Choose another with --seen-on or --expect."
        )
    if not reference and history.passes:
        gone = [r for r, kind in history.kinds.items() if kind is Kind.MISSING_API]
        if gone and gone[-1] > history.passes[0]:
            found.append(f"If the missing API is the bug, say so with --seen-on {gone[-1]}.")
    if others := history.failing_tests[1:]:
        followed = history.failing_tests[0]
        found.append(f"This follows {followed}. Also failing: {listed(others)}. Choose with -k.")
    found += _about_the_report(history)
    found += _about_luck(history)
    quiet = (Verdict.CANNOT_RUN, *[Verdict.PASSED] * (not history.windows))
    stuck = [outcome for r, outcome in history.outcomes.items() if history.verdicts[r] in quiet]
    found += dict.fromkeys(filter(None, map(next_step, stuck)))
    return found


def _about_the_report(history: History) -> Iterator[str]:
    sought = history.sought
    if sought.reported and not sought.is_strict and history.ran:
        if not any(map(sought.is_reported, history.outcomes.values())):
            yield f"No run gave the reported error word for word: {sought.reported}"
        words = sought.reported.partition(": ")[2] or sought.reported
        if any(words in o.stdout + o.stderr for o in history.outcomes.values() if o.passed):
            yield "The script prints that error, and goes on. Look for it with --expect-output."
        if not history.reference and len(history.passes) < len(history.ran):
            yield "To follow another failure, name its release with --seen-on."


def _about_luck(history: History) -> Iterator[str]:
    if not (rate := rate_of(history)):
        return
    share = f"{rate.reproduced} of {rate.runs} runs ({rate.reproduced / rate.runs:.0%})"
    yield f"On the releases that have it, the bug showed in {share}."
    for window in history.windows:
        for release, chance in luck_of(history, window).items():
            percent = f"{chance:.0%}" if chance >= 0.01 else "under 1%"
            yield (
                f"{release} passed {len(history.trials[release])} runs; the chance that this was "
                f"luck is {percent}.{' Raise --repeat.' * (chance > 0.05)}"
            )
