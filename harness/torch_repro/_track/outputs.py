"""Compare what a script prints in two environments, with enough runs to recognise noise."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from torch_repro._answer.blocks import Code
from torch_repro._common.errors import ReproError
from torch_repro._common.text import shorten
from torch_repro._install.spec import EnvSpec
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.watcher import Watcher
from torch_repro._script.repro import Repro
from torch_repro._track.printed import (
    TRIALS,
    ChangedLine,
    Printed,
    Setup,
    Why,
    differences,
    how_to_steady,
    printed_number,
)
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.noise import Agreement, Contrast
from torch_repro._verdict.outcome import Outcome, is_cut_short

_VARY = Path(__file__).parent / "inside/vary.py"
_MOST_LINES = 4
STDERR_NOT_COMPARED = "Standard error was not compared. `bisect --number` reads that too."


@dataclass(frozen=True)
class OutputDiff(Contrast):
    """A contrast of two outputs, with the lines that differ."""

    lines: Sequence[tuple[ChangedLine, Why]] = ()
    is_all_noise: bool = False  # all of the output varies, so no other pair can be compared either
    is_private: bool = False  # the lines still decide the verdict, but are never shown

    @property
    def without_quote(self) -> Self:
        return replace(super().without_quote, is_private=True)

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
    """Runs a script for its output, and remembers the runs."""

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

    def why_unusable(self, outcome: Outcome) -> str:
        if not outcome.passed:
            return outcome.headline
        if self.number and not printed_number(outcome, self.number):
            return "it printed no figure that --number matches"
        if not self.number and is_cut_short(outcome.stdout):
            return "it printed more than is kept, so print less or pick a figure with --number"
        return ""

    def compare(self, before: EnvSpec, after: EnvSpec) -> OutputDiff:
        for spec in (before, after):
            if reason := self.why_unusable(self.first_run(spec)):
                cause = f"a run on {spec.torch} cannot be compared"
                return OutputDiff(Agreement.UNKNOWN, cause=cause, quote=reason)
        lines = self.differences(before, after)
        for run_again in self._further_runs(before, after):
            if all(why < Why.UNCLEAR for _, why in lines):
                break
            run_again()
            lines = self.differences(before, after)
        line, why = max(lines, key=lambda found: found[1], default=(None, None))
        if why is Why.CHANGED:
            return OutputDiff(Agreement.DIFFERENT, lines=lines)
        if line and why and why >= Why.VARIES:
            varying = [spec for spec in (before, after) if self._printed(spec).varies]
            is_all_noise = all(self._printed(spec).is_all_noise for spec in varying)
            if why is Why.UNCLEAR or is_all_noise or self._needs_a_seed(varying[0]):
                return OutputDiff(
                    Agreement.UNKNOWN,
                    cause=f"it varies from run to run on {varying[0].torch}",
                    quote=_quoted(line, ", "),
                    next_step=how_to_steady(self.repro.source),
                    lines=lines,
                    is_all_noise=is_all_noise,
                )
        return OutputDiff(Agreement.SAME, lines=lines)

    def differences(self, before: EnvSpec, after: EnvSpec) -> list[tuple[ChangedLine, Why]]:
        """List the lines that differ in the runs so far, without running again."""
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
        if reason := self.why_unusable(again):
            cause = f"{self.repro.name} ran on torch {spec.torch}, but not every time: {reason}"
            raise ReproError(cause, "Try again, or leave that release out with --releases.")
        self.runs[spec].append(again)

    def _run_on_fast_clock(self, spec: EnvSpec) -> None:
        """Expose printed times and dates, which may otherwise repeat and so look like results."""
        if spec not in self._on_fast_clock:
            self._on_fast_clock[spec] = self._run(spec, fresh=True, fast_clock=True)

    def _needs_a_seed(self, spec: EnvSpec) -> bool:
        """Whether some of the output repeats with one seed, and changes with another."""
        if self._is_unseeded is None:
            settings = [{"seed": 0}, {"seed": 1}, {"seed": 0, "fast_clock": True}]
            one, other, again = runs = [self._run(spec, 0, False, **each) for each in settings]
            found = differences(self._read([one, again]), self._read([other]))
            has_run = not any(map(self.why_unusable, runs))
            self._is_unseeded = has_run and any(why is Why.CHANGED for _, why in found)
        return self._is_unseeded

    def _run(self, spec: EnvSpec, trial: int = 0, fresh: bool = False, **varied: object) -> Outcome:
        watcher = Watcher(_VARY, varied) if varied else None
        with self.session.progress.task(f"torch {spec.torch}"):
            return Runner(self.session, self.repro, spec).run("", watcher, trial, fresh)

    def _usable_runs(self, spec: EnvSpec) -> list[Outcome]:
        fast = self._on_fast_clock.get(spec)
        return self.runs[spec] + ([fast] if fast and not self.why_unusable(fast) else [])

    def _printed(self, spec: EnvSpec) -> Printed:
        return self._read(self._usable_runs(spec))

    def _read(self, runs: Sequence[Outcome]) -> Printed:
        texts = [printed_number(r, self.number) or "" if self.number else r.stdout for r in runs]
        return Printed(texts, self.tolerance)

    def _setup(self, spec: EnvSpec) -> Setup:
        """Gather the versions. One like 1.5 could be any number, so it counts only for CUDA."""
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
    """Return the exceptions that "did not change" needs in order to be true."""
    reasons = {why for diff in diffs for _, why in diff.lines}
    names = {Why.VARIES: "what varies from run to run", Why.SETUP: "versions and installed paths"}
    parts = [name for why, name in names.items() if why in reasons]
    return f", apart from {', and '.join(parts)}" if parts else ""


def left_out_notes(diffs: Sequence[OutputDiff]) -> Iterator[str]:
    """Yield a note for each reason to leave lines out, which quotes the first few of them."""
    leads = {
        Why.VARIES: "Left out, since it varies between the runs of one release",
        Why.SETUP: "Left out, since it is a version or an installed path",
    }
    for reason, lead in leads.items():
        covered = ([line for line, why in diff.shown if why is reason] for diff in diffs)
        if lines := max(covered, key=len, default=None):
            shown = (_quoted(line, " → ") for line in lines[:3])
            more = f" --json lists {len(lines) - 3} more." if len(lines) > 3 else ""
            yield f"{lead}: the difference in {'; '.join(shown)}.{more}"


def diff_block(lines: Sequence[ChangedLine]) -> Code:
    """Show the first lines, where a drift starts, and the last, where it is largest."""
    shown = lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], lines[-1]]
    rows = []
    for number, (before, after) in enumerate(shown, 1):
        if number == _MOST_LINES < len(lines):
            rows.append(f"… {len(lines) - _MOST_LINES} more lines differ")
        if before is not None:
            rows.append(f"- {shorten(before, 200)}")
        if after is not None:
            rows.append(f"+ {shorten(after, 200)}")
    return Code("\n".join(rows), "diff")


def _quoted(line: ChangedLine, separator: str) -> str:
    return separator.join(repr(shorten(text or "", 80)) for text in line)
