"""images/pins.toml: the versions that each image holds, and the sources of extras."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from torch_repro._common.errors import InputError, NoBuildError
from torch_repro._common.files import shipped
from torch_repro._common.versions import minor_of
from torch_repro._install.extras import Extra
from torch_repro._script.repro import Needs

_Version = Annotated[str, msgspec.Meta(pattern=r"^\d+(\.\d+)+(\.post\d+)?$")]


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
