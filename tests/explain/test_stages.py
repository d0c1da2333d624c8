"""`explain` names the first stage of a tiny torch.compile that shows a bug, or else none."""

import pytest
from tiny_compiler import FILES, INIT
from tiny_kernels import TINY_TORCH, compiled

import torch_repro

pytestmark = pytest.mark.slow

CHECKS = "assert torch.compile(torch.double)(2) == 4"
WRONG = "lambda value: value + 1"
RAISES = "lambda value: int('no kernel')"


def fault(stage, what=WRONG):
    return f"faults[{stage!r}] = {what}\n"


@pytest.fixture
def publish(index):
    """2.1.0 has the C++ `bad`, the files `changed` and the code `python`. Both have `both`."""

    def publish(bad="", both="", changed=None, python=""):
        index.add("torch", "2.0.0", **compiled("", INIT + both, FILES))
        index.add("torch", "2.1.0", **compiled(bad, INIT + both + python, FILES | (changed or {})))

    return publish


@pytest.fixture
def explain(publish, script):
    def explain(source, bad, both="", **options):
        publish(bad, both)
        path = script(f"import torch\n{source}\n")
        return torch_repro.explain(path, "2.0.0", "2.1.0", device="cpu", **options)

    return explain


def results(found):
    return list(found.stages.values())


@pytest.mark.parametrize(
    ("faulty", "stage", "words"),
    [
        ("eager", "eager", "eager mode: 2.1.0 has it with torch.compile off."),
        ("dynamo", "dynamo", "Dynamo: 2.1.0 passes with torch.compile off."),
        ("aot", "aot_autograd", 'AOTAutograd: 2.1.0 passes with backend="eager".'),
        ("inductor", "inductor", 'Inductor: 2.1.0 passes with backend="aot_eager".'),
    ],
)
def test_each_stage_is_named_first(explain, faulty, stage, words):
    found = explain(CHECKS, fault(faulty))
    assert found.stage == stage
    assert found.summary.startswith(f"The first stage to show the bug is {words}")
    assert results(found) == [*["passes"] * (len(found.stages) - 1), "shows_bug"]


@pytest.mark.parametrize(
    "source",
    [
        "@torch.compile(backend='inductor')\ndef f(x): return 2 * x\nassert f(2) == 4",
        "import torch._dynamo\nassert torch._dynamo.optimize('inductor')(torch.double)(2) == 4",
        "from torch.nn.modules.module import Module\n"
        "m = Module()\nm.forward = torch.double\nm.compile()\nassert m(2) == 4",
        "assert getattr(torch, 'elipmoc'[::-1])(torch.double)(2) == 4",
    ],
)
def test_the_back_end_is_swapped_however_it_was_given(explain, source):
    assert explain(source, fault("aot")).stage == "aot_autograd"


@pytest.mark.parametrize(
    "unused", ["# torch.compile(f)", "torch.compile(abs, disable=True)", "torch.flow.cond(abs)"]
)
def test_a_script_that_does_not_compile_has_no_stages(explain, unused):
    found = explain(f"import torch.flow\n{unused}\nassert torch.double(2) == 4", fault("eager"))
    assert (found.stage, found.stages) == (None, {})
    assert "stage" not in " ".join([found.summary, *found.notes])


def test_an_error_that_quotes_the_back_end_is_the_same_bug(explain):
    found = explain(CHECKS, fault("aot", RAISES))
    assert "backend='inductor' raised" in found.error
    assert found.stage == "aot_autograd"


def test_a_back_end_is_never_swapped_for_a_later_one(explain):
    source = (
        "import torch.flow\nwant = torch.compile(torch.double, backend='eager')(2)\n"
        "assert torch.compile(torch.double)(2) in (want, torch.flow.cond(torch.double)(2))"
    )
    assert explain(source, fault("aot")).stage == "aot_autograd"


def test_another_failure_is_neither_the_bug_nor_a_pass(explain):
    source = "assert torch.compile(torch.double).original\n" + CHECKS
    found = explain(source, fault("dynamo"))
    assert (found.stage, results(found)) == (None, ["breaks", "shows_bug"])
    assert "was not seen to pass" in found.notes[0]


def test_a_stage_that_fails_on_the_good_release_too_is_not_named(explain):
    """Inductor used to make up for a fault of AOTAutograd's."""
    both = fault("aot") + fault("inductor", "lambda value: value - 1")
    found = explain(CHECKS, fault("inductor", "lambda value: value"), both)
    assert found.stage is None
    assert results(found) == ["passes", "passes", "fails_on_both", "shows_bug"]


