"""Which releases pass a project's tests: as text, as Markdown, and as a badge."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from anybadge.badge import Badge

from torch_repro._answer.markdown import as_comment, escape, escape_note, grid
from torch_repro._answer.text import styled
from torch_repro._cli.pictures import is_picture_or_empty
from torch_repro._cli.text import Lines
from torch_repro._common.errors import InputError
from torch_repro._support.search import Standing, is_allowed
from torch_repro._support.support import Support
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import Censor, quotes_the_run, without_message
from torch_repro._verdict.summary import by_wording, next_step
from torch_repro._verdict.verdict import Verdict

_LABELS = {
    Standing.SUPPORTED: ("✓ supported", "green"),
    Standing.FAILS: ("✗ fails", "red"),
    Standing.UNKNOWN: ("- cannot run", "blue"),
    None: ("? not run", "dim"),
}
_TEST_MARKS = {"passed": "✓ passes", "failed": "✗ fails", "cannot_run": "- cannot run"}
_MOST_ROWS = 20


def tally(found: Support) -> str:
    """The headline of a matrix, which makes no claim."""
    failing = found.having(Standing.FAILS)
    if not found.supported:
        return "No release is supported: " + ("tests fail." if failing else "no test passed.")
    supported = f"Supported: torch {found.ranges(found.supported)}."
    return f"{supported} Tests fail on {found.ranges(failing)}." if failing else supported


def as_text(found: Support, headline: str) -> Lines:
    yield styled(headline, "bold")
    yield ""
    for standing, group in groupby(found.releases, found.standings.get):
        label, colour = _LABELS[standing]
        yield styled(f"  {found.ranges(list(group)):<17} ") + styled(label, colour)
    details = list(_details(found))
    for test, rows in groupby(details[:_MOST_ROWS], key=lambda row: row[0]):
        yield ""
        yield styled(test, "bold")
        yield from (f"  {releases}: {detail}" for _, releases, detail in rows)
    if more := details[_MOST_ROWS:]:
        yield f"\n{len(more)} more are left out; --json has them all."
    yield from ["", *found.notes] if found.notes else []


def as_markdown(found: Support, headline: str) -> str:
    ran, verdicts = list(found.runs), found.verdicts
    censor = Censor(found.repro, found.runs.values())
    parts = [f"**{escape(headline)}**"]
    parts.append(f"{escape(found.repro.name)} ran on {found.ranges(ran)} ({found.session.device}).")

    passing = [test for test, row in verdicts.items() if set(row.values()) == {Verdict.PASSED}]
    hidden = set(passing) if len(passing) > _MOST_ROWS else set()
    alike = groupby(ran, lambda release: [row[release] for row in verdicts.values()])
    columns = [list(group) for _, group in alike]
    rows = [
        [escape(censor.test(test)), *(_TEST_MARKS[row[column[0]]] for column in columns)]
        for test, row in verdicts.items()
        if test not in hidden
    ]
    parts.append(grid(["Test", *map(found.ranges, columns)], rows))
    if hidden:
        parts.append(f"{len(hidden)} more tests pass on every release that ran.")
    if details := [list(map(escape, row)) for row in _details(found, censor)]:
        parts.append(grid(["Test", "Releases", "Detail"], details))
    return as_comment("\n\n".join([*parts, *map(escape_note, map(censor, found.notes))]))


def as_badge(found: Support) -> str:
    if found.broken:
        value, colour = f"fails on {found.broken[-1]}", "red"
    elif found.holds and not found.missed:
        value, colour = _passing_spans(found), "green"
    else:
        value, colour = "unknown", "gray"
    return str(Badge("torch", value, default_color=colour).badge_svg_text)


def check_badge_file(path: Path) -> None:
    """A badge replaces only another SVG picture, or an empty file."""
    if path.exists() and not (path.is_file() and is_picture_or_empty(path, "SVG")):
        cause = f"--badge {path} exists and is no SVG file, so it is not replaced."
        raise InputError(cause, "Name another file, like torch.svg.")


def _passing_spans(found: Support) -> str:
    """A span ends at any release that ran and did not pass. One that skips releases is a sample."""
    groups = groupby(found.runs, key=found.supported.__contains__)
    spans = [list(group) for passes, group in groups if passes]
    covered = [r for r in found.session.releases if any(s[0] <= r <= s[-1] for s in spans)]
    return found.ranges(covered) + ("" if covered == found.supported else " (sampled)")


def _details(found: Support, censor: Censor | None = None) -> Iterator[tuple[str, str, str]]:
    """A test, its releases and what went wrong there. Tests that skip themselves come last."""

    def only_skips(test: str) -> bool:
        return all(run.passed or run.name == "skipped" for run in found.tests[test].values())

    def describe(run: Outcome) -> str:
        run = replace(run, test="")
        if censor and censor.is_needed and quotes_the_run(run):
            return without_message(run)
        return f"{run.headline} {next_step(run)}".strip()

    stopped = {r: Bug().read(run) for r, run in found.runs.items() if not run.tests}
    for seen in by_wording((r, run) for r, run in stopped.items() if not run.passed).values():
        yield found.repro.name, found.ranges(seen), describe(stopped[seen[0]])
    for test in sorted(found.tests, key=only_skips):
        outcomes = found.tests[test]
        failures = [(r, run) for r, run in outcomes.items() if run.tests and not run.passed]
        name = censor.test(test) if censor else test
        label = f"{name} (may fail)" if is_allowed(test, found.allowed) else name
        for seen in by_wording(failures).values():
            yield label, found.ranges(seen), describe(outcomes[seen[0]])
