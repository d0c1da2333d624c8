"""When two releases printed the same."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torch_repro._track.printed import (
    ChangedLine,
    Printed,
    Setup,
    Why,
    differences,
    how_to_steady,
    printed_number,
)
from torch_repro._verdict.outcome import PASS

SETUPS = (
    Setup({"torch": "2.4.1+cu121", "cuda": "12.1", "python": "3.8.18"}, "/cache"),
    Setup({"torch": "2.16.0.dev20260101", "cuda": "12.4", "python": "3.11.7"}, "/cache"),
)


def compared(before, after, tolerance=None):
    """A side is the outputs of its runs, or one output that three runs gave."""
    sides = ([side] * 3 if isinstance(side, str) else side for side in (before, after))
    return differences(*(Printed(side, tolerance) for side in sides), SETUPS)


def reasons(*sides, tolerance=None):
    return [why for _, why in compared(*sides, tolerance)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("tensor([ 1.0000e-05, -0., nan])", "tensor([0.00001,  0., nan])"),
        ("loss 0.30000001", "\x1b[1mloss\x1b[0m 0.30000004"),
        ("a\r\n\r\nrange 0.30000001-1.0x", "a\nrange 0.30000004-1.0x"),
    ],
)
def test_these_are_the_same(before, after):
    assert not compared(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch 2.4.1+cu121", "torch 2.16.0.dev20260101"),
        ("torch-2.4.1 on 12.1", "torch-2.16.0.dev20260101 on 12.4"),
        (
            "3.8.18 (default, Sep 11 2023, 13:40:15) \n[GCC 11.2.0]",
            "3.11.7 (main, Jan  8 2024, 01:02:03) [Clang 17.0.6 ]",
        ),
        ("from '/cache/a/bin/python'", "from '/cache/b/bin/python'"),
        ("/opt/lib/python3.8/site-packages/torch", "/opt/lib/python3.11/site-packages/torch"),
    ],
)
def test_the_environments_own_versions_and_paths_are_left_out(before, after):
    assert reasons(before, after) == [Why.SETUP]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("step 10 loss 0.53 tokens/s 1200", "step 10 loss 0.99 tokens/s 1200"),
        ("loss=0.53 it/s=12", "loss=0.99 it/s=12"),
        ("survival_time: 5.2", "survival_time: 5.9"),
        ("WARNING loss 0.53", "WARNING loss 0.99"),
        ("UserWarning: 3 are nan", "UserWarning: 4 are nan"),
        ("audio of 2.5s", "audio of 2.6s"),
        ("tensor version 3", "tensor version 4"),
        ("section 1.2.3", "section 1.2.30"),
        ("chose /data/cat/1.png", "chose /data/dog/1.png"),
        ("checksum 0xdeadbeef", "checksum 0xdeadbeee"),
        ("forecast 2024-05-01 10:00:01", "forecast 2024-05-02 10:00:01"),
        ("torch 2.4.1 loss 1.350357", "torch 2.16.0.dev20260101 loss 1.350608"),
        ("1000000 parameters", "1000001 parameters"),
        ("correct 7/10/20", "correct 7/11/20"),
        ("torch.float32", "torch.float64"),
        ("1e-12", "2e-12"),
        ("inf", "-inf"),
        ("0.5", "nan"),
        ("compiled [3]", "compiled []"),
    ],
)
def test_whatever_is_steady_counts(before, after):
    assert compared(before, after) == [(ChangedLine(before, after), Why.CHANGED)]


@pytest.mark.parametrize(
    "noise",
    [
        ["0.235s", "12.5s", "3s", "0.1s"],
        ["980 us", "1.2 ms", "1.1 ms", "990 us"],
        ["312.5", "97.1", "120.0", "250.9"],
        ["'/tmp/a1_x/x.pt'", "'/tmp/9-zz/x.pt'", "'/tmp/q/x.pt'", "'/tmp/77/x.pt'"],
        ["3f2a-11", "1e34-ab", "abcd-00", "1234-5f"],
        ["[1]", "[2, 3]", "[]", "[4, 5, 6]"],
        ["\nretrying", "", "", "\nretrying\nretrying"],
    ],
)
def test_what_varies_on_one_release_is_left_out_and_hides_nothing_beside_it(noise):
    def runs(loss, some):
        return [f"loss {loss} and {text}\ndone" for text in some]

    assert set(reasons(runs(0.53, noise[:2]), runs(0.53, noise[2:]))) == {Why.VARIES}
    assert Why.CHANGED in reasons(runs(0.53, noise[:2]), runs(0.99, noise[2:]))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["0.531", "0.532", "0.533"], ["0.991", "0.993", "0.992"]),
        (["0.531", "0.532", "0.533"], "nan"),
        ("0.5", ["0.1", "7.0", "0.6"]),
    ],
)
def test_noise_that_does_not_account_for_a_difference_does_not_excuse_it(before, after):
    assert reasons(before, after) == [Why.UNCLEAR]


def test_lines_may_come_in_any_order():
    before = ["rank 0 loss 0.1\nrank 1 loss 0.2", "rank 1 loss 0.2\nrank 0 loss 0.1"]
    assert not reasons(before, "rank 1 loss 0.2\nrank 0 loss 0.1")
    assert reasons(before, "rank 1 loss 0.3\nrank 0 loss 0.1") == [Why.CHANGED]


def test_a_tolerance_is_relative_and_covers_whole_numbers():
    assert not reasons("100 0.5", "104 0.52", tolerance=0.05)
    assert reasons("100 0.5", "104 0.53", tolerance=0.05)
    assert reasons("0.30000001", "0.30000004", tolerance=0)
    assert reasons("1" * 400, "9" * 400, tolerance=0.05)


def test_one_more_line_is_one_change():
    assert compared("a 1\nb 2", "new\na 1\nb 2") == [(ChangedLine(None, "new"), Why.CHANGED)]


@pytest.mark.parametrize(
    "piece", ["7", "a", "1.", "1e", "_", "/a", "- ", "(a, ", "\x1b[1", "x\ny\n"]
)
def test_the_longest_output_that_is_kept_is_compared(piece):
    """Anything but linear time would take hours."""
    text = piece * (130_000 // len(piece))
    assert set(reasons([f"{text}z"], [f"q\n{text}"])) == {Why.CHANGED}


LINES = st.lists(st.lists(st.sampled_from(["a", "took", "1", "2", "5s", ":"]), min_size=1))


@given(LINES, LINES)
def test_steady_outputs_differ_unless_they_are_equal(one, other):
    before, after = ("\n".join(map(" ".join, lines)) for lines in (one, other))
    assert set(reasons(before, after)) == ({Why.CHANGED} if one != other else set())


def test_a_pattern_picks_the_last_number():
    pattern = re.compile(r"loss (\S+)")
    assert printed_number(replace(PASS, stdout="loss 2\nloss 1e-3\nloss fell"), pattern) == "1e-3"
    assert printed_number(replace(PASS, stderr="INFO:root:loss 4.5"), pattern) == "4.5"
    assert printed_number(replace(PASS, stdout="loss unknown"), pattern) is None


def test_the_advice_names_the_seeds_that_are_missing():
    source = "import torch, numpy as np\ntorch.manual_seed(1)\nprint(np.random.rand())"
    assert how_to_steady(source).startswith("Seed it: call numpy.random.seed(0) before")
    assert "PYTHONHASHSEED" in how_to_steady(f"{source}\nnp.random.seed(3)")
