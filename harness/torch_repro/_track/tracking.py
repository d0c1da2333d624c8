"""What `bisect --track` found, in words and as JSON."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.version import Version

from torch_repro._boundary.blame import Blame
from torch_repro._common.text import join_names
from torch_repro._install.costs import Estimate
from torch_repro._track.changes import Step
from torch_repro._track.outputs import STDERR_NOT_COMPARED, OutputDiff, apart_from, left_out_notes
from torch_repro._track.printed import ChangedLine
from torch_repro._track.trackers import FigureTracker, OutputTracker
from torch_repro._verdict.noise import Agreement
from torch_repro._verdict.outcome import Ending
from torch_repro._verdict.privacy import (
    OUTPUT_LEFT_OUT,
    may_read_data,
    quotes_the_run,
    without_message,
    without_quote,
)
from torch_repro._verdict.summary import next_step

_COMPANIONS = ("python", "numpy", "torchvision")


@dataclass(frozen=True)
class Tracking:
    tracker: OutputTracker | FigureTracker
    releases: list[Version]  # all that were chosen
    steps: list[Step]
    estimate: Estimate
    blames: dict[Step, Blame] = field(default_factory=dict)  # of each change
    is_private: bool = False  # so nothing that a run printed or raised is shown

    def for_posting(self) -> "Tracking":
        """The same answer, without the words of its runs if they may have read the user's data."""
        if not may_read_data(self.tracker.repro, self.tracker.first_runs.values()):
            return self
        steps = {s: replace(s, comparison=without_quote(s.comparison)) for s in self.steps}
        blames = {steps[step]: blame.without_quote for step, blame in self.blames.items()}
        return replace(self, steps=list(steps.values()), blames=blames, is_private=True)

    @property
    def quantity(self) -> str:
        return self.tracker.gauge.quantity if isinstance(self.tracker, FigureTracker) else "output"

    @property
    def subject(self) -> str:
        if self.tracker.number:
            return "printed figure"
        if isinstance(self.tracker, FigureTracker) and self.quantity == "memory":
            return f"peak {self.tracker.gauge.name(self.tracker.first_runs.values())}"
        return self.quantity

    @cached_property
    def changes(self) -> list[Step]:
        return [step for step in self.steps if step.is_change]

    @cached_property
    def undecided(self) -> list[Step]:
        return [step for step in self.steps if step.comparison.verdict is Agreement.UNKNOWN]

    @cached_property
    def compared(self) -> list[Version]:
        return sorted(self.tracker.first_runs.keys() - self.tracker.skipped.keys())

    @cached_property
    def missed(self) -> list[Version]:
        """The releases that a transient error kept from running."""
        runs = self.tracker.first_runs
        return sorted(r for r in runs if runs[r].ending is Ending.TRANSIENT_ERROR)

    @property
    def is_complete(self) -> bool:
        return not self.undecided and not self.missed

    @cached_property
    def figures(self) -> dict[Version, float]:
        if self.is_private and self.tracker.number:
            return {}
        figures = {release: self.tracker.figure(release) for release in self.compared}
        return {release: figure for release, figure in figures.items() if figure is not None}

    @cached_property
    def variants(self) -> dict[Version, int]:
        """Which output each release printed, counted from 1 in order of appearance."""
        tracker, examples = self.tracker, self.compared[:1]
        changed, variants, variant = {step.after for step in self.changes}, {}, 1
        for release in self.compared:
            if release in changed and isinstance(tracker, OutputTracker):
                alike = next((e for e in examples if tracker.look_alike(e, release)), release)
                examples += [release] if alike == release else []
                variant = examples.index(alike) + 1
            variants[release] = variant
        return variants

    @cached_property
    def diffs(self) -> dict[Step, OutputDiff]:
        tracker = self.tracker
        if not isinstance(tracker, OutputTracker):
            return {}
        diffs = {step: tracker.diffs[step.before, step.after] for step in self.steps}
        return {s: diff.without_quotes for s, diff in diffs.items()} if self.is_private else diffs

    def why_skipped(self, release: Version) -> str:
        run = self.tracker.first_runs[release]
        is_hidden = self.is_private and quotes_the_run(run)
        return without_message(run) if is_hidden else self.tracker.skipped[release]

    def lines(self, step: Step) -> list[ChangedLine]:
        return self.diffs[step].changed if self.diffs else []

    def between(self, step: Step) -> list[Version]:
        return [release for release in self.releases if step.before < release < step.after]

    def also_changed(self, step: Step) -> dict[str, tuple[str | None, str | None]]:
        old, new = (self.tracker.first_runs[side].setup for side in (step.before, step.after))
        return {n: (old.get(n), new.get(n)) for n in _COMPANIONS if old.get(n) != new.get(n)}

    @property
    def summary(self) -> str:
        if self.changes:
            verb = "changed " if self.quantity == "output" else ""
            text = f"The {self.subject} {verb}{join_names(list(map(self._clause, self.changes)))}."
        elif self.undecided:
            reason = self.undecided[0].comparison.reason
            text = f"Cannot tell whether the {self.subject} changed: {reason.rstrip('.')}."
        else:
            span = self._span + apart_from(list(self.diffs.values()))
            subject = "standard output" if self._passes_over_stderr else self.subject
            text = f"The {subject} did not change{self._by_more_than} from {span}."
        if self.missed:
            missed = join_names(list(map(str, self.missed)))
            text += f" This is incomplete, since {missed} could not be tried: run it again."
        return text

    @property
    def notes(self) -> list[str]:
        tracker = self.tracker
        notes = [self._why_unplaced(step) for step in self.changes]
        notes += (step.comparison.next_step for step in self.undecided)
        if not self.is_private:
            notes += (next_step(tracker.first_runs[release]) for release in tracker.skipped)
        elif tracker.number or self.diffs:
            notes.append(OUTPUT_LEFT_OUT)
        notes += left_out_notes(list(self.diffs.values()))
        if self._passes_over_stderr and not self.changes:
            notes.append(STDERR_NOT_COMPARED)
        if self.subject == "output" and self.changes:
            notes.append("To pass over small differences, raise --tolerance.")
        if self.quantity == "time" and self.changes and not tracker.repro.command:
            releases = f"{self.changes[0].before} and {self.changes[0].after}"
            notes.append(f"For the time of each operator, run `compare` on {releases}.")
        return [note for note in dict.fromkeys(notes) if note]

    def as_json(self) -> dict[str, object]:
        return self.tracker.session.as_json() | {
            "summary": self.summary,
            "track": self.quantity,
            "complete": self.is_complete,
            "changes": [self._step_json(s) for s in self.changes if not self.between(s)],
            "unplaced": [self._step_json(s) for s in self.changes if self.between(s)],
            "undecided": [self._step_json(step) for step in self.undecided],
            "left_out": [
                {"before": s.before, "after": s.after, "lines": [n._asdict() for n in d.left_out]}
                for s, d in self.diffs.items()
                if d.left_out
            ],
            "compared": self.compared,
            "figures": {str(release): figure for release, figure in self.figures.items()},
            "skipped": {str(r): reason for r, reason in sorted(self.tracker.skipped.items())},
            "notes": self.notes,
        }

    def _step_json(self, step: Step) -> dict[str, object]:
        return {
            "before": step.before,
            "after": step.after,
            "ratio": step.comparison.ratio,
            "interval": step.comparison.interval,
            "reason": step.comparison.reason,
            "lines": [line._asdict() for line in self.lines(step)],
            "also_changed": self.also_changed(step),
            "blame": self.blames[step].as_json() if step.is_change else None,
        }

    def _clause(self, step: Step) -> str:
        span = f"between {step.before} and {step.after}"
        where = f"in {step.after}" if self._is_one_release(step) else span
        if self.blames[step].cause != "package":
            where += f" ({self.blames[step]})"
        if ratio := step.comparison.ratio:
            return f"{'rose' if ratio > 1 else 'fell'} to {step.comparison.size} {where}"
        return where

    def _why_unplaced(self, step: Step) -> str:
        between, span = self.between(step), f"{step.before} and {step.after}"
        if self._is_one_release(step):
            return ""
        if not between:
            return f"To search between {span}, use --from {step.before} --to {step.after}."
        if all(release in self.tracker.skipped for release in between):
            return f"No release between {span} could be compared, so any may have the change."
        return f"No single step between {span} is clearly a change. Try a lower --tolerance."

    def _is_one_release(self, step: Step) -> bool:
        """Neighbours among --releases need not be neighbours on the index."""
        return not any(step.before < r < step.after for r in self.tracker.session.releases)

    @property
    def _passes_over_stderr(self) -> bool:
        runs = self.tracker.first_runs
        return self.subject == "output" and any(runs[release].stderr for release in self.compared)

    @property
    def _by_more_than(self) -> str:
        if isinstance(self.tracker, FigureTracker):
            return f" by more than {self.tracker.margin}"
        return ""

    @property
    def _span(self) -> str:
        first, last = self.compared[0], self.compared[-1]
        count = sum(first <= release <= last for release in self.tracker.session.releases)
        sample = f", on the {len(self.compared)} of those {count} releases that were compared"
        return f"{first} to {last}" + sample * (len(self.compared) < count)
