"""A clone without blobs, in the cache. It holds only the releases and files that were asked for."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from urllib.parse import unquote

from torch_repro._common.files import fingerprint, scan
from torch_repro._common.text import format_size
from torch_repro._history.commit import Commit
from torch_repro._history.git import GitError, HistoryError, run_git
from torch_repro._history.repository import Repository, parse_tags
from torch_repro._install.installer import Installer
from torch_repro._install.programs import trust_variables
from torch_repro._install.sources import without_login

_FIRST_ANSWER_SECONDS = 15
_LOGIN = re.compile(r"://(.+)@")
_SHORTEST_SECRET = 4
_NOT_THERE = re.compile(r"not our ref|unadvertised object|no such remote ref|find remote ref")
# The remote is set for each call alone. So no URL is stored, and no reading can start a download.
_REMOTE = (
    "--git-dir=.",
    "--config-env=remote.origin.url=TORCH_REPRO_REMOTE",
    *("-c", "remote.origin.promisor=true"),
    *("-c", "remote.origin.partialCloneFilter=blob:none"),
    *("-c", "core.hooksPath=/dev/null"),
)
_FETCH = (
    "fetch --stdin --filter=blob:none --progress --no-tags --no-write-fetch-head "
    "--no-auto-maintenance --no-recurse-submodules origin"
)


@dataclass(frozen=True, repr=False)  # the URL may hold a password
class Remote:
    url: str
    limit: int | None = None  # the most bytes to fetch, where the user did not ask for any
    refusal: HistoryError | None = None  # why it may not be contacted

    @property
    def name(self) -> str:
        """Only the host is shown, since a path or a query may hold a token too."""
        place = self.url.split("://")[-1].rpartition("@")[2]
        host = re.split("[/?#]" if "://" in self.url else "[/:]", place)[0]
        return f"the repository on {host}" if host else place

    @property
    def login(self) -> str:
        return "".join(_LOGIN.findall(self.url))

    def hide_secrets(self, text: str) -> str:
        """Git may take a part of a password for the host, if it has a character such as /."""
        text = re.sub(r"'\w+://[^']*'|\w+://\S+", "it", text)
        for part in re.split("[:/?#@]", unquote(self.login)):
            text = text.replace(part, "***") if len(part) >= _SHORTEST_SECRET else text
        return text


class Clone(Repository):
    def __init__(self, installer: Installer, entry: str, remote: Remote) -> None:
        super().__init__(installer.cache.folder(entry), remote.name)
        self._installer, self._entry, self._remote = installer, entry, remote
        self._tags: dict[str, str] | None = None
        self._received = 0

    def tags(self) -> Iterator[dict[str, str]]:
        yield from super().tags()
        yield self._remote_tags()

    def find(self, names: Sequence[str]) -> list[Commit | None]:
        """A ref shows that a commit's whole history arrived, which the commit alone does not."""
        held = self._text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/held").split()
        if missing := [name for name in names if name not in held]:
            tags = self._remote_tags().items()
            refs = [f"+{name}:refs/held/{name}" for name in missing]
            refs += [f"+{target}:refs/tags/{tag}" for tag, target in tags if target in missing]
            about = f"Fetching commits from {self.name}. To do without, add --source none."
            self._installer.progress.note_once(about)
            try:
                said = self._fetch(refs)
            except GitError as error:
                if not _NOT_THERE.search(str(error)):
                    raise
                return [self.find([name])[0] if missing[1:] else None for name in names]
            if b"shallow roots" in said:
                raise self.shallow()
        return super().find(names)

    def _fetch_blobs(self, missing: Sequence[str]) -> dict[str, bytes]:
        self._remote_tags()
        self._fetch(missing, "-c", "fetch.negotiationAlgorithm=noop")
        return self._blobs_at_hand(missing)

    def _remote_tags(self) -> dict[str, str]:
        """This is asked before any fetch, so that a server that is out of reach costs little."""
        if self._tags is None:
            patience = min(_FIRST_ANSWER_SECONDS, self._installer.index.sources.stall_seconds)
            done = self._contact(["ls-remote", "--tags", "--refs", "origin"], (), int, patience)
            self._tags = parse_tags(done.stdout.decode(errors="replace"))
        return self._tags

    def _fetch(self, wanted: Sequence[str], *settings: str) -> bytes:
        cache, patience = self._installer.cache, self._installer.index.sources.stall_seconds
        with cache.adding_to(self._entry):
            start = scan(self.folder).size - self._received

            def watch() -> int:
                return self._count(scan(self.folder).size - start)

            try:
                done = self._contact([*settings, *_FETCH.split()], wanted, watch, patience)
            finally:
                for unfinished in self.folder.glob("objects/pack/tmp_*"):
                    unfinished.unlink()
        cache.trim(cache.cap)
        return done.stderr

    def _count(self, received: int) -> int:
        """Count the clone's growth as a download, and raise an error once it is too much."""
        progress, cap = self._installer.progress, self._installer.cache.cap
        limit = self._remote.limit
        if (more := received - self._received) > 0:
            self._received = received
            progress.allowance.count(more, "the history")
            progress.download(received, 0)
        if received > cap:
            cause = f"the history does not fit the cache's {format_size(cap)}."
            raise HistoryError(cause, "Raise TORCH_REPRO_CACHE_SIZE, or give --source a clone.")
        if limit is not None and received > limit:
            cause = f"the history is larger than {format_size(limit)}, so its download was stopped."
            raise HistoryError(cause, "To fetch it anyway, add --yes; or give --source a clone.")
        return received

    def _contact(
        self, arguments: list[str], lines: Sequence[str], watch: Callable[[], int], patience: float
    ) -> CompletedProcess[bytes]:
        if self._remote.refusal:
            raise self._remote.refusal
        sources, scratch = self._installer.index.sources, self._installer.cache.process_scratch
        variables = {f"{scheme}_proxy": proxy for scheme, proxy in sources.proxies.items()}
        variables |= trust_variables(sources, scratch) | {"TORCH_REPRO_REMOTE": self._remote.url}
        # Git would hand a password from the URL to the user's credential helper, to be stored.
        no_helper = ["-c", "credential.helper="] if ":" in self._remote.login else []
        command = [*_REMOTE, *no_helper, *arguments]
        try:
            return run_git(self.folder, command, lines, variables, watch, patience)
        except GitError as error:
            cause = f"git could not fetch from {self.name}: {self._remote.hide_secrets(str(error))}"
            raise GitError(cause, "Give --source a clone, or a URL that git can reach.") from None


@contextmanager
def open_clone(installer: Installer, remote: Remote) -> Iterator[Clone]:
    """All commands share one clone of a repository, whatever login they use."""
    address = without_login(remote.url).rstrip("/").removesuffix(".git")
    entry = f"history-{fingerprint(address)[:12]}"
    if remote.refusal and not installer.cache.has(entry):
        raise remote.refusal
    with installer.cache.use(entry, _create):
        yield Clone(installer, entry, remote)


def _create(folder: Path) -> None:
    run_git(folder, ["init", "--bare", "--template=", "."])
