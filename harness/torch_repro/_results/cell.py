"""A cell is one script's outcome on one release and device, without private names or paths."""

import getpass
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import structs
from packaging.version import Version

from torch_repro._script.header import EMULATED, Device
from torch_repro._verdict.facts import Raiser
from torch_repro._verdict.outcome import ENDING_FIELDS, Build, Emulation, Ending, Origin, Outcome

_Platform = Annotated[str, msgspec.Meta(pattern=r"^[a-z]+-[a-z\d_]+$")]
_KEPT_FIELDS = (*ENDING_FIELDS, "status", "emulation", "statements", "call", "build")
USUAL_PLATFORM = "linux-x86_64"
_PLATFORM_OF_HARDWARE = {
    "arm64": "macos-arm64",
    "x86_64": "macos-x86_64",
    "aarch64": "linux-aarch64",
}
"""If the CPU's model is unknown, `hardware` is the machine's type, which implies its platform."""
_parse_release = cache(Version)


@cache
def _sort_key(version: str) -> tuple[int, ...]:
    """It sorts as a Version does, and is much quicker to hash and compare."""
    return tuple(map(int, re.sub(r"(\.0+)+$", "", version).split(".")))


class Cell(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    torch: Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)*$")]
    device: Device
    workaround: bool = False
    ending: Ending
    status: int | None = None
    name: str = ""
    message: str = ""
    cause: str = ""
    in_script: bool = False
    raised_by: Raiser = ""
    origin: Origin = ""
    statements: tuple[int, ...] = ()
    call: tuple[int, int] | None = None
    emulation: Emulation | None = None
    runs: int = 1
    hash: str
    build: Build = "whole"
    cpu_build: bool = False
    cuda: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+$")] | None = None
    torchvision: str | None = None
    numpy: str | None = None
    python: str
    hardware: str
    # The platform is stored only if `hardware` does not imply it.
    stated_platform: _Platform | None = msgspec.field(default=None, name="platform")
    driver: str | None = None
    torch_version: str | None = None  # set if it says more than the release, like 2.5.1+cu124
    backend: str
    day: str
    revision: int = 1

    @property
    def variant(self) -> str:
        if self.device == EMULATED:
            return "Emulated GPU"
        return "CPU" if self.device == "cpu" else f"CUDA {self.cuda or '0.0'}"

    @property
    def release(self) -> Version:
        return _parse_release(self.torch)

    @property
    def python_version(self) -> str:
        """The minor version, as --python-version gives it."""
        return ".".join(self.python.split(".")[:2])

    @property
    def is_cpu_build(self) -> bool:
        """The +cpu suffix proves nothing on ARM, where the default builds have it too."""
        has_suffix = (self.torch_version or "").endswith("+cpu")
        return self.cpu_build or (has_suffix and self.platform == USUAL_PLATFORM)

    @property
    def platform(self) -> str:
        return self.stated_platform or _PLATFORM_OF_HARDWARE.get(self.hardware, USUAL_PLATFORM)

    @property
    def hit_limit(self) -> bool:
        """Whether the machine's limits stopped the run. An expected hang does not count."""
        return self.ending in (Ending.TIMED_OUT, Ending.OUT_OF_MEMORY, Ending.REFUSED)

    @property
    def key(self) -> tuple[bool, Device, tuple[int, ...], tuple[int, ...], str]:
        """A file has one cell for each key, and is sorted by it."""
        on_gpu = self.device == "cuda"
        cuda = _sort_key(self.cuda if on_gpu and self.cuda else "0")
        return self.workaround, self.device, cuda, _sort_key(self.torch), self.platform

    @property
    def outcome(self) -> Outcome:
        names = ("python", "torch", "numpy", "torchvision", "cuda", "driver")
        setup = {name: getattr(self, name) for name in names if getattr(self, name)}
        setup["cpu" if self.device == "cpu" else "gpu"] = self.hardware
        ending = {name: getattr(self, name) for name in _KEPT_FIELDS}
        ending["is_cpu_build"] = self.is_cpu_build
        if self.device == EMULATED:  # an emulated cell without facts is still judged as emulated
            ending["emulation"] = self.emulation or Emulation()
        return Outcome(**ending, setup=setup, day=self.day, source="results")


