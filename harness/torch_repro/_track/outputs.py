"""What a script prints in several environments, with as many runs as it takes to tell noise."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from torch_repro._common.errors import ReproError
from torch_repro._common.text import shorten
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.base import Job, Watcher
from torch_repro._runner.session import Session
from torch_repro._script.repro import Repro
from torch_repro._track.printed import (
    TRIALS,
    ChangedLine,
    Printed,
    Setup,
    Why,
    differences,
    how_to_steady,
    is_cut_short,
    printed_number,
)
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.noise import Agreement, Contrast
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import without_quote

_INSIDE = Path(__file__).parent / "inside"
STDERR_NOT_COMPARED = "Standard error was not compared. `bisect --number` reads that too."


@dataclass(frozen=True)
class OutputDiff:
    comparison: Contrast
    lines: Sequence[tuple[ChangedLine, Why]] = ()
    is_all_noise: bool = False  # so no other pair of releases could be compared either
    is_private: bool = False  # so its lines still count, and are never shown

    @property
    def without_quotes(self) -> "OutputDiff":
        return replace(self, comparison=without_quote(self.comparison), is_private=True)

    @property
    def shown(self) -> Sequence[tuple[ChangedLine, Why]]:
        return () if self.is_private else self.lines

    @property
    def changed(self) -> list[ChangedLine]:
        return [line for line, why in self.shown if why >= Why.UNCLEAR]

    @property
    def left_out(self) -> list[ChangedLine]:
        return [line for line, why in self.shown if why < Why.UNCLEAR]


@dataclass
class Outputs:
    session: Session
    repro: Repro
    number: re.Pattern[str] | None = None  # picks the one figure that is compared
    tolerance: float | None = None
    runs: dict[EnvSpec, list[Outcome]] = field(default_factory=dict)
    _on_fast_clock: dict[EnvSpec, Outcome] = field(default_factory=dict, init=False)
    _is_unseeded: bool | None = field(default=None, init=False)

    def first_run(self, spec: EnvSpec) -> Outcome:
        if spec not in self.runs:
            self.runs[spec] = [self._run(spec)]
        return self.runs[spec][0]

    def why_useless(self, outcome: Outcome) -> str:
        if not outcome.passed:
            return outcome.headline
        if self.number and not printed_number(outcome, self.number):
            return "it printed no figure that --number matches"
        if not self.number and is_cut_short(outcome):
            return "it printed more than is kept, so print less or pick a figure with --number"
        return ""

    def compare(self, before: EnvSpec, after: EnvSpec) -> OutputDiff:
        for spec in (before, after):
            if reason := self.why_useless(self.first_run(spec)):
                reason = f"a run on {spec.torch} cannot be compared: {reason}"
                return OutputDiff(Contrast(Agreement.UNKNOWN, reason=reason))
        lines = self.differences(before, after)
        for run_again in self._further_runs(before, after):
            if all(why < Why.UNCLEAR for _, why in lines):
                break
            run_again()
            lines = self.differences(before, after)
        line, why = max(lines, key=lambda found: found[1], default=(None, None))
        if why is Why.CHANGED:
            return OutputDiff(Contrast(Agreement.DIFFERENT), lines)
        if line and why and why >= Why.VARIES:
            varying = [spec for spec in (before, after) if self._printed(spec).varies]
            is_all_noise = all(self._printed(spec).is_all_noise for spec in varying)
            if why is Why.UNCLEAR or is_all_noise or self._needs_a_seed(varying[0]):
                one, other = (shorten(text or "", 80) for text in line)
                reason = f"it varies from run to run on {varying[0].torch}: {one!r}, {other!r}"
                step = how_to_steady(self.repro.source)
                unknown = Contrast(Agreement.UNKNOWN, reason=reason, next_step=step)
                return OutputDiff(unknown, lines, is_all_noise)
        return OutputDiff(Contrast(Agreement.SAME), lines)

    def differences(self, before: EnvSpec, after: EnvSpec) -> list[tuple[ChangedLine, Why]]:
        """By the runs so far."""
        setups = None if self.number else (self._setup(before), self._setup(after))
        return differences(self._printed(before), self._printed(after), setups)

    def is_like(self, spec: EnvSpec, outcome: Outcome) -> bool:
        """Whether a run in that environment printed what the others there did, noise apart."""

        def agrees() -> bool:
            found = differences(self._printed(spec), self._read([outcome]))
            return all(why is not Why.CHANGED for _, why in found)

        if not agrees():
            self._run_on_fast_clock(spec)
        return agrees()

    def _further_runs(self, before: EnvSpec, after: EnvSpec) -> Iterator[Callable[[], None]]:
        for trial in range(1, max(TRIALS, Bug.of(self.repro).repeat)):
            lacking = [spec for spec in (before, after) if len(self.runs[spec]) <= trial]
            yield from (partial(self._repeat, spec) for spec in lacking)
        if not self.number:
            yield from (partial(self._run_on_fast_clock, spec) for spec in (before, after))

    def _repeat(self, spec: EnvSpec) -> None:
        again = self._run(spec, trial=len(self.runs[spec]))
        if reason := self.why_useless(again):
            cause = f"{self.repro.name} ran on torch {spec.torch}, but not every time: {reason}"
            raise ReproError(cause, "Try again, or leave that release out with --releases.")
        self.runs[spec].append(again)

    def _run_on_fast_clock(self, spec: EnvSpec) -> None:
        """A rounded time may repeat by chance, and a stored date always does. Here neither can."""
        if spec not in self._on_fast_clock:
            self._on_fast_clock[spec] = self._run(spec, fresh=True, fast_clock=True)

    def _needs_a_seed(self, spec: EnvSpec) -> bool:
        """Whether some of the output repeats with one seed, and changes with another."""
        if self._is_unseeded is None:
            settings = [{"seed": 0}, {"seed": 1}, {"seed": 0, "fast_clock": True}]
            one, other, again = runs = [self._run(spec, 0, False, **each) for each in settings]
            found = differences(self._read([one, again]), self._read([other]))
            has_run = not any(map(self.why_useless, runs))
            self._is_unseeded = has_run and any(why is Why.CHANGED for _, why in found)
        return self._is_unseeded

    def _run(self, spec: EnvSpec, trial: int = 0, fresh: bool = False, **varied: object) -> Outcome:
        watcher = Watcher(_INSIDE / "vary.py", varied) if varied else None
        with self.session.progress.task(f"torch {spec.torch}"):
            job = Job(self.repro, spec, self.session.limits, trial, watcher=watcher)
            return self.session.run(job, fresh=fresh)

    def _usable_runs(self, spec: EnvSpec) -> list[Outcome]:
        fast = self._on_fast_clock.get(spec)
        return self.runs[spec] + ([fast] if fast and not self.why_useless(fast) else [])

    def _printed(self, spec: EnvSpec) -> Printed:
        return self._read(self._usable_runs(spec))

    def _read(self, runs: Sequence[Outcome]) -> Printed:
        texts = [printed_number(r, self.number) or "" if self.number else r.stdout for r in runs]
        return Printed(texts, self.tolerance)

    def _setup(self, spec: EnvSpec) -> Setup:
        """A version of two parts could be any number, so of those only CUDA's is taken for one."""
        runs, installer = self._usable_runs(spec), self.session.installer
        resolution = installer.resolver.find(spec.whole)
        versions = (
            {file.project: str(file.version) for file in resolution.files} if resolution else {}
        )
        versions = {
            name: version
            for name, version in (versions | runs[0].setup).items()
            if version.count(".") > 1 or name in ("cuda", "commit")
        }
        for note in runs[-1].watched:
            versions |= note.get("versions", {})
        return Setup(versions, str(installer.cache.root))


def apart_from(diffs: Sequence[OutputDiff]) -> str:
    """What to add to "did not change", so that it is true."""
    reasons = {why for diff in diffs for _, why in diff.lines}
    names = {Why.VARIES: "what varies from run to run", Why.SETUP: "versions and installed paths"}
    parts = [name for why, name in names.items() if why in reasons]
    return f", apart from {', and '.join(parts)}" if parts else ""


def left_out_notes(diffs: Sequence[OutputDiff]) -> Iterator[str]:
    """For each reason, the first lines that it covers."""
    leads = {
        Why.VARIES: "Left out, since it varies between the runs of one release",
        Why.SETUP: "Left out, since it is a version or an installed path",
    }
    for reason, lead in leads.items():
        covered = ([line for line, why in diff.shown if why is reason] for diff in diffs)
        if lines := max(covered, key=len, default=None):
            shown = (" → ".join(repr(shorten(t or "", 80)) for t in line) for line in lines[:3])
            more = f" --json lists {len(lines) - 3} more." if len(lines) > 3 else ""
            yield f"{lead}: the difference in {'; '.join(shown)}.{more}"
