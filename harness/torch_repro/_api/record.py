"""Look up a name in the record, as Python would find it in each release."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from torch_repro._api.lifetime import UNKNOWN, Found, Kind, Lifetime, Status
from torch_repro._api.store import FILE_NAME, ITSELF, Member, Members, Store, replay
from torch_repro._common.files import shipped

PACKAGES = ("torch", "torchvision", "functorch")


class _Absent(NamedTuple):
    name: str
    advice: str = ""


_Reading = Member | _Absent | None
"""This is what a name stands for in one release. It is None if the record cannot tell."""
_Readings = list[tuple[_Reading, ...]]
"""Each release has one reading, or two if an attribute and a submodule share the name."""


class Record:
    def __init__(self, path: Path) -> None:
        self.store = Store(path)
        self._states = cache(self._replay)
        self._readings = lru_cache(10_000)(self._read)
        self.lifetime = lru_cache(10_000)(self._lifetime)

    @cached_property
    def releases(self) -> tuple[Version, ...]:
        return tuple(self.store.builds)

    def torchvision(self, release: Version) -> str:
        return self.store.builds[release].torchvision if release in self.releases else ""

    def nearest(self, version: Version) -> Version | None:
        """Give the newest recorded release that is no newer than this one."""
        return max((release for release in self.releases if release <= version), default=None)

    def members(self, name: str, inherits: Callable[[str], bool] = lambda _: True) -> Members:
        """Give all that a module or a class has ever had, each as it was last seen.

        A class's bases count up to the first whose key `inherits` refuses.
        """
        found: Members = {}
        seen = set()
        for at, (owner, *_) in enumerate(self._readings(name, False)):
            if isinstance(owner, Member) and owner.refers:
                own, *bases = self._search_order(owner.refers, at)
                for key in reversed([own, *takewhile(inherits, bases)]):
                    if id(members := self._states(key)[at]) not in seen:
                        seen.add(id(members))
                        found |= {n: m for n, m in members.items() if n and not m.is_unknown}
        return found

    def _lifetime(
        self, name: str, keyword: str = "", positional: int = 0, as_module: bool = False
    ) -> Lifetime:
        """Follow a dotted name, or a call of it, or with `as_module` an import of it.

        `positional` counts `self` for a method, but not for a class or its __init__.
        """
        found = {}
        described: dict[tuple[Member, Member], Found] = {}
        for at, readings in enumerate(self._readings(name.removesuffix(".__init__"), as_module)):
            reading = min(readings, key=_rank) if readings[1:] else readings[0]
            if isinstance(reading, Member):
                is_class = kind_of(reading) == "class"
                pair = reading, self._states(reading.refers)[at][ITSELF] if is_class else reading
                if pair not in described:
                    described[pair] = _describe(*pair, name, keyword, positional)
                found[self.releases[at]] = described[pair]
            elif reading:
                found[self.releases[at]] = Found(Status.ABSENT, "", reading.advice, reading.name)
            else:
                found[self.releases[at]] = UNKNOWN
        return Lifetime(f"{name}({keyword})" if keyword else name, found)

    def _replay(self, key: str) -> list[Members]:
        """Give a namespace's own members in each release."""
        return list(replay(self.store.changes(key), self._release_names))

    @cached_property
    def _release_names(self) -> list[str]:
        return list(map(str, self.releases))

    def _read(self, name: str, as_module: bool) -> _Readings:
        parent, _, last = name.rpartition(".")
        if not parent:  # a package that was not installed with a release is unknown there
            states = self._states(name if name in PACKAGES else "")
            return [(Member(refers=name) if members else None,) for members in states]
        readings = []
        for at, owners in enumerate(self._readings(parent, as_module)):
            if owners[1:] and isinstance(owners[0], Member) and owners[0].is_function:
                owners = owners[1:]  # as in `from torch.nn.parallel.data_parallel import x`
            found: tuple[_Reading, ...] = ()
            for owner in owners:
                if isinstance(owner, Member) and owner.refers:
                    found += self._within(owner.refers, name, last, as_module, at)
                else:
                    found += (owner if isinstance(owner, _Absent) else None,)
            readings.append(found)
        return readings

    def _within(
        self, key: str, name: str, last: str, as_module: bool, at: int
    ) -> tuple[_Reading, ...]:
        searched = [self._states(other)[at] for other in self._search_order(key, at)]
        attribute = next((members[last] for members in searched if last in members), None)
        found: list[_Reading] = []
        if attribute and not attribute.is_unknown and not as_module:
            found.append(attribute)
        for child in self._submodules(key, last, at):
            refusal = self._states(child)[at][ITSELF].raises
            found.append(_Absent(name, refusal) if refusal else Member(refers=child))
        if found:
            return tuple(dict.fromkeys(found))
        is_pythons = last.startswith("__") and last.endswith("__")
        is_open = is_pythons or any(members[ITSELF].is_unknown for members in searched)
        return (None if is_open or (attribute and attribute.is_unknown) else _Absent(name),)

    def _search_order(self, key: str, at: int) -> tuple[str, ...]:
        itself = self._states(key)[at][ITSELF]
        return itself.refers or key, *itself.bases

    def _submodules(self, key: str, name: str, at: int) -> Iterator[str]:
        """A module that stands for another has that one's submodules too."""
        for parent in () if ":" in key else (key, self._states(key)[at][ITSELF].refers):
            if parent and self._states(f"{parent}.{name}")[at]:
                yield f"{parent}.{name}"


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


def _describe(member: Member, called: Member, name: str, keyword: str, positional: int) -> Found:
    """`called` is a class's constructor, or else the member itself."""
    words = None if called.parameters is None else called.parameters.split()
    status = Status.RAISES if called.raises else _accepts(words, keyword, positional)
    warning = "" if keyword or positional else member.warns or called.warns
    argument = keyword or f"{positional} positional"
    names = (word.lstrip("=") for word in words or () if word[0] not in "*?")
    return Found(
        status,
        kind_of(member),
        advice=called.raises or warning,
        missing=f"{name}({argument})" if status is Status.ABSENT else "",
        parameters=None if words is None else tuple(names),
    )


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
