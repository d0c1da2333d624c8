"""A project's table of tests by release, as Markdown and as JSON."""

from collections.abc import Iterator
from itertools import groupby

from harness.core.summary import next_step
from harness.core.verdict import Verdict
from harness.core.versions import format_ranges
from harness.jobs.support import Support
from harness.site.markdown import escape, grid

_MARKS = {
    Verdict.PASSED: "✓ passes",
    Verdict.REPRODUCED: "✗ fails",
    Verdict.CANNOT_RUN: "- cannot run",
}
_MOST_ROWS_THAT_PASS = 20


def as_markdown(support: Support) -> str:
    return "\n\n".join(_parts(support))


def _parts(support: Support) -> Iterator[str]:
    releases, verdicts = list(support.runs), support.verdicts
    supported = support.supported and f"torch {format_ranges(releases, support.supported)}"
    yield f"**Supported: {supported or 'no release that was run'}.**"
    span = format_ranges(releases, releases)
    yield f"{escape(support.repro.name)} ran on {span} ({support.device})."

    if support.faults:
        missed = format_ranges(releases, support.faults)
        yield f"This is incomplete, since {missed} could not be tried."

    green = [test for test, row in verdicts.items() if set(row.values()) == {Verdict.PASSED}]
    hidden = green if len(green) > _MOST_ROWS_THAT_PASS else []
    alike = groupby(releases, lambda release: [row[release] for row in verdicts.values()])
    columns = [list(group) for _, group in alike]
    yield grid(
        ["Test", *(format_ranges(releases, column) for column in columns)],
        (
            [escape(test), *(_MARKS[row[column[0]]] for column in columns)]
            for test, row in verdicts.items()
            if test not in hidden
        ),
    )
    if hidden:
        yield f"{len(hidden)} more tests pass on every release."
    if support.supported and support.never_passing:
        yield "Tests that pass on no release say nothing of torch, and are left out of the range."

    details = []
    for test, cells in support.cells.items():
        for words in dict.fromkeys(cell.wording for cell in cells.values() if not cell.passed):
            seen = [release for release, cell in cells.items() if cell.wording == words]
            detail = f"{cells[seen[0]].headline} {next_step(cells[seen[0]])}".removeprefix(
                f"{test}: "
            )
            details.append([escape(test), format_ranges(releases, seen), escape(detail)])
    if details:
        yield grid(["Test", "Releases", "Detail"], details)


def as_fields(support: Support) -> dict[str, object]:
    def verdict(found: Verdict) -> str:
        return "failed" if found is Verdict.REPRODUCED else found

    return {
        "device": support.device,
        "backend": support.backend,
        "downloaded_bytes": support.downloaded_bytes,
        "complete": not support.faults,
        "releases": list(support.runs),
        "supported": support.supported,
        "never_passing": support.never_passing,
        "tests": {
            test: {
                str(release): {
                    "verdict": verdict(support.verdicts[test][release]),
                    "detail": cell.text,
                }
                for release, cell in cells.items()
            }
            for test, cells in support.cells.items()
        },
    }
