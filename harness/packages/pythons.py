"""A CPython of a given minor version: found here, fetched by uv, or taken from conda-forge."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.cache import Cache
from harness.core.errors import NetworkError, UnavailableError
from harness.core.progress import Progress
from harness.packages.conda import Conda
from harness.packages.files import Target
from harness.packages.sources import Sources
from harness.packages.uv import UvError, run_uv

# A Python that was built without these libraries would fail in ways that look like bugs.
_CHECK = """
import bz2, ctypes, lzma, sqlite3, ssl, sys, sysconfig, zlib
assert sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
print(sys.version_info[1], sys.executable)
"""


@dataclass(frozen=True)
class Python:
    executable: Path
    entry: str | None = None
    """Its name in the cache, unless it was found on the machine."""


class Pythons:
    def __init__(self, sources: Sources, conda: Conda, cache: Cache, progress: Progress) -> None:
        self._sources, self._cache, self._progress = sources, cache, progress
        self._conda = conda
        self._failures: dict[str, UnavailableError] = {}

    @contextmanager
    def get(self, minor: int) -> Iterator[Python]:
        name = f"python-3.{minor}"
        if not self._cache.has(name) and (found := find_python(minor)):
            yield Python(found)
        else:
            with self._fetched(name, minor, None) as executable:
                yield Python(executable, name)

    @contextmanager
    def for_image(self, minor: int, target: Target) -> Iterator[Path]:
        """The folder of a Linux Python that is to be copied to /opt/python."""
        with self._fetched(f"python-3.{minor}-{target.machine}", minor, target) as executable:
            yield executable.parent.parent.resolve()

    def at_hand(self, minor: int) -> str | None:
        """Where a Python is, if it needs no download."""
        if self._cache.has(f"python-3.{minor}"):
            return "in the cache"
        return str(find_python(minor) or "") or None

    @contextmanager
    def _fetched(self, name: str, minor: int, image: Target | None) -> Iterator[Path]:
        if name in self._failures:
            raise self._failures[name]
        with ExitStack() as stack:
            try:
                entry = self._cache.use(name, lambda folder: self._fetch(minor, image, folder))
                folder = stack.enter_context(entry)
            except UnavailableError as error:
                self._failures[name] = error
                raise
            yield sorted(folder.glob(f"*/bin/python3.{minor}"))[-1]

    def _fetch(self, minor: int, image: Target | None, folder: Path) -> None:
        self._progress.status(f"fetching Python 3.{minor}")
        request = f"cpython-3.{minor}" + (f"-linux-{image.machine}-gnu" if image else "")
        with self._cache.scratch() as scratch:
            with suppress(UvError):
                install = ("python", "install", request, "--no-bin", "--install-dir", folder)
                quick = {"UV_HTTP_RETRIES": "0", "UV_HTTP_CONNECT_TIMEOUT": "3"}
                run_uv(self._sources, scratch / "uv", *install, stdin="", **quick)
                return
            try:
                self._conda.install(
                    [f"python 3.{minor}.* *_cp*"],
                    folder / "conda",
                    image,
                    "/opt/python" if image else None,
                )
            except UnavailableError as error:
                raise NetworkError(
                    f"Neither uv nor conda-forge gave Python 3.{minor}: {error}",
                    "Set TORCH_REPRO_CONDA_CHANNEL to a mirror of conda-forge"
                    + ("." if image else f", or put python3.{minor} on PATH."),
                ) from None


@cache
def find_python(minor: int) -> Path | None:
    command = f"python3.{minor}"
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    managed = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    for candidate in (
        Path(sys.base_prefix, "bin", command),
        *sorted(managed.glob(f"cpython-3.{minor}.*/bin/{command}"), reverse=True),
        *sorted(pyenv.glob(f"3.{minor}.*/bin/{command}"), reverse=True),
        shutil.which(command),
    ):
        if candidate:
            with suppress(OSError, subprocess.SubprocessError):
                check = [str(candidate), "-I", "-c", _CHECK]
                said = subprocess.check_output(check, stderr=subprocess.DEVNULL, timeout=20)
                version, _, executable = os.fsdecode(said).strip().partition(" ")
                if version == str(minor):
                    return Path(executable).resolve()
    return None
