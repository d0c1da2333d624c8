"""The versions that some files had between two releases.

A release branch is cut from main, so neither release need descend from the other. There are two
sides, each of which leads from a commit that both have to one release.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath

from torch_repro._history.commit import Commit
from torch_repro._history.repository import Change, Repository

Texts = Mapping[str, bytes]
"""These are the contents of some files at one commit, by their paths in the repository."""

_MOST_MOVES = 5
_MOST_FILES_SEARCHED = 50


@dataclass(frozen=True)
class Step:
    """A commit, with the files as its parent had them and as it left them."""

    commit: Commit
    parent: str  # a merge has others too
    before: Texts
    after: Texts


class Between:
    def __init__(self, repository: Repository, older: str, newer: str) -> None:
        repository.require_connected(older, newer)
        self.repository, self.older, self.newer = repository, older, newer
        self._paths = {*repository.files(older), *repository.files(newer)}
        self._line = cache(repository.line)
        self._steps: dict[tuple[str, ...], list[Step]] = {}

    def paths_ending_in(self, file: str) -> list[str]:
        """Find an installed file in either release's commit, where it may lie under src/."""
        return sorted((p for p in self._paths if f"/{p}".endswith(f"/{file}")), key=_by_length)

    def follow(self, paths: Sequence[str], name: str, holds: Callable[[bytes], bool]) -> list[str]:
        """Add the files that a function was moved to or from.

        `holds` tells if a file has it. That may be slow, so it is asked only where a commit
        changed a line that has the `name`.
        """
        found = list(paths)
        for _ in range(_MOST_MOVES):
            sides = (
                self.steps(self.newer, self.older, found),
                self.steps(self.older, self.newer, found),
            )
            steps = (step for side in sides for step in side if _changes_a_mention(step, name))
            more = {path for step in steps for path in self._moves(step, holds)}
            if not more - set(found):
                break
            found += sorted(more - set(found))
        return found

    def steps(self, tip: str, other: str, paths: Sequence[str]) -> list[Step]:
        """List the changes to `paths` that `tip` has and `other` lacks, the oldest first.

        A merged branch counts as one step. All of the blobs take a single fetch.
        """
        key = (tip, other, *sorted(paths))
        if key not in self._steps:
            self._steps[key] = self._read_steps(tip, other, paths) if paths else []
        return self._steps[key]

    def _read_steps(self, tip: str, other: str, paths: Sequence[str]) -> list[Step]:
        repository = self.repository
        line = self._line(tip, other)
        changes = repository.changes(line, paths)
        if not (commits := repository.commits([own for own in line if changes[own]])):
            return []
        states: list[dict[str, str | None]] = [{**repository.files(tip, paths)}]
        for commit in commits:
            states.append(states[-1] | {each.path: each.before for each in changes[commit.hash]})
        blobs = repository.blobs({blob for state in states for blob in state.values() if blob})
        texts = [{path: blobs[blob] for path, blob in state.items() if blob} for state in states]
        parents = [line[commit.hash] for commit in commits]
        return list(map(Step, commits, parents, texts[1:], texts))[::-1]

    def _moves(self, step: Step, holds: Callable[[bytes], bool]) -> Iterator[str]:
        """If the function came or went in a commit, yield the files where it did the opposite."""
        had, has = ([p for p in texts if holds(texts[p])] for texts in (step.before, step.after))
        if bool(had) == bool(has):
            return
        own = PurePosixPath((had or has)[0])

        def unlikeness(change: Change) -> tuple[bool, bool]:
            return PurePosixPath(change.path).name != own.name, bool(change.before and change.after)

        changed = self.repository.changes({step.commit.hash: step.parent})[step.commit.hash]
        alike = [change for change in changed if change.path.endswith(own.suffix)]
        alike = sorted(alike, key=unlikeness)[:_MOST_FILES_SEARCHED]
        blobs = self.repository.blobs({blob for _, *pair in alike for blob in pair if blob})
        for path, before, after in alike:
            present, absent = (after, before) if had else (before, after)
            if present and holds(blobs[present]) and not (absent and holds(blobs[absent])):
                yield path


def _changes_a_mention(step: Step, name: str) -> bool:
    def mentions(texts: Texts) -> list[bytes]:
        return [line for text in texts.values() for line in text.split(b"\n") if word in line]

    word = name.encode()
    return mentions(step.before) != mentions(step.after)


def _by_length(path: str) -> tuple[int, str]:
    return len(path), path
