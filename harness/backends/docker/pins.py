"""images/pins.toml: the versions that each image holds, and the sources of extras."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path
from subprocess import PIPE
from typing import Annotated

import msgspec
from msgspec.structs import replace
from packaging.version import Version

import harness
from harness.core.errors import InputError, UnavailableError
from harness.core.text import last_line
from harness.core.versions import minor_of
from harness.packages.sources import redact

_Version = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)+(\.post\d+)?$")]


class Pin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    torch: _Version
    cuda: Annotated[str, msgspec.Meta(pattern=r"^\d\d?\.\d$")]
    python: Annotated[str, msgspec.Meta(pattern=r"^3\.([7-9]|\d\d)$")]
    torchvision: _Version | None = None
    extras: tuple[str, ...] = ()


class Extra(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A package that is built from source, inside the image."""

    git: str = ""
    commit: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40}$")] = ""
    path: str = ""
    requires: tuple[str, ...] = ()

    def identity(self, name: str) -> str:
        """The commit, or a hash of the folder's files."""
        if not self.path:
            return self.commit
        folder = Path(self.path)
        if not any((folder / file).is_file() for file in ("setup.py", "pyproject.toml")):
            cause = f"{folder} has no setup.py or pyproject.toml."
            raise InputError(cause, f"Give a checkout of {name}.")
        digest = hashlib.sha256()
        for path in sorted(folder.rglob("*")):
            relative = path.relative_to(folder)
            if path.is_file() and ".git" not in relative.parts:
                digest.update(bytes(relative) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def fetch(self, name: str, folder: Path) -> None:
        """Copy the source without its .git, whose remotes may hold a login."""
        if self.path:
            shutil.copytree(self.path, folder, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            return
        folder.mkdir(parents=True)
        env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        fetch = ["fetch", "--depth=1", "--", self.git, self.commit]
        try:
            for step in (["init"], fetch, ["checkout", self.commit]):
                git = ["git", "-C", str(folder), *step]
                subprocess.check_output(git, env=env, stderr=PIPE, text=True, timeout=600)
        except (OSError, subprocess.SubprocessError) as error:
            reason = last_line(str(getattr(error, "stderr", None) or error))
            raise UnavailableError(
                f"git could not fetch {name}: {redact(reason)}",
                f"Set TORCH_REPRO_{name.upper()}_SOURCE to a checkout of commit {self.commit}.",
            ) from None
        shutil.rmtree(folder / ".git")


class Pins(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    images: tuple[Pin, ...] = ()
    extras: dict[str, Extra] = msgspec.field(default_factory=dict)

    def for_release(self, release: Version) -> list[Pin]:
        """A release's own pins, or else its minor's, without their torchvision."""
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


def images_folder() -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(harness.__file__).parent
    return package / "images" if (package / "images").is_dir() else package.parent / "images"


def load_pins() -> Pins:
    path = Path(os.environ.get("TORCH_REPRO_PINS") or images_folder() / "pins.toml")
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
