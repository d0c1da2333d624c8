"""What each release has of one name, and when that came and went."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from packaging.version import Version

Kind = Literal["module", "class", "function", "value", ""]


class Status(StrEnum):
    PRESENT = "present"
    RAISES = "raises"  # the name is there, but every call raises
    ABSENT = "absent"
    UNKNOWN = "unknown"  # the survey could not tell, or another machine may differ


class Found(NamedTuple):
    status: Status
    kind: Kind = ""
    advice: str = ""  # torch's own message, of the error or of a deprecation
    missing: str = ""  # the shortest start of the name that is absent
    parameters: tuple[str, ...] | None = None


UNKNOWN = Found(Status.UNKNOWN)


@dataclass(frozen=True)
class Removal:
    release: Version  # from this release on, it is lost
    last_present: Version
    status: Status
    missing: str
    advice: str
    returns_in: Version | None


@dataclass(frozen=True)
class Lifetime:
    name: str
    found: Mapping[Version, Found]  # it has every recorded release, oldest first

    def at(self, release: Version) -> Found:
        return self.found.get(release, UNKNOWN)

    def having(self, *wanted: Status) -> list[Version]:
        return [release for release, found in self.found.items() if found.status in wanted]

    @property
    def is_known(self) -> bool:
        return bool(self.having(Status.PRESENT))

    @property
    def added_in(self) -> Version | None:
        """The first release that has it, or None if that is the oldest."""
        first = next(iter(self.having(Status.PRESENT)), None)
        return None if first == next(iter(self.found), None) else first

    @property
    def removed_in(self) -> Version | None:
        """The release since which it is lost, or None if the newest may have it."""
        removal = self.removal(max(self.found)) if self.found else None
        return removal.release if removal else None

    def lacking(self, is_called: bool = True) -> list[Version]:
        """List the releases on which a use is certain to fail."""
        return self.having(Status.ABSENT, *[Status.RAISES] * is_called)

    def removal(self, target: Version, is_called: bool = True) -> Removal | None:
        """Describe the loss, if `target` is known to lack it and an older release had it."""
        now = self.at(target)
        if now.status is not Status.ABSENT and not (is_called and now.status is Status.RAISES):
            return None
        usable = self.having(Status.PRESENT, *[Status.RAISES] * (not is_called))
        last = max((release for release in usable if release < target), default=None)
        if last is None:
            return None
        lost = [release for release in self.lacking(is_called) if last < release <= target]
        advice = (self.found[release].advice for release in reversed([last, *lost]))
        return Removal(
            release=lost[0],
            last_present=last,
            status=now.status,
            missing=now.missing or self.name,
            advice=next(filter(None, advice), ""),
            returns_in=next((release for release in usable if release > target), None),
        )
