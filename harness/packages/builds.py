"""Which wheel of a release to run, on which Python, and with which torchvision."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.version import Version

from harness.core.errors import UnavailableError
from harness.core.repro import OLDEST_PYTHON, Needs
from harness.packages.files import File, Target, allows
from harness.packages.index import Index

_NEWEST_PYTHON = 40


@dataclass(frozen=True)
class Build:
    torch: File
    python: int
    torchvision: File | None = None
    """None if it is not needed, or if its wheels cannot be read and the resolver must pair it."""


def release_day(files: Sequence[File]) -> date | None:
    return min((file.uploaded for file in files if file.uploaded), default=None)


def builds_of(
    index: Index, target: Target, release: Version, variant: str, needs: Needs
) -> Iterator[Build]:
    """The ways to install one variant of a release, best first."""
    wheels = [file for file in index.variant_files("torch", variant) if file.release == release]
    for python in _pythons(release, wheels):
        if allows(needs.requires_python, python) and (torch := target.best(wheels, python)):
            if not needs.torchvision or (partners := _torchvision_for(index, torch)) is None:
                yield Build(torch, python)
            elif torchvision := target.best(partners, python):
                yield Build(torch, python, torchvision)


def no_build(target: Target, release: Version, needs: Needs) -> UnavailableError:
    python = f" and Python {needs.requires_python}" if needs.requires_python else ""
    what = f"torch {release}" + (" with its torchvision" if needs.torchvision else "")
    return UnavailableError(f"There is no wheel of {what} for {target.name}{python}.")


def _pythons(release: Version, wheels: Sequence[File]) -> list[int]:
    """Three Pythons serve every release, so few are fetched and few boundaries change Python."""
    if any(wheel.suits_any_python for wheel in wheels):
        preferred = sys.version_info.minor
    else:
        preferred = 7 if release < Version("1.4") else 8 if release < Version("2.1") else 11
    return [*range(preferred, _NEWEST_PYTHON), *range(preferred - 1, OLDEST_PYTHON - 1, -1)]


def _torchvision_for(index: Index, torch: File) -> list[File] | None:
    """The wheels of the torchvision that goes with a torch; None if that cannot be read.

    No formula pairs the two, and some versions accept any later torch. So of those whose
    metadata accepts this torch, the one released nearest to it wins, or else the strictest.
    """
    versions: dict[Version, list[File]] = {}
    for file in index.variant_files("torchvision", torch.variant):
        if not file.version.is_prerelease:
            versions.setdefault(file.release, []).append(file)
    day, dated = release_day(index.releases[torch.release]), index.files("torchvision")

    def distance(version: Version) -> tuple[int, bool]:
        own_day = release_day([file for file in dated if file.release == version])
        yanked = all(file.yanked for file in versions[version])
        return abs((own_day - day).days) if day and own_day else sys.maxsize, yanked

    loose: list[File] = []
    for version in sorted(sorted(versions, reverse=True), key=distance):
        wheel = max(versions[version], key=lambda file: "linux" in file.filename)
        if (metadata := index.read_member(wheel, "*.dist-info/METADATA")) is None:
            return None
        requirements = map(
            Requirement, HeaderParser().parsestr(metadata).get_all("Requires-Dist", [])
        )
        clauses = [clause for r in requirements if r.name == "torch" for clause in r.specifier]
        if all(clause.contains(torch.version) for clause in clauses):
            if day or any(clause.operator == "==" for clause in clauses):
                return versions[version]
            loose = loose or versions[version]
    return loose
