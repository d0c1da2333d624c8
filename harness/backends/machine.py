"""The machine that scripts run on."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from harness.core.errors import InputError
from harness.core.header import Device
from harness.packages.resolver import Resolution


@dataclass(frozen=True)
class Hardware:
    cpu: str
    gpu: str | None = None
    """The GPU that runs use; None when they use the CPU."""

    @property
    def device(self) -> Device:
        return "cuda" if self.gpu else "cpu"


def find_hardware(device: Device | None) -> Hardware:
    """The hardware for a device; with None, a GPU if there is one."""
    gpu = None if device == "cpu" else _gpu()
    if device == "cuda" and not gpu:
        raise InputError(
            "--device cuda needs an NVIDIA GPU, and none was found.", "Use --device cpu."
        )
    return Hardware(_cpu(), gpu)


def default_memory_limit() -> int:
    """8 GB, or three quarters of a smaller machine's memory."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    return min(8_000_000_000, round(physical * 3 // 4, -8))


def loader_variables(resolution: Resolution, glibc: str) -> dict[str, str]:
    """From 2.41, glibc refuses the executable stack that the libraries of torch 1.x may ask for."""
    if resolution.torch.release.major < 2 and glibc and Version(glibc) >= Version("2.41"):
        return {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"}
    return {}


def _cpu() -> str:
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return model[1]
    return platform.machine()


def _gpu() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=20).partition("\n")[0] or None
    return None
