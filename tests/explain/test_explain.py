"""`explain`, on tiny releases whose functions and kernels differ."""

import textwrap

import pytest
from tiny_kernels import TINY_TORCH, compiled

import torch_repro
from torch_repro import explain as explain_call

SAVE = "import torch.io\ntorch.io.save()\n"
DECAY = """\
import torch
x = torch.noise(torch.Tensor([1, 2]))
y = torch.decay(x)
assert all(0 < value < 1 for value in y.tolist())
"""


@pytest.fixture
def explain(cli, index, script):
    """Give what 2.0.0 and 2.1.0 have: torch/io.py, or with `kernels` what stands for C++."""

    def run(old, new, source=SAVE, flags=(), good="2.0.0", kernels=False, code=0, json=True):
        for version, text in (("2.0.0", old), ("2.1.0", new)):
            if kernels:
                index.add("torch", version, **compiled(text, TINY_TORCH))
            else:
                files = {} if text is None else {"torch/io.py": textwrap.dedent(text)}
                index.add("torch", version, files=files)
        bad = "2.1.0" if good == "2.0.0" else "2.0.0"
        words = ["explain", script(source), "--good", good, "--bad", bad, *flags]
        return cli.json(*words, code=code) if json else cli(*words, code=code).stdout

    return run


IS_OLD = "__import__('torch').__version__ == '2.0.0'"
"""It stands for a change that no Python shows."""


def results(answer):
    return [(function["name"], function["result"]) for function in answer["functions"]]


def test_a_culprit_is_proven_and_no_environment_changes(explain, tmp_path):
    old = """
        import math
        def _size(): return math.floor(1.5)
        def log(): return "old"
        def idle(): return 1
        def same(): "Old words."
        def save():
            log(), same()
            check()
        def check(): assert _size() == 1
    """
    new = """
        def log(): return "new"
        def idle(): return 2
        def same() -> None: "New words."
        def save():
            log(), same()
            check()
        def check(): raise OSError("too large")
    """
    answer = explain(old, new)
    culprit, *others = answer["functions"]
    assert (culprit["file"], culprit["name"], culprit["cures"]) == ("torch/io.py", "check", True)
    assert '+def check(): raise OSError("too large")' in culprit["diff"]
    assert culprit["history"].endswith("/pytorch/commits/v2.1.0/torch/io.py")
    assert "/compare/v2.0.0...v2.1.0#diff-" in culprit["changes"]
    assert {other["name"]: other["cures"] for other in others} == {"log": False, "_size": False}
    assert answer["operator"] is None
    installed = {file.read_text() for file in (tmp_path / "cache").rglob("io.py")}
    assert installed == {textwrap.dedent(old), textwrap.dedent(new)}
    assert torch_repro.run("bug.py", "2.1.0", refresh=True).verdict == "reproduced"


@pytest.mark.slow
def test_a_fix_may_be_a_method_that_was_inherited(explain):
    old = """
        class Base:
            def state(self): return {"hook": 1}
        class Cycle(Base):
            size = 1
        def save(): assert not Cycle().state()
    """
    new = old.replace(
        "size = 1", "def state(self): return dict.fromkeys(list(super().state())[1:])"
    )
    text = explain(old, new, flags=["--markdown"], good="2.1.0", json=False)
    assert text.startswith("**The fix is in Cycle.state in torch/io.py: with 2.1.0's code")
    assert "```diff\n--- torch/io.py (2.0.0)\n+++ torch/io.py (2.1.0)" in text


@pytest.mark.slow
def test_functions_that_cure_only_together_are_not_said_to_cure(explain):
    old = "def save(): log(), write(1)\ndef write(a): pass\ndef log(): 1 + 1"
    new = "def save(): log(), write(1, 0)\ndef write(a, b): a / b\ndef log(): 1 + 2"
    answer = explain(old, new)
    together = [("save", "cures_with_others"), ("write", "cures_with_others")]
    assert results(answer) == [*together, ("log", "still_fails")]
    assert not any(function["cures"] for function in answer["functions"])


@pytest.mark.slow
def test_a_module_that_was_removed(explain):
    answer = explain("NAME = 1", None, source="import torch.io\n")
    assert results(answer) == [("<module>", "cures")]


def test_a_function_that_is_ruled_out_is_no_suspect(explain):
    old, new = f"def save(): assert {IS_OLD}", f"def save(): assert bool({IS_OLD})"
    answer = explain(old, new, code=1)
    assert results(answer) == [("save", "still_fails")]
    assert answer["summary"] == "explain cannot tell why 2.1.0 fails and 2.0.0 passes."
    assert answer["cannot_tell"]
    assert "No operator can be named" in answer["notes"][0]


