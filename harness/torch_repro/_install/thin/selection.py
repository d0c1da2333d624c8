"""What a thin environment keeps of each package. Project names must be normalized."""

import re
from enum import StrEnum

from packaging.version import Version

REVISION = 2
"""Raise it with any change to what is kept or stubbed, or to the rules in evidence.py.

It is part of a thin wheel's name in the cache, and outcomes of another revision are run again.
"""


class Level(StrEnum):
    """How thin an environment is. At every level, NVIDIA's libraries are left out."""

    CPU = "cpu"  # torch's own GPU libraries are stubs too
    TORCH = "torch"  # torch's own libraries are all there
    EMULATED = "emulated"  # like TORCH, but without GPU kernels or NVIDIA's runtime


_GPU_PROJECT = re.compile(r"nvidia-|cuda-|(pytorch-)?triton$")
_RUNTIME_PROJECT = re.compile(r"nvidia-(cuda-runtime|cuda-cupti|nvtx)(-cu\d+)?$")
_RUNTIME_LIBRARY = re.compile(r"lib(cudart|cupti|nvToolsExt|nvtx\w*)(-\w+)?\.so")
"""A CPU run does call these, to count devices or to profile. They come to 3 MB."""
_NVIDIA_LIBRARY = re.compile(
    r"lib(cublas|cudnn|cudss|cufft|cufile|curand|cusolver|cusparse|nccl|nvJitLink|nvrtc|nvshmem)"
    r".*\.so"
)
_TORCH_GPU_LIBRARY = re.compile(r"(libtorch_(cuda|nvshmem)|(lib)?caffe2\w*_gpu).*\.so")
_FOR_BUILDING_OR_TESTING = re.compile(r"torch/(include|lib/include|share/cmake|test|bin)/|.*\.a$")
_NEEDED_ALL_THE_SAME = ("torch_shm_manager", "THNN.h", "THCUNN.h")
"""torch.multiprocessing starts the first. Old releases parse the others at import."""


def levels(release: Version) -> tuple[Level, ...]:
    """The levels to try, thinnest first. After the last comes the whole build."""
    minor = release.release[:2]
    if (1, 2) <= minor <= (1, 4):  # one library serves both kinds of device
        return ()
    if minor < (1, 13):  # NVIDIA's code is linked into torch's, so the second level saves nothing
        return (Level.CPU,)
    return (Level.CPU, Level.TORCH)


def is_gpu_project(project: str) -> bool:
    return bool(_GPU_PROJECT.match(project))


def keeps_project(project: str) -> bool:
    """Whether any part of a project is installed."""
    return not is_gpu_project(project) or is_thinned(project)


def is_thinned(project: str) -> bool:
    """Whether only some members of a project's wheel are installed."""
    return project == "torch" or bool(_RUNTIME_PROJECT.match(project))


def keeps_member(level: Level, project: str, member: str) -> bool:
    """Whether a member of a thinned project is installed. The level matters only to torch."""
    name = member.rpartition("/")[2]
    if project != "torch":
        return ".dist-info/" in member or name.endswith(".py") or bool(_RUNTIME_LIBRARY.match(name))
    if name in _NEEDED_ALL_THE_SAME:
        return True
    if _FOR_BUILDING_OR_TESTING.match(member) or _NVIDIA_LIBRARY.match(name):
        return False
    if level is Level.EMULATED:
        return not _RUNTIME_LIBRARY.match(name)
    return level is Level.TORCH or not _TORCH_GPU_LIBRARY.match(name)


def is_nvidia_library(name: str) -> bool:
    return bool(_NVIDIA_LIBRARY.match(name) or _RUNTIME_LIBRARY.match(name))


def is_gpu_library(name: str) -> bool:
    """Whether a library of this name may have been left out. No wheel has the driver."""
    return bool(_NVIDIA_LIBRARY.match(name) or _TORCH_GPU_LIBRARY.match(name))
