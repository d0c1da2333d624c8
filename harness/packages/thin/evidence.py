"""When a thin environment may not speak for the whole build.

Stubs and `watch.py` stop a run that calls or imports what was left out. A run can also look without
touching, so a script that names those parts never runs thin, and a failure that does is run again.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.core.errors import TooThinError
from harness.core.outcome import Outcome
from harness.core.repro import Repro
from harness.packages.thin.selection import is_gpu_project

_LOOKS = re.compile(
    rb"""triton | nvidia | nccl | nvrtc | nvfuser | caffe2 | libtorch | cpp_extension | inductor
    # What libtorch_cuda registers as it is loaded: itself as the accelerator, kernels, and hooks.
    | torch\.accelerator | current_accelerator | get_device_module | torch\.(Stream|Event)
    | \.pin_memory\( | _dispatch_ | _jit_get_all_schemas | has_magma | preferred_\w+_library
    | cudnn\W+(version|is_available|is_acceptable) | __config__ | collect_env
    # The installed files and packages.
    | torch[\w.]*\.(__file__|__path__|__spec__) | find_spec | getfile | site-?packages | sysconfig
    | importlib\W+(import\W+)?(metadata|resources) | pkg_resources | pkgutil
    | \bpip3?\W+(list|freeze|show|check|inspect) | (import|from)\ pip\b
    | ctypes | /proc/\S*maps
    """,
    re.VERBOSE,
)
_NAMES_GPU_PARTS = re.compile(
    r"CUDA|cu(DNN|dnn|BLAS|blas)|NCCL|nccl|nvrtc|[Tt]riton|NVIDIA|nvidia|_cuda\b|cuda devices"
    r"|[Pp]inned memory|pin_memory|accelerator|not been compiled with"
    r"|undefined symbol|cannot open shared object"
    # With a line number, a header is only where compiled code raised the error.
    r"|torch/(bin|include|share|test)\b(?!\S*\.h\"?:\d)"
)


def looks_at_gpu_parts(repro: Repro) -> bool:
    asked = (canonicalize_name(Requirement(text).name) for text in repro.needs.requirements)
    if any(map(is_gpu_project, asked)) or _LOOKS.search(" ".join(repro.command).encode()):
        return True
    code: Iterable[Path] = (repro.path / "source").rglob("*.py") if repro.command else repro.files
    return any(_LOOKS.search(file.read_bytes()) for file in code if file.suffix == ".py")


def refuse_if_noticed(outcome: Outcome) -> None:
    for own in [outcome, *outcome.tests.values()]:
        if match := _NAMES_GPU_PARTS.search(f"{own.text}\n{own.cause}"):
            raise TooThinError(f"the failure names {match[0]}")
