"""What one outcome means. The rules that need several releases are in history.py."""

import re
import sys
from enum import Enum, StrEnum, auto

from harness.core.outcome import Ending, Outcome


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    PASSED = "passed"
    OTHER_FAILURE = "other_failure"
    CANNOT_RUN = "cannot_run"


class Kind(Enum):
    """An outcome's meaning, whichever bug is sought."""

    PASSED = auto()
    FAILED = auto()
    MISSING_API = auto()
    """The release lacks something that the script uses, and so do the releases beyond it."""
    BLOCKED = auto()
    """No evidence about this release, nor about its neighbours."""


_MISSING_API = re.compile(
    r"""
      ModuleNotFoundError:
    | ImportError:\ (cannot\ import\ name|No\ module\ named)
    | AttributeError:\ (module|type\ object)\ '[\w.]+'\ has\ no\ attribute
    | AttributeError:\ '(module|Tensor|Parameter|_OpNamespace)'.*\ has\ no\ attribute
    | AttributeError:\ `\w+\.\w+`\ was\ removed
    | RuntimeError:\ No\ such\ operator
    | TypeError:\ .*(unexpected|invalid|takes\ no)\ keyword\ argument
    | TypeError:\ (?s:.*)(keywords\ were\ incorrect|unrecognized\ keys)
    # list[int] before Python 3.9, and int | None before 3.10
    | TypeError:\ '(type|ABCMeta)'\ object\ is\ not\ subscriptable
    | TypeError:\ unsupported\ operand\ type\(s\)\ for\ \|:\ '(type|[\w.]*TensorMeta)'
    """,
    re.VERBOSE,
)
_NO_GPU = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|no CUDA-capable device|driver (on your system is too old|version is insufficient)"
    r"|Cannot initialize CUDA without ATen_cuda|not linked with support for cuda"
)
_NO_COMPILER = re.compile(r"No working C\+\+ compiler|Failed to find C compiler")
_COMES_WITH_TORCH = re.compile(r"torch(gen|vision)?|functorch|caffe2|numpy|pkg_resources")


def kind_of(outcome: Outcome) -> Kind:
    if outcome.passed:
        return Kind.PASSED
    if outcome.ending in (Ending.EXITED, Ending.SIGNALLED):
        return Kind.FAILED
    if outcome.ending is not Ending.RAISED:
        return Kind.BLOCKED
    if _NO_GPU.search(outcome.text) or _NO_COMPILER.search(outcome.text):
        return Kind.BLOCKED
    script_did_not_compile = outcome.name == "SyntaxError" and not outcome.statements
    if script_did_not_compile or _MISSING_API.match(outcome.text):
        return Kind.MISSING_API
    return Kind.FAILED


def judge_alone(outcome: Outcome, pattern: re.Pattern[str] | None) -> Verdict:
    """The verdict with no release to compare. With no pattern, any real failure is the bug."""
    kind = kind_of(outcome)
    if kind is not Kind.FAILED:
        return Verdict.PASSED if kind is Kind.PASSED else Verdict.CANNOT_RUN
    matches = pattern is None or pattern.search(outcome.text)
    return Verdict.REPRODUCED if matches else Verdict.OTHER_FAILURE


def remedy(outcome: Outcome) -> str:
    """What to do when the machine or the command is at fault, so that no release would help."""
    if outcome.ending is not Ending.RAISED:
        return ""
    if _NO_GPU.search(outcome.text):
        return "The script needs a GPU. Pick its device with torch.cuda.is_available()."
    if _NO_COMPILER.search(outcome.text):
        return "Install a C++ compiler, then pass --refresh."
    absent = re.match(r"ModuleNotFoundError: No module named '(\w+)'", outcome.text)
    if absent and not (
        _COMES_WITH_TORCH.fullmatch(absent[1]) or absent[1] in sys.stdlib_module_names
    ):
        return f"Name the package that provides {absent[1]} with --with, or in the script's header."
    return ""