def test_one_of_several_unproven_functions_is_not_singled_out(explain):
    old = f"def save(): return write(1)\ndef write(mode): assert {IS_OLD}"
    new = "def save(): return write()\ndef write(): raise RuntimeError"
    answer = explain(old, new)
    assert "passes. 2 definitions differ and are not ruled out, of which" in answer["summary"]
    assert not answer["proven"]


def test_a_transplant_that_makes_the_caller_fall_back_is_no_cure(explain):
    old = """
        def save():
            try: result = compiled()
            except TypeError: result = "right"
            assert result == "right"
        def compiled(): return prepare(1) and build()
        def build(): return "wrong"
        def prepare(a): return True
    """
    new = old.replace("wrong", "right").replace("(1)", "(1, 2)").replace("(a)", "(a, b)")
    answer = explain(old, new, SAVE + "prepare = 'ranks it first'", good="2.1.0")
    assert dict(results(answer))["prepare"] == "bypasses"
    assert answer["summary"].startswith("The fix is in build in")


@pytest.mark.parametrize(
    "choice",
    [
        "return fast() if is_ready() else 1",
        "return math.floor(VALUE) if is_ready() else round(1.1)",
        "return VALUE if is_ready() else slow()",
        "if is_ready():\n        return VALUE\n    return 1",
        "with contextlib.suppress(KeyError): return {True: VALUE}[is_ready()]\n    return 1",
    ],
)
@pytest.mark.slow
def test_no_way_of_switching_the_failing_path_off_is_a_cure(explain, choice):
    """The fix is out of sight, and the flag that is_ready asks for has only been renamed."""
    code = (
        "import contextlib, math\nVALUE, FLAGS = not {0}, {{'old' if {0} else 'new'}}\n"
        "def is_ready(): return {flag!r} in FLAGS\n"
        "def fast(): return VALUE\ndef slow(): return 1\n"
        "def save(): assert compute() == 1\ndef compute():\n    {choice}"
    )
    old, new = (code.format(IS_OLD, flag=flag, choice=choice) for flag in ("old", "new"))
    answer = explain(old, new, good="2.1.0", code=1)
    assert results(answer) == [("is_ready", "bypasses")]
    assert "that proves nothing" in answer["notes"][0]


@pytest.mark.parametrize("in_module", [False, True])
@pytest.mark.slow
def test_a_transplant_that_makes_the_user_skip_a_check_is_no_cure(explain, script, in_module):
    code = "OK = {0}\nFLAGS = [OK]\ndef is_available(): return {1} in FLAGS"
    source = "import torch.io\nif torch.io.is_available():\n    assert torch.io.OK"
    if in_module:
        script(source, "checks.py")
        source = "import checks"
    answer = explain(code.format(IS_OLD, 1), code.format(IS_OLD, 0), source, code=1)
    assert results(answer) == [("is_available", "bypasses")]


def test_a_change_that_switched_a_faulty_path_on_is_the_cause(explain):
    code = "def use_fast(): return {}\ndef save(): use_fast() and fast()\ndef fast(): 1 / 0"
    assert results(explain(code.format(False), code.format(True))) == [("use_fast", "cures")]


@pytest.mark.slow
def test_a_cure_stands_if_the_bad_function_does_not_fit_the_good_release(explain):
    old = "SIZES = dict(a=1)\ndef save():\n    size = SIZES['a']\n    assert size"
    new = "SIZES = dict(a=1, b=0)\ndef save():\n    size = SIZES['b']\n    assert size"
    assert results(explain(old, new)) == [("save", "cures"), ("SIZES", "not_tried")]


@pytest.mark.slow
def test_a_pass_that_comes_from_the_watching_is_no_cure(explain):
    new = "def save(): assert type(__loader__).__name__ != 'SourceFileLoader'"
    answer = explain("def save(): pass", new)
    assert results(answer) == [("save", "not_tried")]
    assert "No cure could be proven" in answer["notes"][0]


@pytest.mark.parametrize(
    ("kernel", "how"),
    [
        ("lambda values: [float('nan')] * 2", "differs"),
        ("lambda values: 1 / 0", "fails"),
        ("lambda values: __import__('os').abort()", "fails"),
    ],
)
def test_a_change_in_a_kernel_names_the_operator(explain, kernel, how):
    answer = explain("", f"kernels['exp'] = {kernel}", DECAY, kernels=True)
    operator = answer["operator"]
    assert (operator["name"], operator["file"], operator["line"]) == (
        "aten.exp.default",
        "bug.py",
        3,
    )
    assert (operator["how"], operator["same_inputs"]) == (how, True)
    assert answer["summary"].endswith("cannot tell which function within that call changed.")
    assert (operator["cures"], answer["native"]) == (how == "differs", [])


