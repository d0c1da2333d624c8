"""Tell what one outcome is evidence of. The rules that need several releases are in history.py."""

import builtins
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, StrEnum, auto
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

from torch_repro._script.options import DeclaredInputs
from torch_repro._verdict.outcome import Ending, Origin, Outcome


class Verdict(StrEnum):
    """A verdict says whether a release has the bug. If its runs differ, the first listed wins."""

    REPRODUCED = "reproduced"
    PASSED = "passed"
    OTHER_FAILURE = "other_failure"
    CANNOT_RUN = "cannot_run"


class Evidence(Enum):
    """Evidence is what a run shows by itself, whichever bug is looked for.

    `Bug` and `History` turn it into a `Verdict`, by deciding whether a failure is that bug.
    """

    PASSED = auto()
    FAILED = auto()
    MISSING_API = auto()  # the release lacks something that the script uses
    BLOCKED = auto()  # the run says nothing of this release, nor of its neighbours

    @property
    def is_failure(self) -> bool:
        return self in (Evidence.FAILED, Evidence.MISSING_API)

    @property
    def default_verdict(self) -> Verdict:
        """Give the verdict of an outcome that is not the bug."""
        if self is Evidence.PASSED:
            return Verdict.PASSED
        return Verdict.OTHER_FAILURE if self is Evidence.FAILED else Verdict.CANNOT_RUN


# These errors say that a release lacks an API. A row holds the exception's type and the start of
# its message. Workers and wrappers quote the error that they caught, so it may start any line.
_MISSING_API_ERRORS = (
    ("ModuleNotFoundError", r""),
    ("ImportError", r"cannot import name|No module named"),
    ("AttributeError", r"(module|type object) '[\w.]+' has no attribute"),
    ("AttributeError", r"'(module|_OpNamespace)'.* has no attribute"),
    ("AttributeError", r"`\w+\.\w+` was removed"),
    ("AttributeError", r"The underlying op .* has no overload"),
    (r"A\w+Error", r"Unknown attribute|torch\.[\w.]+ does not exist"),
    ("RuntimeError", r"No such operator"),
    ("RuntimeError", r".*(not yet supported for torch.compile|Dynamo is not supported on)"),
    (r"[\w.]*InvalidBackend", r""),
    ("TypeError", r".*(unexpected|invalid|takes no) keyword argument"),
    ("TypeError", r"(?s:.*)(keywords were incorrect|unrecognized keys)"),
    (r"\S+", r"command not found"),
    # The release's Python is too old for the script.
    ("SyntaxError", r".*\(.+\.py, line \d+\)"),
    ("AttributeError", r"'(str|bytes|int)' .*'(removeprefix|removesuffix|bit_count)'"),
    ("TypeError", r"'(type|ABCMeta)' object is not subscriptable"),
    ("TypeError", r"unsupported operand type\(s\) for \|=?: '(type|dict|[\w.]*TensorMeta)'"),
)
_MISSING_API = re.compile(
    "|".join(f"^{exception}: ?({message})" for exception, message in _MISSING_API_ERRORS),
    re.MULTILINE,
)
_MISSING_METHOD = re.compile(r"[\w.]*AttributeError: '([\w.]+)' object has no attribute")
# A release raises these for a call or a `with` that only other releases accept.
_MISSING_USE = re.compile(
    r"""AttributeError:\ __(enter|exit)__$
    | TypeError:\ '(?!NoneType).*does\ not\ support\ the\ context\ manager
    | TypeError:\ .*(takes\ .*argument.*given|missing\ \d+\ required)
    """,
    re.VERBOSE,
)
ABSENT_FILE = re.compile(
    r"""(?mx)^(?!.*'(/dev/|/proc/|.*/torch-repro-\w+/tmp/|.*/site-packages/))(
      FileNotFoundError:\ (?!Caught)
    | OSError:\ \S+\ not\ found
    | ValueError:\ The\ provided\ filename\ .*\ does\ not\ exist
    | \w+Error:\ .*(No\ such\ file\ or\ directory|errno\ (=\ )?2\b)
    )"""
)


class _KnownError(NamedTuple):
    """The machine or the script causes such an error, and the remedy says what to do about it."""

    exception: str  # it is a pattern for the type, or _ANY
    pattern: str  # it matches the message's start, or with _ANY, any part of the error
    remedy: str

    def is_in(self, error: str) -> bool:
        start = rf"^({self.exception})\b(: )?" if self.exception else ""
        return bool(re.search(start + self.pattern, error))


