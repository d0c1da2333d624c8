"""The torch that the user has, read from its metadata and never imported."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions

_PRINT_PATH = "import sys; print(*sys.path, sep='\\n')"


def installed_torch() -> tuple[str, str] | None:
    """Its version and its interpreter: ours, or else the one on PATH, as under pipx."""
    for python, folders in _interpreters():
        for found in distributions(name="torch", path=[folder for folder in folders if folder]):
            return found.version, python
    return None


def _interpreters() -> Iterator[tuple[str, list[str]]]:
    yield sys.executable, sys.path
    if python := shutil.which("python") or shutil.which("python3"):
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [python, "-c", _PRINT_PATH]
            said = subprocess.run(command, capture_output=True, text=True, timeout=10)
            yield python, said.stdout.splitlines()
