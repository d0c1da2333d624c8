"""The search over versions, and the ranking of commits to C++."""

from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_history import TinyHistory

from torch_repro._explain.commit_native import rank_commits
from torch_repro._explain.commit_turn import last_turn
from torch_repro._history.between import Between
from torch_repro._history.repository import Repository

CPP = """\
#include <ATen/ATen.h>
namespace at::native {
template <class T> struct Helper { T get() { return {}; } };
// angle_backward(grad) { is only named here
Tensor angle_backward(const Tensor& grad, std::array<bool, 2> mask = {});
template <class T>
Tensor angle_backward(const Tensor& grad, const T& x) {
  TORCH_CHECK(grad.defined(), "no } grad");
  auto scale = x * x;
  return grad / scale;
}
Tensor caller(const Tensor& grad) { return angle_backward(grad, 1); }
TORCH_IMPL_FUNC(angle_out)(const Tensor& self) { run(self, 1); }
TORCH_META_FUNC2(angle, Tensor)(const Tensor& self) { build(self); }
}
"""
YAML = (
    "- name: angle(Tensor self) -> Tensor\n  self: grad * 1\n\n- name: angles(Tensor a)\n  a: 2\n"
)


@given(st.lists(st.sampled_from([True, False, None]), max_size=60))
def test_the_range_never_contradicts_a_run(earlier):
    verdicts, tried = [*earlier, True], []
    turn, unseen = last_turn(
        len(verdicts), lambda numbers: (tried.append(n) or verdicts[n] for n in numbers)
    )
    assert verdicts[turn[-1]] is True
    assert turn[0] == 0 or verdicts[turn[0] - 1] is False
    assert len(tried) == len(set(tried))
    assert unseen or all(verdicts[turn[-1] :])
    if len(earlier) <= 20:
        assert False not in verdicts[turn[0] :]
    if None not in verdicts:
        assert len(turn) == 1


def test_a_long_row_takes_few_runs_and_no_revert_is_missed():
    tried = []

    def has_turned(number):
        tried.append(number)
        return number >= 20 and number != 77

    turn, unseen = last_turn(200, lambda numbers: map(has_turned, numbers), landmarks=[77])
    assert turn == range(78, 79)
    assert len(tried) < 25
    assert unseen == len(set(range(79, 199)) - set(tried))


@pytest.fixture
def history(tmp_path):
    with closing(TinyHistory(tmp_path / "project.git")) as made:
        yield made


def ranked(history, old, new, file, name):
    between = Between(Repository(history.close().folder, "it"), old, new)
    return [candidate.commit.title for candidate in rank_commits(between, file, name, "")]


def test_only_lasting_changes_to_the_function_are_suspects(history):
    path, text = "aten/Angle.cpp", CPP

    def change(message, old, new, more=None):
        nonlocal text
        text = text.replace(old, new)
        return history.commit(message, {path: text, **(more or {})})

    base = history.commit("Start", {path: text, "derivatives.yaml": YAML})
    change("Picked onto both", "defined()", "is_set()")
    old = history.commit("Picked", {path: text}, "release", start=base)
    change("Guard the angle's gradient", "grad / scale", "where(scale == 0, 0, grad / scale)")
    undone = change("Undone", "x * x", "x.pow(2)")
    change(f"Revert\n\nThis reverts commit {undone}.", "x.pow(2)", "x * x")
    change("Change the caller", "(grad, 1)", "(grad, 2)")
    change("Format", "auto scale = ", "// A comment.\n  auto scale =\n      ")
    history.commit("Move", {path: None, "aten/Between.cpp": text})
    path = "aten/Between.cpp"
    change("Sweep", "auto scale", "const auto scale", {f"{n}.cpp": "" for n in range(20)})
    history.commit("Move again", {path: None, "aten/cpu/Angle.cpp": text})
    path = "aten/cpu/Angle.cpp"
    change("Shape", "build(self)", "build(self, self)")
    change("Kernel", "run(self, 1)", "run(self, 2)")
    history.commit("Formula", {"derivatives.yaml": YAML.replace("1", "3")})
    new = history.commit(
        "Neighbour", {"derivatives.yaml": YAML.replace("1", "3").replace("2", "4")}
    )

    suspects = ranked(history, old, new, "Angle.cpp", "at::native::angle_backward")
    assert suspects == ["Guard the angle's gradient", "Sweep"]
    assert ranked(history, old, new, "Angle.cpp", "angle_out") == ["Kernel"]
    assert ranked(history, old, new, "Angle.cpp", "angle_Tensor") == ["Shape"]
    assert ranked(history, old, new, "derivatives.yaml", "angle") == ["Formula"]
    assert ranked(history, old, new, "Absent.cpp", "angle") == []
