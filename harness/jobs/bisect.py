"""The bisect: ask the search what to run, run it, and tell the search."""

import re
from dataclasses import dataclass

from packaging.version import Version

from harness.core.errors import InputError
from harness.core.header import Device, parse_pattern
from harness.core.history import History
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.search import plan
from harness.core.versions import find_release, parse_version, select_range
from harness.jobs.runner import Runner
from harness.jobs.settings import Settings


@dataclass(frozen=True)
class Question:
    low: Version | None = None
    high: Version | None = None
    seen_on: Version | None = None
    expect: str | None = None
    exhaustive: bool = False


@dataclass(frozen=True)
class Finding:
    repro: Repro
    history: History
    newest: Version
    """The newest release on the index, which may lie beyond the search's bounds."""
    device: Device
    backend: str
    fresh: frozenset[Version]
    """The releases that ran now, as opposed to those whose outcomes were all stored."""
    downloaded_bytes: int
    interrupted: bool = False


def bisect(repro: Repro, question: Question, settings: Settings, progress: Progress) -> Finding:
    """Search until done or interrupted; either way, the finding holds what is known."""
    pattern = sought_pattern(repro, question.expect)
    runner = Runner(settings.for_devices(repro.about.devices), progress)
    releases = select_range(runner.releases, question.low, question.high)
    history = History(releases, pattern, _hint(repro, question, runner.releases, releases))
    fresh, interrupted = set(), False
    try:
        while steps := plan(history, question.exhaustive):
            release, left = steps[0].release, sum(step.runs_left for step in steps)
            with progress.task(f"torch {release}", f"{steps[0].purpose}, about {left} to go"):
                trial = runner.trial(repro, release, len(history.trials.get(release, ())))
            history = history.record(release, trial.outcome)
            if not trial.cached:
                fresh.add(release)
            stored = " (stored)" if trial.cached else ""
            progress.finish(f"torch {release}{stored}: {trial.outcome.headline or 'passed'}")
    except KeyboardInterrupt:
        interrupted = True
    return Finding(
        repro,
        history,
        runner.releases[-1],
        runner.device,
        runner.backend.name,
        frozenset(fresh),
        progress.downloaded_bytes,
        interrupted,
    )


def sought_pattern(repro: Repro, expect: str | None) -> re.Pattern[str] | None:
    """The flag's pattern, or else the header's. An empty flag sets the header's aside."""
    text = repro.about.expect if expect is None else expect
    return parse_pattern(text, "--expect") if text else None


def _hint(
    repro: Repro, question: Question, known: list[Version], searched: list[Version]
) -> Version | None:
    if question.seen_on:
        hint = find_release(known, question.seen_on, "--seen-on")
        if hint not in searched:
            raise InputError(
                f"--seen-on {hint} lies outside the search, {searched[0]} to {searched[-1]}.",
                "Widen --from and --to, or leave --seen-on out.",
            )
        return hint
    if repro.about.seen_on:
        origin = f"seen-on in {repro.path.name}"
        hint = parse_version(repro.about.seen_on, origin)
        if (not question.low or hint >= searched[0]) and (
            not question.high or hint <= searched[-1]
        ):
            return find_release(known, hint, origin)
    return None
