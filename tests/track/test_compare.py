"""`compare`, on tiny releases whose kernels differ."""

import pytest
from tiny_kernels import FUSED, TINY_TORCH

from torch_repro import compare

DECAY = """\
import torch
print("torch", torch.__version__)
torch.manual_seed(0)
x = torch.noise(torch.Tensor([1, 2]))
print("loss", sum(torch.decay(x).tolist()))
"""
SLOWER_AND_WRONG = """
def _exp(values):
    ballast = b"x" * 60_000_000
    time.sleep(0.2)
    return [2.7**value for value in values]
kernels["exp"] = _exp
"""


@pytest.fixture
def pair(index):
    def add(new):
        index.add("torch", "2.0.0", code=TINY_TORCH)
        index.add("torch", "2.1.0", code=TINY_TORCH + new)
        return "2.0.0", "2.1.0"

    return add


def test_output_time_and_memory_are_traced_to_an_operator(cli, pair, script):
    answer = cli.json("compare", script(DECAY), *pair(SLOWER_AND_WRONG))
    assert answer["summary"] == "2.0.0 and 2.1.0 differ in output, time and memory."
    (line,) = answer["output"]["lines"]
    assert line["before"].startswith("loss 0.2")
    assert [operator["name"] for operator in answer["time"]["operators"]] == ["aten.exp"]
    operator = answer["operator"]
    assert (operator["name"], operator["file"], operator["line"]) == (
        "aten.exp.default",
        "bug.py",
        5,
    )
    assert operator["difference"]["largest"] == pytest.approx(0.002, abs=0.001)


@pytest.mark.slow
def test_a_call_that_is_decomposed_otherwise_is_named_itself(cli, pair, script):
    text = cli("compare", script(DECAY), *pair(FUSED), "--markdown").stdout
    assert text.startswith("**2.0.0 and 2.1.0 differ in output, and agree in memory;")
    assert "is aten.decay.default, at line 5 of bug.py." in text
    assert "```diff\n- loss 0.2" in text
    assert "torch-repro compare bug.py 2.0.0 2.1.0" in text


@pytest.mark.slow
def test_a_script_without_a_seed_blames_no_operator(pair, script):
    found = compare(script(DECAY.replace("torch.manual_seed(0)", "")), *pair(""), device="cpu")
    assert (found.output.verdict, found.operator) == ("unknown", None)
    assert "torch.manual_seed(0)" in found.notes[0]


SECOND_GPU = """
_second = random.Random(0)
cuda = SimpleNamespace(
    _initialized=True,
    synchronize=lambda: None,
    max_memory_allocated=lambda: 0,
    get_rng_state=lambda: Tensor([0]),
    default_generators=[SimpleNamespace(get_state=lambda: Tensor(_second.getstate()[1]))],
)
kernels["noise"] = lambda values: [value + _second.random() for value in values]
"""


@pytest.mark.slow
def test_a_gpus_random_operator_is_not_blamed_for_an_earlier_draw(cli, index, script):
    index.add("torch", "2.0.0", code=TINY_TORCH + SECOND_GPU)
    index.add("torch", "2.1.0", code=TINY_TORCH + SECOND_GPU + "_second.random()")
    answer = cli.json("compare", script(DECAY), "2.0.0", "2.1.0")
    assert (answer["output"]["verdict"], answer["operator"]) == ("different", None)
    assert answer["no_operator_because"].startswith("none was seen")


@pytest.mark.slow
def test_no_operator_is_named_from_a_run_that_tracing_changed(cli, pair, script):
    source = DECAY + "print(bool(torch._function_modes))"
    text = cli("compare", script(source), *pair(FUSED)).stdout
    reason = "the script could not be traced without changing"
    assert f"No operator is blamed for other output: {reason}" in text


@pytest.mark.slow
def test_a_profile_that_fails_is_not_said_to_have_found_nothing(cli, pair, script):
    slower = "time.sleep = lambda _, sleep=time.sleep: sleep(0.3)\nautograd.profiler.profile = None"
    answer = cli.json("compare", script("import time, torch\ntime.sleep(0.06)"), *pair(slower))
    assert answer["notes"][-1].endswith("under the profiler, the run on 2.1.0 failed.")


@pytest.mark.slow
def test_calls_that_could_not_be_compared_are_counted(cli, pair, script):
    source = "import torch\nclass Own(torch.Tensor): pass\nprint(torch.exp(Own([1])).tolist())"
    answer = cli.json("compare", script(source), *pair(SLOWER_AND_WRONG))
    assert answer["operator"] is None
    assert answer["no_operator_because"].endswith("calls could not be read")


def test_bad_input(cli, releases, script):
    assert "a script and two releases" in cli("compare", script(), "1.1.0", code=2).stderr
    assert (
        "B is 'new', which is not a version"
        in cli("compare", script(), "1.1", "new", code=2).stderr
    )
    failure = cli("compare", script(), "1.1.0", "1.2.0", code=3).stderr
    assert "does not pass on torch 1.2.0: RuntimeError: op is broken" in failure
