"""`explain` names a C++ function: in a tiny real library, and from the functions that ran."""

import subprocess

import pytest
from packaging.version import Version
from tiny_kernels import TINY_TORCH
from tiny_library import needs_compiler

import torch_repro
from torch_repro._boundary.calls import Call
from torch_repro._explain.lead import Lead
from torch_repro._explain.native import Entered, NativeFunction, NativeRun, find_site, rank
from torch_repro._explain.wording import about_lead

LOADS = """
import ctypes
_library = ctypes.CDLL(__path__[0] + "/lib/libtorch_cpu.so")
kernels["neg"] = lambda values: [_library.run_neg(int(value)) for value in values]
"""
SOURCE = """
#include <pthread.h>
#include <cstdlib>
const char *checked_at = "/pytorch/aten/src/ATen/native/UnaryOps.cpp";
namespace at::native {
static int unused(int value) { return value * value * value * value * value * FACTOR; }
static int neg_kernel(int value) { BODY; return -value; }
static void *worker(void *) { return nullptr; }
static int neg(int value) {
  pthread_t thread;
  pthread_create(&thread, nullptr, worker, nullptr);
  pthread_join(thread, nullptr);
  return value > 99 ? unused(value) : neg_kernel(value);
}
}
namespace at::_ops { struct neg { static int call(int value) { return native::neg(value); } }; }
extern "C" int run_neg(int value) { return at::_ops::neg::call(value); }
"""
GROWS = "for (int n = 0; n < 3; n++) value += n * value / 7 + n % 5"
OPERATOR = Call(1, "aten.prelu.default", "bug.py", 1)
NODE = Call(1, "autograd.LeakyReluBackward0", "bug.py", 1)
BACKWARD = Call(1, "torch.Tensor.backward", "bug.py", 1)
GENERATED = "torch::autograd::generated"


@pytest.fixture
def explain(index, script, tmp_path):
    """Give the statement that the kernel of 2.1.0 gains. Its operator also starts a thread."""

    def run(body):
        (tmp_path / "UnaryOps.cpp").write_text(SOURCE)
        for version, macros in (
            ("2.0.0", ["BODY=", "FACTOR=1"]),
            ("2.1.0", [f"BODY={body}", "FACTOR=7"]),
        ):
            command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pthread", "UnaryOps.cpp"]
            subprocess.run([*command, *(f"-D{m}" for m in macros)], cwd=tmp_path, check=True)
            files = {"torch/lib/libtorch_cpu.so": (tmp_path / "a.out").read_bytes()}
            index.add("torch", version, code=TINY_TORCH + LOADS, files=files)
        source = "import torch\nassert torch.neg(torch.Tensor([2])).tolist() == [-2]"
        return torch_repro.explain(script(source), "2.0.0", "2.1.0", device="cpu")

    return run


@needs_compiler
@pytest.mark.parametrize(
    ("body", "evidence"),
    [(GROWS, "its code takes"), ("*(volatile int *)0 = 1", "2.1.0 fails in it")],
)
def test_the_function_that_changed_or_crashed_is_the_suspect(explain, body, evidence):
    found = explain(body)
    (suspect,) = found.native
    assert (suspect.name, suspect.file) == ("neg_kernel", "aten/src/ATen/native/UnaryOps.cpp")
    assert suspect.evidence.startswith(evidence)
    assert found.summary.startswith(f"The suspect is {suspect}, in C++. It runs in aten.neg")
    assert (found.proven, found.cannot_tell) == (False, False)


@needs_compiler
def test_no_function_is_named_from_a_run_that_the_following_changed(explain):
    found = explain(f'if (!getenv("TORCH_SHOW_CPP_STACKTRACES")) {GROWS}')
    assert (found.operator.name, found.native, found.cannot_tell) == ("aten.neg.default", [], True)


def ranked(good, bad, call=OPERATOR, site=None):
    """A function is its name, its file, its size and its depth."""
    runs = (
        NativeRun("1.0", [Entered(*function) for function in good]),
        NativeRun("2.0", [Entered(*function) for function in bad], site and Entered(*site)),
    )
    functions, is_clear = rank(*runs, call)
    return [function.name for function in functions], is_clear


