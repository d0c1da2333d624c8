"""A file on an index, and which of several suits a machine."""

import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

_parse_sdist, _version, _tags = cache(parse_sdist_filename), cache(Version), cache(tags.parse_tag)


@cache
def _parse_wheel(filename: str) -> tuple[str, Version, BuildTag, frozenset[tags.Tag]]:
    """A bisect reads some 10,000 names, so they share their parts."""
    project, version, build, _ = parse_wheel_filename(filename)
    offered = _tags("-".join(filename.removesuffix(".whl").split("-")[-3:]))
    return sys.intern(project), _version(str(version)), build, offered


@dataclass(frozen=True)
class File:
    """It has no address, so that it can be stored: an address may hold a secret, or expire."""

    filename: str
    sha256: str = ""
    size: int = 0
    uploaded: date | None = None
    yanked: bool = False
    requires_python: str = ""
    stamp: str = ""
    """For a file that its index gives no hash for: something that changes when it is replaced."""

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def project(self) -> str:
        return (_parse_wheel if self.is_wheel else _parse_sdist)(self.filename)[0]

    @property
    def version(self) -> Version:
        return (_parse_wheel if self.is_wheel else _parse_sdist)(self.filename)[1]

    @property
    def release(self) -> Version:
        version = self.version
        return _version(version.public if version.is_prerelease else version.base_version)

    @property
    def variant(self) -> str:
        """cpu, cu118 and so on; empty for the build that PyPI has."""
        return self.version.local or ""

    @property
    def suits_any_python(self) -> bool:
        return any(tag.interpreter == "py3" for tag in _parse_wheel(self.filename)[3])


@dataclass(frozen=True)
class Target:
    """The kind of machine that packages are chosen for."""

    name: str
    platforms: tuple[str, ...]
    uv_platform: str | None = None
    """uv's name for it; None for this machine."""

    @classmethod
    def this_machine(cls) -> "Target":
        name = " ".join([sys.platform, platform.machine(), *platform.libc_ver()]).strip()
        return cls(name, tuple(tags.platform_tags()))

    @classmethod
    def linux(cls, machine: str, glibc: Version) -> "Target":
        """Any Linux with that glibc or a newer one."""
        names = [f"manylinux_2_{minor}" for minor in range(glibc.minor, 4, -1)]
        names += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
        platforms = tuple(f"{name}_{machine}" for name in names)
        return cls(f"linux {machine} glibc {glibc}", platforms, f"{machine}-{names[0]}")

    @property
    def machine(self) -> str:
        return self.name.split()[1]

    def accepts(self, wheel: File) -> bool:
        """For some Python."""
        return any(t.platform in ("any", *self.platforms) for t in _parse_wheel(wheel.filename)[3])

    def best(self, files: Iterable[File], python: int) -> File | None:
        """The wheel that an installer would take for Python 3.`python`."""
        ranks = _ranks(python)
        places = {name: place for place, name in enumerate((*self.platforms, "any"))}

        def merit(file: File) -> tuple[object, ...] | None:
            _, version, build, offered = _parse_wheel(file.filename)
            fitting = [
                ranks[kind] * len(places) + places[tag.platform]
                for tag in offered
                if tag.platform in places and (kind := _kind(tag)) in ranks
            ]
            if not fitting:
                return None
            return not file.yanked, version, -min(fitting), build

        rated = [(score, file) for file in files if file.is_wheel and (score := merit(file))]
        return max(rated, key=lambda pair: pair[0])[1] if rated else None


def release_day(files: Iterable[File]) -> date | None:
    """Some wheels are uploaded long after their release."""
    return min((file.uploaded for file in files if file.uploaded), default=None)


def allows(specifier: str, python: int) -> bool:
    """Whether a requires-python admits a current patch release of Python 3.`python`."""
    try:
        return f"3.{python}.99" in SpecifierSet(specifier)
    except InvalidSpecifier:
        return True  # installers ignore it too


def _kind(tag: tags.Tag) -> tuple[str, str, bool]:
    return tag.interpreter, tag.abi, tag.platform == "any"


@cache
def _ranks(python: int) -> dict[tuple[str, str, bool], int]:
    """Platforms only break ties. Listing each with every kind of tag would take 20 MB."""
    version, interpreter, platforms = (3, python), f"cp3{python}", ["some"]
    abi = interpreter + ("m" if python < 8 else "")
    supported = [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {_kind(tag): rank for rank, tag in enumerate(supported)}


def is_part_of_torch(project: str) -> bool:
    """torch, and what only ever moves with it."""
    own = ("torch", "torchvision", "torchaudio", "triton", "pytorch-triton")
    return project in own or project.startswith(("nvidia-", "cuda-"))
