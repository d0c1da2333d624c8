"""Whole commands on an emulated GPU, with a tiny CUDA build of torch."""

import json
import sys

import pytest
import tiny_cuda
from conftest import BACKENDS, ends
from tiny_library import needs_compiler

import torch_repro
from torch_repro._install.spec import Target

pytestmark = needs_compiler

EMULATED = ("--device", "emulated-cuda")
RELEASES = ["1.5.0", "2.0.0", "2.1.0", "2.2.0"]
START = "import torch\nx = torch.ones(2, device='cuda') + 1\n"
BROKEN = ("--expect", "op is broken")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return tiny_cuda.build_libraries(tmp_path_factory.mktemp("libraries"))


@pytest.fixture(autouse=True)
def _releases(index, libraries):
    """torch.op() is broken in 2.1.0."""
    tiny_cuda.publish(index, libraries, ["2.1.0"], RELEASES)


@pytest.fixture
def ask(cli):
    def ask(*arguments, code=0):
        return json.loads(cli(*arguments, *EMULATED, "--json", code=code).stdout)

    return ask


@pytest.fixture
def run(ask, script):
    def run(text, *flags, code):
        answer = ask("run", script(START + text), "--torch", "2.1.0", *flags, code=code)
        assert answer["device"] == "emulated-cuda"
        return answer["probes"][0]

    return run


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_an_error_from_host_code_is_evidence(run, backend, index):
    probe = run("torch.op()", *backend, code=0)
    assert (probe["verdict"], probe["setup"]["gpu"]) == ("reproduced", "NVIDIA A100 (emulated)")
    assert not [name for name in index.downloads() if name.startswith(("torch", "triton"))]


@pytest.mark.parametrize(
    ("text", "flags", "detail"),
    [
        ("x.pad(70_000)", (), "invalid configuration argument"),
        ("x.pad(0)", (), "invalid configuration argument"),
        ("import ctypes\nctypes.string_at(x.address, 1)", (), "SIGSEGV"),
        ("assert torch.native.cudnn_version() != 90100, 'redirected'", (), "redirected"),
        ("print(x.item())\ntorch.op()", BROKEN, "op is broken"),
        ("torch.needs_hopper()", ("--expect", "capability"), "compute capability"),
    ],
    ids=["large launch", "empty launch", "device address", "check", "after a read", "named lack"],
)
def test_what_a_real_gpu_would_do_too_reproduces(run, text, flags, detail):
    assert detail in run(text, *flags, code=0)["detail"]


def test_a_value_that_was_only_copied_is_no_uncomputed_read(ask, script):
    text = "import torch\nassert torch.Tensor(7).item() != 7, 'it came back'"
    answer = ask("run", script(text), "--torch", "2.1.0")
    assert answer["probes"][0]["detail"] == "AssertionError: it came back"


CHILD = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', {!r}], env={{}}, check=True)"
ABORT_ON_EXIT = """
import ctypes
libc = ctypes.CDLL(None)
libc.on_exit(libc.abort, None)
"""
ANYTHING = ("--expect", ".")


