"""Which printed text agrees with a report, and what then counts as its bug."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest
from reports import PASTES, fence, read

from torch_repro._intake.checks import ends_in_check
from torch_repro._intake.facts import reported_cost
from torch_repro._intake.opening import open_report
from torch_repro._intake.symptom import find_symptoms
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import PASS, Ending
from torch_repro._verdict.verdict import Verdict

PRINTS = fence("import torch\nprint(torch.op(2))\n", "python")
RANDOM = fence("import torch\nprint(torch.op(torch.rand(2)))\n", "python")
COMPARES = fence("import torch\nsame = torch.allclose(torch.op(), 4)\nprint('same:', same)\n")
DIFFERENCE = fence("import torch\ngap = (torch.op() - torch.rand(2)).abs().max()\nprint(gap)\n")
WARNING = "a.py:1: UserWarning: Converting mask without torch.bool dtype to bool; it is slow"


def paste(name):
    return (PASTES / name).read_text()


def remarked(comment):
    return fence(f"import torch\nprint(torch.op())  # {comment}\n")


def printing(text):
    stream = "stderr" if "Warning" in text else "stdout"
    return replace(PASS, setup={"torch": "2.1.0"}, **{stream: text})


def symptoms(report, run):
    Path("report.md").write_text(report)
    with open_report("report.md") as intake:
        return find_symptoms(intake.repro, run)


@pytest.mark.parametrize(
    ("report", "bad", "good"),
    [
        (paste("warning_in_block.md"), WARNING, "UserWarning: Converting a tensor"),
        (paste("output_block.md"), "plain [3]\ncompiled []\n", "plain [3]\ncompiled [3]\n"),
        (RANDOM + fence("tensor([0.12,  nan], device='cuda:0')\n"), "tensor([3., nan])", "[3.]"),
        (RANDOM + fence("gap 0.5\nsame False\n"), "gap 0.7\nsame False", "gap 0.0\nsame True"),
        (fence("import torch\nprint(torch.op())  # tensor(nan)\n"), "tensor(nan)", "tensor(1.)"),
        (fence("import torch\nprint(torch.op())  # 3, expected 4\n").replace(",", ""), "3", "4"),
        (PRINTS + fence("tensor([1., **2.**, 3.])\n"), "tensor([1., 2.,\n  3.])", "tensor([1.])"),
        (PRINTS + "I get `tensor([3])` here.\n", "tensor([3])", "tensor([4])"),
        (fence("assert torch.ones(1).dim()\ntorch.op()\n") + f"> {WARNING}\n", WARNING, ""),
        (PRINTS + fence("3\n") + "Expected:\n" + fence("4\n"), "3\n", "34\n"),
        (PRINTS + "I expected 4, but got:\n" + fence("3\n"), "3\n", "4\n"),
        (PRINTS + fence("torch 2.0.1\nTrue\n"), "torch 2.1.0\nTrue", "False"),
        (fence("import torch\nprint(torch.op())  # prints 0\n"), "tensor(0)", "tensor(0.07)"),
        (PRINTS + "## Expected and actual\n" + fence("3\n"), "3", "4"),
        (
            fence("import torch\nprint(torch.op())\n# [[1.],\n#  [2.]]\n"),
            "[[1.],\n [2.]]",
            "[[1.]]",
        ),
        (PRINTS + fence("1\n2\n"), "1\n2\n", "2\n1\n"),
        (remarked("False, but should be true"), "False", "True"),
        (remarked("the grad is [nan, 1], but I expected [0, 1]"), "tensor([nan, 1.])", "[0., 1.]"),
        (remarked("this gives me (2, 3) here"), "shape: torch.Size([2, 3])", "shape: [2, 4]"),
        (PRINTS + "So the loss is 0.73125, which is too large.", "tensor(0.73125)", "tensor(0.5)"),
        (PRINTS + fence("got:\n6.51234987\n"), "tensor(6.5123, dtype=torch.float64)", "tensor(2.)"),
        (PRINTS + "It gives 0.000031234987 here.", "tensor(3.1235e-05)", "tensor(3.1236e-05)"),
        (PRINTS + fence("tensor([3, 5])\n"), "start 1\ntensor([3, 5])", "start 1\ntensor([3, 6])"),
        (f"# op gives NaNs\n{RANDOM}", "tensor([0.3,\n  nan])", "tensor([0.3, 0.1])"),
        (f"# op is wrong\n{COMPARES}", "same: False", "same: True"),
        (DIFFERENCE, "gap tensor(0.4231)", "gap tensor(2.3842e-07)"),
        (DIFFERENCE, "0.0001\n12.5\n", "12.5\n0.0001\n"),
    ],
)
def test_output_that_the_report_has_becomes_the_bug(report, bad, good):
    symptom, *_ = symptoms(report, printing(bad))
    bug = Bug.of(symptom.repro)
    assert bug.judge(bug.read(printing(bad))) is Verdict.REPRODUCED
    assert bug.judge(bug.read(printing(good))) is Verdict.PASSED


@pytest.mark.parametrize(
    ("report", "printed"),
    [
        (PRINTS, "3"),
        (PRINTS + "It takes 3 steps to get there.\n", "3"),
        (fence("import torch\nprint(torch.op())  # expected: tensor(nan)\n"), "tensor(nan)"),
        (PRINTS + "It should print\n" + fence("4\n"), "4"),
        (PRINTS + "## Expected behavior\nThis:\n" + fence("4\n"), "4"),
        (PRINTS + fence("tensor([1.])\ntensor([2.])\n"), "tensor([1.])\ntensor([1.])"),
        (PRINTS + fence("tensor([nan, 0.])\n"), "tensor([nan, 1.])"),
        (RANDOM + fence("tensor([0.4963])\n"), "tensor([0.1234])"),
        (fence("import torch\nprint('start')\ntorch.op()\n") + fence("start\n"), "start"),
        (f"{PRINTS}### Versions\n{WARNING}\n", WARNING),
        (fence("import torch\nprint(3 * 1)\nassert torch.op() == 4\n") + fence("3\n"), "3"),
        (fence("import torch\nassert torch.op() == 4\n") + fence(WARNING + "\n"), WARNING),
        (
            PRINTS + fence("in: tensor([1.])\nout: tensor([3.])\n"),
            "in: tensor([1.])\nout: tensor([4.])",
        ),
        (PRINTS + fence("tensor([1.], dtype=a)\n"), "tensor([1.], dtype=b)"),
        (PRINTS + "The result should be 0.73125.", "tensor(0.73125)"),
        (PRINTS + fence("6.51234987\n6.51231\n"), "tensor(6.5123)"),
        (PRINTS + "It gives 0.99999994 here.", "tensor(1.0000)"),
        (PRINTS + "It gives 6.51234987 here.", "6.5123"),
        (PRINTS + "It should give nan.", "tensor(nan)"),
        (fence("import torch\nprint(torch.op(float('nan')))\n") + "It drops a nan.", "tensor(nan)"),
        (COMPARES, "same: True"),
        (DIFFERENCE, "tensor(0.0002)"),
        (DIFFERENCE.replace("torch.op()", "torch.op().half()"), "tensor(0.25)"),
        (COMPARES, "is dense: False\nsame: True"),
        (fence("import torch\nprint(not torch.equal(torch.op(), 1))\n"), "False"),
    ],
)
def test_other_output_is_no_symptom(report, printed):
    assert not symptoms(report, printing(printed))


def test_the_name_of_a_gradients_function_is_no_part_of_the_symptom():
    report = PRINTS + fence("tensor([3.], grad_fn=<SWhereBackward>)\n")
    (symptom,) = symptoms(report, printing("tensor([3.], grad_fn=<WhereBackward0>)"))
    bug = Bug.of(symptom.repro)
    assert bug.accepts(bug.read(printing("tensor([3.],\n  grad_fn=<WhereBackward1>)")))
    assert not bug.accepts(bug.read(printing("tensor([4.], grad_fn=<WhereBackward0>)")))


def test_what_is_printed_before_the_error_is_only_its_log():
    run = replace(printing("step 1"), ending=Ending.RAISED, name="OSError", message="no", status=1)
    assert len(symptoms(PRINTS + fence("step 1\nOSError: no\n"), run)) == 1
    assert len(symptoms(PRINTS + fence("step 1\n") + fence("OSError: no\n"), run)) == 2


def test_a_timeout_is_the_bug_only_of_a_report_about_a_hang():
    run = replace(printing(""), ending=Ending.TIMED_OUT)
    assert symptoms(f"# op hangs\n{PRINTS}", run)[0].repro.about.expect_hang
    assert not symptoms(f"# op changes\n{PRINTS}", run)


@pytest.mark.parametrize(
    ("report", "bad", "good"),
    [
        (PRINTS + fence("gap\t3\n"), "gap\t3\r\n", "gap\t0\r\n"),
        (RANDOM + fence("0.5\nFalse\nFalse\n"), "0.7\nFalse\nFalse", "0.7\nFalse\nTrue"),
        (PRINTS + "I expected `tensor([4])`, but got `tensor([3])`", "tensor([3])", "tensor([4])"),
        (PRINTS + "It is torch.int32 instead of torch.int64\n", "torch.int32", "torch.int64"),
        (PRINTS + fence("expected 4\nactual 3\n"), "expected 4\nactual 3", "expected 4\nactual 4"),
        (
            PRINTS + fence("eager: ValueError: the mask is empty\ncompiled: 3\n"),
            "eager: ValueError: the mask is empty\ncompiled: 3\n",
            "eager: ValueError: the mask is empty\ncompiled: ValueError: the mask is empty\n",
        ),
    ],
)
def test_only_the_wrong_output_is_a_symptom(report, bad, good):
    (symptom,) = symptoms(report, printing(bad))
    bug = Bug.of(symptom.repro)
    assert bug.judge(bug.read(printing(bad))) is Verdict.REPRODUCED
    assert bug.judge(bug.read(printing(good))) is Verdict.PASSED
    assert "output" not in [other.repro.shown for other in symptoms(report, printing(good))]


@pytest.mark.parametrize("end", ["OSError: the disk is gone", "Segmentation fault"])
@pytest.mark.parametrize("log", ["step 1", WARNING])
def test_the_log_of_an_error_that_did_not_come_is_no_symptom(log, end):
    assert not symptoms(PRINTS + fence(f"{log}\n{end}\n"), printing(log))


@pytest.mark.parametrize(
    ("title", "is_hang"),
    [("Hangs on exit", True), ("It freezes", True), ("torch.jit.freeze is wrong", False)],
)
def test_a_hang_is_read_from_whole_words(title, is_hang):
    run = replace(printing(""), ending=Ending.TIMED_OUT)
    assert bool(symptoms(f"# {title}\n{PRINTS}", run)) == is_hang


@pytest.mark.parametrize(
    ("quoted", "printed"),
    [("value 3\n", "value 3"), ("the row 12 of /data/a is empty\n", "")],
)
def test_a_match_keeps_nothing_from_a_run_that_read_data(quoted, printed):
    message = "the row 4711 of /home/ann/x is empty"
    run = replace(printing(printed), ending=Ending.RAISED, name="OSError", message=message)
    symptom, *_ = symptoms(PRINTS + fence(quoted), replace(run, inputs={"/home/ann/x": "1 2"}))
    posted = f"{symptom.repro.about} {symptom.repro.match}"
    assert "4711" not in posted
    assert "/ann" not in posted


@pytest.mark.parametrize(
    ("code", "is_check"),
    [
        ("try:\n  assert f()\nexcept AssertionError as e:\n  print(e)", False),
        ("try:\n  assert_close(a, b)\nexcept (OSError, Exception):\n  print('differs')", False),
        ("try:\n  assert f()\nexcept:\n  print(x)\n  raise", True),
        ("try:\n  f()\n  assert False\nexcept ValueError:\n  pass", True),
        ("try:\n  f()\nexcept ValueError:\n  pass\nelse:\n  assert False", True),
        ("try:\n  assert f()\nfinally:\n  close()", True),
        ("for x in xs:\n  assert x.dim()\n  print(f(x))", False),
        ("for x in xs:\n  if f(x):\n    raise ValueError", True),
        ("with self.assertRaises(ValueError):\n  f()", True),
        ("def f(x):\n  if x:\n    return 1\n  raise ValueError\nprint(f(x))", False),
        ("print(f())\nsys.exit(0)", False),
        ("sys.exit(f() != 4)", True),
    ],
)
def test_a_check_counts_only_if_it_ends_the_code_and_can_fail_it(code, is_check):
    assert ends_in_check(ast.parse(code)) == is_check


@pytest.mark.parametrize("title", ["slow_conv2d is wrong", "NaN in FasterRCNN", "DeepSpeed NaN"])
def test_a_name_does_not_make_a_report_one_about_speed(title):
    assert not reported_cost(title, "", "")


def test_output_that_parses_as_code_is_the_reported_output():
    output = "tensor([[3.],\n        [nan]])\ntensor(5)\n"
    report = fence(f"import torch\nprint(*torch.op())\n\n# I get\n{output}", "python")
    (symptom,) = symptoms(report, printing(output))
    assert symptom.repro.shown == "output"
    assert "tensor(5)" not in symptom.repro.source


@pytest.mark.parametrize(
    "code",
    [
        "from torch import tensor\nprint(1)\ntensor([[1], [2, 3]])",
        "from torch import *\nprint(1)\ntensor([[1], [2, 3]])",
        "import torch\nprint(1)\ntensor(torch.op())",
        "import torch\ntorch.op()\ntensor([[1], [2, 3]])",
    ],
)
def test_a_last_call_of_tensor_may_be_code(code):
    assert code.rpartition("\n")[2] in read(fence(f"{code}\n", "python")).script
