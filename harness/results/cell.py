"""One script's outcome on one release and device, fit to be published."""

import re
from collections.abc import Iterable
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

    @property
    def lane(self) -> str:
        """The CPU and each CUDA variant are kept apart."""
        return CPU if self.device == "cpu" else f"CUDA {self.cuda or '0.0'}"

    @property
    def release(self) -> Version:
        return _release(self.torch)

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


def anonymous(text: str, folders: Iterable[Path]) -> str:
    """A message without addresses, and with paths cut down to their last part.

    `folders` are those that are known to occur, which matters when they have spaces in them.
    """
    for folder in sorted(map(str, folders), key=len, reverse=True):
        text = text.replace(folder, "/…") if len(folder) > 1 else text
    text = re.sub(r"\b[a-z][a-z+]*://[^\s'\"<>]+", "<address>", text)
    text = re.sub(r"(?<![\w.])(?<!version )\d{1,3}(\.\d{1,3}){3}(?![\w.])", "<address>", text)
    return re.sub(r"(?<![\w.)\]<])/(?:[^\s/'\"<>]+/)+(?:site-packages/)?", "", text)