@pytest.mark.parametrize(
    ("text", "flags", "reason"),
    [
        ("", (), "no error from the host code"),
        ("x.item()\ntorch.op()", (), "it read an uncomputed value"),
        ("assert x.item() == 2", ANYTHING, "it read an uncomputed value"),
        ("torch.testing.assert_close(x, 2)", ANYTHING, "it read an uncomputed value"),
        ("if x.item() != 2: raise RuntimeError('wrong')", ANYTHING, "it read an uncomputed"),
        ("[1][x.item() + 1]", ANYTHING, "it read an uncomputed value"),
        ("x.require_positive()", ANYTHING, "it read an uncomputed value"),
        ("x.view_as_five()", ANYTHING, "it read an uncomputed value"),
        ("x.item()\nimport os\nos.abort()", ANYTHING, "it read an uncomputed value"),
        ("print('sum', x.item())", ("--expect-output", "sum"), "it read an uncomputed value"),
        ("while x.item() != 2: pass", ("--expect-hang", "--timeout", "1"), "it hung"),
        ("x.top_thousand()", ANYTHING, "it read an uncomputed value"),
        ("x.item()\nimport torch._utils\ntorch._utils.reraise(2)", ANYTHING, "it read an"),
        ("torch.cuda.synchronize()\nassert False, 'no error'", ANYTHING, "it waited for the GPU"),
        ("torch.needs_hopper()", (), "this build or its GPU lacks something"),
        ("torch.native.share(x.address)", ANYTHING, "cudaIpcGetMemHandle is not emulated"),
        ("torch.native.launch(70_000)", (), "a kernel's launch was refused, but nothing failed"),
        (ABORT_ON_EXIT, ANYTHING, "its process crashed on the way out"),
        ("import triton", ANYTHING, "the package triton is not emulated"),
        ("import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)", ANYTHING, "is not emulated"),
        (CHILD.format(START + "assert x.item() == 2"), ANYTHING, "it read an uncomputed value"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_a_real_gpu_might_not_do_gets_no_verdict(run, text, flags, reason):
    probe = run(text, *flags, code=3)
    assert probe["verdict"] == "cannot_run"
    assert reason in probe["detail"]


def test_a_bisect_takes_no_error_beside_an_error_for_a_pass(ask, cli, script):
    bug = script(START + "torch.op()\nprint(x.item())")
    answer = ask("bisect", bug)
    assert answer["summary"] == (
        "As run on an emulated GPU, the bug appeared in 2.1.0 and was fixed in 2.2.0."
    )
    on_cpu = cli.json("run", bug, "--torch", "2.1.0", code=3)
    assert not on_cpu["probes"][0]["cached"]


def test_a_bisect_with_no_error_anywhere_has_no_answer(ask, script):
    answer = ask("bisect", script(START), code=3)
    assert answer["summary"].startswith("No answer on an emulated GPU: no error from the host code")
    details = {probe["version"]: probe["detail"] for probe in answer["probes"]}
    assert "needs torch 1.6 or newer" in details.pop("1.5.0")
    assert details == dict.fromkeys(RELEASES[1:], "no error from the host code")


@pytest.mark.parametrize(
    "text",
    [
        "def main():\n    if torch.__version__ < '2.2':\n        torch.op()\nmain()",
        "for step in range(1 if torch.__version__ == '2.2.0' else 3):\n"
        "    (torch.op if step else print)()",
        "torch.step(x)",
    ],
    ids=["another branch", "fewer steps", "led around it by a value"],
)
def test_a_run_that_did_not_get_past_the_place_is_no_fix(ask, script, text):
    answer = ask("bisect", script(START + text), "--seen-on", "2.1.0", *BROKEN)
    assert ends(answer) == [
        {"last_good": "2.0.0", "first_bad": "2.1.0", "last_bad": "2.1.0", "fixed_in": None}
    ]


def test_a_failure_in_a_module_is_not_fixed_by_a_run_that_read_values(ask, script):
    helper = "import torch\ndef step(x):\n    if torch.IS_BROKEN or x.item() == 2: torch.op()"
    script(helper, "helper.py")
    (window,) = ask("bisect", script(START + "import helper\nhelper.step(x)"))["windows"]
    assert (window["last_good"], window["first_bad"], window["fixed_in"]) == (None, "2.1.0", None)


def test_a_boundary_at_which_the_gpu_changes_is_not_blamed_on_torch(ask, script, index, libraries):
    tiny_cuda.publish(index, libraries, ["1.12.1"], ["1.12.1"])
    answer = ask("bisect", script(START + "torch.op()"), "--from", "1.12", "--to", "2.0")
    lead = "As run on an emulated GPU that changes, along with CUDA, between 1.12.1 and 2.0.0, "
    assert answer["summary"].startswith(lead)
    (boundary,) = answer["windows"][0]["boundaries"]
    assert boundary["blame"]["cause"] == "unseparated"


def test_no_release_passes_if_the_bug_may_also_show_in_a_kernel(ask, script):
    expect = "op is broken|an illegal memory access"
    (window,) = ask("bisect", script(START + "torch.op()"), "--expect", expect)["windows"]
    assert (window["last_good"], window["first_bad"], window["fixed_in"]) == (None, "2.1.0", None)


def test_a_pass_need_not_reach_the_scripts_own_raise(ask, script):
    text = "if torch.IS_BROKEN:\n    raise RuntimeError('the wrong type came out')"
    (window,) = ask("bisect", script(START + text))["windows"]
    assert (window["last_good"], window["fixed_in"]) == ("2.0.0", "2.2.0")


@pytest.mark.slow
def test_reduce_and_explain_name_the_emulated_gpu(ask, script, tmp_path):
    bug, sides = script(START + "y = x.sum()\ntorch.op()\n"), ("--bad", "2.1.0", "--good", "2.2.0")
    reduced = ask("reduce", bug, *sides, "--out", tmp_path / "small.py")
    assert reduced["summary"].startswith("Reduced from 4 lines to 2, on an emulated GPU")
    explained = ask("explain", bug, *sides)
    assert explained["summary"].startswith("As run on an emulated GPU, ")


@pytest.mark.parametrize("command", [("reduce", "--out", "small.py"), ("explain",)])
def test_two_releases_without_an_error_are_not_said_to_pass(cli, script, command):
    done = cli(*command, script(START), "--bad", "2.0.0", "--good", "2.2.0", *EMULATED, code=3)
    assert "on an emulated GPU" in done.stderr
    assert "no error from the host code" in done.stderr


def test_reduce_says_when_only_a_real_gpu_could_pass_the_good_release(cli, script):
    flags = ("--good=2.0.0", "--bad=2.1.0", "--expect=op is broken|illegal memory", "--out=cut.py")
    done = cli("reduce", script(START + "torch.op()"), *flags, *EMULATED, code=3)
    assert "does not pass on --good 2.0.0: no error from the host code" in done.stderr


def test_a_projects_command_is_judged_by_the_same_rules(cli, script):
    script(START + "assert x.item() == 2", "project/check.py")
    project = script("torch", "project/requirements.txt").parent
    flags = ("--torch", "2.1.0", "--project", project, *EMULATED)
    done = cli("run", *flags, "--", "python", "check.py", code=3)
    assert "it read an uncomputed value, and then: AssertionError" in done.stdout


def test_kernels_take_no_room_on_disk(run, tmp_path):
    run("torch.op()", code=0)
    (library,) = tmp_path.glob("cache/*/entries/emulated-*/files/torch/lib/libtorch_cuda.so")
    assert library.stat().st_size > tiny_cuda.KERNELS_SIZE
    assert 512 * library.stat().st_blocks < tiny_cuda.KERNELS_SIZE / 10


def test_an_index_without_ranges_gives_the_whole_wheel(run, index):
    index.has_ranges = False
    assert run("torch.op()", code=0)["verdict"] == "reproduced"


def test_a_build_for_the_cpu_is_refused_before_it_is_fetched(ask, script, index):
    index.add("torch", "2.3.0", files={"torch/version.py": "cuda = None\n"})
    answer = ask("run", script(START), "--torch", "2.3.0", code=3)
    assert "the build on offer is for the CPU" in answer["probes"][0]["detail"]


def test_with_no_compiler_nothing_large_is_fetched(cli, script, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "false")
    done = cli("bisect", script(START), *EMULATED, code=3)
    assert "needs a C compiler" in done.stderr
    assert not list(tmp_path.glob("cache/*/entries/emulated-*"))


@pytest.mark.parametrize(
    "words",
    [
        ("bisect", "--track", "output"),
        ("compare", "2.0.0", "2.1.0"),
        ("run", "--python", sys.executable),
    ],
    ids=lambda words: words[0],
)
def test_what_an_emulated_gpu_cannot_do_is_refused(cli, script, words):
    command, *rest = words
    done = cli(command, script(START), *rest, *EMULATED, code=2)
    assert "emulated GPU" in done.stderr


def test_a_platform_without_cuda_builds_is_refused(script, monkeypatch, index):
    monkeypatch.setattr(Target, "this_machine", lambda: Target("darwin arm64", ()))
    with pytest.raises(torch_repro.InputError, match="this is macos-arm64"):
        torch_repro.run(script(START), "2.1.0", device="emulated-cuda")
    assert not index.requests


def test_a_report_that_no_stand_in_can_run_goes_on_to_the_emulated_gpu(cli, script):
    report = (
        f"```\n{START}x.pad(0)\n```\nRuntimeError: CUDA error: invalid configuration argument\n"
    )
    answer = json.loads(cli("run", script(report, "report.md"), "--torch=2.1.0", "--json").stdout)
    assert (answer["device"], answer["probes"][0]["verdict"]) == ("emulated-cuda", "reproduced")
    assert cli.json("run", "report.md", "--torch=2.1.0", code=3)["device"] == "cpu"
