"""Decide when a result on a thin environment may differ from one on the whole build.

Stubs and `watch.py` stop a run that calls or imports what was left out. A script can also just
inspect those parts. So one that names them never runs thin, and a failure that names them is rerun.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torch_repro._common.errors import TooThinError
from torch_repro._install.thin.selection import is_gpu_project
from torch_repro._install.thin.stubs import STUB_STATUS
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome

_LOOKS = re.compile(
    rb"""triton | nvidia | nccl | nvrtc | nvfuser | caffe2 | libtorch | cpp_extension | inductor
    # As it is loaded, libtorch_cuda registers an accelerator, kernels and hooks.
    | torch\.accelerator | current_accelerator | get_device_module | torch\.(Stream|Event)
    | \.pin_memory\( | _dispatch_ | _jit_get_all_schemas | has_magma | preferred_\w+_library
    | cudnn\W+(version|is_available|is_acceptable) | __config__ | collect_env
    | (ops|classes)\.cuda | has_kernel_for | can_fuse_on_gpu | _use_cudnn
    # Fake tensors claim a GPU that is not there, and torch picks their kernels as if it were.
    | FakeTensor | fake_mode
    # A stub leaves its trace in $HOME.
    | \bHOME\b | [(,]\s*env\s*= | environ\.clear
    # The installed files and packages.
    | torch[\w.]*\.(__file__|__path__|__spec__) | find_spec | getfile | site-?packages | sysconfig
    | importlib\W+(import\W+)?(metadata|resources) | pkg_resources | pkgutil
    | \bpip3?\W+(list|freeze|show|check|inspect) | (import|from)\ pip\b
    | cmake_prefix_path | ctypes | /proc/\S*maps
    """,
    re.VERBOSE,
)
_USES_CUDA = re.compile(rb"""^[^#\n]*(["']cuda(:\d+)?["']|\.cuda\()""", re.MULTILINE)
_ASKS_FOR_CUDA = re.compile(rb"cuda\.(is_available|device_count)")
_NO_CUDA_HOOKS = "ATen_cuda"  # torch's name for libtorch_cuda, in errors that a script may print
_NAMES_GPU_PARTS = re.compile(
    r"CUDA|cu(DNN|dnn|BLAS|blas)|NCCL|nccl|nvrtc|[Tt]riton|NVIDIA|nvidia|_cuda\b|cuda devices"
    r"|\bcuda::|class 'cuda\.|[Pp]inned memory|pin_memory|accelerator|not been compiled with"
    rf"|undefined symbol|cannot open shared object|exit (status|code) {STUB_STATUS}\b"
    # With a line number, a header is only where compiled code raised the error.
    r"|torch/(bin|include|share|test)\b(?!\S*\.h\"?:\d)"
)


def looks_at_gpu_parts(repro: Repro) -> bool:
    asked = (canonicalize_name(Requirement(text).name) for text in repro.needs.requirements)
    if any(map(is_gpu_project, asked)) or _LOOKS.search(" ".join(repro.command).encode()):
        return True
    code: Iterable[Path] = (repro.path / "source").rglob("*.py") if repro.command else repro.files
    return any(map(_looks, code))


def refuse_if_noticed(outcome: Outcome) -> None:
    for own in [outcome, *outcome.tests.values()]:
        if match := _NAMES_GPU_PARTS.search(f"{own.text}\n{own.cause}"):
            raise TooThinError(f"the failure names {match[0]}")
    if _NO_CUDA_HOOKS in outcome.stdout + outcome.stderr:
        raise TooThinError(f"the output names {_NO_CUDA_HOOKS}")
    for module in map(Path, outcome.inputs):  # the user's modules that the run imported
        if module.is_file() and _looks(module):
            raise TooThinError(f"{module.name} could tell the difference")


def _looks(file: Path) -> bool:
    """Whether a file names GPU parts, or uses CUDA without first checking for a GPU."""
    code = file.read_bytes() if file.suffix == ".py" else b""
    return bool(
        _LOOKS.search(code) or (_USES_CUDA.search(code) and not _ASKS_FOR_CUDA.search(code))
    )
