from contextlib import nullcontext

import pytest
from packaging.version import Version

from torch_repro._common.errors import TooThinError
from torch_repro._install.thin.evidence import looks_at_gpu_parts, refuse_if_noticed
from torch_repro._install.thin.selection import (
    Level,
    is_gpu_library,
    is_thinned,
    keeps_member,
    keeps_project,
    levels,
)
from torch_repro._script.repro import load_repro
from torch_repro._verdict.outcome import Ending, Outcome

BOTH = (Level.CPU, Level.TORCH)


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("1.1.0", (Level.CPU,)),
        ("1.2.0", ()),
        ("1.4.0", ()),
        ("1.12.1", (Level.CPU,)),
        ("1.13.0", BOTH),
        ("3.0.0.dev20300101", BOTH),
    ],
)
def test_levels(release, expected):
    assert levels(Version(release)) == expected


@pytest.mark.parametrize(
    ("project", "kept", "thinned"),
    [
        ("torch", True, True),
        ("nvidia-cuda-runtime-cu12", True, True),
        ("nvidia-cuda-cupti", True, True),
        ("torchvision", True, False),
        ("tritonclient", True, False),
        ("triton", False, False),
        ("nvidia-cudnn-cu13", False, False),
        ("cuda-bindings", False, False),
    ],
)
def test_projects(project, kept, thinned):
    assert (keeps_project(project), is_thinned(project)) == (kept, thinned)


@pytest.mark.parametrize(
    ("member", "kept_at"),
    [
        ("torch/lib/libtorch_cpu.so", BOTH),
        ("torch/lib/libc10_cuda.so", BOTH),
        ("torch/lib/libcudart-80664282.so.10.2", BOTH),
        ("torch/bin/torch_shm_manager", BOTH),
        ("torch/include/THNN/generic/THNN.h", BOTH),
        ("torch/testing/_comparison.py", BOTH),
        ("torch/_inductor/codegen/cpp_prefix.h", BOTH),
        ("caffe2/python/core_gpu.py", BOTH),
        ("torch/lib/libtorch_cuda_linalg.so", (Level.TORCH,)),
        ("torch/lib/libcaffe2_gpu.so", (Level.TORCH,)),
        ("torch/lib/libcusparseLt-294d6944.so.0", ()),
        ("torch/lib/libdnnl.a", ()),
        ("torch/bin/protoc", ()),
        ("torch/test/basic", ()),
        ("torch/include/ATen/ATen.h", ()),
        ("torch/share/cmake/Torch/TorchConfig.cmake", ()),
    ],
)
def test_members_of_torch(member, kept_at):
    assert tuple(level for level in BOTH if keeps_member(level, "torch", member)) == kept_at
    is_torchs_own = Level.TORCH in kept_at and "libcudart" not in member
    assert keeps_member(Level.EMULATED, "torch", member) == is_torchs_own


def test_members_of_nvidias_runtime():
    members = ["lib/libcupti.so.12", "x.dist-info/RECORD", "lib/libnvperf_host.so", "include/x.h"]
    assert [m for m in members if keeps_member(Level.CPU, "nvidia-cuda-cupti", m)] == members[:2]


@pytest.mark.parametrize("name", ["libcuda.so.1", "libcudart.so.12", "libcurl.so.4", "libz.so.1"])
def test_what_a_whole_build_might_lack_too_is_never_stubbed(name):
    assert not is_gpu_library(name)


@pytest.mark.parametrize(
    ("message", "needs_more"),
    [
        ("data_ptr, /env/torch/include/torch/csrc/tensor_inl.h:72, expected Float", False),
        ('INTERNAL ASSERT FAILED at "/env/torch/include/c10/core/Device.h":72', False),
        ("No such file: '/env/torch/include/torch/extension.h'", True),
    ],
)
def test_a_header_counts_unless_it_is_where_an_error_was_raised(message, needs_more):
    with pytest.raises(TooThinError) if needs_more else nullcontext():
        refuse_if_noticed(Outcome(Ending.RAISED, "RuntimeError", message))


@pytest.mark.parametrize(
    ("code", "looks"),
    [
        ("print('Run pip install scipy first')", False),
        ("import os\nos.system('pip list')", True),
        ("import subprocess\nsubprocess.run(['python', '-m', 'pip', 'show', 'torch'])", True),
        ("from pip import _internal", True),
        ("torch.ones(1, device='cuda:0')", True),
        ("model.cuda()", True),
        ("device = 'cuda' if torch.cuda.is_available() else 'cpu'", False),
        ("model.cpu()  # or model.cuda()", False),
        ("torch.cuda.manual_seed(0)", False),
        ("from torch._subclasses import FakeTensorMode", True),
        ("torch.classes.cuda.Stream", True),
        ("print(torch.utils.cmake_prefix_path)", True),
        ("os.environ['HOME'] = folder", True),
        ("os.environ['TORCH_HOME'] = folder", False),
        ("subprocess.run(command, env={})", True),
        ("env = make_game()", False),
    ],
)
def test_code_that_could_tell_the_builds_apart(script, code, looks):
    assert looks_at_gpu_parts(load_repro(script(code))) == looks


@pytest.mark.parametrize(
    "outcome",
    [
        Outcome(Ending.EXITED, status=113),
        Outcome(Ending.RAISED, "CalledProcessError", "returned non-zero exit status 113."),
        Outcome(Ending.RAISED, "RuntimeError", "Unknown builtin op: cuda::device_count."),
        Outcome(Ending.EXITED, status=0, stdout="No CUDA generator without ATen_cuda library."),
    ],
)
def test_an_outcome_that_shows_what_was_left_out_is_refused(outcome):
    with pytest.raises(TooThinError):
        refuse_if_noticed(outcome)
