"""This machine."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.core.cuda import Gpu, read_gpu


@cache
def cpu_model() -> str:
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return model[1]
    return platform.machine()


def local_gpu() -> Gpu | None:
    def nvidia_smi(command: list[str]) -> str:
        try:
            return subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
        except (OSError, subprocess.TimeoutExpired):
            return ""

    return read_gpu(nvidia_smi, os.environ.get("CUDA_VISIBLE_DEVICES"))


def default_memory_limit() -> int:
    """8 GB, or three quarters of a smaller machine's memory."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    return min(8_000_000_000, round(physical * 3 // 4, -8))