_ANY = ""
_GIVE_DATA = (
    "Scripts start in an empty folder. Pass a file with --data, or find it through __file__."
)
_START_FEWER = "The script met the limit on processes and threads. Make it start fewer."
_WRITE_ELSEWHERE = (
    "Write only to the working or the temporary folder, and make --data readable by all."
)
_NEED_LESS = "Make the script need less memory."
# fmt: off
# These errors come from the machine, so they are never evidence.
_MACHINE_ERRORS = tuple(starmap(_KnownError, [
    (_ANY, r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available"
           r"|no CUDA-capable device|driver (on your system is too old|version is insufficient)"
           r"|Cannot initialize CUDA without ATen_cuda|not linked with support for cuda"
           r"|NCCL is only supported with GPUs|doesn't have NCCL built in",
        "The script needs a GPU. Pick its device with torch.cuda.is_available()."),
    (_ANY, r"not compiled with (MPS|XPU|MTIA)|not linked with support for (?!cuda)\w+ devices"
           r"|without (MPS backend|ATen_xpu)"
           r"|'aten::empty[\w.]*' with arguments from the '(MPS|XPU|XLA|HPU|MTIA|Vulkan)' backend",
        "The script needs a kind of device that this build lacks. Give it the CPU or CUDA."),
    (_ANY, r"MPS backend out of memory",
        "The script asks for a Mac's GPU. Give it the CPU."),
    (_ANY, r"failed to open (lib)?nvrtc-builtins|libnvrtc[\w.-]*: cannot open",
        "This build cannot load its compiler for GPU kernels. Try another --cuda."),
    (_ANY, r"No working C\+\+ compiler|Failed to find C compiler|Python\.h: No such file",
        "Install a C++ compiler and Python's headers, or use --backend docker, which has both."),
    (_ANY, r"failure in name resolution|Network is unreachable|Name or service not known",
        "The script needs the network, which it did not have. Allow it with --network."),
    (_ANY, r"version `GLIBC(XX)?_[\d.]+' not found|cannot enable executable stack",
        "This machine's C library does not suit the release. Use --backend docker."),
    (_ANY, r"bad marshal data|marshal data too short",
        "Repair the cache with `torch-repro cache prune`."),
]))
# These errors seldom come from torch, so they are evidence only when --expect asks for them.
_SETUP_ERRORS = tuple(starmap(_KnownError, [
    (_ANY, r"(libtorch_cuda\w*|libc10_cuda|libcudart)\.so[\d.]*: cannot open",
        "A package needs a CUDA library that this build of torch lacks. Try another --cuda."),
    (_ANY, r"(InductorError|raised):\sFileNotFoundError: .*: '[\w+-]+'",
        "Install that program."),
    (_ANY, ABSENT_FILE.pattern, _GIVE_DATA),
    ("RuntimeError", r"Dataset not found", _GIVE_DATA),
    ("EOFError", r"EOF when reading a line",
        "Scripts get no typed input. Put the value in the code."),
    (_ANY, r"env:// rendezvous: environment variable \w+ expected",
        "The script needs a launcher. Start it with: --project . -- torchrun SCRIPT"),
    (_ANY, r"CUDA (error: )?out of memory",
        "Free the GPU's memory, or make the script smaller."),
    (_ANY, r"invalid device ordinal|Invalid device id"
           r"|Attempting to deserialize object on (a )?CUDA",
        "The script asks for a GPU that is not here. Name one that is, or load with map_location."),
    (_ANY, r"AF_UNIX path too long",
        "Set TMPDIR to a folder with a shorter path."),
    (_ANY, r"No space left on device",
        "Free some space in the temporary folder."),
    ("BlockingIOError", r"\[Errno 11\] Resource temp", _START_FEWER),
    ("RuntimeError", r"can't start new thread", _START_FEWER),
    ("OSError", r"\[Errno 30\]", _WRITE_ELSEWHERE),
    ("PermissionError", r"\[Errno 13\]", _WRITE_ELSEWHERE),
    (_ANY, r"[Aa]ddress already in use|EADDRINUSE",
        "Another program has the script's port. Try again."),
    (_ANY, r"no kernel image is available|invalid value for --gpu-architecture"
           r"|unsupported toolchain",
        "This build does not fully support the GPU or its driver. Try another --cuda."),
    (_ANY, r"CU(BLAS|DNN)_STATUS_ALLOC_FAILED|busy or unavailable",
        "Free the GPU, and try again."),
    (r"(urllib\.error|requests\.exceptions)\.\w+", r"",
        "A download in the script failed. Try again."),
    (r"[\w.]*MemoryError", r"", _NEED_LESS),
    (_ANY, r"DefaultCPUAllocator: can't allocate", _NEED_LESS),
]))
_PROVIDED = sys.stdlib_module_names | {"torch", "torchgen", "torchvision", "functorch", "caffe2",
                                       "numpy", "pkg_resources"}


def overall_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=list(Verdict).index)


