"""What a build cannot do on this GPU, and which of a script's failures that explains.

A build that runs a kernel may still fail in cuBLAS, in cuDNN or in NVRTC, the JIT's compiler. A
script that fails for that reason would give a false window.
"""

import re
from collections.abc import Mapping

from torch_repro._common.errors import BrokenBuildError, UnavailableError
from torch_repro._verdict.outcome import Ending, Outcome

LIBRARIES = {"cuBLAS": "cublas", "cuDNN": "cudnn", "NVRTC": "nvrtc|nvfuser|jiterator"}
"""inside/gpu_check.py checks these libraries. Their errors hold these words."""
NEXT_STEP = "Try another --cuda, or --device cpu. --refresh checks this build again."
_GPU_IS_UNAVAILABLE = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|no CUDA-capable|out of memory|busy or unavailable|ALLOC_FAILED"
    r"|unknown error|initialization error|Error 80[23]|ECC error"
)


def check_error(problem: str, check: Outcome) -> UnavailableError:
    """Blame the build, so that another is tried, only if the GPU itself is in order."""
    if _GPU_IS_UNAVAILABLE.search(check.text):
        return UnavailableError(f"{problem}: {check.headline}", "Free the GPU, and try again.")
    return BrokenBuildError(f"{problem}: {check.headline}", NEXT_STEP)


def refuse_if_explained(outcome: Outcome, failed_checks: Mapping[str, Outcome]) -> None:
    for library, check in failed_checks.items():
        for own in [outcome, *outcome.tests.values()]:
            # An abort names the library only in what it prints, and so does a fall-back's warning.
            text = "\n".join([own.text, own.cause, own.stderr])
            if re.search(LIBRARIES[library], text, re.IGNORECASE) or _may_follow_from(own, check):
                raise check_error(f"{library} does not work in this build on this GPU", check)


def _may_follow_from(outcome: Outcome, check: Outcome) -> bool:
    computes_wrongly = check.name == "AssertionError"  # then even a pass means nothing
    is_unexplained = outcome.ending in (Ending.SIGNALLED, Ending.TIMED_OUT)
    return computes_wrongly or is_unexplained or outcome.wording == check.wording
