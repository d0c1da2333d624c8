"""What one outcome means. The rules that need several releases are in history.py."""

import builtins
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

    @property
    def unless_the_bug(self) -> Verdict:
        plain = {Kind.PASSED: Verdict.PASSED, Kind.FAILED: Verdict.OTHER_FAILURE}
        return plain.get(self, Verdict.CANNOT_RUN)


# Workers and wrappers quote the error that they caught, so it may start any line.
_MISSING_API = re.compile(
    r"""^(
      ModuleNotFoundError:
    | ImportError:\ (cannot\ import\ name|No\ module\ named)
    | AttributeError:\ (module|type\ object)\ '[\w.]+'\ has\ no\ attribute
    | AttributeError:\ '(module|_OpNamespace)'.*\ has\ no\ attribute
    | AttributeError:\ `\w+\.\w+`\ was\ removed
    | RuntimeError:\ No\ such\ operator
    | \S+:\ command\ not\ found
    | RuntimeError:\ .*(not\ yet\ supported\ for\ torch.compile|Dynamo\ is\ not\ supported\ on)
    | TypeError:\ .*(unexpected|invalid|takes\ no)\ keyword\ argument
    | TypeError:\ (?s:.*)(keywords\ were\ incorrect|unrecognized\ keys)
    # The release's Python is too old for the script.
    | SyntaxError:\ .*\(.+\.py,\ line\ \d+\)
    | AttributeError:\ '(str|bytes|int)'\ .*'(removeprefix|removesuffix|bit_count)'
    | TypeError:\ '(type|ABCMeta)'\ object\ is\ not\ subscriptable
    | TypeError:\ unsupported\ operand\ type\(s\)\ for\ \|=?:\ '(type|dict|[\w.]*TensorMeta)'
    )""",
    re.VERBOSE | re.MULTILINE,
)
_MISSING_METHOD = re.compile(r"[\w.]*AttributeError: '([\w.]+)' object has no attribute")
# Errors that come from the machine, and what to do about each.
_LACKS = {
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|no CUDA-capable device|driver (on your system is too old|version is insufficient)"
    r"|Cannot initialize CUDA without ATen_cuda|not linked with support for cuda": (
        "The script needs a GPU. Pick its device with torch.cuda.is_available()."
    ),
    r"CUDA (error: )?out of memory": "Free the GPU's memory, or make the script smaller.",
    r"No working C\+\+ compiler|Failed to find C compiler|Python\.h: No such file": (
        "Install a C++ compiler and Python's headers, or use --backend docker, which has both."
    ),
    r"failure in name resolution|Network is unreachable|Name or service not known": (
        "The script needs the network, which it did not have. A container gets it with --network."
    ),
    r"version `GLIBC(XX)?_[\d.]+' not found|cannot enable executable stack": (
        "This machine's C library does not suit the release. Use --backend docker."
    ),
    r"bad marshal data|marshal data too short": "Mend the cache with `torch-repro cache prune`.",
    r"No space left on device": "Free some space in the temporary folder.",
    r"^BlockingIOError: \[Errno 11\] Resource temp|^RuntimeError: can't start new thread": (
        "The script met the limit on processes and threads. Make it start fewer."
    ),
}
# Errors that seldom come from torch. They are evidence only when a pattern asks for them.
_DOUBTS = {
    r"^FileNotFoundError: .*: '(?!/dev/|/proc/|.*/torch-repro-|.*/site-packages/)": (
        "Scripts start in an empty folder. Pass a file with --data, or find it through __file__."
    ),
    r"(InductorError|raised):\sFileNotFoundError: .*: '[\w+-]+'": "Install that program.",
    r"^OSError: \[Errno 30\]|^PermissionError: \[Errno 13\]": (
        "Write only to the working or the temporary folder, and make --data readable by all."
    ),
    r"[Aa]ddress already in use|EADDRINUSE": "Another program has the script's port. Try again.",
    r"no kernel image is available|invalid value for --gpu-architecture|unsupported toolchain": (
        "This build does not fully support the GPU or its driver. Try another --cuda."
    ),
    r"CU(BLAS|DNN)_STATUS_ALLOC_FAILED|busy or unavailable": "Free the GPU, and try again.",
    r"^(urllib\.error|requests\.exceptions)\.": "A download in the script failed. Try again.",
    r"^[\w.]*MemoryError|DefaultCPUAllocator: can't allocate": "Make the script need less memory.",
}
_COMES_WITH_TORCH = re.compile(r"torch(gen|vision)?|functorch|caffe2|numpy|pkg_resources")


def kind_of(outcome: Outcome, pattern: re.Pattern[str] | None = None) -> Kind:
    if outcome.passed:
        return Kind.PASSED
    if outcome.name == "SIGILL" and not (pattern and pattern.search(outcome.text)):
        return Kind.BLOCKED
    if outcome.ending in (Ending.EXITED, Ending.SIGNALLED, Ending.PRINTED, Ending.HUNG):
        return Kind.FAILED
    if outcome.ending is Ending.SKIPPED and _MISSING_API.search(outcome.cause):
        return Kind.MISSING_API
    if outcome.ending is not Ending.RAISED or _step_for(outcome, _LACKS):
        return Kind.BLOCKED
    if _lacks_api(outcome):
        return Kind.MISSING_API
    doubted = _step_for(outcome, _DOUBTS) or _is_undefined_name(outcome)
    return (
        Kind.BLOCKED if doubted and not (pattern and pattern.search(outcome.text)) else Kind.FAILED
    )


def _lacks_api(outcome: Outcome) -> bool:
    """None or a tuple that lacks an attribute is a wrong value; a tensor that lacks one is old."""
    method = outcome.in_script and _MISSING_METHOD.match(outcome.text)
    if method and method[1] != "NoneType" and not hasattr(builtins, method[1]):
        return True
    return bool(_MISSING_API.search(outcome.text) or _MISSING_API.search(outcome.cause))


def _is_undefined_name(outcome: Outcome) -> bool:
    return outcome.name == "NameError" and outcome.in_script


def _step_for(outcome: Outcome, table: dict[str, str]) -> str:
    if outcome.ending is not Ending.RAISED:
        return ""
    texts = outcome.text, outcome.cause
    found = (step for error, step in table.items() if any(re.search(error, text) for text in texts))
    return next(found, "")


def is_lasting(outcome: Outcome) -> bool:
    """False if the script failed for want of something that the machine may have next time."""
    return not any(_step_for(own, _LACKS | _DOUBTS) for own in [outcome, *outcome.tests.values()])


def remedy(outcome: Outcome) -> str:
    """What to do when the machine or the command is at fault, so that no release would help."""
    skipped = outcome.ending is Ending.SKIPPED
    if skipped and (command := re.match(r"(?!torchrun)(\S+): command not found", outcome.cause)):
        return f"Name the package that provides {command[1]} with --with or --extra."
    absent = re.match(
        r"ModuleNotFoundError: No module named '(\w+)'", outcome.cause if skipped else outcome.text
    )
    if absent and not (
        _COMES_WITH_TORCH.fullmatch(absent[1]) or absent[1] in sys.stdlib_module_names
    ):
        return f"Name the package that provides {absent[1]} with --with, or in the script's header."
    if _is_undefined_name(outcome):
        return "Define that name in the script, or import it."
    return _step_for(outcome, _LACKS | _DOUBTS)


def is_foreign(outcome: Outcome) -> bool:
    """Whether a missing API belongs to a package other than torch."""
    return bool(re.match(r"AttributeError: (module '(?!torch|functorch)|`)", outcome.text))
