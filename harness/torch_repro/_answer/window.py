"""A bug's window, as the answers of `bisect` and `read_results` give it."""

from dataclasses import dataclass, field

from torch_repro._boundary.blame import Blame


@dataclass(frozen=True, kw_only=True)
class Wording:
    """One text of the bug's error, and the releases that gave it."""

    text: str
    releases: list[str]


@dataclass(frozen=True, kw_only=True)
class WindowEdge:
    """Two neighbours in a search, of which one passes and the other has the bug."""

    before: str
    after: str
    also_changed: dict[str, list[str | None]]
    """The old and new version of Python, NumPy or anything else that differs too."""
    release_notes: str | None
    commits: str | None
    blame: Blame | None
    """It is None if either release's outcome is a published result."""


@dataclass(frozen=True, kw_only=True)
class Window:
    """Releases that have the bug. Its neighbours are None unless they passed.

    Only a bisect fills in the fields that have a default.
    """

    last_good: str | None
    first_bad: str
    last_bad: str
    fixed_in: str | None
    raises_from: str | None = None
    """This release fixed a crash by raising an exception, `raises`, in its place."""
    nearest_older_pass: str | None = field(default=None, compare=False)
    nearest_newer_pass: str | None = field(default=None, compare=False)
    """These two bound the window even where the adjacent releases did not run."""
    raises: str | None = field(default=None, compare=False)
    no_last_good_because: str | None = field(default=None, compare=False)
    no_fixed_in_because: str | None = field(default=None, compare=False)
    chance_of_luck: dict[str, float] = field(default_factory=dict, compare=False)
    """For a flaky bug, this is the chance that each passing neighbour has the bug too."""
    wordings: list[Wording] = field(default_factory=list, compare=False)
    boundaries: list[WindowEdge] = field(default_factory=list, compare=False)
