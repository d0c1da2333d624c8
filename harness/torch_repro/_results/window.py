"""A bug's window, as answers show it."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Window:
    """Releases that have the bug. Its neighbours are None unless they passed."""

    last_good: str | None
    first_bad: str
    last_bad: str
    fixed_in: str | None
    raises_from: str | None = None
    """In a bisect, the release that fixed a crash by raising an exception in its place."""
    nearest_older_pass: str | None = field(default=None, compare=False)
    nearest_newer_pass: str | None = field(default=None, compare=False)
    """In a bisect, these bound the window even where the adjacent releases did not run."""
