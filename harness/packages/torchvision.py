"""The torchvision that goes with a torch."""

import sys
from collections import defaultdict

from packaging.version import Version

from harness.packages.files import File, release_day
from harness.packages.index import Index


def torchvision_for(index: Index, torch: File, pinned: str | None = None) -> list[File] | None:
    """Its wheels, in torch's variant; None if their metadata cannot be read.

    No formula pairs the two, and some versions accept any later torch. So of those whose
    metadata accepts this torch, the one released nearest to it wins, or else the strictest.
    """
    versions, dated = defaultdict(list), defaultdict(list)
    for file in index.variant_files("torchvision", torch.variant):
        if index.sources.channel or not file.version.is_prerelease:
            versions[Version(file.version.public)].append(file)
    if pinned and Version(pinned) in versions:
        return versions[Version(pinned)]
    for file in index.files("torchvision"):
        dated[file.version].append(file)
    day = release_day(index.releases[torch.release])

    def distance(version: Version) -> tuple[int, bool]:
        own_day = release_day(dated[version])
        yanked = all(file.yanked for file in versions[version])
        return abs((own_day - day).days) if day and own_day else sys.maxsize, yanked

    loose: list[File] = []
    for version in sorted(sorted(versions, reverse=True), key=distance):
        wheel = max(versions[version], key=lambda file: "linux" in file.filename)
        if (required := index.requirements(wheel)) is None:
            return None
        clauses = [clause for r in required if r.name == "torch" for clause in r.specifier]
        if all(clause.contains(torch.version, prereleases=True) for clause in clauses):
            if day or any(clause.operator == "==" for clause in clauses):
                return versions[version]
            loose = loose or versions[version]
    return loose
