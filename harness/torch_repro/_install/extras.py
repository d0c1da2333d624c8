"""Packages that no index has, such as NVIDIA's apex. Their Python folder is copied from source.

Nothing is built: apex's setup script needs CUDA's compiler, and apex.amp needs none of its output.
"""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from torch_repro._common.errors import InputError, UnavailableError
from torch_repro._common.text import last_line
from torch_repro._install.programs import run_program

_GIVE_UP_ON_STALLS = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}


class Extra(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    git: str = ""
    commit: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40}$")] = ""
    path: str = ""
    requires: tuple[str, ...] = ()
    oldest_torch: Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)*$")] = "0"

    def identity(self, name: str) -> str:
        """The commit, or a hash of the package's files."""
        if not self.path:
            return self.commit
        package = _package_in(Path(self.path), name)
        digest = hashlib.sha256()
        for path in sorted(package.rglob("*")):
            if path.is_file() and path.suffix != ".pyc":
                digest.update(bytes(path.relative_to(package)) + b"\0")
                digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def install(self, name: str, site: Path, scratch: Path, network: Mapping[str, str]) -> None:
        """`network` holds the variables that git needs for certificates and proxies."""
        checkout = Path(self.path) if self.path else self._clone(name, scratch / name, network)
        without_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_package_in(checkout, name), site / name, ignore=without_bytecode)

    def _clone(self, name: str, folder: Path, network: Mapping[str, str]) -> Path:
        folder.mkdir()
        env = {**os.environ, **network, **_GIVE_UP_ON_STALLS, "GIT_TERMINAL_PROMPT": "0"}
        fetch = ["fetch", "--depth=1", "--", self.git, self.commit]
        try:
            for step in (["init"], fetch, ["checkout", self.commit]):
                run_program(["git", *step], "", env, folder).check_returncode()
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            reason = last_line(str(getattr(error, "stderr", None) or error))
            raise UnavailableError(
                f"git could not fetch {name}: {reason}",
                f"Set TORCH_REPRO_{name.upper()}_SOURCE to a checkout of commit {self.commit}.",
            ) from None
        return folder


def _package_in(checkout: Path, name: str) -> Path:
    if not (checkout / name / "__init__.py").is_file():
        raise InputError(f"{checkout} has no {name}/__init__.py.", f"Give a checkout of {name}.")
    return checkout / name
