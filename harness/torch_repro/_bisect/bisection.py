"""A bisect's state, which the search fills in, and the sentences that describe it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal

from packaging.version import Version

from torch_repro._answer.wording import incomplete_since
from torch_repro._bisect.links import Links
from torch_repro._bisect.steering import Misspelling, Steering
from torch_repro._boundary.blame import Blame
from torch_repro._boundary.pairs import WorkingPair
from torch_repro._common.text import as_run, format_size, join_names, join_nonempty, shorten
from torch_repro._common.versions import format_ranges
from torch_repro._install.costs import Estimate
from torch_repro._install.spec import EnvSpec
from torch_repro._intake.survey import Stretch
from torch_repro._known.known import Entry, emulated_lane, lookalikes
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.header import EMULATED
from torch_repro._script.repro import Repro
from torch_repro._verdict import summary
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import NO_HOST_ERROR, naming_the_emulator
from torch_repro._verdict.history import OLDER, History
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.summary import ON_STAND_IN, Note
from torch_repro._verdict.verdict import Verdict


@dataclass
class Bisection:
    session: Session
    repro: Repro
    package: str  # the history holds versions of this package
    spec_of: Callable[[Version], EnvSpec]  # gives the environment for one of those versions
    versions: Sequence[Version]  # every version on the index, whether it is searched or not
    history: History
    estimate: Estimate  # what the search was expected to install
    results: Path | None  # the folder of published results
    is_steered: bool  # published results only guide the search, and do not replace runs
    # These releases could not be downloaded, so their published results are used.
    unreachable: set[Version] = field(default_factory=set)
    contradicted: Version | None = None  # this release disagreed with its published result
    # These releases ran on their +cpu builds first, and then on their default builds.
    moved_to_default: set[Version] = field(default_factory=set)
    differs_by_build: Version | None = None  # this release's two builds gave different verdicts
    blames: dict[Version, Blame] = field(default_factory=dict)  # keyed by a boundary's newer side
    working_pairs: Sequence[WorkingPair] = ()  # with --package, these passed
    interrupted: bool = False
    exhaustive_estimate: Estimate | None = None  # what --exhaustive would still install
    stretches: Sequence[Stretch] = ()  # what a report's script did, if nothing says what its bug is
    others: Sequence["Bisection"] = ()  # these follow the other things that a report quotes
    steering: Steering | None = None
    misspelling: Misspelling | None = None  # the search stopped at this

    def runner(self, release: Version) -> Runner:
        return Runner(self.session, self.repro, self.spec_of(release))

    def run_next(self, release: Version, purpose: str) -> Outcome:
        """Run a release's next trial. The caller records it, since trials run in threads."""
        progress, subject = self.session.progress, f"{self.package} {release}"
        trial = sum(run.source != "results" for run in self.history.trials.get(release, ()))
        with progress.task(subject, purpose):
            outcome = self.runner(release).run(trial=trial)
        no_error = NO_HOST_ERROR if outcome.emulation else "passed"
        progress.finish(f"{subject}: {Bug.of(self.repro).read(outcome).headline or no_error}")
        return outcome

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
        history = self.history
        text = " ".join(dict.fromkeys(found._about_windows() for found in [self, *self.others]))
        if changes := [(a.releases[-1], b.releases[0]) for a, b in pairwise(self.stretches)]:
            places = join_names([f"from {before} to {after}" for before, after in changes])
            text += f" What the script does changes {places}."
        for after, blame in self.blames.items():
            if blame.cause in ("other", "both"):
                text += f" But at {after}, {blame}."
        if self.working_pairs:
            text += f" As a way out, {', and '.join(map(str, self.working_pairs))}."
        if self.missed:
            text += f" {incomplete_since(self.missed)}"
        if gaps := history.left_out_between(history.releases[0], history.releases[-1]):
            unlisted = format_ranges(self.versions, gaps)
            text += f" This leaves out {unlisted}, which --releases does not list."
        if self.session.device == EMULATED:
            return naming_the_emulator(text, self._change_of_gpu())
        return as_run(text, ON_STAND_IN) if self.repro.about.stand_in else text

    def _about_windows(self) -> str:
        history, about = self.history, self.repro.about
        if misspelt := self.misspelling:
            lacking = format_ranges(self.versions, misspelt.lacking)
            text = f"No answer: the script uses {misspelt.name}, which is not in torch {lacking}."
            return join_nonempty(" ", text, misspelt.meant and f"Did you mean {misspelt.meant}?")
        text = summary.summarise(history, self.newest, about.kind == "change")
        is_seen_outside = self.repro.match and str(about.seen_on) in map(str, history.left_out)
        if is_seen_outside and not history.windows:
            return as_run(text, f"from {history.releases[0]} to {history.releases[-1]}")
        return text

    def _change_of_gpu(self) -> str:
        """The oldest builds get another emulated GPU, and that alone could cause a boundary."""
        for before, after in self.history.boundaries:
            if "gpu" in self.also_changed(before, after):
                return f" that changes, along with CUDA, between {before} and {after}"
        return ""

    @cached_property
    def known(self) -> list[Entry]:
        return lookalikes(self.history.outcomes.values(), self.session.device)

    @cached_property
    def links(self) -> Links:
        return Links(self.session, self.package, self.history)

    def notes(self, is_comment: bool = False) -> list[str]:
        first = [Note(found.repro.match) for found in [self, *self.others]]
        first += [Note(advice=entry.as_note(self.repro)) for entry in self.known]
        about_history = summary.notes(self.history, is_comment)
        last = summary.worded(self._notes_on_search(), is_comment)
        return [*summary.worded(first, is_comment), *about_history, *last]

    def _notes_on_search(self) -> Iterator[Note]:
        yield self._about_emulated_lane()
        if self.misspelling:
            yield Note(
                "The record of each release's API says so, and the search stopped there.",
                "--exhaustive runs every release.",
            )
        for after, blame in self.blames.items():
            if self.package == "torch" and (other := blame.other_package):
                before = self.history.neighbour(after, OLDER)
                yield Note(advice=f"To bisect that, add: --package {other} --torch {before}")
        if self.differs_by_build:
            yield Note(
                f"The result on {self.differs_by_build} depends on the build: its +cpu build gives "
                "another. This answer is for the default index's builds."
            )
        yield Note(self.links.note)
        if self.contradicted:
            yield Note(
                f"{self.contradicted} differs here from its published result: none was used."
            )
        if self.published:
            yield self._about_published()
        if self.stretches and not self.repro.about.error:  # an error needs no assert to show
            yield Note(
                advice="For a verdict, add an assert, or name the wrong text with --expect-output."
            )
        yield from map(Note, self.notes_quoting_output())
        yield self._about_unexplored()

    def notes_quoting_output(self) -> Iterator[str]:
        """Quote what the passing releases print: it may be wrong too, in another way."""
        history = self.history
        is_printed = any(run.ending is Ending.PRINTED for run in history.outcomes.values())
        if self.repro.shown != "output" and not (self.repro.shown == "error" and is_printed):
            return
        beside = [side for pair in history.boundaries for side in pair if side in history.passes]
        for release in dict.fromkeys(beside or history.passes[-1:]):
            if printed := " / ".join(history.outcomes[release].stdout.strip().splitlines()):
                yield f"Check what {release} prints in its place: {shorten(printed, 300)}"

    def _about_emulated_lane(self) -> Note:
        """A search on the CPU can miss releases that have the bug only on CUDA."""
        if self.session.device != "cpu" or self.package != "torch" or self.repro.command:
            return Note()
        if not (lane := emulated_lane(self.repro.behaviour_hash, self.results)):
            return Note()
        return Note(
            "On an emulated GPU (a real CUDA build's host code, with kernels that do nothing), "
            f"the published results say: {lane.summary}.",
            "To run that: --device emulated-cuda",
        )

    def _about_unexplored(self) -> Note:
        history, estimate = self.history, self.exhaustive_estimate
        stretch = history.widest_unexplored
        if not estimate or not history.ran:
            return Note()
        span = f"{stretch[0]} to {stretch[-1]}" if stretch[1:] else str(stretch[0])
        hidden = "a fix" if history.inferred.get(stretch[0]) is Verdict.REPRODUCED else "the bug"
        count = len(history.releases) - len(history.trials)
        cost = f"--exhaustive would run {count} more"
        if estimate.download_bytes:
            cost += f", and download about {format_size(estimate.download_bytes)}"
        return Note(
            f"The widest stretch that was not run, {span}, could still hide {hidden}.", f"{cost}."
        )

    def _about_published(self) -> Note:
        setups = [self.history.outcomes[release].setup for release in self.published]
        machines = " and ".join(sorted({setup.get("gpu") or setup["cpu"] for setup in setups}))
        lead = f"{len(setups)} outcomes are published results, from {machines}."
        if len(setups) == 1:
            lead = f"Published results, from {machines}, give 1 outcome."
        if self.unreachable:
            missed = join_names(list(map(str, sorted(self.unreachable))))
            return Note(
                f"{lead} Those of {missed} stand for runs, since they could not be fetched."
            )
        if self.is_steered and not self.interrupted:
            return Note(f"{lead} They only steered the search: the answer's own releases ran here.")
        return Note(f"{lead} They stand for runs.", "--refresh runs the script here.")

    def source(self, release: Version) -> Literal["run", "store", "results"]:
        return self.history.trials[release][-1].source

    def also_changed(self, before: Version, after: Version) -> dict[str, list[str | None]]:
        old, new = self.history.outcomes[before].setup, self.history.outcomes[after].setup
        names = ["python", "torch", "numpy", "torchvision", "cuda", "gpu"]
        changed = [name for name in names if old.get(name) != new.get(name)]
        return {name: [old.get(name), new.get(name)] for name in changed if name != self.package}
