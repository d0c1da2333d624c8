"""The record's file. It is a zip, so that a question reads only the part that it is about.

A namespace is a module, "torch.nn", or a class, "torch.nn.modules.linear:Linear". For each one, the
file lists the releases in which it changed, with the members that did.
"""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from lzma import LZMAError
from pathlib import Path
from typing import TypeVar

import msgspec
from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.files import write_atomically

T = TypeVar("T")

FILE_NAME = "api.zip"
SCHEMA = 1
ITSELF = ""
"""A namespace describes itself under this name."""


class Member(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a name is bound to. Without any field, it is a value of which no more is known.

    `parameters` holds words: `name`, `=name` if it is only a keyword, `?name` if it may be
    taken, `*` for any number of arguments, and `**` for any keyword.
    """

    refers: str = ""  # it is this namespace
    is_function: bool = False
    is_borrowed: bool = False  # the module imports it for its own use
    is_unknown: bool = False  # it may exist elsewhere; a namespace may have more members
    bases: tuple[str, ...] = ()  # a class finds further members in these, in order
    parameters: str | None = None
    raises: str = ""  # every call raises this, or every import of a module does
    warns: str = ""


Members = dict[str, Member]
Changes = dict[str, dict[str, Member | None]]
"""It gives each release's changed members, oldest first. None marks one that has gone."""


class Survey(msgspec.Struct):
    """One release's API, as inside/api_survey.py writes it."""

    torchvision: str
    namespaces: dict[str, Members]
    sha256: str = ""  # of torch's wheel


class Build(msgspec.Struct):
    torchvision: str
    sha256: str


class _Index(msgspec.Struct):
    schema: int = SCHEMA
    builds: dict[str, Build] = {}  # it has every release of torch, oldest first


class Store:
    """A file that does not exist is an empty record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._parts: dict[str, dict[str, msgspec.Raw]] = {}

    @cached_property
    def builds(self) -> dict[Version, Build]:
        index = self._decode("index.json", _Index) or _Index()
        if index.schema > SCHEMA:
            raise InputError(
                f"{self.path} has schema {index.schema}; this torch-repro reads up to {SCHEMA}.",
                "It was left as it is. Upgrade torch-repro.",
            )
        return {Version(release): build for release, build in index.builds.items()}

    def keys(self) -> Iterator[str]:
        for name in self._archive.namelist():
            yield from self._part(name) if name != "index.json" else ()

    def changes(self, key: str) -> Changes:
        raw = self._part(_part_of(key)).get(key)
        return msgspec.json.decode(raw, type=Changes) if raw else {}

    def add(self, surveys: Mapping[Version, Survey]) -> "Store":
        """Write the file with these releases added or replaced, and return the new record."""
        added = {r: Build(survey.torchvision, survey.sha256) for r, survey in surveys.items()}
        builds = {str(release): build for release, build in sorted((self.builds | added).items())}
        known = list(map(str, self.builds))
        new = {str(release): survey.namespaces for release, survey in surveys.items()}
        parts: dict[str, dict[str, Changes]] = defaultdict(dict)
        for key in sorted({*self.keys(), *(key for found in new.values() for key in found)}):
            states = dict(zip(known, replay(self.changes(key), known), strict=True))
            states |= {release: found.get(key, {}) for release, found in new.items()}
            if changes := _changes((release, states[release]) for release in builds):
                parts[_part_of(key)][key] = changes
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, value in {"index.json": _Index(SCHEMA, builds), **parts}.items():
                entry = zipfile.ZipInfo(name)  # it has no date, so equal records are equal files
                archive.writestr(entry, msgspec.json.encode(value), zipfile.ZIP_LZMA)
        write_atomically(self.path, content.getvalue())
        return Store(self.path)

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        if not self.path.exists():
            return zipfile.ZipFile(io.BytesIO(), "w")
        try:
            return zipfile.ZipFile(io.BytesIO(self.path.read_bytes()))
        except zipfile.BadZipFile:
            raise self._damaged() from None

    def _part(self, name: str) -> dict[str, msgspec.Raw]:
        if name not in self._parts:
            self._parts[name] = self._decode(name, dict[str, msgspec.Raw]) or {}
        return self._parts[name]

    def _decode(self, name: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._archive.read(name), type=kind)
        except KeyError:
            return None
        except (zipfile.BadZipFile, LZMAError, EOFError, msgspec.DecodeError):
            raise self._damaged() from None

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.path} is damaged.",
            "Restore it from version control, or install torch-repro again.",
        )


def replay(changes: Changes, releases: Iterable[str]) -> Iterator[Members]:
    """Yield a namespace's members in each release. There are none where it does not exist."""
    members: Members = {}
    for release in releases:
        if release in changes:
            members = {name: m for name, m in (members | changes[release]).items() if m is not None}
        yield members if ITSELF in members else {}


def _changes(states: Iterable[tuple[str, Members]]) -> Changes:
    """A namespace that goes keeps its members, which saves listing them again."""
    changes: Changes = {}
    before: Members = {}
    for release, members in states:
        members = members or {name: m for name, m in before.items() if name != ITSELF}
        if members != before:
            names = sorted({*before, *members})
            changes[release] = {n: members.get(n) for n in names if members.get(n) != before.get(n)}
        before = members
    return changes


def _part_of(key: str) -> str:
    return ".".join(key.partition(":")[0].split(".")[:2]) + ".json"
