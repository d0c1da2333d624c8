"""The choices that apply wherever scripts run."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from harness.backends.machine import default_memory_limit
from harness.core.declared import DeclaredInputs
from harness.core.header import Device
from harness.core.outcome import Limits


@dataclass(frozen=True)
class Settings:
    device: Device | None = None
    """None takes a GPU if there is one."""
    backend: Literal["venv", "docker"] | None = None
    cuda: str | None = None
    base_image: str | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 300
    memory: int | None = None
    index_url: str | None = None
    channel: str | None = None
    """nightly or test; None for the releases."""
    refresh: bool = False
    jobs: Annotated[int, msgspec.Meta(ge=1)] = 2
    """How many releases may be under way at once."""

    @property
    def limits(self) -> Limits:
        return Limits(float(self.timeout), self.memory or default_memory_limit())

    def for_devices(self, devices: tuple[Device, ...]) -> "Settings":
        """`auto` takes no GPU for a script whose header has no use for one."""
        return self if self.device or "cuda" in devices else replace(self, device="cpu")


@dataclass(frozen=True)
class Subject:
    """What to run, and what to look for."""

    words: tuple[str, ...]
    """A script, a report, `-` or a URL; or with `project`, a command."""
    expect: str | None = None
    expect_output: str | None = None
    expect_hang: bool = False
    repeat: Annotated[int, msgspec.Meta(ge=1)] | None = None
    cuda_as_cpu: bool = False
    requirements: tuple[str, ...] = ()
    project: Path | None = None
    extras: tuple[str, ...] = ()
    declared: DeclaredInputs = field(default_factory=DeclaredInputs)
