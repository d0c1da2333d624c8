"""Broken CUDA builds and late errors, with a tiny torch that behaves as the reports say."""

import json
import sys
from pathlib import Path

import pytest
from pretend_cuda import cuda_build

from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.verdict import Evidence, evidence_of

pytestmark = pytest.mark.usefixtures("ada")

PRODUCT = "import torch\nassert torch.mm(torch.ones(2, 2), torch.ones(2, 2)).item() == 2"
CONVOLUTION = "import torch\ntorch.nn.functional.conv2d(torch.ones(1), torch.ones(1))"
CUBLAS = {"cuBLAS": "fail('CUDA error: CUBLAS_STATUS_INTERNAL_ERROR')"}
FAULTS = [
    ({"kernel": "fail('no kernel image is available')"}, PRODUCT),
    (CUBLAS, PRODUCT),
    ({"cuBLAS": "7"}, PRODUCT),
    ({"cuBLAS": "7"}, "import torch\nprint(torch.mm(torch.ones(2), torch.ones(2)).item())"),
    ({"cuDNN": "fail('cuDNN error') if 'gpu_check' in sys.argv[0] else abort('')"}, CONVOLUTION),
    ({"cuDNN": "abort('Could not load library libcudnn_cnn_infer.so.8')"}, CONVOLUTION),
    ({"NVRTC": "fail('nvrtc: error: compilation failed')"}, "import torch\ntorch.erfinv(0)"),
]


@pytest.fixture
def probe(cli, index, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{index.root}/whl")

    def run(text, *flags, code):
        done = cli("run", script(text), "--torch=2.1", "--json", *flags, code=code)
        return json.loads(done.stdout)["probes"][0]

    return run


@pytest.mark.parametrize(("broken", "text"), FAULTS)
def test_a_broken_build_gives_way_to_the_next(probe, index, broken, text):
    index.add("torch", "2.1.0", **cuda_build("12.1", **broken))
    index.add("torch", "2.1.0+cu118", folder="whl/cu118", **cuda_build("11.8"))
    assert probe(text, code=1)["cuda"] == "11.8"
    alone = probe(text, "--cuda=12.1", code=3)
    assert alone["verdict"] == "cannot_run"
    assert "does not work" in alone["detail"]


def test_a_broken_library_sets_aside_only_the_failures_of_its_kind(probe, index):
    index.add("torch", "2.1.0", **cuda_build("12.1", **CUBLAS))
    assert probe(PRODUCT, code=3)["detail"].startswith("cuBLAS does not work in this build")
    assert probe(CONVOLUTION, code=1)["verdict"] == "passed"
    assert probe("raise ValueError('a bug')", code=0)["setup"]["driver"] == "570.86.15"


def test_a_cublas_error_in_a_sound_build_can_be_the_bug(probe, index):
    index.add("torch", "2.1.0", **cuda_build("12.1"))
    assert probe("raise RuntimeError('CUBLAS_STATUS_NOT_SUPPORTED')", code=0)["cuda"] == "12.1"


def test_a_broken_build_is_remembered_and_leaves_no_work(cli, probe, index, script):
    index.add("torch", "2.1.0", **cuda_build("12.1", **CUBLAS))
    index.add("torch", "2.1.0+cu118", folder="whl/cu118", **cuda_build("11.8"))
    assert json.loads(cli("matrix", script(PRODUCT), "--json").stdout)["written"] == 1
    cli("cache", "prune")
    assert probe(PRODUCT, code=1)["cached"]
    assert len(index.downloads()) == 2


def test_a_mock_does_not_start_cuda(probe, index):
    index.add("torch", "2.1.0", **cuda_build("12.1"))
    mock = "import torch\ntorch.cuda.is_initialized = lambda: True"
    assert probe(mock, "--device=cpu", code=1)["verdict"] == "passed"


@pytest.mark.parametrize("error", ["CUDA error: out of memory", "CUDA unknown error"])
def test_a_gpu_out_of_order_costs_no_second_download(probe, index, error):
    index.add("torch", "2.1.0", **cuda_build("12.1", kernel=f"fail({error!r})"))
    index.add("torch", "2.1.0+cu118", folder="whl/cu118", **cuda_build("11.8"))
    assert error in probe(PRODUCT, code=3)["detail"]
    assert index.downloads() == ["torch-2.1.0-py3-none-any.whl"]


def test_a_build_without_its_compiler_gives_no_verdict():
    message = "nvrtc: error: failed to open libnvrtc-builtins.so.11.1."
    assert evidence_of(Outcome(Ending.RAISED, "RuntimeError", message)) is Evidence.BLOCKED


LATE = "import sys, torch\ntorch.ones(1)\ntorch.late_errors.append('illegal memory access')\n"


@pytest.mark.parametrize("ending", ["", "sys.exit(0)"])
def test_an_error_after_the_last_line_is_no_pass(probe, index, ending):
    index.add("torch", "2.1.0", **cuda_build("12.1"))
    assert probe(LATE + ending, code=0)["detail"] == "RuntimeError: illegal memory access"
    assert probe("import torch\n" + ending, code=1)["verdict"] == "passed"


@pytest.mark.parametrize("command", [["python", "test_late.py"], ["python", "-m", "pytest"]])
def test_a_late_error_fails_a_projects_command(cli, script, monkeypatch, tmp_path, command):
    build = cuda_build("12.1")
    script("__version__ = '2.1.0'\n" + build["code"], "site/torch/__init__.py")
    script(build["files"]["torch/version.py"], "site/torch/version.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    test = f"def test_late(): exec({LATE!r})\nif __name__ == '__main__': test_late()"
    project = Path(script(test, "project/test_late.py")).parent
    done = cli("run", "--project", project, "--python", sys.executable, "--json", "--", *command)
    assert json.loads(done.stdout)["probes"][0]["detail"] == "RuntimeError: illegal memory access"
