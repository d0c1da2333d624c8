"""What `bisect` found, for a terminal."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

from packaging.version import Version

from torch_repro._answer.text import styled
from torch_repro._common.text import format_size
from torch_repro._verdict.history import NEWER, OLDER, History
from torch_repro._verdict.summary import by_wording, why_no_boundary
from torch_repro._verdict.verdict import Verdict

if TYPE_CHECKING:
    from torch_repro._bisect.bisection import Bisection
from torch_repro._answer.wording import _LABELS, _NAMES, where
from torch_repro._cli.text import Lines

_SOURCES = {"run": "", "store": " (stored)", "results": " (published)"}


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
