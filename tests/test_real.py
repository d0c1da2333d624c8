"""On real releases, from the user's own index: nox -s tests -- -m real tests/test_real.py"""

import json
import shutil

import pytest
from places import ROOT

pytestmark = pytest.mark.real

REPROS = ROOT / "repros"
JIT_TWO_FC = REPROS / "jit_two_fc.py"
NEWEST = (ROOT / "results/releases.txt").read_text().split()[-1]

TRAINS = """
    import torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.Flatten(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    x = torch.randn(4, 1, 4, 4)
    before = model(x).square().mean()
    before.backward()
    optimizer.step()
    torch.save(model.state_dict(), "weights.pt")
    model.load_state_dict(torch.load("weights.pt"))
    assert model(x).square().mean() < before
"""
ATTENDS = """
    import torch
    torch.manual_seed(0)
    x = torch.randn(2, 32, 16).bfloat16()
    print(torch.nn.functional.scaled_dot_product_attention(x, x, x).double().sum().item())
"""
MIXES_DEVICES = """
    # Adding a mask fails

    On torch 1.11.0:

    ```python
    import torch
    scores = torch.ones(3).cuda()
    scores + torch.ones(3)
    ```

    ```
    RuntimeError: Expected all tensors to be on the same device, but found at least two devices
    ```
"""


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    yield (folder := tmp_path_factory.mktemp("real-cache"))
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _install_each_release_once(_own_settings, shared_cache, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(shared_cache))


def test_the_first_report_was_fixed_in_1_12(cli):
    (window,) = cli.json("bisect", JIT_TWO_FC, "--from", "1.11", "--to", "1.12")["windows"]
    assert (window["last_bad"], window["fixed_in"]) == ("1.11.0", "1.12.0")


def test_explain_names_an_operator_before_torch_had_modes_to_trace_with(cli):
    releases = ["--good", "1.12.1", "--bad", "1.12.0"]
    operator = cli.json("explain", REPROS / "weight_norm_half.py", *releases)["operator"]
    assert "weight_norm" in operator["name"]


def test_explain_proves_a_function(cli):
    releases = ["--good", "1.12.1", "--bad", "1.13.0"]
    culprit = cli.json("explain", REPROS / "cyclic_lr_checkpoint.py", *releases)["functions"][0]
    assert (culprit["name"], culprit["cures"]) == ("CyclicLR.__init__", True)


def test_explain_follows_a_backward_pass_into_its_formula(cli, script):
    source = "import torch\nx = torch.zeros(1, requires_grad=True)\n"
    source += "torch.atan2(x, torch.zeros(1)).backward()\nassert x.grad.item() == 0"
    suspect = cli.json("explain", script(source), "--good=2.10.0", "--bad=2.9.1")["native"][0]
    assert suspect["name"] == "atan2_backward"
    assert suspect["file"] == "torch/csrc/autograd/FunctionsManual.cpp"


def test_compare_names_the_operator_whose_numbers_changed(cli, script):
    answer = cli.json("compare", script(ATTENDS), "2.4.1", "2.5.0")
    assert answer["output"]["verdict"] == "different"
    assert answer["operator"]["name"] == "aten.scaled_dot_product_attention.default"


def test_the_newest_release_trains_on_a_thin_build(cli, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", "")  # its +cpu builds need no thinning
    probe = cli.probe(script(TRAINS), "--torch", NEWEST, code=1)
    assert (probe["verdict"], probe["build"]) == ("passed", "thin")


def test_the_first_report_shows_in_its_own_words_on_an_emulated_gpu(cli):
    done = cli("run", JIT_TWO_FC, "--torch", "1.11.0", "--device", "emulated-cuda")
    assert "expected scalar type Half but found Float" in done.stdout
    with_torchvision = REPROS / "deform_conv_half_offsets.py"
    cli("run", with_torchvision, "--torch", "1.11.0", "--device", "emulated-cuda")


def test_a_report_that_the_cpu_cannot_show_goes_on_to_an_emulated_gpu(cli, script, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = cli("bisect", script(MIXES_DEVICES, "issue.md"), "--from=1.11", "--to=1.11", "--json")
    assert "Trying an emulated GPU" in done.stderr
    answer = json.loads(done.stdout)
    assert answer["device"] == "emulated-cuda"
    assert [window["last_bad"] for window in answer["windows"]] == ["1.11.0"]


def test_a_fetched_compiler_builds_the_emulator(cli, monkeypatch):
    """Its C library is older than most machines' own. --with makes the environment a new one."""
    monkeypatch.setenv("CC", "false")
    done = cli("run", JIT_TWO_FC, "--torch", "1.11.0", "--device", "emulated-cuda", "--with=six")
    assert "fetching a C++ compiler" in done.stderr
    assert "expected scalar type Half but found Float" in done.stdout
