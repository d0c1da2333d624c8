"""Chooses the releases to run next, from the history alone. It keeps no state and does no I/O."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from packaging.version import Version

from torch_repro._common.text import format_size
from torch_repro._common.versions import minor_of
from torch_repro._install.costs import CostModel, Estimate, estimate_installs
from torch_repro._verdict.bug import CRASH_TRIALS, FLAKY_CRASH_TRIALS
from torch_repro._verdict.history import NEWER, OLDER, History
from torch_repro._verdict.outcome import PASS, Ending, Outcome
from torch_repro._verdict.verdict import Evidence, Verdict, remedy

Plan = dict[Version, str]
"""Releases to run, the most urgent first, each with the reason to show to the user."""
Cost = Callable[[Version], float]
"""What a run on a release would cost, in any unit."""

_RATE_TRIALS = 20
_COARSE_STEP = 4
"""A first look tries one minor release in this many."""
_UNHINTED_MINORS = 4
"""Without a hint, assume that a window has lasted this many minor releases before the failure."""
_SPOT_CHECK_MINORS = {OLDER: {1}, NEWER: {2, 3}}
"""A spot check runs a release that lies this many minor releases from the hint."""
_NEWEST = "checking the newest release that can run"

# These odds decide the order of runs, and never an answer.
# A patch release fixes a bug, or brings one, this often for each minor release that does.
_PATCH_FIXES = 0.5
_PATCH_BREAKS = 0.1
# These are the chances that the minor release after a hint fixes its bug, and that the hint's
# own minor release brought it.
_NEXT_MINOR_FIXES = 1 / 3
_SAME_MINOR_BREAKS = 1 / 2
# Few bugs reach the oldest release, since few scripts can run there.
_NO_BOUNDARY = 0.3
# A patch release rewords an error this often for each minor release that does.
_PATCH_REWORDS = 0.05
_LIKELY = 0.7


def plan(history: History, exhaustive: bool = False, cost: Cost = lambda _: 1) -> Plan:
    """Return the runs that are wanted now. The search is over when there are none.

    Costs only choose among runs. Whatever they are, each boundary is run on both sides.
    """
    if any(run.emulation for runs in history.trials.values() for run in runs):
        history = replace(history, is_searching=True)
    if history.own_errors:  # a pass would make such an error the bug
        runs = plan(replace(history, is_searching=True), exhaustive, cost)
        if runs or not history.reference:
            return runs
    if history.hint and history.hint not in history.trials:
        return and_newest(history, {history.hint: "checking the hint"})
    unconfirmed = [r for r in history.passes if len(history.trials[r]) < history.bug.repeat]
    if unconfirmed:
        return dict.fromkeys(unconfirmed, "repeating, since a pass may be by chance")
    if exhaustive:
        untried = [r for r in reversed(history.releases) if r not in history.trials]
        return dict.fromkeys(untried, "running every release") or _repeats(history)
    newest = history.outcomes.get(history.releases[-1])
    if newest and remedy(newest) and not history.ran and not history.suspects:
        return {}  # it failed for a reason that every other release would share
    if older := _possible_older_pass(history):
        return and_newest(history, {older: "looking for an older release that passes"})
    if history.reference:
        return _boundaries(history, cost, history.reference) or _repeats(history)
    return _scan(history, cost)


def deciding_releases(history: History) -> list[Version]:
    """Return both sides of each window's ends, or else the newest release that gave evidence."""
    found: list[Version | None] = []
    for window in history.windows:
        found += [window.last_bad, history.neighbour(window.last_bad, NEWER)]
        found += [window.first_bad, history.neighbour(window.first_bad, OLDER)]
    return list(filter(None, found)) or (history.ran or list(history.trials))[-1:]


