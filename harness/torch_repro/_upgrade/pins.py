"""Read what a project requires and locks, and find the torch that it is upgraded from.

Nothing is built or fetched for this.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import distributions
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torch_repro._common.errors import InputError
from torch_repro._common.text import decode_loosely
from torch_repro._install.project import read_requirements
from torch_repro._runner.places import Place
from torch_repro._script.header import parse_requirement
from torch_repro._uses.installed import site_packages

_TOML_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_LISTS = ("requirements.txt", "pyproject.toml")
_OTHER_LISTS = (
    "requirements*.txt",
    "requirements/*.txt",
    "setup.py",
    "setup.cfg",
    "environment.y*ml",
)
"""These are not parsed. They are only searched for an exact pin of torch, or a package's line."""
_PIN_OF_TORCH = re.compile(
    r"""^[^#\n]*?(?<![\w.-])(?:py)?torch *==? *(\d+\.\d+(?:\.\d+)?)""", re.MULTILINE
)


@dataclass(frozen=True)
class Start:
    """The release that the user has now."""

    release: Version
    origin: str  # it completes "2.5.1 is ..."
    versions: dict[str, Version] = field(default_factory=dict)  # the packages installed beside it


@dataclass(frozen=True)
class Pins:
    root: Path
    header: Sequence[str] = ()  # a script's own dependencies, or those of a project once built

    @classmethod
    def near(cls, script: Path, header: Sequence[str]) -> "Pins":
        """Take the script's folder, or one above it in the same repository that names torch."""
        top = next((folder for folder in script.parents if (folder / ".git").exists()), None)
        folders = takewhile(lambda folder: top and folder.is_relative_to(top), script.parents)
        naming = (cls(folder) for folder in folders if cls(folder).place_of("torch"))
        return replace(next(naming, cls(script.parent)), header=header)

    def for_script(self) -> list[str]:
        """List what the folder requires. The script's header and --with have the last word."""
        overruled = {requirement.name for requirement in _parsed(self.header)}
        found: list[str] = []
        for text in self._in_pyproject or self._in_requirements:
            name = canonicalize_name(re.split(r"[^\w.-]", text)[0])
            if name in ("torch", "torchvision"):  # a URL or a build may name these
                found.append(name)
            elif name not in overruled:
                found.append(str(parse_requirement(text, f"A requirement in {self.root}")))
        return found

    @property
    def requires_python(self) -> str:
        return str(self._pyproject.get("project", {}).get("requires-python", ""))

    @cached_property
    def locked(self) -> dict[str, Version]:
        """The exact versions. A requirement overrules a lock file, which may be stale."""
        return {
            name: v for versions in reversed(self._exact.values()) for name, v in versions.items()
        }

    def start(self, releases: Sequence[Version]) -> Start | None:
        """Look for an exact pin, then for an installed torch, and then for a bound."""
        for source, versions in self._exact.items():
            if "torch" in versions:
                return Start(versions["torch"], f"the torch of {source}")
        for file in self._files(_OTHER_LISTS):
            if pin := _PIN_OF_TORCH.search(decode_loosely(file.read_bytes())):
                return Start(Version(pin[1]), f"the torch of {file.relative_to(self.root)}")

        stated = _parsed([*self.header, *self._in_pyproject, *self._in_requirements])
        wanted = SpecifierSet(",".join(str(r.specifier) for r in stated if r.name == "torch"))
        found = distributions(path=list(map(str, site_packages(self.root))))
        installed = _unambiguous((own.name, own.version) for own in found if own.name)
        if "torch" in installed and wanted.contains(installed["torch"], prereleases=True):
            return Start(Version(installed["torch"].base_version), "your torch", installed)
        if not wanted or not (allowed := list(wanted.filter(releases))):
            return None
        if allowed[-1] < releases[-1]:
            return Start(allowed[-1], f"the newest that torch{wanted} allows")
        return Start(allowed[0], f"the oldest that torch{wanted} allows")

    def place_of(self, package: str) -> Place | None:
        """Find the line that requires a package."""
        name = package.replace("-", "[-_.]")
        requires = re.compile(rf"""^([^#]*["'])?\s*{name}\s*([\[=<>~!;"'#]|$)""", re.IGNORECASE)
        for file in self._files([*_LISTS, *_OTHER_LISTS]):
            for number, line in enumerate(decode_loosely(file.read_bytes()).splitlines(), 1):
                if requires.search(line):
                    return Place(file.relative_to(self.root).as_posix(), number)
        return None

    @cached_property
    def _exact(self) -> dict[str, dict[str, Version]]:
        """The exact versions by their source, the strongest first."""
        lists = {
            "your requirements": self.header,
            "pyproject.toml": self._in_pyproject,
            "requirements.txt": self._in_requirements,
        }
        found = {source: _unambiguous(_exact_pins(texts)) for source, texts in lists.items()}
        for name in _TOML_LOCKS:
            lock = self._read(name, tomllib.loads)
            packages = lock.get("package") or lock.get("packages") or []
            found[name] = _unambiguous((p.get("name", ""), p.get("version", "")) for p in packages)
        packages = self._read("Pipfile.lock", msgspec.json.decode).get("default", {}).items()
        pins = ((name, about.get("version", "").lstrip("=")) for name, about in packages)
        return found | {"Pipfile.lock": _unambiguous(pins)}

    @cached_property
    def _in_pyproject(self) -> list[str]:
        standard = self._pyproject.get("project", {}).get("dependencies", [])
        poetry = self._pyproject.get("tool", {}).get("poetry", {}).get("dependencies", {})
        return standard or [_from_poetry(*item) for item in poetry.items() if item[0] != "python"]

    @cached_property
    def _in_requirements(self) -> list[str]:
        file = self.root / "requirements.txt"
        return list(read_requirements(file)) if file.is_file() else []

    @cached_property
    def _pyproject(self) -> dict[str, Any]:
        return self._read("pyproject.toml", tomllib.loads)

    def _read(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        file = self.root / name
        try:
            return dict(parse(decode_loosely(file.read_bytes()))) if file.is_file() else {}
        except (ValueError, TypeError, msgspec.DecodeError) as error:
            raise InputError(f"{file} is broken: {error}", "Correct it.") from None

    def _files(self, patterns: Iterable[str]) -> Iterator[Path]:
        return (f for pattern in patterns for f in sorted(self.root.glob(pattern)) if f.is_file())


def _from_poetry(name: str, wanted: object) -> str:
    """Poetry's ranges are left to its lock file."""
    version = wanted.get("version") if isinstance(wanted, dict) else wanted
    is_exact = isinstance(version, str) and re.fullmatch(r"=*\d[\w.+]*", version)
    return f"{name}=={str(version).lstrip('=')}" if is_exact else name


def _parsed(texts: Iterable[str]) -> Iterator[Requirement]:
    """Yield the requirements that apply to this machine, without build suffixes such as +cpu."""
    for text in texts:
        with suppress(InvalidRequirement):
            requirement = Requirement(re.sub(r"(?<=\d)\+[\w.]+", "", text))
            requirement.name = canonicalize_name(requirement.name)
            if not requirement.marker or requirement.marker.evaluate():
                yield requirement


def _exact_pins(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    clauses = ((r.name, clause) for r in _parsed(texts) for clause in r.specifier)
    return ((name, c.version) for name, c in clauses if c.operator in ("==", "==="))


def _unambiguous(pins: Iterable[tuple[str, str]]) -> dict[str, Version]:
    """A lock file may hold a package twice, for different systems. Neither version then counts."""
    found: dict[str, set[Version]] = defaultdict(set)
    for name, text in pins:
        with suppress(InvalidVersion):
            found[canonicalize_name(name)].add(Version(Version(text).public))
    return {name: min(versions) for name, versions in found.items() if len(versions) == 1}
