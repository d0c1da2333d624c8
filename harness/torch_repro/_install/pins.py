"""images/pins.toml: the versions that each image holds, and the sources of extras."""

import dataclasses
import hashlib
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from torch_repro._common.errors import InputError, NoBuildError, UnavailableError
from torch_repro._common.files import shipped
from torch_repro._common.text import last_line
from torch_repro._common.versions import minor_of
from torch_repro._install.programs import run_program
from torch_repro._script.repro import Needs

_GIVE_UP_ON_STALLS = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}
_Version = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)+(\.post\d+)?$")]


class Extra(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A package that no index has, such as NVIDIA's apex. Its Python files are copied from source.

    Nothing is built: apex's setup script needs CUDA's compiler, and apex.amp works without that.
    """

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


class Pin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    torch: _Version
    cuda: Annotated[str, msgspec.Meta(pattern=r"^\d\d?\.\d$")]
    python: Annotated[str, msgspec.Meta(pattern=r"^3\.([7-9]|\d\d)$")]
    torchvision: _Version | None = None
    extras: tuple[str, ...] = ()


class Pins(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    images: tuple[Pin, ...] = ()
    extras: dict[str, Extra] = msgspec.field(default_factory=dict)

    def for_release(self, release: Version) -> list[Pin]:
        """A release's own pins. Failing that, its minor release's pins, without torchvision."""
        minor = minor_of(release)
        same_minor = [pin for pin in self.images if minor_of(Version(pin.torch)) == minor]
        own = [pin for pin in same_minor if Version(pin.torch) == release]
        return own or [replace(pin, torchvision=None) for pin in same_minor]

    def cuda_for(self, release: Version) -> list[str]:
        return list(dict.fromkeys(pin.cuda for pin in self.for_release(release)))

    def extra(self, name: str) -> Extra:
        if name not in self.extras:
            raise InputError(f"The pins give no source for {name}.", f"Add [extras.{name}].")
        return self.extras[name]

    def with_requirements_of_extras(self, needs: Needs) -> Needs:
        wanted = {text for name in needs.extras for text in self.extra(name).requires}
        missing = sorted(wanted.difference(needs.requirements))
        return dataclasses.replace(needs, requirements=(*needs.requirements, *missing))

    def extras_for(self, release: Version, needs: Needs) -> dict[str, Extra]:
        extras = {name: self.extra(name) for name in needs.extras}
        for name, extra in extras.items():
            if release < Version(extra.oldest_torch):
                raise NoBuildError(f"{name} needs torch {extra.oldest_torch} or newer.")
        return extras


def load_pins() -> Pins:
    path = Path(os.environ.get("TORCH_REPRO_PINS") or shipped("images/pins.toml"))
    try:
        pins = msgspec.toml.decode(path.read_bytes(), type=Pins)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"Cannot read the pins in {path}: {error}", "Correct the file.") from None
    for name, extra in pins.extras.items():
        if local := os.environ.get(f"TORCH_REPRO_{name.upper()}_SOURCE"):
            pins.extras[name] = replace(extra, path=str(Path(local).absolute()))
        elif extra.path:
            pins.extras[name] = replace(extra, path=str(path.parent / extra.path))
        elif not (extra.git and extra.commit):
            raise InputError(f"{name} has no source in {path}.", "Give path, or git and commit.")
    return pins


def _package_in(checkout: Path, name: str) -> Path:
    if not (checkout / name / "__init__.py").is_file():
        raise InputError(f"{checkout} has no {name}/__init__.py.", f"Give a checkout of {name}.")
    return checkout / name