_ADDRESS = re.compile(
    r"""\b[a-z][a-z+]*://[^\s'"<>]+
    | \[[\w.:%-]+\](?=:\d{4,5}\b)
    | (?<![\w.])(?<!version\ )\d{1,3}(\.\d{1,3}){3}(?!\.?\w)
    # IPv6, but neither c10::add nor x[1::2].
    | (?<![\w:])[23f][\da-f]{3}(?=[\w:]*::|(:\w+){7})(:[\da-f]{0,4}){2,7}(%\w+)?(?!\w)
    # Hosts, but neither torch.nn.functional nor Blas.cpp:1234.
    | (?<![\w.@-])([\w.-]+@)?([a-z\d-]+\.)+(com|org|edu|gov|corp|internal|lan|localdomain)(?!\.?\w)
    | (?<![\w./-])([a-z\d-]+\.){2,}[a-z]+(?=:\d{4,5}\b)
    | (?<=\bhost=')[^']+""",
    re.VERBOSE,
)
_HOME = re.compile(r"""(?<!\w)/(home|Users)/[^\s/'"<>:,;)]*\w( [A-Z][a-z]+)*""")
_PATH = re.compile(
    r"""(?P<flag>(?<![\w-])-[A-Za-z]+|(?<![\w.)\]<]))
    # Folders have spaces in them if the path is quoted, or in names like Alice Smith.
    ( (?<=['"])/[^'"<>\n:]+/(?=[^'"<>\n/]*['"]) | /([^\s/'"<>]+(\ [A-Z][a-z]+)*/)+ )
    (?P<last>[\w.-]*)""",
    re.VERBOSE,
)
_COMMON_NAME = re.compile(
    r".{,2}|root|runner|user|admin|guest|nobody|default|test|build|dev|main|master|worker|node|app"
    r"|work|host|localhost|server|docker|ubuntu|debian|linux|python|(py)?torch|cuda|[cg]pu|nvidia"
    r"|data|model|max|mark|will",
    re.IGNORECASE,
)


def make_cell(outcome: Outcome, private: Sequence[Path], platform: str, **fields: Any) -> Cell:
    """Make a cell whose messages name no `private` folder, nor this machine or its user."""
    host, setup = socket.gethostname(), outcome.setup
    names = [host, host.partition(".")[0]] if host else []
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    fields |= {name: getattr(outcome, name) for name in _KEPT_FIELDS}
    for name in ("message", "cause"):
        fields[name] = anonymise(fields[name], private, names)
    cell = Cell(
        cpu_build=outcome.is_cpu_build,
        cuda=setup.get("cuda"),
        torchvision=setup.get("torchvision"),
        numpy=setup.get("numpy"),
        python=setup["python"],
        hardware=setup.get("gpu") or setup.get("cpu", "unknown"),
        driver=setup.get("driver"),
        torch_version=setup["torch"] if setup["torch"] != fields["torch"] else None,
        day=outcome.day,
        **fields,
    )
    return cell if cell.platform == platform else structs.replace(cell, stated_platform=platform)


def anonymise(text: str, folders: Iterable[Path], names: Sequence[str] = ()) -> str:
    """A message without addresses and `names`, and with paths cut down to their last part.

    `folders` are those that are known to occur, which matters when they have spaces in them.
    A name that is a common word goes only where it ends a path.
    """
    for folder in sorted(map(str, folders), key=len, reverse=True):
        if folder != "/":
            text = text.replace(folder, "/…")
    any_name = "|".join([r"(?<=torchinductor_)[\w.-]+", *map(re.escape, names)])
    name_at_end = re.compile(rf"(?<![^_-])({any_name})(?=\.?$)")

    text = _ADDRESS.sub("<address>", text)
    text = _HOME.sub("/…", text)
    text = _PATH.sub(lambda path: path["flag"] + name_at_end.sub("<name>", path["last"]), text)
    for name in names:
        if not _COMMON_NAME.fullmatch(name):
            text = re.sub(rf"\b{re.escape(name)}\b", "<name>", text)
    return text


def uneven_cells(cells: Iterable[Cell]) -> list[Cell]:
    """The +cpu cells at which the result changes together with the kind of build."""
    on_cpu = sorted(filter(_is_compared, cells), key=lambda cell: cell.release)
    return [
        older if older.is_cpu_build else newer
        for older, newer in pairwise(on_cpu)
        if older.is_cpu_build != newer.is_cpu_build and _result(older) != _result(newer)
    ]


def comparable_cells(cells: Sequence[Cell]) -> list[Cell]:
    """Keep only the commoner kind of build, if the kind of build may explain a change."""
    if not uneven_cells(cells):
        return list(cells)
    keeps_cpu_builds = not are_mostly_default(cells)
    return [c for c in cells if not _is_compared(c) or c.is_cpu_build == keeps_cpu_builds]


def are_mostly_default(cells: Iterable[Cell]) -> bool:
    """Whether there are cells on the CPU, and at least half ran on the default index's builds."""
    kinds = [cell.is_cpu_build for cell in cells if _is_compared(cell)]
    return bool(kinds) and 2 * sum(kinds) <= len(kinds)


def _is_compared(cell: Cell) -> bool:
    return cell.device == "cpu" and not cell.workaround


def _result(cell: Cell) -> tuple[str, str]:
    return cell.ending, cell.outcome.wording