def estimate_search(history: History, exhaustive: bool, costs: CostModel, cap: int) -> Estimate:
    """Simulate the search on a bug that lasts two minor releases, from the hint or the middle."""
    releases = history.releases
    start = history.reference or history.hint or releases[len(releases) // 2]
    bad_minors = sorted({minor_of(release) for release in releases if release >= start})[:2]
    failure = Outcome(Ending.EXITED, status=1)

    simulated = History(releases, hint=history.hint)
    for release in history.trials:
        simulated = simulated.record(release, failure if history.matches(release) else PASS)
    wanted: list[Version] = []
    while runs := plan(simulated, exhaustive, costs.after_installing(wanted).of_run):
        release = next(iter(runs))
        wanted.append(release)
        simulated = simulated.record(release, failure if minor_of(release) in bad_minors else PASS)
    estimate = estimate_installs(wanted, costs, cap)
    most = estimate_installs([r for r in releases if r not in history.trials], costs, cap)
    if most.releases <= estimate.releases:
        return estimate
    size = f", with {format_size(most.download_bytes)} to download" if most.download_bytes else ""
    note = f"The results decide how many releases the search needs: at most {most.releases}{size}."
    return replace(estimate, notes=(note, *estimate.notes))


def and_newest(history: History, runs: Plan) -> Plan:
    if history.releases[-1] not in history.trials:
        runs.setdefault(history.releases[-1], _NEWEST)
    return runs


def _possible_older_pass(history: History) -> Version | None:
    """A missing API counts as the bug only once an older release has passed."""
    if not history.suspects or history.suspects[0] == history.reference:
        return None
    older = [release for release in history.releases if release < history.suspects[0]]
    for release in _coarse_sample(older):
        if release not in history.trials and release not in history.inferred:
            return release
    return None


def _scan(history: History, cost: Cost) -> Plan:
    """Look for a failure. Until the script has run somewhere, only a coarse sample is tried."""
    untried = [
        release
        for release in history.releases
        if release not in history.trials and history.inferred.get(release) is not Verdict.CANNOT_RUN
    ]
    if not history.ran:
        sample = _coarse_sample(history.releases)
        unexplained = [release for release in untried if not _is_between_alike(history, release)]
        untried = (
            [r for r in untried if r in sample] or unexplained or _may_have_api(history, untried)
        )
    if not untried:
        return {}
    newest = history.releases[-1]
    chosen = newest if newest in untried else _find_failure(history, cost, untried)
    return {chosen: "looking for a failure"}


def _may_have_api(history: History, untried: Sequence[Version]) -> list[Version]:
    """An API may have come and gone between the runs, so try each minor release, then the rest."""
    if Evidence.MISSING_API not in history.evidence.values():
        return []
    seen = {minor_of(release) for release in history.trials}
    return [release for release in untried if minor_of(release) not in seen] or list(untried)


def _coarse_sample(releases: Sequence[Version]) -> list[Version]:
    """Pick the newest and oldest release, and the first of every few minors, where bugs land."""
    minors = [next(group) for _, group in groupby(releases, minor_of)]
    newest_first = minors[::-1]
    return [*releases[-1:], *newest_first[_COARSE_STEP::_COARSE_STEP], *releases[:1]]


def _is_between_alike(history: History, release: Version) -> bool:
    """Whether the script started on both sides of a release and was stopped in the same way."""
    started = [other for other, outcome in history.outcomes.items() if outcome.started]
    older = [other for other in started if other < release]
    newer = [other for other in started if other > release]
    return bool(older and newer) and history.alike(older[-1], newer[0])


def _boundaries(history: History, cost: Cost, reference: Version) -> Plan:
    """Find the newest release that can run, and each window's ends, the reference's first."""
    newest = max(r for r in history.releases if history.evidence.get(r) is not Evidence.BLOCKED)
    runs: Plan = {}
    if newest not in history.trials:
        runs = {newest: _NEWEST}
    elif history.evidence[newest] is Evidence.MISSING_API and not history.matches(newest):
        runs = dict.fromkeys(_walk(history, cost, newest, OLDER, until=history.ran[-1]), _NEWEST)
    newest_is_known = not runs  # until then, there may be no fix to look for

    for group in sorted(history.bug_groups, key=lambda group: reference not in group):
        origin = reference if reference in group else group[-1]
        for release in _walk(history, cost, origin, OLDER):
            runs.setdefault(release, "looking for the start")
        if newest_is_known:
            for release in _walk(history, cost, origin, NEWER):
                runs.setdefault(release, "looking for the fix")
    return runs


def _walk(
    history: History, cost: Cost, origin: Version, direction: int, until: Version | None = None
) -> list[Version]:
    """Move away from `origin` up to the first pass, and return the first runs that are needed."""

    def narrow(*releases: Version) -> list[Version]:
        minors = _minors_apart(history, origin, releases[0])
        if origin != history.hint and not until:
            minors += _UNHINTED_MINORS
        return _find_boundary(history, cost, releases, minors)

    known = origin
    gap: list[Version] = []
    for release in history.beyond(origin, direction):
        kind = history.evidence.get(release)
        if kind is None:
            gap.append(release)
            continue
        if kind is Evidence.BLOCKED:
            continue
        if gap and not history.alike(known, release):
            return narrow(known, *gap, release)
        if origin == history.hint and (spots := _spot_checks(history, origin, known, gap, release)):
            nearest_minor = [spot for spot in spots if minor_of(spot) == minor_of(spots[0])]
            return [min(nearest_minor, key=cost)]
        if kind is Evidence.PASSED or release == until:
            return []
        if not history.matches(release):
            ran_further = set(history.ran) & set(history.beyond(release, direction))
            if kind is Evidence.MISSING_API and not ran_further:
                return []
            if not history.alike(known, release):
                origin = release
        known = release
        gap = []
    return narrow(known, *gap) if gap else []


def _spot_checks(
    history: History, hint: Version, near: Version, gap: list[Version], far: Version
) -> list[Version]:
    """Return the releases of which one must run before a gap between two failures is inferred.

    Most windows are short, so a failure far from the hint may belong to another window.
    """
    distance = {release: _minors_apart(history, hint, release) for release in (near, *gap, far)}
    wanted = _SPOT_CHECK_MINORS[NEWER if far > near else OLDER]
    spots = [release for release in gap if distance[release] in wanted]
    if far == history.releases[-1] and distance[near] == 0:
        # The newest release is always run, so its failure says little about the gap.
        return spots or [release for release in gap if distance[release] > 0]
    if distance[near] in wanted or distance[far] in wanted:
        return []
    return spots


def _minors_apart(history: History, one: Version, other: Version) -> int:
    return len({minor_of(release) for release in (one, *history.between(one, other), other)}) - 1


def _repeats(history: History) -> Plan:
    """Run both sides of a boundary again, to measure a flaky bug or to confirm a crash."""
    is_flaky = any(len({run.passed for run in runs}) > 1 for runs in history.runs.values())
    repeat = history.bug.repeat
    runs: Plan = {}
    for window in history.windows:
        fix = window.fixed_in or history.raises_from(window)
        for good, bad in ((window.last_good, window.first_bad), (fix, window.last_bad)):
            on_each_side = repeat
            if history.outcomes[bad].ending is Ending.SIGNALLED:
                on_each_side = max(repeat, FLAKY_CRASH_TRIALS if is_flaky else CRASH_TRIALS)
            on_bad_side = max(on_each_side, _RATE_TRIALS) if repeat > 1 else on_each_side
            for release, wanted in ((good, on_each_side), (bad, on_bad_side)):
                if release and len(history.trials[release]) < wanted:
                    runs[release] = "repeating, since one run may be by chance"
    return runs


def _find_boundary(
    history: History, cost: Cost, releases: Sequence[Version], minors_so_far: int
) -> list[Version]:
    """Choose the best run for finding how many of `releases` behave like the first.

    The rest are untried, except that the last may be known to differ. If the boundary probably
    lies next to the best run, the release on its other side is returned too.
    """
    odds = _end_odds(releases, minors_so_far)
    if releases[-1] in history.trials:
        if history.matches(releases[0]) and history.matches(releases[-1]):
            # The error was reworded, which is no likelier near one end than near the other.
            steps = pairwise(map(minor_of, releases))
            odds[:-1] = [_PATCH_REWORDS if one == other else 1 for one, other in steps]
        odds[-1] = 0
    elif history.matches(releases[0]):
        odds[-1] *= _NO_BOUNDARY
    total = sum(odds)
    odds = [chance / total for chance in odds]
    ended_before = [0.0, *accumulate(odds)]

    def bits_per_cost(index: int) -> float:
        # Both sides of the boundary must be run in the end, so those cost nothing extra.
        not_at_boundary = 1.001 - odds[index - 1] - odds[index]
        return _entropy(ended_before[index]) / (cost(releases[index]) * not_at_boundary)

    untried = [index for index, release in enumerate(releases) if release not in history.trials]
    best = max(untried, key=bits_per_cost)
    for neighbour in (best - 1, best + 1):
        if neighbour in untried and odds[min(neighbour, best)] > _LIKELY:
            return [releases[best], releases[neighbour]]
    return [releases[best]]


def _find_failure(history: History, cost: Cost, untried: Sequence[Version]) -> Version:
    """Choose the run that is likeliest, for its cost, to land in a window that is not yet known."""
    releases = history.releases
    informative = set(history.informative)
    odds = dict.fromkeys(releases, 0.0)
    for start, first in enumerate(releases):
        starts_here = 1 + 2 * start / len(releases)  # people bring recent bugs more often
        if start > 0 and minor_of(releases[start - 1]) == minor_of(first):
            starts_here *= _PATCH_BREAKS

        possible_ends = []
        for release, chance in zip(releases[start:], _end_odds(releases[start:], 1), strict=True):
            if release in informative:
                break
            possible_ends.append((release, starts_here * chance))

        reaches_here = 0.0
        for release, chance in reversed(possible_ends):
            reaches_here += chance
            odds[release] += reaches_here
    return max(untried, key=lambda release: odds[release] / cost(release))


def _end_odds(releases: Sequence[Version], minors_so_far: int) -> list[float]:
    """Give each release the chance that a window which holds the first release ends with it."""
    odds = []
    still_open = 1.0
    for release, following in pairwise(releases):
        going_forward = following > release
        if minors_so_far:
            hazard = 1 / (5 + minors_so_far / 2)  # most windows are short, and a few very long
        else:
            hazard = _NEXT_MINOR_FIXES if going_forward else _SAME_MINOR_BREAKS
        if minor_of(release) == minor_of(following):
            hazard *= _PATCH_FIXES if going_forward else _PATCH_BREAKS
        else:
            minors_so_far += 1
        odds.append(still_open * hazard)
        still_open -= odds[-1]
    return [*odds, still_open]


def _entropy(chance: float) -> float:
    return -sum(p * math.log2(p) for p in (chance, 1 - chance) if p > 0)
