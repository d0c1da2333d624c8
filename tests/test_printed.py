"""When two runs printed the same."""

import re
from dataclasses import replace

import pytest

from harness.core.outcome import PASS
from harness.core.printed import ChangedLine, changed_lines, how_to_steady, printed_number


def changes(before, after, tolerance=None):
    old = replace(PASS, stdout=before, setup={"cuda": "12.1"})
    return changed_lines(old, replace(PASS, stdout=after, setup={"cuda": "12.4"}), tolerance)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch 2.4.1+cu121", "torch 2.16.0.dev20260101"),
        ("torch-1.13.1 on 12.1", "torch-2.0.0 on 12.4"),
        ("cuDNN version: 8902", "cuDNN version: 90100"),
        ("3.8.18 (default, Sep 11 2023) \n[GCC 11.2.0]", "3.11.7 (main, Jan 8 2024) [Clang 17.0]"),
        ("saved '/tmp/torch-repro-a1/work/x.pt'", "saved '/tmp/torch-repro-zz/work/x.pt'"),
        ("<Net object at 0x7f3a2c001d90>", "<Net object at 0x7f99e0b41000>"),
        ("took 0.235s", "took 12.5s"),
        ("sort 0.41 seconds", "sort 5 seconds"),
        ("forward: 980 us", "forward: 1.2 ms"),
        ("step_time=0.31 loss=2.0", "step_time=0.52 loss=2.0"),
        ("Elapsed time (s): 3.1", "Elapsed time (s): 4"),
        ("time per step: 0.012", "time per step: 0.02"),
        ("{'time': 0.2}", "{'time': 0.3}"),
        ("2024-05-01 10:00:01,123 312.5 img/s", "2026-12-26 21:14:05,001 97 img/s"),
        ("a", "x.py:3: FutureWarning: it will change\nWARNING:root:slow\n\na"),
        ("tensor([ 1.0000e-05, -0., nan])", "tensor([0.00001,  0., nan])"),
        ("loss 0.30000001", "\x1b[1mloss\x1b[0m 0.30000004"),
    ],
)
def test_these_are_not_changes(before, after):
    assert not changes(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch 2.4.1 loss 1.350357 in 0.2s", "torch 2.5.0 loss 1.350608 in 0.2s"),
        ("1000000 parameters", "1000001 parameters"),
        ("torch: 0.51 numpy: 0.5", "torch: 0.52 numpy: 0.5"),
        ("time series error 0.5", "time series error 0.6"),
        ("max 3.5 min 0.1", "max 3.6 min 0.1"),
        ("mean: 3.5 s: 0.1", "mean: 3.6 s: 0.1"),
        ("correct 7/10/20", "correct 7/11/20"),
        ("12 samples", "13 samples"),
        ("torch.float32", "torch.float64"),
        ("1e-12", "2e-12"),
        ("inf", "-inf"),
        ("0.5", "nan"),
        ("compiled [3]", "compiled []"),
    ],
)
def test_these_are_changes(before, after):
    assert changes(before, after) == [ChangedLine(before, after)]


def test_a_tolerance_is_relative_and_covers_whole_numbers():
    assert not changes("100 0.5", "104 0.52", tolerance=0.05)
    assert changes("100 0.5", "104 0.53", tolerance=0.05)
    assert changes("0.30000001", "0.30000004", tolerance=0)


def test_one_more_line_is_one_change():
    assert changes("a 1\nb 2", "new\na 1\nb 2") == [ChangedLine(None, "new")]


def test_a_pattern_picks_the_last_number():
    pattern = re.compile(r"loss (\S+)")
    assert printed_number(replace(PASS, stdout="loss 2\nloss 1e-3\nloss fell"), pattern) == "1e-3"
    assert printed_number(replace(PASS, stderr="INFO:root:loss 4.5"), pattern) == "4.5"
    assert printed_number(replace(PASS, stdout="loss unknown"), pattern) is None


def test_the_advice_names_the_seeds_that_are_missing():
    source = "import torch, numpy as np\ntorch.manual_seed(1)\nprint(np.random.rand())"
    assert how_to_steady(source).startswith("Seed it: call numpy.random.seed(0) before")
    assert "PYTHONHASHSEED" in how_to_steady(f"{source}\nnp.random.seed(3)")
