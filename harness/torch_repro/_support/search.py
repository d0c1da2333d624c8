"""Decide whether a release passes a project's tests, and search for the oldest that does."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from packaging.version import Version

from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.verdict import Evidence, Verdict, evidence_of, remedy

FAILED = Verdict.REPRODUCED
"""No particular bug is looked for in a project's tests, so every failure has this verdict."""


def release_verdict(run: Outcome, allowed: Collection[str] = ()) -> Verdict:
    """Judge a release by its own run alone. The `allowed` tests may fail."""
    if not run.tests:
        return _of_test(Bug().read(run))
    counted = [test for name, test in run.tests.items() if not is_allowed(name, allowed)]
    found = {_of_test(test) for test in counted if test.name != "skipped"}
    # A failing test explains pytest's status, but not a crash or a limit.
    is_explained = run.ending is Ending.SKIPPED and any(map(_has_failed, run.tests.values()))
    if not run.passed and not is_explained:
        found.add(_of_test(run))
    if FAILED in found:
        return FAILED
    return Verdict.PASSED if found == {Verdict.PASSED} else Verdict.CANNOT_RUN


def skips_itself(run: Outcome, allowed: Collection[str] = ()) -> bool:
    """Whether the project chose to test nothing on a release, as opposed to being stopped."""
    if not run.tests:
        return Bug().read(run).name == "skipped"
    counted = (test for name, test in run.tests.items() if not is_allowed(name, allowed))
    return all(test.name == "skipped" for test in counted)


def is_allowed(test: str, allowed: Collection[str]) -> bool:
    """Whether a name in `allowed` is the test's id, or its file, its class or its function."""
    spellings = (f"::{text}::" for text in (test, test.partition("[")[0]))
    parts = [text.replace("/", "::") for text in spellings]
    return any(f"::{name}::".replace("/", "::") in text for name in allowed for text in parts)


def next_releases(
    releases: Sequence[Version],
    declared: Sequence[Version],
    known: Mapping[Version, Verdict],
    likely: Version | None = None,
) -> list[Version]:
    """Return the releases to try now, or none when the search is over.

    First come the ends of the claim. Then each change between two releases is narrowed to adjacent
    ones, and the oldest supported release is followed down. Last, a few checks are spread between.
    Wherever the bound is sought, the `likely` one and the release before it are tried first.
    """
    claim = declared or releases
    start = likely if likely and not declared else claim[0]
    if ends := [r for r in dict.fromkeys([claim[-1], start]) if r not in known]:
        return ends
    if claim[0] not in known and Verdict.PASSED not in known.values():
        return [claim[0]]
    guesses = [likely, *[r for r in releases if r < likely][-1:]] if likely else []
    tried = sorted(known)
    gaps = {(a, b): [r for r in releases if a < r < b] for a, b in pairwise(tried)}
    for (older, newer), gap in gaps.items():
        is_change = known[older] is not known[newer]
        if gap and is_change and Verdict.PASSED in (known[older], known[newer]):
            is_bound = known[newer] is Verdict.PASSED
            return [r for r in guesses if r in gap and is_bound][:1] or [gap[len(gap) // 2]]
    below = [release for release in releases if release < tried[0]]
    if below and known[tried[0]] is Verdict.PASSED:
        top = min(start, likely or start)
        distance = len([r for r in releases if tried[0] <= r <= top])  # doubles each time
        return [r for r in guesses if r in below][:1] or [below[-min(distance, len(below))]]

    bound = next((r for r in tried if known[r] is Verdict.PASSED), tried[0])
    unchecked = ([r for r in gap if r in claim and r > bound] for gap in gaps.values())
    widest = max(unchecked, key=len, default=[])
    is_wide = len(widest) > len(claim) / (2 + math.log2(len(claim)))
    return [widest[len(widest) // 2]] if is_wide else []


def _has_failed(test: Outcome) -> bool:
    return test.ending is Ending.RAISED


def _of_test(test: Outcome) -> Verdict:
    """A release that lacks an API fails the project. A package that nobody installed does not."""
    kind = evidence_of(test)
    if kind is Evidence.PASSED:
        return Verdict.PASSED
    is_broken = kind.is_failure or _has_failed(test)
    return FAILED if is_broken and not remedy(test) else Verdict.CANNOT_RUN
