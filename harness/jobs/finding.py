"""What a bisect found."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from packaging.version import Version

from harness.core import summary
from harness.core.blame import Blame, Cause
from harness.core.header import Device
from harness.core.history import History, Window
from harness.core.repro import Repro
from harness.core.text import join_names

_PROJECTS = {
    "torch": "https://github.com/pytorch/pytorch",
    "torchvision": "https://github.com/pytorch/vision",
}
_COMPANIONS = ("python", "torch", "numpy", "torchvision", "cuda")


@dataclass(frozen=True)
class Boundary:
    """Two adjacent releases, of which one passes and the other has the bug."""

    before: str
    after: str
    also_changed: dict[str, tuple[str | None, str | None]]
    release_notes: str | None
    commits: str | None
    blame: Blame | None = None


def boundaries(
    history: History, window: Window, package: str = "torch", tagged: bool = True
) -> list[Boundary]:
    """Nightlies and candidates are not `tagged`, and are told apart by their commits."""
    found = []
    for before, after in ((window.last_good, window.first_bad), (window.last_bad, window.fixed_in)):
        if before and after:
            old, new = history.outcomes[before].setup, history.outcomes[after].setup
            others = (name for name in _COMPANIONS if name != package)
            changes = {n: (old.get(n), new.get(n)) for n in others if old.get(n) != new.get(n)}
            notes = commits = None
            if (project := _PROJECTS.get(package)) and tagged:
                notes = f"{project}/releases/tag/v{after}"
                commits = f"{project}/compare/v{before}...v{after}"
            elif package == "torch" and "commit" in old.keys() & new.keys():
                commits = f"{project}/compare/{old['commit']}...{new['commit']}"
            found.append(Boundary(str(before), str(after), changes, notes, commits))
    return found


class Source(StrEnum):
    RUN = "run"
    STORE = "store"
    RESULTS = "results"


@dataclass(frozen=True)
class Finding:
    repro: Repro
    history: History
    newest: Version
    """The newest release on the index, which may lie beyond the search's bounds."""
    device: Device
    backend: str
    sources: dict[Version, Source]
    downloaded_bytes: int
    package: str = "torch"
    """The one whose versions the history holds."""
    channel: str | None = None
    blames: dict[tuple[Version, Version], Blame] = field(default_factory=dict)
    """By the two sides of a boundary, older first."""
    faults: list[Version] = field(default_factory=list)
    """The releases that a passing fault kept from running."""
    interrupted: bool = False

    @property
    def summary(self) -> str:
        sentences = [summary.summarise(self.history, self.newest)]
        for (_, after), blame in self.blames.items():
            if blame.cause in (Cause.OTHER, Cause.BOTH):
                sentences.append(f"But at {after}, {blame}.")
        if self.faults:
            missed = join_names([str(release) for release in sorted(self.faults)])
            sentences.append(
                f"This is incomplete, since {missed} could not be tried: run it again."
            )
        return " ".join(sentences)

    def boundaries(self, window: Window) -> list[Boundary]:
        found = boundaries(self.history, window, self.package, tagged=not self.channel)
        return [
            replace(b, blame=self.blames.get((Version(b.before), Version(b.after)))) for b in found
        ]

    def coming_from(self, source: Source) -> list[Version]:
        return [release for release in self.history.outcomes if self.sources[release] is source]

    @property
    def notes(self) -> list[str]:
        notes = summary.notes(self.history)
        for (before, _), blame in self.blames.items():
            if (
                self.package == "torch"
                and blame.cause is Cause.OTHER
                and blame.others[0] != "python"
            ):
                notes.append(f"To bisect that, add: --package {blame.others[0]} --torch {before}")
        if self.channel == "nightly" and self.blames:
            notes.append(
                "A nightly's commit is on its own branch; its title names the one on main."
            )
        if cells := [self.history.outcomes[r] for r in self.coming_from(Source.RESULTS)]:
            machines = sorted({cell.setup.get("gpu") or cell.setup["cpu"] for cell in cells})
            notes.append(
                f"{len(cells)} outcomes are published results, from {' and '.join(machines)}. "
                "--refresh runs the script here, and checks that torch is the cause."
            )
        return notes
