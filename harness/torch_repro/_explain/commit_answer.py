"""The part of `explain`'s answer that names commits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch_repro._answer.blocks import Block, Items, Line, Span, Table
from torch_repro._common.text import join_nonempty, shorten

_LABELS = {True: Span("✓ proven", "good"), False: Span("? suspect", "warning")}
_MOST_LISTED = 5
_LONGEST_TITLE = 150


@dataclass(frozen=True, kw_only=True)
class SuspectCommit:
    """A commit that one of the two releases has and the other lacks, or the one it reverts."""

    hash: str
    title: str
    pull_request: int | None
    proven: bool
    """True only if runs with its code and with its parent's gave the two releases' verdicts."""
    original_pull_request: int | None = None
    """For a cherry-pick, the pull request that it was picked from."""
    release: str = ""
    """The release that has the commit. It is the older one for a commit on that one's branch."""

    def __str__(self) -> str:
        return f"{self.hash[:10]} ({self.origin})" if self.origin else self.hash[:10]

    @property
    def origin(self) -> str:
        own = f"#{self.pull_request}" if self.pull_request else ""
        picked = f"picked from #{self.original_pull_request}" if self.original_pull_request else ""
        return join_nonempty(", ", own, picked)


def commit_blocks(commits: Sequence[SuspectCommit], repository: str | None) -> Iterator[Block]:
    """`repository` is the address of the pages on GitHub, if there are any."""
    rows: list[list[Line]] = [
        [_LABELS[c.proven], c.hash[:10], c.origin, c.release, shorten(c.title, _LONGEST_TITLE)]
        for c in commits[:_MOST_LISTED]
    ]
    if rest := commits[_MOST_LISTED:]:
        rows.append(["", f"{len(rest)} more", "", "", ""])
    yield Table(rows, ["Result", "Commit", "Pull request", "In", "Title"])
    if commits and repository:
        first = commits[0]
        pulls = {"pull request": first.pull_request, "picked from": first.original_pull_request}
        links = [Span(f"commit {first.hash[:10]}", url=f"{repository}/commit/{first.hash}")]
        links += [Span(f"{k} #{n}", url=f"{repository}/pull/{n}") for k, n in pulls.items() if n]
        yield Items(links)
