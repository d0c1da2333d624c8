"""images/pins.toml: the versions that each image holds."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
from packaging.version import Version

import harness
from harness.core.errors import InputError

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


class Pins(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    images: tuple[Pin, ...] = ()
    extras: dict[str, Extra] = msgspec.field(default_factory=dict)

    def lines_for(self, release: Version) -> list[Pin]:
        """A release's own lines, or else its minor's, whose torchvision is another's."""
        own = [pin for pin in self.images if Version(pin.torch) == release]
        return own or [
            msgspec.structs.replace(pin, torchvision=None)
            for pin in self.images
            if Version(pin.torch).release[:2] == release.release[:2]
        ]

    def cuda_for(self, release: Version) -> list[str]:
        return list(dict.fromkeys(line.cuda for line in self.lines_for(release)))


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
            pins.extras[name] = msgspec.structs.replace(extra, path=str(Path(local).absolute()))
        elif extra.path:
            pins.extras[name] = msgspec.structs.replace(extra, path=str(path.parent / extra.path))
        elif not (extra.git and extra.commit):
            raise InputError(f"{name} has no source in {path}.", "Give path, or git and commit.")
    return pins
