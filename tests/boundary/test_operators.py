"""Pairing two traces, measuring a difference, and accounting for a change in time."""

import base64
from array import array

import pytest

from torch_repro._boundary.calls import Trace, divergences, measure
from torch_repro._track.compare import account_for
from torch_repro._track.compare_answer import OperatorTime

NAN = float("nan")


def started(number, inputs):
    step = {"number": number, "name": "aten.op", "file": "a.py", "line": 1, "inputs": inputs}
    return {"started": step}


def trace(*calls, kind="float32[2]", values=(), drew_from=""):
    """Each call is the hash of its inputs and that of its output."""
    sample = {"values": base64.b64encode(array("d", values)).decode(), "is_whole": True}
    notes = []
    for number, (inputs, output) in enumerate(calls):
        end = {"number": number, "outputs": [[kind, output]], "drew_from": drew_from}
        notes += [started(number, inputs), {"ended": end | {"sample": sample}}]
    return Trace.read(notes)


def paired(first, second):
    return [(found.first.number, found.second.number) for found in divergences(first, second)]


def test_calls_are_paired_by_inputs_whatever_lies_between():
    assert paired(trace("ab", "bc", "cd"), trace("ab", "xy", "yz", "bC", "Cd")) == [(1, 3)]


def test_a_repeated_call_is_paired_by_its_turn():
    assert paired(trace("ab", "ac"), trace("ab", "ac")) == []
    assert paired(trace("ab", "ac"), trace("ab", "ab")) == [(1, 1)]


def test_other_random_numbers_and_unread_inputs_blame_no_operator():
    assert paired(trace("ab", drew_from="1"), trace("ac", drew_from="2")) == []
    assert paired(trace(("", "b")), trace(("", "c"))) == []


def test_an_operator_counts_only_if_the_call_around_it_differs_too():
    def nested(inner, outer):
        ends = [{"number": n, "outputs": [["int8[]", own]]} for n, own in ((1, inner), (0, outer))]
        return Trace.read([started(0, "call"), started(1, "kernel"), *({"ended": e} for e in ends)])

    assert paired(nested("a", "b"), nested("A", "b")) == []
    assert paired(nested("a", "b"), nested("A", "B")) == [(1, 1), (0, 0)]


def test_the_steps_under_way_fail_only_if_the_process_died():
    notes = [started(0, "call"), started(1, "kernel")]
    assert [step.inputs for step in Trace.read(notes).failing] == ["kernel", "call"]
    caught = Trace.read([*notes, {"abandoned": 1}, {"abandoned": 0}, {"is_full": True}])
    assert (caught.failing, caught.is_whole) == ([], False)


@pytest.mark.parametrize(
    ("old", "new", "words", "is_rounding"),
    [
        ([1, 4], [1, 4.000001], "in 1 of 2 values, by up to 1e-06; the values reach 4", True),
        ([1, 4], [2, 3], "in 2 of 2 values, by up to 1;", False),
        ([NAN, 4], [NAN, NAN], "in 1 of 2 values; 1 of those are NaN or infinite", False),
    ],
)
def test_the_size_of_a_difference(old, new, words, is_rounding):
    traces = trace("ab", values=old), trace("ac", values=new)
    difference = measure(*divergences(*traces), *traces)
    assert words in difference.describe("1.0", "2.0")
    assert difference.is_rounding is is_rounding


def test_another_dtype_is_a_difference_and_another_zero_is_none():
    traces = trace("ab"), trace("ab", kind="float16[2]")
    text = measure(*divergences(*traces), *traces).describe("1.0", "2.0")
    assert text == "Its output is float32[2] on 1.0, and float16[2] on 2.0."
    traces = trace("ab", values=[0.0]), trace("ac", values=[-0.0])
    assert measure(*divergences(*traces), *traces) is None


def test_an_output_that_a_release_does_not_repeat_is_no_difference():
    first, second = trace("ab", values=[1]), trace("ac", values=[2])
    assert measure(*divergences(first, second), first, trace("ad", values=[3])) is None


def test_operators_account_for_time_only_if_the_profiles_show_the_change():
    before, after = {"mm": 1.0, "add": 0.2}, {"aten::mm": 3.0, "aten::add": 0.25}
    assert account_for(2.0, before, after) == [OperatorTime("aten.mm", 1.0, 3.0)]
    assert account_for(9.0, before, after) == []
    assert account_for(-2.0, before, after) == []
