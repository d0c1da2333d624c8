"""The answer of `support` and `matrix --project`, and the badge."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from torch_repro._answer.blocks import (
    Block,
    Heading,
    Items,
    Paragraph,
    Span,
    Summary,
    Table,
    paragraphs,
)
from torch_repro._answer.github import Annotation
from torch_repro._runner.places import OwnFiles
from torch_repro._support.search import FAILED, is_allowed, release_verdict
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import Censor, quotes_the_run, without_message
from torch_repro._verdict.summary import by_wording, next_step
from torch_repro._verdict.verdict import Verdict

if TYPE_CHECKING:
    from torch_repro._support.support import Survey

_RELEASE_LABELS = {
    Verdict.PASSED: Span("✓ supported", "good"),
    FAILED: Span("✗ fails", "bad"),
    Verdict.CANNOT_RUN: Span("- cannot run", "absent"),
    None: Span("? not run", "faint"),
}
_TEST_LABELS = {Verdict.PASSED: "✓ passes", FAILED: "✗ fails", Verdict.CANNOT_RUN: "- cannot run"}
_MOST_ROWS = 20


class TestResult(TypedDict):
    verdict: str
    """It is "passed", "failed" or "cannot_run"."""
    detail: str


@dataclass(frozen=True, kw_only=True)
class Support:
    summary: str
    holds: bool
    """No declared release fails, and one passes."""
    declared: str | None
    supported: list[str]
    oldest_supported: str | None
    broken: list[str]
    """The declared releases that ran and failed."""
    tests: dict[str, dict[str, TestResult]]
    """The result of each test on each release."""
    notes: list[str]
    complete: bool
    releases: list[str] = field(default_factory=list)
    """The releases that ran."""
    failing: list[str] = field(default_factory=list)
    never_passing: list[str] = field(default_factory=list)
    device: str = field(default="", compare=False)
    backend: str = field(default="", compare=False)
    downloaded_bytes: int = field(default=0, compare=False)


def tally(found: Survey) -> str:
    """The headline of `matrix --project`, which ignores what the project declares."""
    failing = found.having(FAILED)
    if not found.supported:
        return "No release is supported: " + ("tests fail." if failing else "no test passed.")
    supported = f"Supported: torch {found.ranges(found.supported)}."
    return f"{supported} Tests fail on {found.ranges(failing)}." if failing else supported


def blocks(found: Survey, headline: str, is_comment: bool) -> Iterator[Block]:
    yield Summary(headline)
    if is_comment:
        censor = Censor(found.repro, found.runs.values())
        yield from _by_test(found, censor)
        yield Table(list(_details(found, censor)), ["Test", "Releases", "Detail"])
        yield from paragraphs(map(censor, found.notes))
    else:
        yield from _by_release(found)
        yield from paragraphs(found.notes)


def _by_release(found: Survey) -> Iterator[Block]:
    groups = groupby(found.releases, found.verdicts.get)
    yield Table([[found.ranges(list(same)), _RELEASE_LABELS[verdict]] for verdict, same in groups])
    details = list(_details(found, None))
    for test, rows in groupby(details[:_MOST_ROWS], key=lambda row: row[0]):
        yield Heading(test)
        yield Items([f"{releases}: {detail}" for _, releases, detail in rows])
    if more := details[_MOST_ROWS:]:
        yield Paragraph(f"{len(more)} more are left out; --json has them all.")


def _by_test(found: Survey, censor: Censor) -> Iterator[Block]:
    """Neighbouring releases share a column if every test has the same verdict on them."""
    ran, verdicts = list(found.runs), found.test_verdicts
    yield Paragraph(f"{found.repro.name} ran on {found.ranges(ran)} ({found.session.device}).")
    passing = [test for test, row in verdicts.items() if set(row.values()) == {Verdict.PASSED}]
    hidden = set(passing) if len(passing) > _MOST_ROWS else set()
    alike = groupby(ran, lambda release: [row[release] for row in verdicts.values()])
    columns = [list(group) for _, group in alike]
    rows = [
        [censor.test(test), *(_TEST_LABELS[row[column[0]]] for column in columns)]
        for test, row in verdicts.items()
        if test not in hidden
    ]
    yield Table(rows, ["Test", *map(found.ranges, columns)])
    if hidden:
        yield Paragraph(f"{len(hidden)} more tests pass on every release that ran.")


def annotations_of(found: Survey) -> Iterator[Annotation]:
    """Mark the line at which each test fails on the declared releases."""
    censor, files = Censor(found.repro, found.runs.values()), OwnFiles(found.repro, Path())
    for test, row in found.tests.items():
        endings = ((release, replace(row[release], tests={})) for release in found.broken)
        failures = [(release, run) for release, run in endings if release_verdict(run) is FAILED]
        for seen in () if is_allowed(test, found.allowed) else by_wording(failures).values():
            file, line = (files.of_failure(row[seen[0]]) or [(None, None)])[-1]
            title = f"torch {found.ranges(seen)}"
            message = censor.error(row[seen[0]])
            yield Annotation(level="error", title=title, message=message, file=file, line=line)
    if not found.holds or found.is_open:
        yield Annotation(level="error", title="torch", message=found.summary)


def badge_svg(found: Survey) -> str:
    from anybadge.badge import Badge

    if found.broken:
        value, colour = f"fails on {found.broken[-1]}", "red"
    elif found.holds and not found.missed:
        value, colour = _passing_spans(found), "green"
    else:
        value, colour = "unknown", "gray"
    return str(Badge("torch", value, default_color=colour).badge_svg_text)


def _passing_spans(found: Survey) -> str:
    """A span ends at any release that ran and did not pass. It may hold untried releases."""
    groups = groupby(found.runs, key=found.supported.__contains__)
    spans = [list(group) for passes, group in groups if passes]
    covered = [r for r in found.session.releases if any(s[0] <= r <= s[-1] for s in spans)]
    return found.ranges(covered) + ("" if covered == found.supported else " (sampled)")


def _details(found: Survey, censor: Censor | None) -> Iterator[tuple[str, str, str]]:
    """Yield each test with some releases and its error there. Skipped tests come last."""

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
