"""Whole commands on a tiny CUDA build of torch: thin where that is safe, and never otherwise."""

import random

import pytest
from conftest import BACKENDS
from tiny_library import build_library, needs_compiler

import torch_repro
from torch_repro._install.thin.selection import REVISION

pytestmark = needs_compiler

BALLAST = random.Random(0).randbytes(2_000_000)
TORCH = """
import ctypes, os
_lib = ctypes.CDLL(os.path.dirname(__file__) + "/lib/libtorch_python.so")
def on_cpu(): return _lib.on_cpu()
def on_gpu(): return _lib.on_gpu()
def has_kernels(): return os.path.exists(os.path.dirname(__file__) + "/../triton")
"""
ON_CPU = "import torch\nassert torch.on_cpu() == 1\n"
LOOKS_AT_FILES = """
import pathlib, torch
assert max(file.stat().st_size for file in pathlib.Path(torch.__path__[0]).rglob("*.so")) > 1e6
"""
CATCHES_CUDA_ERROR = """
import contextlib, torch._C, torch.cuda
with contextlib.suppress(RuntimeError):
    torch._C._cuda_init()
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    cuda = build_library(folder / "libtorch_cuda.so", "int launch() { return 2; }")
    source = """
        int launch();
        extern "C" int on_cpu() { return 1; }
        extern "C" int on_gpu() { return launch(); }
    """
    python = build_library(folder / "libtorch_python.so", source, ["libtorch_cuda.so"])
    return {"torch/lib/libtorch_cuda.so": cuda + BALLAST, "torch/lib/libtorch_python.so": python}


@pytest.fixture
def publish(index, libraries):
    index.add("triton", "2.0", files={"triton/ballast": BALLAST})

    def publish(code="", version="2.1.0"):
        files = libraries | {"torch/utils/cpp_extension.py": "", "torch/cuda.py": ""}
        files["torch/_C.py"] = "def _cuda_init(): raise RuntimeError('no driver')"
        index.add("torch", version, code=TORCH + code, files=files, requires=["triton"])

    return publish


@pytest.fixture
def run(cli, script):
    def run(text, *flags, code=1):
        return cli.probe(script(text), "--torch", "2.1.0", *flags, code=code)

    return run


def verdict_and_build(probe):
    return probe["verdict"], probe["build"]


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_gpu_code_is_fetched_only_by_the_run_that_calls_it(publish, run, backend, index):
    publish()
    assert verdict_and_build(run(ON_CPU, *backend)) == ("passed", "thin")
    assert not [name for name in index.downloads() if name.startswith(("torch", "triton"))]
    on_gpu = run("import torch\nassert torch.on_gpu() == 2\n", *backend)
    assert verdict_and_build(on_gpu) == ("passed", "whole")


def test_a_thin_build_is_a_small_download(publish, cli, script):
    publish()
    answer = cli.json("run", script(ON_CPU), "--torch", "2.1.0", code=1)
    assert answer["downloaded_bytes"] < len(BALLAST) / 10


@pytest.mark.parametrize(
    "text",
    [
        "import os, torch\nos.wait() if os.fork() else torch.on_gpu()",
        "__import__('tri' + 'ton')",
        "import importlib\nimportlib.import_module('torch.utils.cpp_' + 'extension')",
        LOOKS_AT_FILES,
        "import torch\nassert torch.has_kernels(), 'no CUDA kernels'",
        CATCHES_CUDA_ERROR,
    ],
    ids=["in a child", "package", "headers", "looks at files", "fails naming CUDA", "starts CUDA"],
)
def test_a_script_that_could_notice_runs_on_the_whole_build(publish, run, text):
    publish()
    assert verdict_and_build(run(text)) == ("passed", "whole")


def test_a_module_from_elsewhere_that_could_notice_counts_too(publish, run, tmp_path):
    publish()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "helper.py").write_text(LOOKS_AT_FILES)
    probe = run(f"import sys\nsys.path.append({str(elsewhere)!r})\nimport helper")
    assert verdict_and_build(probe) == ("passed", "whole")


def test_a_difference_between_builds_is_not_taken_for_a_boundary(publish, cli, script):
    for minor in range(4):
        publish(version=f"2.{minor}.0")
    unnoticed = script("import torch\nassert torch.has_kernels()")
    cli.probe(unnoticed, "--torch", "2.0.0", "--whole", code=1)
    answer = cli.json("bisect", unnoticed, code=1)
    assert answer["windows"] == []
    assert {verdict_and_build(probe) for probe in answer["probes"]} == {("passed", "whole")}


def test_reduce_and_explain_keep_to_the_builds_that_the_bisect_trusted(publish, cli, script):
    for minor in range(3):
        publish(f"works = {minor < 2}", f"2.{minor}.0")
    repro = script("import torch\nprint(1)\nassert torch.has_kernels()\nassert torch.works")
    cli.probe(repro, "--torch", "2.0.0", "--whole", code=1)
    answer = cli.json("bisect", repro, "--seen-on", "2.1.0", "--reduce", "--explain")
    assert answer["windows"][0]["first_bad"] == "2.2.0"
    assert answer["triage_notes"] == []
    assert "assert torch.works" in answer["reduction"]["script"]


def test_a_stored_thin_outcome_does_not_outlive_a_correction(publish, script, monkeypatch):
    publish()

    def is_cached():
        return torch_repro.run(script(ON_CPU), "2.1.0", device="cpu").cached

    assert [is_cached(), is_cached()] == [False, True]
    monkeypatch.setattr("torch_repro._install.thin.selection.REVISION", REVISION + 1)
    assert [is_cached(), is_cached()] == [False, True]


def test_a_true_boundary_between_builds_costs_one_more_whole_build(publish, cli, script):
    for minor in range(4):
        publish(f"works = {minor == 0}", f"2.{minor}.0")
    repro = script("import torch\nassert torch.works")
    cli.probe(repro, "--torch", "2.0.0", "--whole", code=1)
    answer = cli.json("bisect", repro)
    assert answer["windows"][0]["first_bad"] == "2.1.0"
    whole = [probe["torch"] for probe in answer["probes"] if probe["build"] == "whole"]
    assert sorted(whole) == ["2.0.0", "2.1.0"]


def test_a_release_that_does_not_import_thin_gets_the_next_level(publish, run, index):
    publish("on_gpu()")
    assert verdict_and_build(run(ON_CPU)) == ("passed", "thin")
    assert not [name for name in index.downloads() if name.startswith("triton")]


def test_a_release_that_imports_at_no_level_is_installed_whole(publish, run):
    publish("assert has_kernels()")
    assert verdict_and_build(run(ON_CPU)) == ("passed", "whole")


def test_whole_passes_over_a_stored_thin_outcome_and_then_serves_both(publish, run):
    publish()
    run(ON_CPU)
    for flags, cached in ((["--whole"], False), (["--whole"], True), ([], True)):
        probe = run(ON_CPU, *flags)
        assert (probe["build"], probe["cached"]) == ("whole", cached)


def test_a_requirement_of_hashes_turns_thinning_off(publish, run, monkeypatch):
    publish()
    monkeypatch.setenv("PIP_REQUIRE_HASHES", "1")
    assert verdict_and_build(run(ON_CPU)) == ("passed", "whole")


def test_an_index_without_ranges_turns_thinning_off(publish, run, index):
    publish()
    index.has_ranges = False
    assert verdict_and_build(run(ON_CPU)) == ("passed", "whole")


@pytest.mark.parametrize(
    ("fault", "build"), [("cut", "thin"), ("corrupt", "thin"), ("whole", "whole")]
)
def test_a_faulty_range_ends_in_the_right_answer(publish, run, index, fault, build):
    publish()
    index.range_faults = [fault]
    assert verdict_and_build(run(ON_CPU)) == ("passed", build)
    assert not index.range_faults


def test_one_corrupt_range_is_no_outage_of_pytorchs_index(
    publish, run, index, libraries, monkeypatch
):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{index.root}/whl")
    publish()
    index.add("torch", "2.1.0+cu118", folder="whl/cu118", code=TORCH, files=libraries)
    index.range_faults = ["corrupt"]
    assert verdict_and_build(run(ON_CPU, "--cuda", "11.8")) == ("passed", "thin")
    assert not index.range_faults


def test_a_member_that_stays_corrupt_is_named_and_never_installed(publish, run, index):
    publish()
    index.range_faults = ["corrupt"] * 100
    probe = run(ON_CPU, code=3)
    assert probe["verdict"] == "cannot_run"
    assert "a corrupt copy of torch/__init__.py" in probe["detail"]
    index.range_faults = []
    assert verdict_and_build(run(ON_CPU)) == ("passed", "thin")
