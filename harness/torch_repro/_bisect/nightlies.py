"""From a nightly to main. Its own commit lies on a branch that holds no pull request."""

import os
import re
from datetime import date, timedelta

import msgspec
import requests
from packaging.version import Version

from torch_repro._common.errors import TransientError
from torch_repro._install.cache import Cache
from torch_repro._install.http import HttpClient
from torch_repro._install.sources import read_sources

WITHOUT_GITHUB = (
    "GitHub did not say where on main the nightlies were cut, so the commits are chosen by date. "
    "The titles under the nightlies' link name the exact ones."
)
_USUAL_LAG = timedelta(days=2)
"""A nightly is cut from the newest commit of main that has passed its tests."""
_IN_TITLE = re.compile(r"nightly release \(([0-9a-f]{40})\)")


class _Commit(msgspec.Struct):
    message: str


def on_main(commit: str, cache: Cache) -> str | None:
    """The commit of main that the title of a nightly's commit names. None if it cannot be read."""
    if not re.fullmatch(r"[0-9a-f]{7,40}", commit):
        return None
    known = cache.records("nightly-sources", str)
    if found := known.get(commit):
        return found
    api = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
    url = f"{api}/repos/pytorch/pytorch/git/commits/{commit}"
    try:
        match = _IN_TITLE.search(HttpClient(read_sources()).get(url, _message, optional=True))
    except (TransientError, msgspec.DecodeError, UnicodeError):
        return None
    if match:
        known.put(commit, match[1])
    return match[1] if match else None


def by_date(before: Version, after: Version) -> str:
    """The query for GitHub's list of the commits that may lie between two nightlies."""
    try:
        first, last = (date.fromisoformat(str(version.dev)) for version in (before, after))
    except ValueError:
        return ""
    return f"?since={first - _USUAL_LAG}&until={last}"


def _message(response: requests.Response) -> str:
    return msgspec.json.decode(response.content, type=_Commit).message
