"""Links to the release notes and the commits that lie between the two sides of a boundary."""

import re
from datetime import date, timedelta

import msgspec
from packaging.version import Version

from torch_repro._answer.wording import REPOSITORIES
from torch_repro._common.errors import TransientError
from torch_repro._history.commit import source_of_nightly
from torch_repro._install.cache import Cache
from torch_repro._install.http import HttpClient
from torch_repro._install.sources import github_api, read_sources
from torch_repro._runner.session import Session
from torch_repro._verdict.history import History

_WITHOUT_GITHUB = (
    "GitHub did not say where on main the nightlies were cut, so the commits are chosen by date. "
    "The titles under the nightlies' link name the exact ones."
)
_USUAL_LAG = timedelta(days=2)
"""A nightly is cut from the newest commit of main that has passed its tests."""


class Links:
    """The links for the boundaries of a finished search."""

    def __init__(self, session: Session, package: str, history: History) -> None:
        self._package, self._history, self._channel = package, history, session.options.channel
        sides = [side for pair in history.boundaries for side in pair] if package == "torch" else []
        commits = {side: history.outcomes[side].setup.get("commit") for side in sides}
        self._commits = {side: commit for side, commit in commits.items() if commit}
        # A nightly's own commit lies on a branch that holds no pull request, so main's is wanted.
        nightlies = dict.fromkeys(self._commits.values()) if self._channel == "nightly" else {}
        self._on_main = {commit: _on_main(commit, session.installer.cache) for commit in nightlies}

    @property
    def note(self) -> str:
        return _WITHOUT_GITHUB if None in self._on_main.values() else ""

    def between(self, before: Version, after: Version) -> dict[str, str]:
        """Return URLs by their labels."""
        repository = f"https://github.com/{REPOSITORIES.get(self._package)}"
        if self._package in REPOSITORIES and not self._channel:
            commits = {"commits": f"{repository}/compare/v{before}...v{after}"}
            if self._history.left_out_between(before, after):
                return commits
            return {"release notes": f"{repository}/releases/tag/v{after}"} | commits
        # Nightlies and release candidates have no tags, so their commits name them.
        old, new = self._commits.get(before), self._commits.get(after)
        if not old or not new:
            return {}
        if self._channel != "nightly":
            return {"commits": f"{repository}/compare/{old}...{new}"}
        if self._on_main[old] and self._on_main[new]:
            return {"commits": f"{repository}/compare/{self._on_main[old]}...{self._on_main[new]}"}
        return {
            "commits": f"{repository}/commits/main{_by_date(before, after)}",
            "nightlies": f"{repository}/compare/{old}~1...{new}",
        }


class _Commit(msgspec.Struct):
    message: str


def _on_main(commit: str, cache: Cache) -> str | None:
    """Find the commit of main that a nightly was cut from, in the title of the nightly's own."""
    if not re.fullmatch(r"[0-9a-f]{7,40}", commit):
        return None
    known = cache.records("nightly-sources", str)
    if found := known.get(commit):
        return found
    api = github_api()
    url = f"{api}/repos/pytorch/pytorch/git/commits/{commit}"
    try:
        fetched = HttpClient(read_sources()).get(
            url, lambda response: msgspec.json.decode(response.content, type=_Commit), optional=True
        )
    except (TransientError, msgspec.DecodeError, UnicodeError):
        return None
    if source := source_of_nightly(fetched.message):
        known.put(commit, source)
    return source


def _by_date(before: Version, after: Version) -> str:
    """Make the query for GitHub's list of the commits that may lie between two nightlies."""
    try:
        first, last = (date.fromisoformat(str(version.dev)) for version in (before, after))
    except ValueError:
        return ""
    return f"?since={first - _USUAL_LAG}&until={last}"
