"""The packages that the user has, read from their metadata and never imported."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions

from packaging.utils import canonicalize_name

_PRINT_PATH = "import sys; print(*sys.path, sep='\\n')"


def installed_torch() -> tuple[str, str] | None:
    """Its version and its interpreter: ours, or else the one on PATH, as under pipx."""
    for python, folders in _interpreters():
        for found in distributions(name="torch", path=[folder for folder in folders if folder]):
            return found.version, python
    return None


def installed_versions(python: str) -> dict[str, str]:
    """The version of each package that an interpreter, or a virtual environment, would import."""
    command = shutil.which(python) or shutil.which(f"{python}/bin/python") or python
    found = distributions(path=[folder for folder in _search_path(command) if folder])
    named = [own for own in found if "Name" in own.metadata]
    return {canonicalize_name(own.name): own.version for own in reversed(named)}


def _interpreters() -> Iterator[tuple[str, list[str]]]:
    yield sys.executable, sys.path
    if python := shutil.which("python") or shutil.which("python3"):
        yield python, _search_path(python)


def _search_path(python: str) -> list[str]:
    with suppress(OSError, subprocess.TimeoutExpired):
        command = [python, "-c", _PRINT_PATH]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=10
        ).stdout.splitlines()
    return []
