"""What `bisect --track` found, as text with a bar chart, and as Markdown."""

from collections.abc import Iterator, Sequence

from packaging.version import Version

from torch_repro._answer.markdown import escape, escape_note, fenced, grid
from torch_repro._answer.repeat import how_to_repeat
from torch_repro._answer.text import styled
from torch_repro._answer.wording import ON_DEVICE, where
from torch_repro._cli.text import Lines
from torch_repro._common.text import format_size, join_nonempty, shorten
from torch_repro._track.changes import Step
from torch_repro._track.printed import ChangedLine
from torch_repro._track.request import Track
from torch_repro._track.tracking import Tracking
from torch_repro._verdict.noise import Agreement

_BAR_WIDTH = 30
_MOST_LINES = 4
_COLOURS = {Agreement.DIFFERENT: "red", Agreement.SAME: "dim", Agreement.UNKNOWN: "yellow"}
LINE_COLOURS = {"-": "red", "+": "green"}


def as_text(found: Tracking, name: str) -> Lines:
    session = found.tracker.session
    yield ""
    yield styled(found.summary, "bold")
    yield ""
    yield from _chart(found)
    for step in [*found.changes, *found.undecided]:
        diff, facts = list(_diff(found, step)), _facts(found, step)
        if diff or facts:
            yield ""
            yield styled(f"{step.before} → {step.after}", "bold")
            yield from (styled(f"  {line}", LINE_COLOURS.get(line[0], "dim")) for line in diff)
            yield from (f"  {fact}" for fact in facts)
    yield ""
    yield from found.notes
    downloaded = format_size(session.progress.downloaded_bytes)
    yield styled(f"Ran {name} {where(session)}. {_coverage(found)} Downloaded {downloaded}.", "dim")


def as_markdown(found: Tracking, wanted: Track) -> str:
    found, tracker = found.for_posting(), found.tracker
    rows = []
    for release in sorted(tracker.first_runs):
        if release in tracker.skipped:
            rows.append([str(release), "skipped", escape(found.why_skipped(release))])
        else:
            figure = join_nonempty(" ", _bar(found, release), _label(found, release))
            rows.append([str(release), figure, _against_previous(found, release)[0]])
    parts = [
        f"**{escape(found.summary)}**",
        f"Run {ON_DEVICE[tracker.session.device]}. {escape(_coverage(found))}",
        grid(["torch", found.subject[0].upper() + found.subject[1:], "Detail"], rows),
    ]
    for step in [*found.changes, *found.undecided]:
        diff, facts = "\n".join(_diff(found, step)), _facts(found, step)
        if diff or facts:
            parts.append(f"**{step.before} → {step.after}**")
            parts += [diff and fenced(diff, "diff"), *map(escape, facts)]
    shown = {side for step in found.changes for side in (step.before, step.after)}
    outcomes = [tracker.first_runs[release] for release in sorted(shown) or found.compared]
    details = how_to_repeat(tracker.session, [tracker.repro], outcomes, ["bisect", *wanted.flags])
    return join_nonempty("\n\n", *parts, *map(escape_note, found.notes), *details)


def _chart(found: Tracking) -> Lines:
    releases, skipped = sorted(found.tracker.first_runs), found.tracker.skipped
    name_width = max(len(str(release)) for release in releases)
    label_width = max(len(_label(found, release)) for release in found.compared)
    bar_width = max(len(_bar(found, release)) for release in found.compared)
    for release in releases:
        row = styled(f"  {release!s:<{name_width}}  ")
        if release in skipped:
            yield row + styled(f"skipped: {shorten(skipped[release], 200)}", "blue")
            continue
        row += styled(f"{_label(found, release):>{label_width}} ")
        row += styled(f"{_bar(found, release):<{bar_width}} ", "cyan")
        row += styled(*_against_previous(found, release))
        row.rstrip()
        yield row


def _label(found: Tracking, release: Version) -> str:
    if release in found.figures:
        return found.tracker.format(found.figures[release])
    if found.quantity == "output":
        return f"output {found.variants[release]}"
    return "left out" if found.is_private else "no figure"


def _bar(found: Tracking, release: Version) -> str:
    """Bars start at zero, so that their lengths are in the figures' ratio."""
    if not (figure := found.figures.get(release)):
        return ""
    return "█" * max(1, round(_BAR_WIDTH * abs(figure) / max(map(abs, found.figures.values()))))


def _against_previous(found: Tracking, release: Version) -> tuple[str, str]:
    """The verdict of the step that ends here, and its colour."""
    for step in found.steps:
        if step.after == release:
            return f"against {step.before}: {step.comparison}", _COLOURS[step.comparison.verdict]
    return "", ""


def _diff(found: Tracking, step: Step) -> Iterator[str]:
    return output_diff(found.lines(step))


def output_diff(lines: Sequence[ChangedLine]) -> Iterator[str]:
    """A drift starts at the first line that differs, and matters most at the last."""
    shown = lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], lines[-1]]
    for number, (before, after) in enumerate(shown, 1):
        if number == _MOST_LINES < len(lines):
            yield f"… {len(lines) - _MOST_LINES} more lines differ"
        if before is not None:
            yield f"- {shorten(before, 200)}"
        if after is not None:
            yield f"+ {shorten(after, 200)}"


def _facts(found: Tracking, step: Step) -> list[str]:
    if not step.is_change:
        reason = step.comparison.reason
        return [] if reason in found.summary else [f"Cannot tell: {reason}"]
    others = [f"{name} {old} → {new}" for name, (old, new) in found.also_changed(step).items()]
    return [f"Also changed: {', '.join(others)}", f"Blame: {found.blames[step]}"] if others else []


def _coverage(found: Tracking) -> str:
    tried, chosen = len(found.tracker.first_runs), len(found.releases)
    caveat = "Only --exhaustive is sure to find a change that a patch release undid."
    return join_nonempty(" ", f"Tried {tried} of {chosen} releases.", caveat * (tried < chosen))
