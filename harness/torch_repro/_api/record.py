"""Look up a name in the record, as Python would find it in each release."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from torch_repro._api.lifetime import UNKNOWN, Found, Kind, Lifetime, Status
from torch_repro._api.store import FILE_NAME, ITSELF, Member, Members, Store, replay
from torch_repro._common.files import shipped

PACKAGES = ("torch", "torchvision", "functorch")


class _Absent(NamedTuple):
    parts_left: int  # this many parts of the name follow the one that is absent
    advice: str = ""


_Reading = Member | _Absent | None
"""None stands for what the record cannot tell."""


class Record:
    def __init__(self, path: Path) -> None:
        self._store = Store(path)
        self._states: dict[str, list[Members]] = {}
        self._lifetimes: dict[tuple[str, str, int, bool], Lifetime] = {}

    @cached_property
    def releases(self) -> tuple[Version, ...]:
        return tuple(self._store.torchvision)

    def torchvision(self, release: Version) -> str:
        return self._store.torchvision.get(release, "")

    def nearest(self, version: Version) -> Version | None:
        """Give the newest recorded release that is no newer than this one."""
        return max((release for release in self.releases if release <= version), default=None)

    def lifetime(
        self, name: str, keyword: str = "", positional: int = 0, as_module: bool = False
    ) -> Lifetime:
        """Follow a dotted name, or a call of it, or with `as_module` an import of it.

        `positional` counts `self` for a method, but not for a class or its __init__.
        """
        question = name, keyword, positional, as_module
        if question not in self._lifetimes:
            found = {r: self._find(*question, at) for at, r in enumerate(self.releases)}
            self._lifetimes[question] = Lifetime(f"{name}({keyword})" if keyword else name, found)
        return self._lifetimes[question]

    def states(self, key: str) -> list[Members]:
        """Give a namespace's own members in each release."""
        if key not in self._states:
            self._states[key] = list(replay(self._store.changes(key), self._release_names))
        return self._states[key]

    def members(self, name: str) -> dict[str, Member]:
        """Give all that a module or a class has had, inherited or not, as it was last seen."""
        found: dict[str, Member] = {}
        last: list[Members] = []
        for at in range(len(self.releases)):
            owner = self._read(name.split("."), False, at)
            if isinstance(owner, Member) and owner.refers:
                searched = list(self._search_order(owner.refers, at))
                for members in reversed(searched if searched != last else []):
                    found |= {n: member for n, member in members.items() if not member.is_unknown}
                last = searched
        found.pop(ITSELF, None)
        return found

    @cached_property
    def _release_names(self) -> list[str]:
        return list(map(str, self.releases))

    def _find(self, name: str, keyword: str, positional: int, as_module: bool, at: int) -> Found:
        parts = name.removesuffix(".__init__").split(".")
        member = self._read(parts, as_module, at)
        if member is None:
            return UNKNOWN
        if isinstance(member, _Absent):
            missing = ".".join(parts[: len(parts) - member.parts_left])
            return Found(Status.ABSENT, advice=member.advice, missing=missing)
        kind = kind_of(member)
        own = self.states(member.refers)[at][ITSELF] if kind == "class" else member
        words = None if own.parameters is None else own.parameters.split()
        names = words and [word.lstrip("=") for word in words if word[0] not in "*?"]
        status = Status.RAISES if own.raises else _accepts(words, keyword, positional)
        argument = keyword or f"{positional} positional"
        return Found(
            status,
            kind,
            advice=own.raises or ("" if keyword or positional else member.warns or own.warns),
            missing=f"{name}({argument})" if status is Status.ABSENT else "",
            parameters=None if names is None else tuple(names),
        )

    def _read(self, parts: Sequence[str], as_module: bool, at: int) -> _Reading:
        if parts[0] not in PACKAGES or not self.states(parts[0])[at]:
            return None  # the package was not installed with this release
        return self._within(Member(refers=parts[0]), parts[1:], as_module, at)

    def _within(self, owner: Member, parts: Sequence[str], as_module: bool, at: int) -> _Reading:
        key = owner.refers
        if kind_of(owner) == "module" and (refusal := self.states(key)[at][ITSELF].raises):
            return _Absent(len(parts), refusal)
        if not parts:
            return owner
        if not key:
            return None
        first, *rest = parts
        searched = list(self._search_order(key, at))
        attribute = next((members[first] for members in searched if first in members), None)
        submodule = self._submodule(key, first, at)
        candidates = [submodule] if submodule else []
        # In `from torch.nn.parallel.scatter_gather import x`, a function may hide the module.
        is_hiding = submodule and rest and attribute and attribute.is_function
        if attribute and not (attribute.is_unknown or as_module or is_hiding):
            candidates = list(dict.fromkeys([attribute, *candidates]))
        if candidates:
            return min((self._within(c, rest, as_module, at) for c in candidates), key=_rank)
        is_open = any(members[ITSELF].is_unknown for members in searched)
        is_pythons = first.startswith("__") and first.endswith("__")
        return (
            None
            if is_open or is_pythons or (attribute and attribute.is_unknown)
            else _Absent(len(rest))
        )

    def _search_order(self, key: str, at: int) -> Iterator[Members]:
        members = self.states(key)[at]
        if other := members[ITSELF].refers:
            members = self.states(other)[at]
        yield members
        yield from (self.states(base)[at] for base in members[ITSELF].bases)

    def _submodule(self, key: str, name: str, at: int) -> Member | None:
        """A module that stands for another has that one's submodules too."""
        parents = [] if ":" in key else filter(None, [key, self.states(key)[at][ITSELF].refers])
        keys = (f"{parent}.{name}" for parent in parents)
        return next((Member(refers=child) for child in keys if self.states(child)[at]), None)


@cache
def shipped_record() -> Record:
    """The published record: a checkout's own, or the copy in the wheel."""
    return Record(shipped("results/releases.txt").with_name(FILE_NAME))


def kind_of(member: Member) -> Kind:
    if member.refers:
        return "class" if member.refers.partition(":")[2].strip("'") else "module"
    return "function" if member.is_function else "value"


def _rank(reading: _Reading) -> int:
    """A name is absent only if every way to read it finds nothing."""
    return 0 if isinstance(reading, Member) else 1 if reading is None else 2


def _accepts(words: list[str] | None, keyword: str, positional: int) -> Status:
    if not keyword and not positional:
        return Status.PRESENT
    if words is None:
        return Status.UNKNOWN
    if keyword and keyword not in words and f"={keyword}" not in words:
        return Status.UNKNOWN if "**" in words or f"?{keyword}" in words else Status.ABSENT
    if positional > sum(word[0] not in "*?=" for word in words):
        return Status.UNKNOWN if "*" in words else Status.ABSENT
    return Status.PRESENT
