"""Answers for a person to read."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from packaging.version import Version
from rich.text import Text

from harness.cli.terminal import styled
from harness.core import summary
from harness.core.history import NEWER, OLDER, History, Window
from harness.core.outcome import Outcome
from harness.core.text import format_size
from harness.core.verdict import Verdict
from harness.jobs.finding import Boundary, Finding, Source
from harness.jobs.run import Run

_LOOKS = {
    Verdict.REPRODUCED: ("✗ bug", "red"),
    Verdict.PASSED: ("✓ passes", "green"),
    Verdict.OTHER_FAILURE: ("! other failure", "yellow"),
    Verdict.CANNOT_RUN: ("- cannot run", "blue"),
    None: ("? unknown", "dim"),
}
_NAMES = {"python": "Python", "cuda": "CUDA", "cpu": "CPU", "gpu": "GPU"}
_SOURCES = {Source.RUN: "", Source.STORE: " (stored)", Source.RESULTS: " (published)"}
_SIMILAR = "Similar, but in a separate window and in other words, so not counted as the bug"
DEVICES = {"cpu": "on the CPU", "cuda": "on CUDA"}

Lines = Iterator[Text | str]


def of_finding(finding: Finding, name: str) -> Lines:
    history = finding.history
    yield ""
    if finding.interrupted:
        yield styled("Interrupted; the same command resumes. Known so far:", "yellow")
    yield f"{name}, {DEVICES[finding.device]} ({finding.backend} back end)" + (
        "" if finding.package == "torch" else f", by version of {finding.package}"
    )
    yield styled(finding.summary, "bold")
    for window in history.windows:
        yield from _open_ends(history, window)
    yield ""
    yield from _timeline(finding)
    yield from _errors(history)
    for window in history.windows:
        for boundary in finding.boundaries(window):
            yield from _boundary(boundary)
    yield ""
    yield from finding.notes
    stored = len(history.trials) - len(finding.coming_from(Source.RUN))
    yield styled(
        f"Tried {len(history.trials)} of {len(history.releases)} releases ({stored} from stored "
        f"outcomes) and downloaded {format_size(finding.downloaded_bytes)}."
        + (" Only --exhaustive is sure to find every window." if history.inferred else ""),
        "dim",
    )


def of_run(run: Run) -> Lines:
    outcome = run.trial.outcome
    yield from filter(None, (outcome.stdout.rstrip(), outcome.stderr.rstrip()))
    where = f"torch {run.torch or '(none)'}, {DEVICES[run.device]} ({run.backend} back end)"
    yield styled(f"{where}: ") + styled(run.verdict.replace("_", " "), _LOOKS[run.verdict][1])
    yield from filter(None, (outcome.headline, *run.notes))
    stored = "a stored outcome; --refresh runs it again" if run.trial.cached else ""
    if details := "; ".join(filter(None, (described(outcome), stored))):
        yield styled(details, "dim")


def described(outcome: Outcome) -> str:
    return ", ".join(
        f"{_NAMES.get(name, name)} {value}"
        for name, value in outcome.setup.items()
        if name != "commit"
    )


def _open_ends(history: History, window: Window) -> Lines:
    for edge, direction in ((window.first_bad, OLDER), (window.last_bad, NEWER)):
        if history.neighbour(edge, direction) and (
            reason := summary.why_no_boundary(history, edge, direction)
        ):
            yield f"  {reason}"
            if nearest := history.nearest_pass(edge, direction):
                yield f"    The nearest release known to pass is {nearest}."


def _timeline(finding: Finding) -> Lines:
    history = finding.history

    def state(release: Version) -> tuple[Verdict | None, str]:
        if release not in history.trials:
            return history.inferred.get(release), "inferred" if release in history.inferred else ""
        runs = len(history.trials[release])
        if not (setup := history.outcomes[release].setup):
            return history.verdicts[release], "did not start"
        basis = ("ran" if runs == 1 else f"ran {runs} times") + _SOURCES[finding.sources[release]]
        build = f", CUDA {setup['cuda']} build" if "cuda" in setup else ""
        return history.verdicts[release], basis + build

    for (verdict, basis), group in groupby(history.releases, key=state):
        releases = list(group)
        span = str(releases[0]) + (f" to {releases[-1]}" if len(releases) > 1 else "")
        label, colour = _LOOKS[verdict]
        row = (
            styled(f"  {span:<17} ") + styled(f"{label:<17}", colour) + styled(basis or "not tried")
        )
        if releases[0] not in history.trials:
            row.stylize("dim")
        yield row


def _errors(history: History) -> Lines:
    def title(release: Version) -> str:
        verdict = history.verdicts[release]
        if verdict is Verdict.OTHER_FAILURE:
            return _SIMILAR if history.matches(release) else "Other failures"
        return "The error" if verdict is Verdict.REPRODUCED else "Could not run"

    failed = [release for release in history.verdicts if release not in history.passes]
    for heading in ("The error", _SIMILAR, "Other failures", "Could not run"):
        if releases := [release for release in failed if title(release) == heading]:
            yield ""
            yield styled(heading, "bold")
            for headline, seen in summary.by_wording(
                (r, history.outcomes[r]) for r in releases
            ).items():
                yield f"  {headline}"
                yield styled(f"    on {_listed(seen)}", "dim")


def _listed(releases: Sequence[Version]) -> str:
    if len(releases) > 8:
        return f"{len(releases)} releases from {releases[0]} to {releases[-1]}"
    return ", ".join(map(str, releases))


def _boundary(boundary: Boundary) -> Lines:
    changes = [
        f"{_NAMES.get(name, name)} {old or 'none'} → {new or 'none'}"
        for name, (old, new) in boundary.also_changed.items()
    ]
    yield ""
    yield styled(f"{boundary.before} → {boundary.after}", "bold")
    facts = {
        "also changed": ", ".join(changes),
        "blame": boundary.blame,
        "release notes": boundary.release_notes,
        "commits": boundary.commits,
    }
    yield from (f"  {label:<15}{fact}" for label, fact in facts.items() if fact)
