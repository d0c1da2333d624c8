"""Read a git repository. Each question takes one call of git, however many commits it is about."""

import io
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torch_repro._history.commit import Commit
from torch_repro._history.git import GitError, HistoryError, run_git

_NO_NETWORK = {"GIT_ALLOW_PROTOCOL": ""}


class Change(NamedTuple):
    """What a commit did to a file. A blob is None where the file does not exist."""

    path: str
    before: str | None
    after: str | None


class Repository:
    """It writes nothing. Only plumbing is called, whose output no setting of the user's changes."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name  # for messages; it holds no login

    def tags(self) -> Iterator[dict[str, str]]:
        """Yield the tags' objects by name: those at hand, and then any that take a request."""
        yield parse_tags(
            self._text("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        )

    def find(self, names: Sequence[str]) -> list[Commit | None]:
        """Look up some hashes of commits or tags, each with its whole history."""
        return [self.commit_at_hand(name) for name in names]

    def commit_at_hand(self, name: str) -> Commit | None:
        found = self._text("cat-file", "--batch-check", lines=[f"{name}^{{commit}}"]).split()
        return self.commits(found[:1])[0] if found[1] == "commit" else None

    def commits(self, hashes: Sequence[str]) -> list[Commit]:
        if not hashes:
            return []
        options = "--no-walk=unsorted", "--encoding=UTF-8", "--format=%x00%H %P%x00%B%x00"
        fields = self._git("rev-list", *options, "--stdin", lines=hashes).split(b"\0")
        return [
            Commit(own, tuple(parents), message.decode(errors="replace"))
            for ids, message in zip(fields[1::3], fields[2::3], strict=True)
            for own, *parents in [ids.decode().split()]
        ]

    @property
    def is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository").strip() == "true"

    def require_connected(self, first: str, second: str) -> None:
        """Raise HistoryError unless all is here that lies between two commits and their base."""
        if self.is_shallow:
            if self._text("rev-list", "--max-parents=0", f"{first}...{second}"):
                raise self.shallow()
            return
        with suppress(GitError):
            self._git("merge-base", first, second)
            return
        raise HistoryError(f"the two releases share no history in {self.name}.")

    def shallow(self) -> HistoryError:
        cause = f"{self.name} is shallow, and lacks commits between the two releases."
        return HistoryError(cause, "Run `git fetch --unshallow --tags` there.")

    def line(self, tip: str, other: str) -> dict[str, str]:
        """Walk from `tip` back to its merge base with `other`. Give each commit's parent that way.

        It is the first parent, unless only another one leads there, as when main was merged into a
        topic branch that then became main.
        """
        rows = self._text("rev-list", "--parents", "--topo-order", "--reverse", tip, f"^{other}")
        leading = set()  # the base, and what descends from it
        with suppress(GitError):  # a merge may bring in an unrelated history
            leading.add(self._text("merge-base", tip, other).strip())
        parent_of = {}
        for own, *parents in map(str.split, rows.splitlines()):
            if onward := [parent for parent in parents if parent in leading]:
                leading.add(own)
            if parents:
                parent_of[own] = (onward or parents)[0]
        found = {}
        while tip in parent_of:
            found[tip] = parent_of[tip]
            tip = found[tip]
        return found

    def files(self, commit: str, paths: Collection[str] = ()) -> dict[str, str]:
        """Return the blob of each of these files that a commit has, or else of all its files."""
        listing = self._text("ls-tree", "-r", "-z", "--full-tree", commit, "--", *paths)
        rows = (row.split(None, 3) for row in listing.split("\0")[:-1])
        return {path: blob for _, kind, blob, path in rows if kind == "blob"}

    def changes(
        self, parents: Mapping[str, str], paths: Collection[str] = ()
    ) -> dict[str, list[Change]]:
        """Compare each commit with the parent given. Finding renames would need the blobs."""
        pairs = [f"{own} {parent}" for own, parent in parents.items()]
        options = "-r", "-z", "--raw", "--no-renames", "--no-abbrev", "--ignore-submodules"
        listing = self._text("diff-tree", *options, "--stdin", "--", *paths, lines=pairs)
        found: dict[str, list[Change]] = {own: [] for own in parents}
        fields, current = iter(listing.split("\0")[:-1]), ""
        for field in fields:
            if not field.startswith(":"):
                current = field
                continue
            before, after = (blob if blob.strip("0") else None for blob in field.split()[2:4])
            found[current].append(Change(next(fields), before, after))
        return found

    def blobs(self, wanted: Collection[str]) -> dict[str, bytes]:
        found = self._blobs_at_hand(wanted)
        if missing := sorted(set(wanted) - found.keys()):
            found |= self._fetch_blobs(missing)
        if set(wanted) - found.keys():
            raise HistoryError(f"{self.name} lacks the contents of some files.", "Clone it again.")
        return found

    def _fetch_blobs(self, missing: Sequence[str]) -> dict[str, bytes]:
        return {}

    def _blobs_at_hand(self, wanted: Collection[str]) -> dict[str, bytes]:
        stream = io.BytesIO(self._git("cat-file", "--batch", lines=sorted(wanted)))
        found = {}
        while header := stream.readline().split():
            if header[1] == b"blob":
                found[header[0].decode()] = stream.read(int(header[2]) + 1)[:-1]
        return found

    def _text(self, *arguments: str, lines: Sequence[str] = ()) -> str:
        return os.fsdecode(self._git(*arguments, lines=lines))

    def _git(self, *arguments: str, lines: Sequence[str] = ()) -> bytes:
        try:
            return run_git(self.folder, ["--git-dir=.", *arguments], lines, _NO_NETWORK).stdout
        except GitError as error:
            raise GitError(f"git could not read {self.name}: {error}") from None


def parse_tags(listing: str) -> dict[str, str]:
    rows = (line.split() for line in listing.splitlines())
    return {ref.removeprefix("refs/tags/"): target for target, ref in rows}
