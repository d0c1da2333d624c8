"""A package's Python files at any commit, by the names that they have when installed."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import PurePosixPath

from torch_repro._history.between import Between

_WORD = re.compile(r"\w+")


class CommitFiles:
    def __init__(self, between: Between, host_commit: str, installed: Collection[str]) -> None:
        """The host is the release that is to run them. Its `installed` files show the layout."""
        self._between, self._host_commit = between, host_commit
        folders = self._folders(installed, exact=True) or self._folders(installed, exact=False)
        self._homes = sorted(folders, key=lambda pair: (len(pair[0]), pair), reverse=True)
        self._blobs = cache(self._list)
        self._texts: dict[str, str] = {}

    def is_generated(self, file: str) -> bool:
        return file not in self._blobs(self._host_commit)

    def texts(self, commit: str, files: Collection[str]) -> dict[str, str]:
        """Return those of the files that the commit has."""
        every = self._blobs(commit)
        blobs = {file: every[file] for file in sorted(files) if file in every}
        if unread := set(blobs.values()) - self._texts.keys():
            read = self._between.repository.blobs(unread)
            self._texts |= {blob: text.decode(errors="replace") for blob, text in read.items()}
        return {file: self._texts[blob] for file, blob in blobs.items()}

    def new_modules(self, commit: str, code: str, needed: Collection[str]) -> dict[str, str]:
        """Of the modules that the host lacks, return those that are needed or named."""
        new = self.texts(commit, self._blobs(commit).keys() - self._blobs(self._host_commit).keys())
        found = {file: text for file, text in new.items() if file in needed}
        words: set[str] = set()
        while more := set(_WORD.findall("\n".join([code, *found.values()]))) - words:
            words |= more
            found |= {file: text for file, text in new.items() if _module(file) in words}
        return found

    def _folders(self, installed: Collection[str], exact: bool) -> set[tuple[str, str]]:
        """Pair each folder of the repository, such as src/torch/ or lib/, with its own name."""
        found = set()
        for file in installed:
            package, slash, rest = file.partition("/")
            paths = self._between.paths_ending_in(file if exact else rest)
            found |= {
                (p.removesuffix(rest), package + slash) for p in paths[: None if exact else 1]
            }
        return found

    def _list(self, commit: str) -> dict[str, str]:
        """A folder with a longer path, such as a vendored copy, gives way to a shorter one."""
        files = self._between.repository.files(commit, [folder for folder, _ in self._homes])
        return {
            name + path.removeprefix(folder): blob
            for folder, name in self._homes
            for path, blob in files.items()
            if path.startswith(folder) and path.endswith(".py")
        }


def _module(file: str) -> str:
    path = PurePosixPath(file)
    return path.parent.name if path.stem == "__init__" else path.stem
