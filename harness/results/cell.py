"""One script's outcome on one release and device, fit to be published."""

import getpass
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec
from packaging.version import Version

from harness.core.header import Device
from harness.core.outcome import Ending, Outcome

ReleaseText = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)*$")]
CPU = "CPU"
_release = cache(Version)


class Cell(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    torch: ReleaseText
    device: Device
    workaround: bool = False
    ending: Ending
    status: int | None = None
    name: str = ""
    message: str = ""
    cause: str = ""
    in_script: bool = False
    statements: tuple[int, ...] = ()
    runs: int = 1
    hash: str
    cuda: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+$")] | None = None
    torchvision: str | None = None
    numpy: str | None = None
    python: str
    hardware: str
    backend: str
    day: str
    revision: int = 1

    @property
    def lane(self) -> str:
        """The CPU and each CUDA variant are kept apart."""
        return CPU if self.device == "cpu" else f"CUDA {self.cuda or '0.0'}"

    @property
    def release(self) -> Version:
        return _release(self.torch)

    @property
    def met_a_limit(self) -> bool:
        """Then it says more of the machine than of the release. A sought hang is not one."""
        return self.ending in (Ending.TIMED_OUT, Ending.OUT_OF_MEMORY)

    @property
    def key(self) -> tuple[bool, tuple[int, ...], Version]:
        """A sheet has one cell for each key, and is sorted by it."""
        return self.workaround, lane_order(self.lane), self.release

    @property
    def outcome(self) -> Outcome:
        return Outcome(
            self.ending,
            self.name,
            self.message,
            self.statements,
            self.status,
            cause=self.cause,
            in_script=self.in_script,
        )

    @property
    def setup(self) -> dict[str, str]:
        names = ("python", "torch", "numpy", "torchvision", "cuda")
        versions = {name: version for name in names if (version := getattr(self, name))}
        return versions | {"cpu" if self.device == "cpu" else "gpu": self.hardware}


@cache
def lane_order(lane: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", lane)))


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


def own_names() -> list[str]:
    """This machine's name, whole and short, and its user's."""
    names = [host := socket.gethostname(), host.partition(".")[0]]
    with suppress(KeyError, OSError):  # a container's user may have none
        names.append(getpass.getuser())
    return list(filter(None, names))


def anonymous(text: str, folders: Iterable[Path], names: Sequence[str] = ()) -> str:
    """A message without addresses and `names`, and with paths cut down to their last part.

    `folders` are those that are known to occur, which matters when they have spaces in them.
    A name that is a common word goes only where it ends a path.
    """
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(folder, "/…") if len(folder) > 1 else text
    ending = "|".join([r"(?<=torchinductor_)[\w.-]+", *map(re.escape, names)])

    def cut(path: re.Match[str]) -> str:
        return path["flag"] + re.sub(rf"(?<![^_-])({ending})(?=\.?$)", "<name>", path["last"])

    text = _PATH.sub(cut, _HOME.sub("/…", _ADDRESS.sub("<address>", text)))
    for name in names:
        if not _COMMON_NAME.fullmatch(name):
            text = re.sub(rf"\b{re.escape(name)}\b", "<name>", text)
    return text
