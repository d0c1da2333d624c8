"""Whole commands on a tiny CUDA build of torch: thin where that is safe, and never otherwise."""

import json
import random
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from conftest import BACKENDS
from places import TESTS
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
def on_cublas(): return _lib.on_cublas()
def has_registered(): return hasattr(_lib, "registered")
def has_kernels(): return os.path.exists(os.path.dirname(__file__) + "/../nvidia/cublas/ballast")
"""
ON_CPU = "import torch\nassert torch.on_cpu() == 1\n"
LOOKS_AT_FILES = """
import pathlib, torch
assert max(file.stat().st_size for file in pathlib.Path(torch.__path__[0]).rglob("*.so")) > 1e6
"""
NATIVE = """
def _cuda_init(): raise RuntimeError("Found no NVIDIA driver on your system.")
def _accelerator_getAccelerator(): return "cuda" if __import__("torch").has_registered() else None
def _accelerator_deviceCount(): return -1 if __import__("torch").has_registered() else 0
def _dispatch_has_kernel_for_dispatch_key(operator, key):
    return key == "CPU" or __import__("torch").has_registered()
"""
ACCELERATOR = """
from . import _C, cuda
def current_accelerator(): return _C._accelerator_getAccelerator()
def device_count(): return _C._accelerator_deviceCount()
def is_available(): return current_accelerator() and False
"""
TRITON = """
from ._C.libtriton import ir
def annotated(builder: ir.builder): return "annotated"
"""
WITH_TORCH = "import os, subprocess, torch, torch._C, torch.cuda\nhome = torch.__path__[0]\n"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    cublas = build_library(folder / "libcublas.so.12", 'extern "C" int cublasSum() { return 3; }')
    source = 'int launch() { return 2; } extern "C" void registered() {}'
    cuda = build_library(folder / "libtorch_cuda.so", source)
    source = """
        int launch();
        extern "C" int cublasSum();
        extern "C" int on_cpu() { return 1; }
        extern "C" int on_gpu() { return launch(); }
        extern "C" int on_cublas() { return cublasSum(); }
    """
    links = ["libtorch_cuda.so", "libcublas.so.12", "-Wl,-rpath,$ORIGIN/../../nvidia/cublas"]
    python = build_library(folder / "libtorch_python.so", source, links)
    files = {"torch/lib/libtorch_cuda.so": cuda + BALLAST, "torch/lib/libtorch_python.so": python}
    return SimpleNamespace(torch=files, cublas=cublas)


@pytest.fixture
def publish(index, libraries):
    compiler = {"triton/_C/libtriton.so": BALLAST, "triton/bin/ptxas": "assembler"}
    index.add("triton", "2.0", code=TRITON, files=compiler)
    cublas = {"nvidia/cublas/libcublas.so.12": libraries.cublas, "nvidia/cublas/ballast": BALLAST}
    index.add("nvidia_cublas", "12.1", files=cublas)
    index.add("cuda_bindings", "13.0", files={"cuda/bindings.py": ""})

    def publish(code="", version="2.1.0"):
        files = {"torch/utils/cpp_extension.py": "", "torch/cuda.py": "", "torch/_C.py": NATIVE}
        files |= {"torch/accelerator.py": ACCELERATOR, "torch/bin/protoc": "a program"}
        files |= {"torch/include/ATen/ATen.h": "int in_a_header;"} | libraries.torch
        requires = ["triton", "nvidia-cublas", "cuda-bindings"]
        index.add("torch", version, code=TORCH + code, files=files, requires=requires)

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
    assert verdict_and_build(on_gpu) == ("passed", "thin")
    assert not [name for name in index.downloads() if name.startswith(("torch", "nvidia"))]


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_headers_are_fetched_alone_by_the_run_that_reads_one(publish, cli, script, backend):
    publish()
    cli.probe(script(ON_CPU), "--torch", "2.1.0", *backend, code=1)
    reads = script(WITH_TORCH + "subprocess.check_call(['cat', home + '/include/ATen/ATen.h'])")
    answer = cli.json("run", reads, "--torch", "2.1.0", *backend, code=1)
    assert verdict_and_build(answer["probes"][0]) == ("passed", "thin")
    assert answer["probes"][0]["stdout"] == "int in_a_header;"
    assert 0 < answer["downloaded_bytes"] < len(BALLAST) / 10


def test_a_thin_build_is_a_small_download(publish, cli, script):
    publish()
    answer = cli.json("run", script(ON_CPU), "--torch", "2.1.0", code=1)
    assert answer["downloaded_bytes"] < len(BALLAST) / 10


@pytest.fixture
def fetched_for(publish, cli, script):
    """Run a script that passes on the whole build, and list the parts that it got."""
    publish()

    def fetched_for(text):
        done = cli("run", script(WITH_TORCH + text), "--torch", "2.1.0", "--device", "cpu", code=1)
        notes = re.findall(r"gets a fuller build(?:, with (.*?))?: ", done.stderr)
        assert "It passes" in done.stdout
        assert ("thin build" in done.stdout) == all(notes)
        return [parts or "everything" for parts in notes]

    return fetched_for


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("os.wait() if os.fork() else torch.on_gpu()", ["GPU code"]),
        ("assert torch.has_registered(), 'no CUDA kernels'", ["GPU code"]),
        ("import torch.accelerator as a\nassert a.current_accelerator()", ["GPU code"]),
        ("assert torch._C._dispatch_has_kernel_for_dispatch_key('mm', 'CUDA')", ["GPU code"]),
        ("assert os.path.getsize(home + '/lib/libtorch_cuda.so') > 1e6", ["GPU code"]),
        ("import torch.accelerator as a\nassert a.device_count()", ["GPU code"]),
        ("assert torch.on_cublas() == 3", ["nvidia-cublas"]),
        ("import ctypes\nctypes.CDLL('libcublas.so.12')", ["nvidia-cublas"]),
        ("import cuda.bindings", ["cuda-bindings"]),
        ("__import__('torch.utils.cpp_' + 'extension')", ["headers"]),
        ("assert os.listdir(home + '/include')", ["headers"]),
        ("assert os.path.exists(home + '/include/ATen/ATen.h')", ["headers"]),
        ("assert open(home + '/bin/protoc').read()", ["torch/bin/protoc"]),
        ("assert open(home + '/../triton/bin/ptxas').read()", ["triton/bin/ptxas"]),
        ("import nvidia.cublas\nassert torch.has_kernels()", ["everything"]),
        ("os.wait() if os.fork() else (os.unsetenv('HOME'), torch.on_gpu())", ["everything"]),
    ],
)
@pytest.mark.slow
def test_a_run_gets_the_part_that_it_missed(fetched_for, text, parts):
    assert fetched_for(text) == parts


def test_a_run_that_uses_tritons_compiler_gets_it(publish, run):
    publish()
    probe = run("import triton\ntriton.ir.builder()", code=0)
    assert "libtriton.so: invalid ELF header" in probe["detail"]  # as this one is ballast
    assert probe["build"] == "thin"


def test_a_run_that_only_names_or_lists_what_was_left_out_needs_none_of_it(fetched_for):
    text = """