@pytest.mark.parametrize(
    "source",
    [
        # The stage raises, and Dynamo falls back to eager mode.
        "import torch._dynamo\ntorch._dynamo.suppress_errors = True\n"
        "torch.faults['aot'] = lambda v: v if 'torch._inductor' in sys.modules else 1 / 0\n"
        + CHECKS,
        # Only Inductor's runs reach the check.
        "got = torch.compile(torch.double)(2)\nassert got\n"
        "for _ in {'torch._inductor'} & set(sys.modules):\n    assert got == 4",
    ],
)
def test_a_stage_that_passes_by_leaving_something_out_clears_nothing(explain, source):
    found = explain(f"import sys\n{source}", fault("inductor"))
    assert (found.stage, found.stages["aot_autograd"]) == (None, "bypasses")


@pytest.mark.parametrize(
    "source",
    [
        "from torch._inductor.compile_fx import compile_fx\n"
        "torch.compile(abs)(1)\nassert compile_fx(torch.double, [2])() == 4",
        "import subprocess, sys\nf = torch.compile(torch.double)\n"
        "if sys.argv[1:]: sys.exit(f(2) != 4)\n"
        "assert subprocess.call([sys.executable, __file__, 'child']) == 0",
        "import multiprocessing\nf = torch.compile(torch.double)\ndef work(): assert f(2) == 4\n"
        "if __name__ == '__main__':\n"
        "    child = multiprocessing.get_context('spawn').Process(target=work)\n"
        "    child.start(), child.join()\n    assert child.exitcode == 0",
    ],
)
def test_no_early_stage_is_blamed_for_an_inductor_that_cannot_be_swapped(explain, source):
    found = explain(source, fault("inductor"))
    assert (found.stage, results(found)[:3]) == (None, ["escapes"] * 3)


def test_eager_mode_is_not_blamed_for_an_error_of_torch_compile_itself(explain):
    source = "torch.compile(abs)(1)\ntorch.compile(abs, options=['fast'])"
    found = explain(source, "del faults['fast']", fault("fast"))
    assert (found.stage, results(found)[0]) == (None, "escapes")


def test_inductor_is_not_blamed_for_the_scripts_own_back_end(explain):
    source = (
        "def mine(graph, inputs): return lambda x: torch.faults['inductor'](graph(x))\n"
        "assert torch.compile(torch.double, backend=mine)(2) == 4"
    )
    found = explain(source, fault("inductor"))
    assert (found.stage, results(found)) == (None, ["passes"] * 3)
    assert "the script's own mine" in found.notes[0]


def test_inductor_is_not_blamed_for_disagreeing_with_a_wrong_eager_mode(explain):
    source = (
        "def f(): return torch.neg(torch.Tensor([1, 2])).tolist()\nassert torch.compile(f)() == f()"
    )
    both = TINY_TORCH + fault("inductor", "lambda _: [-1, -2]")
    found = explain(source, "kernels['neg'] = lambda values: values", both)
    assert (found.stage, found.operator.name) == (None, "aten.neg.default")
    assert "differ even with torch.compile off" in found.notes[0]


def test_the_stage_leads_the_answer_and_its_code_is_tried_first(publish, cli, script):
    file = "torch/_inductor/compile_fx.py"
    changed = {file: FILES[file].replace("return value", "return value + 1")}
    publish(python="def double(value): return value + value", changed=changed)
    path = script(f"import torch\n{CHECKS}\n")
    words = ["bisect", path, "--seen-on=2.1.0", "--explain"]
    found = cli.json(*words)["explanation"]
    assert (found["stage"], found["stages"]["aot_autograd"]) == ("inductor", "passes")
    tried = [(function["name"], function["result"]) for function in found["functions"]]
    assert tried == [("lower", "cures"), ("double", "not_tried")]
    lead = 'The first stage to show the bug is Inductor: 2.1.0 passes with backend="aot_eager". The'
    text = " ".join(cli("explain", path, "--good=2.0.0", "--bad=2.1.0").stdout.split())
    assert text.startswith(f"{lead} cause is the change to lower")
    assert '✓ passes Dynamo backend="eager"' in text
    markdown = cli(*words, "--markdown").stdout.replace("\\", "")
    assert f"**{lead}" in markdown
    assert '| ✗ shows the bug | Inductor | backend="inductor" |' in markdown


def test_of_a_stages_functions_one_that_names_the_scripts_operator_is_first(index, script):
    file = "torch/_inductor/compile_fx.py"
    passes = "def lower(value): return fold(simplify(value))\n"
    passes += "def simplify(value): return 'aten.neg' and value + {0}\n"
    passes += "def fold(value): return value + {0} * 0\n"
    for version, number in (("2.0.0", 0), ("2.1.0", 1)):
        files = FILES | {file: FILES[file] + passes.format(number)}
        index.add("torch", version, code=INIT + TINY_TORCH, files=files)
    source = (
        "import torch\ndef fold(): return torch.neg(torch.Tensor([1])).tolist()[0]\n"
        "assert torch.compile(fold)() == -1"
    )
    found = torch_repro.explain(script(source), "2.0.0", "2.1.0", device="cpu")
    tried = [(function.name, function.result) for function in found.functions]
    assert tried == [("simplify", "cures"), ("fold", "not_tried")]
