"""The search for changes, on made-up histories."""

import random
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from benchmarks.noise import NoisyMachine
from torch_repro._track.search import find_pairs, landmarks
from torch_repro._verdict.noise import TOLERANCE, Agreement, Contrast

RELEASES = [Version(f"1.{minor}.{patch}") for minor in range(4) for patch in range(3)]


class Exact:
    """A release runs if it has a figure."""

    def __init__(self, figures):
        self.figures = dict(zip(RELEASES, figures, strict=True))

    def runs_on(self, release):
        return self.figures[release] is not None

    def compare(self, before, after):
        ratio = self.figures[after] / self.figures[before]
        differs = max(ratio, 1 / ratio) > 1 + TOLERANCE
        return Contrast(Agreement.DIFFERENT if differs else Agreement.SAME, ratio)


def changes(figures, start=None):
    pairs = find_pairs(RELEASES, start or landmarks(RELEASES), Exact(figures), TOLERANCE)
    return [(RELEASES.index(p.before), RELEASES.index(p.after)) for p in pairs if p.is_change]


def brute_force(figures):
    running = [index for index, figure in enumerate(figures) if figure]
    return [(old, new) for old, new in pairwise(running) if figures[old] != figures[new]]


@given(st.lists(st.sampled_from([1, 2, 4, 8]), min_size=12, max_size=12))
def test_every_change_that_is_not_undone_is_found(figures):
    assert changes(sorted(figures)) == brute_force(sorted(figures))


@given(st.lists(st.sampled_from([1, 2, None]), min_size=12, max_size=12))
def test_no_change_is_made_up_and_an_exhaustive_search_misses_none(figures):
    assert set(changes(figures)) <= set(brute_force(figures))
    assert changes(figures, start=RELEASES) == brute_force(figures)


def test_a_regression_that_the_next_patch_undid_is_found():
    assert changes([1] * 6 + [2] + [1] * 5) == [(5, 6), (6, 7)]


def test_changes_next_to_ends_that_do_not_run_are_found():
    assert changes([None, 1, *[2] * 8, 4, None]) == [(1, 2), (9, 10)]


def test_a_gradual_change_is_not_pinned_on_one_release():
    assert changes([1.04**n for n in range(12)]) == [(0, 11)]
    assert changes([1, 1.1, 1.21] + [1.33] * 9) == [(0, 2)]


def test_a_step_is_placed_in_noise_and_nothing_else_is_found():
    """`nox -s benchmark -- noise` does this at length."""
    chance = random.Random(0)
    for last_fast, first_slow in pairwise(RELEASES):
        times = {release: 1.3 if release >= first_slow else 1 for release in RELEASES}
        pairs = NoisyMachine(times, 0.1, chance).search(RELEASES)
        assert [(p.before, p.after) for p in pairs if p.is_change] == [(last_fast, first_slow)]
