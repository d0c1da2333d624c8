"""Find the commit that a release was built from."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from torch_repro._history.commit import Commit, source_of_nightly
from torch_repro._history.git import HistoryError
from torch_repro._history.repository import Repository

_PLAIN_PREFIXES = ("", "release", "releases", "rel", "version", "ver", "r")
"""Any other word before a tag's number marks something else, such as another package."""


class Release(NamedTuple):
    package: str
    version: Version
    commit: str | None = None  # torch's wheels record it


def commits_of(repository: Repository, releases: Sequence[Release]) -> list[Commit]:
    """Take the commit that a wheel records, or else its tag. Usually one fetch gets them all."""
    names = [release.commit or _require_tag(repository, release) for release in releases]
    commits = []
    for release, commit in zip(releases, repository.find(names), strict=True):
        commit = commit or repository.find([_require_tag(repository, release)])[0]
        if commit and (source := source_of_nightly(commit.title)):
            commit = repository.find([source])[0]
        if not commit:
            raise _lacking(repository, release)
        commits.append(commit)
    return commits


def tag_of(release: Release, tags: Mapping[str, str]) -> str | None:
    """Pick a name such as v1.2.0, 1.2, release/1_2_0 or pkg-v1.2.0. The package's own name wins."""
    prefixes = [re.sub(r"[\W_]", "", release.package), *_PLAIN_PREFIXES]
    ranks = {}
    for tag in tags:
        for start in re.finditer(r"\d+", tag):  # a package's name may hold digits
            words = re.sub(r"[\W_]", "", tag[: start.start()].lower())
            known = [prefixes.index(p) for p in (words, words.removesuffix("v")) if p in prefixes]
            number = re.sub(r"(?<=\d)[-_](?=\d)", ".", tag[start.start() :])
            with suppress(InvalidVersion):
                if known and Version(number) == release.version:
                    ranks[tag] = min(known), number != str(release.version)
    return min(ranks, key=lambda tag: ranks[tag], default=None)


def _require_tag(repository: Repository, release: Release) -> str:
    for tags in repository.tags():
        if tag := tag_of(release, tags):
            return tags[tag]
    raise _lacking(repository, release)


def _lacking(repository: Repository, release: Release) -> HistoryError:
    name = f"{release.package} {release.version}"
    lack = f"commit {release.commit[:10]} or a tag" if release.commit else "a tag"
    if repository.is_shallow:
        return repository.shallow()
    return HistoryError(
        f"{repository.name} does not have {lack} for {name}.",
        "Give --source the project's own repository; in a clone, run `git fetch --tags`.",
    )
