"""Choose a package's repository, and open it: the user's own clone, or one in the cache."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from torch_repro._history.clone import Remote, open_clone
from torch_repro._history.git import GitError, HistoryError, run_git
from torch_repro._history.repository import Repository
from torch_repro._install.installer import Installer
from torch_repro._install.sources import PYTORCH_INDEX, without_login
from torch_repro._script.options import Options

NO_SOURCE = "none"
GITHUB = "https://github.com/"
_UNASKED_BYTES = 1_000_000_000
_HOW_TO_NAME = "To find it, add --source with a clone of the repository, or its URL."
_URL = re.compile(r"\w[\w+]*://|[^/]+:")  # the second is ssh's short form
_ON_A_FORGE = re.compile(
    r"https?://(?:www\.)?(github\.com|codeberg\.org|bitbucket\.org)/(?!sponsors/|orgs/)"
    r"([\w.-]+/[\w.-]+?)(?:\.git)?(?:[/#?].*)?"
)
_SOURCE_LABELS = (
    "source",
    "sourcecode",
    "sources",
    "repository",
    "code",
    "github",
    "gitlab",
    "git",
)


def repository_among(links: Sequence[tuple[str, str]]) -> str | None:
    """Pick the repository from a package's labelled links. Only a web address counts."""
    on_the_web = [(label, url) for label, url in links if re.match(r"(git\+)?https?://\S+$", url)]
    labelled = [url for label, url in on_the_web if _letters(label) in _SOURCE_LABELS]
    hosted = [url for _, url in on_the_web if _ON_A_FORGE.fullmatch(url)]
    return next((_to_clone(without_login(url)) for url in labelled + hosted), None)


@contextmanager
def open_repository(
    installer: Installer, options: Options, home: str | None
) -> Iterator[Repository]:
    """Open what --source names, or else `home`, which is the package's own repository."""
    source = options.source
    if source is None and not home:
        raise HistoryError("the package's metadata names no repository.", _HOW_TO_NAME)
    if source in (NO_SOURCE, ""):
        raise HistoryError("the history was not read.", _HOW_TO_NAME)
    if source and (os.path.isdir(os.path.expanduser(source)) or not _URL.match(source)):
        yield _Checkout(source, installer, options)
        return
    remote = _remote(installer, options, _to_clone(source or home or ""), is_named=bool(source))
    with open_clone(installer, remote) as clone:
        yield clone


class _Checkout(Repository):
    """The user's own clone. If that was made without blobs, they are fetched into the cache."""

    def __init__(self, path: str, installer: Installer, options: Options) -> None:
        folder = Path(os.path.expanduser(path))
        if not folder.is_dir():
            cause = f"--source {path.rpartition('@')[2]} is neither a folder nor a URL."
            raise HistoryError(cause, "Give a clone of the repository, or its URL with https://.")
        try:
            found = run_git(folder, ["rev-parse", "--absolute-git-dir"]).stdout
        except GitError as error:
            cause = f"git could not open {path}: {error}"
            raise HistoryError(cause, "Give --source a clone of the repository.") from None
        super().__init__(Path(os.fsdecode(found.removesuffix(b"\n"))), path)
        self._installer, self._options = installer, options

    def _fetch_blobs(self, missing: Sequence[str]) -> dict[str, bytes]:
        if not (url := self._promisor()):
            return {}
        remote = _remote(self._installer, self._options, url, is_named=True)
        with open_clone(self._installer, remote) as clone:
            return clone.blobs(missing)

    def _promisor(self) -> str | None:
        """Return the URL of the remote that has the blobs which this clone left out."""
        with suppress(GitError):  # git fails if there is no such setting
            setting = self._text("config", "--get-regexp", r"^remote\..*\.promisor$").split()[0]
            return self._text("config", f"{setting.removesuffix('promisor')}url").strip()
        return None


def _remote(installer: Installer, options: Options, url: str, is_named: bool) -> Remote:
    sources = installer.index.sources
    if sources.offline and not url.startswith(("file:", "/")):
        step = "Give --source a clone of the repository."
        return Remote(url, refusal=HistoryError("uv is set to be offline.", step))
    if is_named:
        return Remote(url)
    # A user who keeps the tool away from PyTorch's servers would not expect it on GitHub's.
    if url.startswith(GITHUB) and sources.pytorch != PYTORCH_INDEX:
        cause = "GitHub is not contacted while PyTorch's own index is off or mirrored."
        step = f"To find it, add --source {url}, or give --source a clone."
        return Remote(url, refusal=HistoryError(cause, step))
    has_terms = options.agrees_to_any_size or options.max_download is not None
    return Remote(url, limit=None if has_terms else _UNASKED_BYTES)


def _to_clone(url: str) -> str:
    """Turn the address of any of a repository's pages into the repository's own."""
    url = re.sub(r"^git\+(?=\w+://)", "", url.strip())
    page = _ON_A_FORGE.fullmatch(url)
    return f"https://{page[1]}/{page[2]}" if page else url.partition("/-/")[0]


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())