def test_a_gross_difference_outranks_earlier_rounding(explain):
    new = """
kernels["neg"] = lambda values: [-value * (1 + 1e-15) for value in values]
kernels["exp"] = lambda values: [0, 0]
"""
    source = "import torch\nx = torch.Tensor([1, 2])\ntorch.neg(x)\nassert torch.exp(x).tolist()[0]"
    text = explain("", new, source, kernels=True, json=False)
    assert text.startswith("The suspect is aten.exp.default, at line 4 of bug.py")
    assert "differs in 2 of 2 values, by up to 7.39" in text


@pytest.mark.parametrize("check", ["x == [-1]", f"{IS_OLD}"])
def test_rounding_is_a_suspect_only_if_the_good_output_cures(explain, check):
    new = 'kernels["neg"] = lambda values: [-value * (1 + 1e-15) for value in values]'
    source = f"import torch\nx = torch.neg(torch.Tensor([1])).tolist()\nassert {check}"
    answer = explain("", new, source, kernels=True, code=int(check == IS_OLD))
    if check == IS_OLD:
        assert answer["operator"] is None
        assert "only rounding was seen to differ, first in aten.neg" in answer["notes"][0]
    else:
        assert (answer["operator"]["name"], answer["operator"]["cures"]) == (
            "aten.neg.default",
            True,
        )


def test_a_gross_difference_is_no_suspect_if_the_good_output_does_not_cure(explain):
    source = f"import torch\ntorch.neg(torch.Tensor([1]))\nassert {IS_OLD}"
    answer = explain("", 'kernels["neg"] = lambda values: [7]', source, kernels=True)
    assert answer["summary"].startswith("explain cannot tell why 2.1.0 fails and 2.0.0 passes. ")
    assert answer["summary"].endswith("was not seen to pass with 2.0.0's output for that call.")


def test_an_operator_that_fails_on_other_inputs_is_no_suspect(explain):
    new = 'kernels["exp"] = lambda values: [1 / values[0]]'
    source = f"import torch\ntorch.exp(torch.Tensor([{IS_OLD}]))"
    answer = explain(new, new, source, kernels=True)
    assert answer["summary"].startswith("explain cannot tell why 2.1.0 fails and 2.0.0 passes. ")
    assert answer["summary"].endswith("so the cause may lie before it.")


def test_no_part_of_torch_is_a_suspect_if_numpy_is_the_cause(cli, index, script):
    for number in (1, 2):
        kernel = f"kernels['exp'] = lambda values: [{number}, 0]"
        index.add("torch", f"2.{number}.0", f"202{number}-01-01", **compiled(kernel, TINY_TORCH))
        index.add("numpy", f"{number}.0.0", f"202{number}-01-01", code=f"value = {number}")
    source = "import numpy, torch\ntorch.exp(torch.Tensor([1, 2]))\nassert numpy.value == 1"
    answer = cli.json("explain", script(source), "--good=2.1.0", "--bad=2.2.0")
    assert answer["summary"].endswith("the cause is not torch, but the change in numpy.")
    assert (answer["operator"], answer["proven"]) == (None, True)


@pytest.mark.slow
def test_releases_that_are_no_boundary_are_refused(cli, releases, script):
    def error(good, bad, code=3):
        answer = cli.json("explain", script(), "--good", good, "--bad", bad, code=code)
        return f"{answer['error']} {answer['next_step']}"

    assert "Swap them" in error("1.2.0", "1.1.1")
    assert "passes on --bad 1.3.1 too" in error("1.1.1", "1.3.1")
    assert "does not pass on --good 1.3.0: RuntimeError" in error("1.3.0", "1.2.0")
    assert "does not show the bug on --bad 1.0.0" in error("1.1.1", "1.0.0")
    assert "Name two releases" in error("1.2", "1.2.0", code=2)
    assert "--bad is 9, and the index has no such release" in error("1.2", "9", code=2)
    assert "needs --good and --bad" in cli("explain", script(), code=2).stderr


def test_the_python_call(index, script):
    for version, body in (("2.0.0", "pass"), ("2.1.0", "1 / 0")):
        index.add("torch", version, files={"torch/io.py": f"def save(): {body}"})
    found = explain_call(script(SAVE), good="2.0.0", bad="2.1.0", device="cpu")
    assert [(function.name, function.cures) for function in found.functions] == [("save", True)]


def test_another_error_from_the_same_line_rules_nothing_out(explain):
    old = (
        "import torch\ndef save():\n    if torch.__version__ != '2.0.0': raise OSError('no helper')"
    )
    answer = explain(old, "def save(): raise OSError('it is broken')")
    assert results(answer) == [("save", "breaks")]
