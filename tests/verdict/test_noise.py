"""Different, same and cannot tell."""

import math
import random

import pytest
from scipy.stats import ttest_ind

from torch_repro._verdict.noise import FEWEST_ROUNDS, MOST_ROUNDS, Agreement, compare_figures

QUIET = [1.0, 1.02, 0.97, 1.01, 0.99, 1.03, 0.98]


def times(factor, figures=QUIET):
    return [factor * figure for figure in figures]


@pytest.mark.parametrize("ratio", [0.1, 1.3, 50])
def test_a_step_has_its_ratio_and_an_interval(ratio):
    found = compare_figures(QUIET, times(ratio))
    assert found.verdict is Agreement.DIFFERENT
    assert found.ratio == pytest.approx(ratio)
    assert 0.9 * ratio < found.interval[0] < ratio < found.interval[1] < 1.1 * ratio


def test_the_tolerance_and_the_floor_decide_what_counts():
    assert compare_figures(QUIET, times(1.12)).verdict is Agreement.SAME
    assert compare_figures(QUIET, times(1.12), tolerance=0.05).verdict is Agreement.DIFFERENT
    assert compare_figures(QUIET, times(3), floor=3).verdict is Agreement.SAME


def test_one_stalled_run_is_no_change():
    assert compare_figures(QUIET, [30, *QUIET[1:]]).verdict is Agreement.SAME


@pytest.mark.parametrize(("before", "after"), [([1, 3, 0.5, 2, 6], [2, 9, 1, 4, 5]), ([1], [9])])
def test_wild_or_few_figures_cannot_tell(before, after):
    found = compare_figures(before, after)
    assert (found.verdict, found.needs_more_runs) == (Agreement.UNKNOWN, True)


def test_figures_that_never_vary_are_exact():
    assert compare_figures([4] * 5, [4] * 5).interval == (1, 1)
    assert compare_figures([4] * 5, [8] * 5).verdict is Agreement.DIFFERENT


@pytest.mark.parametrize("count", range(FEWEST_ROUNDS, MOST_ROUNDS + 1))
@pytest.mark.parametrize("spread", [0, 0.01, 0.1, 0.5])
@pytest.mark.filterwarnings("ignore:Precision loss")
def test_the_interval_and_the_verdict_agree_with_scipy(count, spread):
    chance = random.Random(count)
    old = [chance.gauss(0, spread) for _ in range(count)]
    new = [chance.gauss(0.3, 0.1) for _ in range(count)]
    found = compare_figures(list(map(math.exp, old)), list(map(math.exp, new)))
    oracle = ttest_ind(new, old, equal_var=False, trim=0.2)
    assert list(map(math.log, found.interval)) == pytest.approx(oracle.confidence_interval(0.95))
    is_change = found.ratio > 1.2 and oracle.confidence_interval(0.999).low > math.log(1.2) / 2
    assert (found.verdict is Agreement.DIFFERENT) == is_change
