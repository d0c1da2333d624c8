"""What a bisect found. Its JSON fields may be added to, and never renamed or removed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from torch_repro._bisect import nightlies
from torch_repro._boundary.blame import _PROPER_NAMES, Blame
from torch_repro._common.text import format_size, join_names, shorten
from torch_repro._common.versions import format_ranges
from torch_repro._install.costs import Estimate
from torch_repro._install.spec import EnvSpec
from torch_repro._known.known import Entry, emulated_lane, lookalikes
from torch_repro._run.run import probe_json
from torch_repro._runner.session import Session
from torch_repro._script.header import EMULATED
from torch_repro._script.repro import Repro
from torch_repro._verdict import summary
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import naming_the_emulator
from torch_repro._verdict.history import NEWER, OLDER, History, Window
from torch_repro._verdict.outcome import Ending
from torch_repro._verdict.verdict import Verdict

_REPOSITORIES = {"torch": "pytorch/pytorch", "torchvision": "pytorch/vision"}


@dataclass
class Bisection:
    session: Session
    repro: Repro
    package: str  # the one whose versions the history holds
    spec_of: Callable[[Version], EnvSpec]  # for a version of that package
    versions: Sequence[Version]  # all on the index, whether searched or not
    history: History
    estimate: Estimate
    is_steered: bool = False  # published cells only steer, and do not stand for runs
    results: Path | None = None  # the folder of those cells
    unreachable: set[Version] = field(default_factory=set)  # so their cells stand after all
    contradicted: Version | None = None  # a release that behaves otherwise than its cell
    moved_to_default: set[Version] = field(default_factory=set)  # from their +cpu builds
    differs_by_build: Version | None = None  # its verdict depends on the kind of build
    blames: dict[Version, Blame] = field(default_factory=dict)  # by a boundary's newer side
    interrupted: bool = False
    rest: Estimate | None = None  # of the releases that were not tried

    @property
    def newest(self) -> Version:
        return self.versions[-1]

    @property
    def published(self) -> list[Version]:
        return [release for release in self.history.trials if self.source(release) == "results"]

    @property
    def missed(self) -> list[str]:
        """The releases that a transient error kept from running."""
        runs = self.history.runs
        return [str(r) for r in runs if any(o.ending is Ending.TRANSIENT_ERROR for o in runs[r])]

    @property
    def summary(self) -> str:
        history, is_deliberate = self.history, self.repro.about.kind == "change"
        text = summary.summarise(history, self.newest, is_deliberate, self.repro.shown)
        for after, blame in self.blames.items():
            if blame.cause in ("other", "both"):
                text += f" But at {after}, {blame}."
        if self.missed:
            missed = join_names(self.missed)
            text += f" This is incomplete, since {missed} could not be tried: run it again."
        if gaps := history.left_out_between(history.releases[0], history.releases[-1]):
            unlisted = format_ranges(self.versions, gaps)
            text += f" This leaves out {unlisted}, which --releases does not list."
        if self.session.device == EMULATED:
            return naming_the_emulator(text, self._change_of_gpu())
        return text

    def _change_of_gpu(self) -> str:
        """The oldest builds get another emulated GPU, which may be all that a boundary shows."""
        for before, after in self.history.boundaries:
            if "gpu" in self.also_changed(before, after):
                return f" that changes, along with CUDA, between {before} and {after}"
        return ""

    @cached_property
    def known(self) -> list[Entry]:
        return lookalikes(self.history.outcomes.values(), self.session.device)

    @property
    def notes(self) -> list[str]:
        notes = [entry.as_note() for entry in self.known] + summary.notes(self.history)
        notes.append(self._about_emulated_lane)
        for after, blame in self.blames.items():
            is_package = blame.cause == "other" and blame.others[0] not in _PROPER_NAMES
            if self.package == "torch" and is_package:
                before = self.history.neighbour(after, OLDER)
                notes.append(f"To bisect that, add: --package {blame.others[0]} --torch {before}")
        if self.differs_by_build:
            notes.append(
                f"The result on {self.differs_by_build} depends on the build: its +cpu build gives "
                "another. This answer is for the default index's builds."
            )
        if None in self._on_main.values():
            notes.append(nightlies.WITHOUT_GITHUB)
        if self.contradicted:
            notes.append(
                f"{self.contradicted} differs here from its published result: none was used."
            )
        if self.published:
            notes.append(self._about_published())
        if not self.history.windows or Bug.of(self.repro).output:
            notes.append(self.repro.caveat)
        return list(filter(None, [*notes, *self.other_output(), self._about_unexplored()]))

    def other_output(self) -> Iterator[str]:
        """The report does not say that any other output is right, so the reader has to judge it."""
        if self.repro.shown != "output":
            return
        history = self.history
        beside = [side for pair in history.boundaries for side in pair if side in history.passes]
        for release in dict.fromkeys(beside or history.passes[-1:]):
            if printed := " / ".join(history.outcomes[release].stdout.strip().splitlines()):
                yield f"Check what {release} prints in its place: {shorten(printed, 300)}"

    @cached_property
    def _about_emulated_lane(self) -> str:
        """The CPU may be blind to a part of a CUDA bug's history."""
        if self.session.device != "cpu" or self.package != "torch" or self.repro.command:
            return ""
        if not (lane := emulated_lane(self.repro.behaviour_hash, self.results)):
            return ""
        return (
            "On an emulated GPU (a real CUDA build's host code, with kernels that do nothing), "
            f"the published results say: {lane.summary}. To run that: --device emulated-cuda"
        )

    def _about_unexplored(self) -> str:
        stretch, history = self.history.widest_unexplored, self.history
        if not self.rest or not history.ran:
            return ""
        span = f"{stretch[0]} to {stretch[-1]}" if stretch[1:] else str(stretch[0])
        hidden = "a fix" if history.inferred.get(stretch[0]) is Verdict.REPRODUCED else "the bug"
        count = len(history.releases) - len(history.trials)
        cost = f"--exhaustive would run {count} more"
        if self.rest.download_bytes:
            cost += f", and download about {format_size(self.rest.download_bytes)}"
        return f"The widest stretch that was not run, {span}, could still hide {hidden}. {cost}."

    def _about_published(self) -> str:
        setups = [self.history.outcomes[release].setup for release in self.published]
        machines = " and ".join(sorted({setup.get("gpu") or setup["cpu"] for setup in setups}))
        lead = f"{len(setups)} outcomes are published results, from {machines}."
        if len(setups) == 1:
            lead = f"Published results, from {machines}, give 1 outcome."
        if self.unreachable:
            missed = join_names(list(map(str, sorted(self.unreachable))))
            return f"{lead} Those of {missed} stand for runs, since they could not be fetched."
        if self.is_steered and not self.interrupted:
            return f"{lead} They only steered the search: the answer's own releases ran here."
        return f"{lead} They stand for runs; --refresh runs the script here."

    def source(self, release: Version) -> str:
        return self.history.trials[release][-1].source

    def also_changed(self, before: Version, after: Version) -> dict[str, list[str | None]]:
        old, new = self.history.outcomes[before].setup, self.history.outcomes[after].setup
        names = ["python", "torch", "numpy", "torchvision", "cuda", "gpu"]
        changed = [name for name in names if old.get(name) != new.get(name)]
        return {name: [old.get(name), new.get(name)] for name in changed if name != self.package}

    def links(self, before: Version, after: Version) -> dict[str, str]:
        """Nightlies and candidates have no tags, and are told apart by their commits."""
        repository = f"https://github.com/{_REPOSITORIES.get(self.package)}"
        if self.package in _REPOSITORIES and not self.session.options.channel:
            commits = {"commits": f"{repository}/compare/v{before}...v{after}"}
            if self.history.left_out_between(before, after):
                return commits
            return {"release notes": f"{repository}/releases/tag/v{after}"} | commits
        old, new = self._commit(before), self._commit(after)
        if not old or not new:
            return {}
        if self.session.options.channel != "nightly":
            return {"commits": f"{repository}/compare/{old}...{new}"}
        if self._on_main[old] and self._on_main[new]:
            return {"commits": f"{repository}/compare/{self._on_main[old]}...{self._on_main[new]}"}
        return {
            "commits": f"{repository}/commits/main{nightlies.by_date(before, after)}",
            "nightlies": f"{repository}/compare/{old}~1...{new}",
        }

    def _commit(self, release: Version) -> str | None:
        setup = self.history.outcomes[release].setup
        return setup.get("commit") if self.package == "torch" else None

    @cached_property
    def _on_main(self) -> dict[str, str | None]:
        """For the commit of each nightly at a boundary, the one on main that it was cut from."""
        if self.session.options.channel != "nightly":
            return {}
        commits = (self._commit(side) for pair in self.history.boundaries for side in pair)
        cache = self.session.installer.cache
        return {commit: nightlies.on_main(commit, cache) for commit in commits if commit}

    def as_json(self) -> dict[str, object]:
        history, rate = self.history, self.history.failure_rate
        return self.session.as_json() | {
            "summary": self.summary,
            "complete": not self.missed and not self.interrupted,
            "interrupted": self.interrupted,
            "package": self.package,
            "channel": self.session.options.channel or "stable",
            "reference": history.reference,
            "windows": [self._window_json(window) for window in history.windows],
            "probes": [self._probe_json(release) for release in history.outcomes],
            "inferred": {str(release): verdict for release, verdict in history.inferred.items()},
            "stand_in": history.bug.stand_in,
            "rate": {"reproduced": rate[0], "runs": rate[1]} if rate else None,
            "scouted": [],
            "unexplored": history.widest_unexplored,
            "exhaustive_estimate": asdict(self.rest) if self.rest else None,
            "notes": self.notes,
            "known": [vars(entry.as_repro()) for entry in self.known],
        }

    def _probe_json(self, release: Version) -> dict[str, object]:
        history = self.history
        outcome, verdict = history.outcomes[release], history.verdicts[release]
        torch = str(release) if self.package == "torch" else outcome.torch
        return probe_json(torch, verdict, outcome) | {
            "cached": self.source(release) != "run",
            "version": release,
            "similar": verdict is Verdict.OTHER_FAILURE and history.matches(release),
            "source": self.source(release),
            "runs": len(history.trials[release]),
        }

    def _window_json(self, window: Window) -> dict[str, object]:
        history, first, last = self.history, window.first_bad, window.last_bad
        inside = [release for release in history.reproduced if first <= release <= last]
        wordings = summary.by_wording((release, history.outcomes[release]) for release in inside)
        raising = history.raises_from(window)

        def if_adjacent(edge: Version, other: Version | None) -> Version | None:
            return None if not other or history.left_out_between(edge, other) else other

        return {
            "last_good": if_adjacent(first, window.last_good),
            "first_bad": first,
            "last_bad": last,
            "fixed_in": if_adjacent(last, window.fixed_in),
            "raises_from": if_adjacent(last, raising),
            "raises": history.outcomes[raising].headline if raising else None,
            "no_last_good_because": summary.why_no_boundary(history, first, OLDER),
            "no_fixed_in_because": summary.why_no_boundary(history, last, NEWER),
            "nearest_older_pass": history.nearest_pass(first, OLDER),
            "nearest_newer_pass": history.nearest_pass(last, NEWER),
            "chance_of_luck": {str(r): p for r, p in history.false_pass_chances(window).items()},
            "wordings": [{"text": text, "releases": seen} for text, seen in wordings.items()],
            "boundaries": [self._boundary_json(*pair) for pair in window.boundaries],
        }

    def _boundary_json(self, before: Version, after: Version) -> dict[str, object]:
        blame, links = self.blames.get(after), self.links(before, after)
        return {
            "before": before,
            "after": after,
            "also_changed": self.also_changed(before, after),
            "release_notes": links.get("release notes"),
            "commits": links.get("commits"),
            "blame": blame.as_json() if blame else None,
        }
