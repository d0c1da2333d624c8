"""Read what a project requires and locks. Nothing is built or fetched for this."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torch_repro._common.errors import InputError
from torch_repro._common.text import decode_loosely
from torch_repro._install.project import read_requirements
from torch_repro._runner.places import Place
from torch_repro._script.header import parse_requirement

_T = TypeVar("_T")

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock")
_LISTS = (
    "requirements.txt",
    "pyproject.toml",
    "requirements?*.txt",
    "requirements/*.txt",
    "setup.py",
    "setup.cfg",
    "environment.y*ml",
)
"""The first two are parsed. All are searched for a package's line."""
_CLAUSE = r"[=<>~!]=? *\d+(?:\.\d+)*(?:\.\*)?"
_MENTION_OF_TORCH = re.compile(
    r"^[^#\n]*?(?<![\w.-])(?:py)?torch"
    rf"(?: *(?P<clauses>{_CLAUSE}(?: *, *{_CLAUSE})*)|-(?P<wheel>\d+\.\d+\.\d+)\S*\.whl)",
    re.MULTILINE,
)


class _Locked(Struct):
    name: str = ""
    version: str = ""


class _Lock(Struct):
    package: list[_Locked] = []
    packages: list[_Locked] = []  # of pylock.toml
    default: dict[str, _Locked] = {}  # of Pipfile.lock


class _Project(Struct, rename="kebab"):
    dependencies: list[str] = []
    requires_python: str = ""


class _Poetry(Struct):
    dependencies: dict[str, object] = {}


class _Tools(Struct):
    poetry: _Poetry = msgspec.field(default_factory=_Poetry)


class _Pyproject(Struct):
    project: _Project = msgspec.field(default_factory=_Project)
    tool: _Tools = msgspec.field(default_factory=_Tools)


@dataclass(frozen=True)
class Pins:
    root: Path
    header: Sequence[str] = ()  # a script's own dependencies, or those of a project once built
    notes: list[str] = field(default_factory=list, init=False)  # on what was left out so far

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
                try:
                    found.append(str(parse_requirement(text, "A requirement")))
                except InputError as error:
                    self.notes.append(f"{error} It was left out.")
        return found

    @property
    def requires_python(self) -> str:
        return self._pyproject.project.requires_python

    @cached_property
    def exact(self) -> dict[str, dict[str, Version]]:
        """The exact versions by their source. A lock file may be stale, so those come last."""
        lists = {
            "your requirements": self.header,
            "pyproject.toml": self._in_pyproject,
            "requirements.txt": self._in_requirements,
        }
        found = {source: unambiguous(_exact_pins(texts)) for source, texts in lists.items()}
        for name in _LOCKS:
            lock = self._read(name, partial(_decode, kind=_Lock)) or _Lock()
            pins = [(own.name, own.version) for own in lock.package or lock.packages]
            pins += [(package, own.version.lstrip("=")) for package, own in lock.default.items()]
            found[name] = unambiguous(pins)
        return found

    @cached_property
    def locked(self) -> dict[str, Version]:
        weakest_first = reversed(self.exact.values())
        return {name: version for pins in weakest_first for name, version in pins.items()}

    @property
    def required_torch(self) -> SpecifierSet:
        stated = _parsed([*self.header, *self._in_pyproject, *self._in_requirements])
        return SpecifierSet(",".join(str(r.specifier) for r in stated if r.name == "torch"))

    def mentions_of_torch(self) -> Iterator[tuple[str, SpecifierSet]]:
        """Yield each file's limit on torch, as in an extra, setup.py or the name of a wheel."""
        for name, text in self._lists():
            if found := _MENTION_OF_TORCH.search(text):
                clauses = found["clauses"] or f"=={found['wheel']}"
                clauses = re.sub(r"^= *(\d+\.\d+)$", r"==\1.*", clauses)  # as conda reads it
                with suppress(InvalidSpecifier):
                    yield name, SpecifierSet(re.sub("^=+", "==", clauses))

    def place_of(self, package: str) -> Place | None:
        """Find the line that requires a package."""
        name = package.replace("-", "[-_.]")
        requires = re.compile(rf"""^([^#]*["'])?\s*{name}\s*([\[=<>~!;"'#@]|$)""", re.IGNORECASE)
        for file, text in self._lists():
            for number, line in enumerate(text.splitlines(), 1):
                if requires.search(line):
                    return Place(file, number)
        return None

    @cached_property
    def _in_pyproject(self) -> list[str]:
        poetry = self._pyproject.tool.poetry.dependencies.items()
        in_poetry = [name + _from_poetry(wanted) for name, wanted in poetry if name != "python"]
        return self._pyproject.project.dependencies or in_poetry

    @cached_property
    def _in_requirements(self) -> list[str]:
        return self._read("requirements.txt", lambda file: list(read_requirements(file))) or []

    @cached_property
    def _pyproject(self) -> _Pyproject:
        return self._read("pyproject.toml", partial(_decode, kind=_Pyproject)) or _Pyproject()

    def _read(self, name: str, parse: Callable[[Path], _T]) -> _T | None:
        """The code can still be checked if a file of pins is broken, so that only gives a note."""
        try:
            return parse(self.root / name) if (self.root / name).is_file() else None
        except (msgspec.DecodeError, InputError) as error:
            self.notes.append(f"The pins in {name} could not be read: {str(error).rstrip('.')}.")
            return None

    def _lists(self) -> Iterator[tuple[str, str]]:
        files = (file for pattern in _LISTS for file in sorted(self.root.glob(pattern)))
        for file in filter(Path.is_file, files):
            yield file.relative_to(self.root).as_posix(), decode_loosely(file.read_bytes())


def unambiguous(pins: Iterable[tuple[str, str]]) -> dict[str, Version]:
    """A lock file may hold a package twice, for different systems. Neither version then counts."""
    found: dict[str, set[Version]] = defaultdict(set)
    for name, text in pins:
        with suppress(InvalidVersion):
            found[canonicalize_name(name)].add(Version(Version(text).public))
    return {name: min(versions) for name, versions in found.items() if len(versions) == 1}


def _decode(file: Path, kind: type[_T]) -> _T:
    text = decode_loosely(file.read_bytes())
    is_json = file.name == "Pipfile.lock"
    return msgspec.json.decode(text, type=kind) if is_json else msgspec.toml.decode(text, type=kind)


def _from_poetry(wanted: object) -> str:
    """Write Poetry's constraint as pip's. It is empty if pip has no such form."""
    text = str(wanted.get("version") if isinstance(wanted, dict) else wanted)
    if bound := re.fullmatch(r"([\^~])(\d+(\.\d+)*)", text):
        parts = bound[2].split(".")
        fixed = parts[: 1 if bound[1] == "^" and parts[0] != "0" else 2]
        return f">={bound[2]},=={'.'.join(fixed)}.*"
    with suppress(InvalidSpecifier):
        return str(SpecifierSet(re.sub(r"^=?(?=\d)", "==", text)))
    return ""


def _parsed(texts: Iterable[str]) -> Iterator[Requirement]:
    """Yield the requirements that apply to this machine, without build suffixes such as +cpu."""
    for text in texts:
        with suppress(ValueError):  # in the requirement, or in its marker
            requirement = Requirement(re.sub(r"(?<=\d)\+[\w.]+", "", text))
            requirement.name = canonicalize_name(requirement.name)
            if not requirement.marker or requirement.marker.evaluate():
                yield requirement


def _exact_pins(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    clauses = ((r.name, clause) for r in _parsed(texts) for clause in r.specifier)
    return ((name, c.version) for name, c in clauses if c.operator in ("==", "==="))