def evidence_of(outcome: Outcome, pattern: re.Pattern[str] | None = None) -> Evidence:
    if outcome.passed:
        return Evidence.PASSED
    is_expected = pattern is not None and pattern.search(outcome.text)
    if outcome.name == "SIGILL" and not is_expected:
        return Evidence.BLOCKED
    if outcome.ending in (Ending.EXITED, Ending.SIGNALLED, Ending.PRINTED, Ending.HUNG):
        return Evidence.FAILED
    if outcome.ending is Ending.SKIPPED and _is_missing_api(outcome):
        return Evidence.MISSING_API
    known = _known_error(outcome)
    if outcome.ending is not Ending.RAISED or known in _MACHINE_ERRORS:
        return Evidence.BLOCKED
    if _is_missing_api(outcome):
        return Evidence.MISSING_API
    if not is_expected and (lacks_input(outcome) or known):
        return Evidence.BLOCKED
    return Evidence.FAILED


def lacks_input(outcome: Outcome) -> bool:
    """Tell whether a run missed a package, a file, a value or a name that the user must give."""
    known = _known_error(outcome)
    is_absent = outcome.name == "ModuleNotFoundError" or (known and known.remedy == _GIVE_DATA)
    return bool(is_absent) or outcome.origin == "input" or _is_undefined_name(outcome)


def redacted(outcome: Outcome, declared: DeclaredInputs) -> Outcome:
    """Hide the user's secrets. If that would change the evidence, record it in `origin`."""
    texts = ("message", "cause", "next_step")
    changes: dict[str, Any] = {name: declared.redact(getattr(outcome, name)) for name in texts}
    hidden = replace(outcome, **changes)
    if hidden == outcome or evidence_of(hidden) is evidence_of(outcome):
        return hidden
    origin: Origin = "api" if evidence_of(outcome) is Evidence.MISSING_API else "input"
    return replace(hidden, origin=origin, next_step=declared.redact(remedy(outcome)))


def is_cacheable(outcome: Outcome) -> bool:
    """Return False if the run lacked something that the machine may have next time."""
    if outcome.ending is Ending.TRANSIENT_ERROR:
        return False
    runs = [outcome, *outcome.tests.values()]
    return not any(run.origin == "input" or _known_error(run) for run in runs)


def remedy(outcome: Outcome) -> str:
    """Say what to do if the machine or the command is at fault, so that no release would help."""
    if outcome.origin == "input" and outcome.next_step:
        return outcome.next_step
    error = outcome.cause if outcome.ending is Ending.SKIPPED else outcome.text
    command = error.removesuffix(": command not found")
    if outcome.ending is Ending.SKIPPED and command not in (error, "torchrun"):
        return f"Name the package that provides {command} with --with or --extra."
    name = error.removeprefix("ModuleNotFoundError: No module named '").partition("'")[0]
    if name.isidentifier() and name != error and name not in _PROVIDED:
        return f"Name the package that provides {name} with --with, or in the script's header."
    if _is_undefined_name(outcome):
        return "Define that name in the script, or import it."
    known = _known_error(outcome)
    return known.remedy if known else ""


def telling_text(outcome: Outcome) -> str:
    """Return the text that the tables are searched in. A check's words are the script's own."""
    return f"{outcome.name}: " if outcome.raised_by == "check" else outcome.text


def _is_missing_api(outcome: Outcome) -> bool:
    if outcome.origin:
        return outcome.origin == "api"
    is_direct = outcome.in_script and outcome.raised_by in ("", "library")
    if is_direct and _MISSING_USE.match(outcome.text):
        return True
    error = outcome.cause if outcome.ending is Ending.SKIPPED else outcome.text
    if is_direct and (match := _MISSING_METHOD.match(error)):
        # A built-in value that lacks an attribute is a wrong result, but a tensor that lacks one
        # comes from an old release.
        is_builtin = match[1] == "NoneType" or hasattr(builtins, match[1])
        if not is_builtin:
            return True
    return bool(_MISSING_API.search(telling_text(outcome)) or _MISSING_API.search(outcome.cause))


def _is_undefined_name(outcome: Outcome) -> bool:
    return outcome.name == "NameError" and outcome.in_script


def _known_error(outcome: Outcome) -> _KnownError | None:
    """Return the first row of the tables that explains the outcome's exception."""
    if outcome.ending is not Ending.RAISED:
        return None
    found = _errors_in(f"{outcome.name}: " if outcome.failed_check else outcome.text, outcome.cause)
    if outcome.origin == "torch":
        found = [error for error in found if error.pattern != ABSENT_FILE.pattern]
    return found[0] if found else None


@lru_cache(maxsize=1024)  # a table has the same few errors in thousands of cells
def _errors_in(text: str, cause: str) -> list[_KnownError]:
    rows = (*_MACHINE_ERRORS, *_SETUP_ERRORS)
    return [error for error in rows if error.is_in(text) or error.is_in(cause)]
