"""The systems that the tool runs on. Any Python can import this, so it can be asked first."""

import platform
import sys

from torch_repro._common.errors import InputError


def require_supported_system() -> None:
    """Call it before other imports: Windows lacks modules that they need, such as fcntl."""
    if sys.platform not in ("linux", "darwin"):
        name = "Windows" if sys.platform == "win32" else platform.system()
        raise InputError(f"{name} is not supported.", "Use Linux, or WSL on Windows.")
