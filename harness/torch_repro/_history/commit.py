"""A commit, and what its message says about pull requests, cherry-picks and reverts."""

import re
from dataclasses import dataclass

_NUMBER = r"(\d{1,9})"
_HASH = r"([0-9a-f]{7,64})\b"
_IN_BRACKETS = re.compile(rf"\(#{_NUMBER}\)")
_MERGED = re.compile(rf"(?:\AMerge pull request #|^See merge request \S*!){_NUMBER}", re.M)
_RESOLVED = re.compile(rf"^Pull Request resolved: \S*(?:/pull/|#){_NUMBER}", re.M | re.I)
_PICKED_FROM = re.compile(rf"^\s*\(cherry picked from commit {_HASH}", re.M)
_BACKPORT_OF = re.compile(rf"\b(?:backport|cherry[- ]?pick)(?: of)?(?: PR)? #{_NUMBER}", re.I)
_REVERTS = re.compile(rf"^This reverts commit {_HASH}", re.M)
_QUOTED_TITLE = re.compile(r'^(?:Revert|Reapply|Reland|Back out)\b[^"]*".*"', re.I)
_NIGHTLY = re.compile(r"nightly release \(([0-9a-f]{40})\)")


@dataclass(frozen=True)
class Commit:
    hash: str
    parents: tuple[str, ...]
    message: str

    @property
    def title(self) -> str:
        return self.message.strip().partition("\n")[0].strip()

    @property
    def pull_request(self) -> int | None:
        """The pull request that put the commit on its own branch."""
        if merged := _MERGED.search(self.message):
            return int(merged[1])
        # A revert quotes another commit's title, with that commit's number.
        own_words = _QUOTED_TITLE.sub("", self.title)
        numbers = _IN_BRACKETS.findall(own_words) or _RESOLVED.findall(self.message)
        return int(numbers[-1]) if numbers else None

    @property
    def original_pull_request(self) -> int | None:
        """The pull request that a cherry-pick came from, if its message names one."""
        resolved = _RESOLVED.findall(self.message)
        if str(self.pull_request) in resolved:  # any other number is quoted, as in a reland
            return None
        numbers = resolved + _BACKPORT_OF.findall(self.title)
        if self.picked_from and not self.reverts:
            numbers += _IN_BRACKETS.findall(self.message)
        return next((int(n) for n in numbers if int(n) != self.pull_request), None)

    @property
    def picked_from(self) -> str | None:
        return _first(_PICKED_FROM, self.message)

    @property
    def reverts(self) -> str | None:
        return _first(_REVERTS, self.message)


def source_of_nightly(message: str) -> str | None:
    """A nightly's own commit holds a whole day's changes, and names the commit of main."""
    return _first(_NIGHTLY, message)


def _first(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.search(text)
    return match[1] if match else None