def test_an_operator_that_the_call_runs_in_its_turn_is_no_suspect():
    def run(size):
        return [
            ("at::native::prelu", "A.cpp", size, 1),
            ("at::native::empty", "B.cpp", 9 * size, 2),
        ]

    assert ranked(run(100), run(200)) == (["prelu"], True)


@pytest.mark.parametrize("sizes", [(100, 100, 100), (108, 100, 100), (200, 190, 180)])
def test_no_function_stands_out_if_none_changed_or_all_did(sizes):
    def run(sizes):
        return [(f"at::native::f{n}", "A.cpp", size) for n, size in enumerate(sizes)]

    assert not ranked(run([100] * 3), run(sizes))[1]


def test_no_function_stands_out_if_code_may_have_been_inlined_from_another_in_its_file():
    def run(caller, kernel):
        return [("at::native::caller", "A.cpp", caller), ("at::native::kernel", "A.cpp", kernel)]

    assert ranked(run(100, 900), run(2000, 1200)) == (["caller", "kernel"], False)


def test_a_node_leads_to_its_helper_or_else_to_its_formula():
    def run(formula, helper):
        return [
            (f"{GENERATED}::LeakyReluBackward0::apply", "Functions.cpp", formula),
            ("torch::autograd::SavedVariable::unpack", "saved_variable.cpp", 9 * formula),
            (f"{GENERATED}::details::slope", "FunctionsManual.cpp", helper),
        ]

    assert ranked(run(100, 100), run(110, 300), NODE) == (["slope", "leaky_relu"], True)
    assert ranked(run(100, 100), run(200, 100), NODE) == (["leaky_relu"], True)


def test_a_backward_pass_whose_nodes_agree_leads_to_the_engine():
    def run(size):
        add = "torch::autograd::InputBuffer::add", "input_buffer.cpp", size
        return [add, ("at::native::add", "BinaryOps.cpp", 9 * size, 1)]

    assert ranked(run(100), run(200), BACKWARD) == (["InputBuffer::add"], True)
    assert ranked(run(100), run(200), None) == (["InputBuffer::add"], False)


def test_a_failed_check_is_no_suspect_if_the_releases_reach_it_by_other_ways():
    check, cast = ("at::native::prelu", "A.cpp", 100), ("at::autocast::cast", "autocast.cpp", 50)
    edited = ("at::native::prelu", "A.cpp", 110)
    assert ranked([edited], [check], site=check) == (["prelu"], True)
    assert ranked([cast, edited], [check], site=check) == (["cast", "prelu"], False)
    assert ranked([], [check], site=check) == (["prelu"], False)


def test_the_function_that_crashes_is_no_suspect_if_it_is_the_same_or_only_one_release_runs_it():
    kernel = "at::native::kernel", "A.cpp", 900
    caller, guarded = (("at::native::caller", "A.cpp", size) for size in (100, 200))
    assert ranked([caller, kernel], [caller, kernel], site=kernel) == (["kernel", "caller"], False)
    assert ranked([guarded, kernel], [caller, kernel], site=kernel) == (["caller", "kernel"], True)
    assert ranked([guarded], [caller, kernel], site=kernel) == (["caller", "kernel"], True)


def test_a_function_that_only_one_release_runs_does_not_stand_out():
    choice, fast = ("at::native::choose", "A.cpp", 100), ("at::native::fast", "A.cpp", 900)
    assert ranked([choice], [choice, fast]) == (["fast"], False)


def test_a_check_in_a_lambda_belongs_to_the_function_around_it():
    entered = [
        Entered("at::native::pad_kernel", "Pad.cpp"),
        Entered("at::native::Params", "Pad.cpp"),
    ]
    site = find_site(entered, [Entered("operator()", "aten/Pad.cpp")], [])
    assert (site.own_name, site.file) == ("pad_kernel", "aten/Pad.cpp")
    entered = [Entered("at::native::NormKernelImpl", "Norm.cpp")]
    assert find_site(entered, [Entered("operator()", "Norm.cpp")], []).own_name == "NormKernelImpl"


def test_the_place_of_a_failure_outside_any_operator_is_given_as_a_lead():
    lead = Lead(native=[NativeFunction("autocast_mode.cpp", "set_dtype")])
    assert about_lead(lead, [], Version("1.0"), Version("2.0")) == (
        "explain cannot tell why 2.0 fails and 1.0 passes. "
        "2.0 fails in set_dtype in autocast_mode.cpp, in C++"
    )