# nvidia, inductor, ctypes
import importlib.metadata, triton, torch.accelerator
assert triton.annotated(None) and importlib.metadata.version("triton") == "2.0"
assert importlib.metadata.version("nvidia-cublas") == "12.1"
assert os.listdir(home + "/bin") == ["protoc"] and os.path.isdir(home + "/include")
assert not torch.accelerator.is_available()
assert torch._C._dispatch_has_kernel_for_dispatch_key("mm", "CPU")
"""
    assert fetched_for(text) == []


def test_starting_cuda_fails_as_on_the_whole_build(publish, run):
    publish()
    probe = run(WITH_TORCH + "torch._C._cuda_init()", code=3)
    assert verdict_and_build(probe) == ("cannot_run", "thin")


def test_a_module_from_elsewhere_that_looks_at_the_files_counts_too(fetched_for, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "helper.py").write_text(LOOKS_AT_FILES)
    assert "GPU code" in fetched_for(f"import sys\nsys.path += [{str(elsewhere)!r}]\nimport helper")


@pytest.mark.slow
def test_a_bisect_and_its_reduction_miss_the_headers_once(publish, cli, script):
    for minor in range(4):
        publish(f"works = {minor < 2}", f"2.{minor}.0")
    repro = script("import torch.utils.cpp_extension\nprint(1)\nassert torch.works")
    done = cli("bisect", repro, "--jobs", "1", "--device", "cpu")
    assert done.stderr.count("gets a fuller build") == 1
    sides = ["--good", "2.1.0", "--bad", "2.2.0"]
    reduced = cli.json("reduce", repro, *sides, "--out", "small.py")["script"]
    assert "assert torch.works" in reduced
    assert "print" not in reduced


def test_a_difference_between_builds_is_not_taken_for_a_boundary(publish, cli, script):
    for minor in range(4):
        publish(version=f"2.{minor}.0")
    unnoticed = script("import torch\nassert torch.has_kernels()")
    cli.probe(unnoticed, "--torch", "2.0.0", "--whole", code=1)
    answer = cli.json("bisect", unnoticed, code=1)
    assert answer["windows"] == []
    assert {verdict_and_build(probe) for probe in answer["probes"]} == {("passed", "whole")}


@pytest.mark.parametrize(
    ("check", "first_bad", "build"),
    [("not torch.has_registered()", [], "whole"), ("torch.works", ["2.1.0"], "thin")],
)
def test_both_sides_of_a_boundary_have_the_gpu_code_or_neither(
    publish, cli, script, check, first_bad, build
):
    publish("works = True", "2.0.0")
    publish("works = False; on_gpu()", "2.1.0")  # it imports only with that code
    done = cli("bisect", script(f"import torch\nassert {check}"), "--json")
    answer = json.loads(done.stdout)
    assert [window["first_bad"] for window in answer["windows"] if window["last_good"]] == first_bad
    assert {probe["build"] for probe in answer["probes"]} == {build}


@pytest.mark.slow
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


@pytest.mark.parametrize(("requirements", "is_kept"), [([], True), (["six"], False)])
def test_a_thin_outcome_of_revision_2_is_kept_if_only_the_script_ran(
    publish, script, index, monkeypatch, requirements, is_kept
):
    publish()
    index.add("six", "1.0")
    with monkeypatch.context() as patch:
        patch.setattr("torch_repro._install.thin.selection.REVISION", 2)
        torch_repro.run(script(ON_CPU), "2.1.0", device="cpu", requirements=requirements)
    again = torch_repro.run(script(ON_CPU), "2.1.0", device="cpu", requirements=requirements)
    assert again.cached == is_kept


@pytest.mark.slow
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
    index.add("torch", "2.1.0+cu118", folder="whl/cu118", code=TORCH, files=libraries.torch)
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


@pytest.mark.parametrize(
    ("code", "missed"),
    [
        ("torch.on_cpu()", []),
        ("torch.on_cublas()", ["cublasSum"]),
        ("open(torch.__path__[0] + '/../triton/bin/ptxas').read()", ["triton/bin/ptxas"]),
        ("raise RuntimeError('Cannot initialize CUDA without ATen_cuda')", ["ATen_cuda"]),
    ],
)
def test_a_shell_is_told_what_it_missed(publish, code, missed):
    publish()
    found = torch_repro.shell(None, "2.1.0", command=["python", "-c", f"import torch; {code}"])
    assert (found.build, found.missed) == ("thin", missed)
    assert ["--whole" in note for note in found.notes] == [True] * len(missed)


def test_a_shell_gets_the_parts_that_its_script_needed(publish, cli, script):
    publish()
    path = script("import torch\ntorch.on_gpu()")
    assert cli.probe(path, "--torch", "2.1.0", code=1)["verdict"] == "passed"
    found = torch_repro.shell(path, "2.1.0", command=["python", path])
    assert (found.status, found.missed) == (0, [])


def test_a_shell_on_a_copy_of_the_environment_is_told_too(publish):
    publish()
    code = "import torch; open(torch.__path__[0] + '/../triton/bin/ptxas').read()"
    system = [sys.executable, TESTS / "other_system.py", "no-namespaces,no-landlock"]
    words = ["shell", "--torch", "2.1.0", "--", "python", "-c", code]
    done = subprocess.run([*system, *words], capture_output=True, text=True)
    assert "That needs triton/bin/ptxas" in done.stderr
