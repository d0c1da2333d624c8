"""Answers and questions for a person at a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.version import Version
from rich.text import Text

from harness.cli.terminal import say, styled
from harness.core.emulation import NO_HOST_ERROR, ON_EMULATED_GPU
from harness.core.history import NEWER, OLDER, History
from harness.core.outcome import Ending, Outcome
from harness.core.summary import by_wording, why_no_boundary
from harness.core.text import format_size, join_nonempty
from harness.core.unchecked import NO_CHECK
from harness.core.verdict import Verdict

if TYPE_CHECKING:
    from harness.api.bisection import Bisection
    from harness.api.doctor import Check
    from harness.api.matrix import Matrix
    from harness.api.repros import Intake
    from harness.api.run import Run
    from harness.cache import Cache
    from harness.session import Session

Lines = Iterator[Text | str]

ON_DEVICE = {"cpu": "on the CPU", "cuda": "on CUDA", "emulated-cuda": ON_EMULATED_GPU}
_LABELS = {
    Verdict.REPRODUCED: ("✗ bug", "red"),
    Verdict.PASSED: ("✓ passes", "green"),
    Verdict.OTHER_FAILURE: ("! other failure", "yellow"),
    Verdict.CANNOT_RUN: ("- cannot run", "blue"),
    None: ("? unknown", "dim"),
}
_RUN_VERDICTS = {
    Verdict.REPRODUCED: "The bug shows",
    Verdict.PASSED: "It passes",
    Verdict.OTHER_FAILURE: "It fails in another way",
    Verdict.CANNOT_RUN: "No answer: it cannot run",
}
_NAMES = {"python": "Python", "cuda": "CUDA", "cpu": "CPU", "gpu": "GPU"}
_SOURCES = {"run": "", "store": " (stored)", "results": " (published)"}


def introduce(intake: Intake) -> None:
    """Say what was changed and learnt, and show fetched code."""
    about, report = intake.repro.about, intake.report
    if report.changes:
        say(f"Changes to a copy of {intake.name}:", *(f"  {change}" for change in report.changes))
    if report.requirements:
        say(f"Also needs: {', '.join(report.requirements)}")
    if intake.repro.from_report:
        say(f"Reported error: {about.error or 'none found'}")
        say(f"Reported release: {about.seen_on or 'none found'}")
    say(*report.notes)
    if not intake.is_fetched:
        return
    lines = enumerate(intake.repro.source.rstrip("\n").split("\n"), 1)
    say(f"The code from {intake.name}:", *(f"{number:4} | {line}" for number, line in lines))


def of_bisection(found: Bisection, name: str) -> Lines:
    history, session = found.history, found.session
    yield ""
    if found.interrupted:
        yield styled("Interrupted; the same command resumes. Known so far:", "yellow")
    lead = "" if found.package == "torch" else f"By version of {found.package}: "
    yield styled(lead + found.summary, "bold")
    yield from _open_ends(history)
    yield ""
    yield from _timeline(found)
    yield from _errors(history)
    for before, after in history.boundaries:
        yield from _boundary(found, before, after)
    yield ""
    yield from found.notes
    stored = sum(found.source(release) != "run" for release in history.trials)
    tried = f"{len(history.trials)} of {len(history.releases)} releases"
    tried += f" ({stored} from earlier runs)" if stored else ""
    size = format_size(session.progress.downloaded_bytes)
    yield styled(f"Tried {name} on {tried}, {where(session)}. Downloaded {size}.", "dim")


def of_run(run: Run) -> Lines:
    outcome = run.outcome
    yield styled(run_summary(run), f"bold {_LABELS[run.verdict][1]}")
    if outcome.headline not in ("", NO_HOST_ERROR):
        yield outcome.headline
    if printed := join_nonempty("\n", outcome.stdout.rstrip(), outcome.stderr.rstrip()):
        yield from ("", styled("It printed:", "dim"), printed, "")
    yield from run.notes
    stored = "a stored outcome; --refresh runs it again" if outcome.source == "store" else ""
    backend = f"{run.session.backend.name} back end"
    yield styled(join_nonempty("; ", describe_setup(outcome), backend, stored), "dim")


def run_summary(run: Run) -> str:
    torch = f"on torch {run.torch}" if run.torch else "with that Python"
    lead = _RUN_VERDICTS[run.verdict]
    if run.outcome.message == NO_HOST_ERROR:
        lead = f"No answer: {NO_HOST_ERROR}"
    elif run.outcome.emulation and run.outcome.ending is Ending.SKIPPED:
        lead = "No answer: the run is no evidence"
    elif run.outcome.message == NO_CHECK:
        lead = "No answer: it checks nothing, and ran to its end"
    elif run.repro.shown == "output" and run.verdict is Verdict.PASSED:
        lead = "The reported output does not show"
    elif run.repro.shown == "nothing" and run.verdict is Verdict.REPRODUCED:
        lead = "A failure that the report does not mention shows"
    return f"{lead} {torch}, {ON_DEVICE[run.session.device]}."


def where(session: Session) -> str:
    return f"{ON_DEVICE[session.device]} ({session.backend.name} back end)"


def of_matrix(done: Matrix, results: Path) -> Lines:
    place = f"{ON_DEVICE[done.device]} ({done.backend} back end)"
    size = format_size(done.downloaded_bytes)
    yield f"Wrote {done.written} cells to {results}, {place}, and downloaded {size}."
    yield from dict.fromkeys(f"Not run on {gap.torch}: {gap.detail}" for gap in done.gaps)


def of_checks(checks: Sequence[Check]) -> Lines:
    for name, found, remedy in checks:
        mark = styled("! ", "yellow") if remedy else styled("✓ ", "green")
        yield mark + styled(f"{name:<22}", "bold") + styled(found)
        if remedy:
            yield styled(f"{'':<24}{remedy}", "dim")


def of_cache(cache: Cache, heading: str) -> Lines:
    yield f"{cache.root} holds {format_size(cache.size())}; its cap is {format_size(cache.cap)}."
    entries = cache.entries()
    sizes = {entry.name: entry.size for entry in entries}
    environments = [entry for entry in entries if entry.name.startswith(("venv-", "image-"))]
    if environments:
        yield heading
    for entry in reversed(environments):
        size = entry.size + sum(sizes.get(part, 0) for part in entry.links_to)
        yield f"  {format_size(size):>8}  {entry.name}"


def of_images(listing: dict[str, Any]) -> Lines:
    row = "  {:<9}{:<13}{:<6}{:<8}{}".format
    yield styled("Pinned", "bold")
    yield row("torch", "torchvision", "CUDA", "Python", "extras")
    for pin in listing["pins"]:
        torchvision, extras = pin["torchvision"] or "paired", " ".join(pin["extras"])
        yield row(pin["torch"], torchvision, pin["cuda"], pin["python"], extras).rstrip()
    yield styled("Built", "bold")
    for image in listing["built"]:
        yield f"  {format_size(image['size_bytes']):>8}  {image['tag']}"
    if not listing["built"]:
        yield f"  {listing['note'] or 'None yet.'}"


def describe_setup(outcome: Outcome) -> str:
    shown = (name for name in outcome.setup if name != "commit")
    parts = [f"{_NAMES.get(name, name)} {outcome.setup[name]}" for name in shown]
    return ", ".join([*parts, "thin build"] if outcome.build == "thin" else parts)


def _open_ends(history: History) -> Lines:
    for window in history.windows:
        for edge, direction in ((window.first_bad, OLDER), (window.last_bad, NEWER)):
            reason = why_no_boundary(history, edge, direction)
            if reason and history.neighbour(edge, direction):
                yield f"  {reason}"
                if nearest := history.nearest_pass(edge, direction):
                    yield f"    The nearest release known to pass is {nearest}."


def _timeline(found: Bisection) -> Lines:
    history = found.history

    def state(release: Version) -> tuple[Verdict | None, str]:
        if release in history.inferred:
            return history.inferred[release], "inferred"
        if release not in history.trials:
            return None, "not tried"
        runs, setup = len(history.trials[release]), history.outcomes[release].setup
        basis = "ran" if runs == 1 else f"ran {runs} times"
        basis += _SOURCES[found.source(release)]
        if "cuda" in setup:
            thin = "thin " if history.outcomes[release].build == "thin" else ""
            basis += f", {thin}CUDA {setup['cuda']} build"
        return history.verdicts[release], basis if setup else "did not start"

    for (verdict, basis), group in groupby(history.releases, key=state):
        first, *rest = group
        span = f"{first} to {rest[-1]}" if rest else str(first)
        label, colour = _LABELS[verdict]
        row = styled(f"  {span:<17} ") + styled(f"{label:<17}", colour) + styled(basis)
        if first not in history.trials:
            row.stylize("dim")
        yield row


def _errors(history: History) -> Lines:
    def having(verdict: Verdict) -> list[Version]:
        return [release for release, found in history.verdicts.items() if found is verdict]

    similar = list(filter(history.matches, having(Verdict.OTHER_FAILURE)))
    sections = {
        "The error": history.reproduced,
        "Similar, but in a separate window and in other words, so not counted as the bug": similar,
        "Other failures": [r for r in having(Verdict.OTHER_FAILURE) if r not in similar],
        "Could not run": having(Verdict.CANNOT_RUN),
    }
    for heading, releases in sections.items():
        if releases:
            yield ""
            yield styled(heading, "bold")
        for headline, seen in by_wording((r, history.outcomes[r]) for r in releases).items():
            many = f"{len(seen)} releases from {seen[0]} to {seen[-1]}"
            yield f"  {headline}"
            yield styled(f"    on {many if len(seen) > 8 else ', '.join(map(str, seen))}", "dim")


def _boundary(found: Bisection, before: Version, after: Version) -> Lines:
    changes = ", ".join(
        f"{_NAMES.get(name, name)} {old or 'none'} → {new or 'none'}"
        for name, (old, new) in found.also_changed(before, after).items()
    )
    facts = {"also changed": changes, "checked": found.blames.get(after)} | found.links(
        before, after
    )
    yield ""
    yield styled(f"{before} → {after}", "bold")
    yield from (f"  {label:<15}{fact}" for label, fact in facts.items() if fact)
