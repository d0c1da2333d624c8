"""What `bisect` answers, and the blocks that show it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from packaging.version import Version

from torch_repro._answer.blocks import (
    Block,
    Code,
    Heading,
    Items,
    Line,
    Paragraph,
    Span,
    Summary,
    Table,
    paragraphs,
)
from torch_repro._answer.crash import crash_blocks
from torch_repro._answer.repeat import steps_to_repeat
from torch_repro._answer.window import Window, WindowEdge, Wording
from torch_repro._answer.wording import LABELS, ON_DEVICE, SETUP_NAMES, where
from torch_repro._bisect.bisection import Bisection
from torch_repro._boundary.pairs import WorkingPair
from torch_repro._common.text import format_size, join_nonempty, shorten
from torch_repro._install.costs import Estimate
from torch_repro._intake.opening import Input
from torch_repro._intake.survey import Stretch
from torch_repro._known.answer import KnownRepro
from torch_repro._run.answer import Probe, Rate, verdict_table
from torch_repro._script.header import EMULATED
from torch_repro._verdict.history import NEWER, OLDER, History
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import OUTPUT_LEFT_OUT, Censor
from torch_repro._verdict.summary import by_wording, why_no_boundary
from torch_repro._verdict.verdict import Verdict

_SOURCES = {"run": "", "store": " (stored)", "results": " (published)"}
_MOST_LISTED = 8
_LONGEST_OUTPUT = 2000


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What a bisect found. Its fields are those of the command's JSON."""

    summary: str
    windows: list[Window]
    probes: list[Probe]
    notes: list[str]
    complete: bool
    """It is False if a fault, such as a failed download, may have left the windows too wide."""
    device: str
    backend: str
    downloaded_bytes: int
    interrupted: bool = False
    package: str = "torch"
    channel: str = "stable"
    reference: str | None = None
    """The failure of this release defines the bug."""
    inferred: dict[str, Verdict] = field(default_factory=dict)
    stand_in: bool = False
    rate: Rate | None = None
    """It is None unless the bug is flaky or the script was repeated."""
    unexplored: list[str] = field(default_factory=list)
    """This is the widest stretch of releases that were not run."""
    exhaustive_estimate: Estimate | None = None
    known: list[KnownRepro] = field(default_factory=list)
    input: Input | None = None
    outputs: list[Stretch] = field(default_factory=list)
    """This is what a report's script did on each release, if nothing says what its bug is."""
    working_pairs: list[WorkingPair] = field(default_factory=list)
    """With `package`, these versions of it and of torch ran together and passed."""


def answer_of(found: Bisection, input: Input) -> Answer:
    history, rate = found.history, found.history.failure_rate
    return Answer(
        summary=found.summary,
        windows=list(_windows(found)),
        probes=[_probe(found, release) for release in history.outcomes],
        notes=found.notes(),
        complete=not found.missed and not found.interrupted,
        **found.session.usage,
        interrupted=found.interrupted,
        package=found.package,
        channel=found.session.options.channel or "stable",
        reference=_text(history.reference),
        inferred={str(release): verdict for release, verdict in history.inferred.items()},
        stand_in=history.bug.stand_in,
        rate=Rate(reproduced=rate[0], runs=rate[1]) if rate else None,
        unexplored=list(map(str, history.widest_unexplored)),
        exhaustive_estimate=found.exhaustive_estimate,
        known=[entry.as_repro() for entry in found.known],
        input=input,
        outputs=list(found.stretches),
        working_pairs=list(found.working_pairs),
    )


def _probe(found: Bisection, release: Version) -> Probe:
    history, source = found.history, found.source(release)
    outcome, verdict = history.outcomes[release], history.verdicts[release]
    torch = str(release) if found.package == "torch" else outcome.torch
    return replace(
        Probe.of(outcome, torch, verdict, len(history.trials[release])),
        version=str(release),
        source=source,
        cached=source != "run",
        similar=verdict is Verdict.OTHER_FAILURE and history.matches(release),
    )


def _windows(found: Bisection) -> Iterator[Window]:
    history = found.history

    def if_adjacent(edge: Version, other: Version | None) -> str | None:
        return None if not other or history.left_out_between(edge, other) else str(other)

    for window in history.windows:
        first, last, raising = window.first_bad, window.last_bad, history.raises_from(window)
        inside = [release for release in history.reproduced if first <= release <= last]
        wordings = by_wording((release, history.outcomes[release]) for release in inside).items()
        yield Window(
            last_good=if_adjacent(first, window.last_good),
            first_bad=str(first),
            last_bad=str(last),
            fixed_in=if_adjacent(last, window.fixed_in),
            raises_from=if_adjacent(last, raising),
            nearest_older_pass=_text(history.nearest_pass(first, OLDER)),
            nearest_newer_pass=_text(history.nearest_pass(last, NEWER)),
            raises=history.outcomes[raising].headline if raising else None,
            no_last_good_because=why_no_boundary(history, first, OLDER),
            no_fixed_in_because=why_no_boundary(history, last, NEWER),
            chance_of_luck={str(r): p for r, p in history.false_pass_chances(window).items()},
            wordings=[Wording(text=text, releases=list(map(str, seen))) for text, seen in wordings],
            boundaries=[_edge(found, before, after) for before, after in window.boundaries],
        )


def _edge(found: Bisection, before: Version, after: Version) -> WindowEdge:
    links = found.links.between(before, after)
    return WindowEdge(
        before=str(before),
        after=str(after),
        also_changed=found.also_changed(before, after),
        release_notes=links.get("release notes"),
        commits=links.get("commits"),
        blame=found.blames.get(after),
    )


def _text(release: Version | None) -> str | None:
    return str(release) if release else None


def blocks(
    found: Bisection, name: str, is_comment: bool, findings: Iterable[Block] = ()
) -> Iterator[Block]:
    """`name` is the input's, and `findings` are the blocks of --reduce and --explain."""
    history, session = found.history, found.session
    tried = f"{len(history.trials)} of {len(history.releases)} releases"
    if is_comment:
        censor, rows = _censor(found), _posted_releases(found)
        yield Summary(censor(found.summary))
        yield Paragraph(f"Run {ON_DEVICE[session.device]}, on {tried}.")
        if not found.stretches:
            yield verdict_table(found.package, rows, censor)
            yield from _crash(history, is_comment)
        elif censor.is_needed:
            yield Paragraph(OUTPUT_LEFT_OUT)
        else:
            yield from _outputs(found.stretches)
        yield Items([_posted_boundary(found, *pair, censor) for pair in history.boundaries])
        yield from paragraphs(map(censor, _posted_notes(found, censor)))
        yield from findings
        yield from paragraphs([_where_to_upgrade(found)])
        outcomes = [outcome for _, outcome in rows.values()]
        yield steps_to_repeat(session, [found.repro], outcomes, ["bisect"])
        return
    if found.interrupted:
        yield Paragraph(Span("Interrupted; the same command resumes. Known so far:", "warning"))
    lead = "" if found.package == "torch" else f"By version of {found.package}: "
    yield Summary(lead + found.summary)
    yield Items(list(_open_ends(history)))
    if found.stretches:
        yield from _outputs(found.stretches)
    else:
        yield Table(list(_timeline(found)))
        yield from _errors(history)
        yield from _crash(history, is_comment)
    for before, after in history.boundaries:
        yield from _boundary(found, before, after)
    yield from paragraphs(found.notes())
    stored = sum(found.source(release) != "run" for release in history.trials)
    tried += f" ({stored} from earlier runs)" if stored else ""
    size = format_size(session.progress.downloaded_bytes)
    yield Paragraph(Span(f"Tried {name} on {tried}, {where(session)}. Downloaded {size}.", "faint"))
    yield from findings


def _outputs(stretches: Iterable[Stretch]) -> Iterator[Block]:
    for stretch in stretches:
        yield Heading(f"On {', '.join(stretch.releases)}")
        text = join_nonempty("\n", shorten(stretch.printed, _LONGEST_OUTPUT), stretch.error)
        yield Code(text) if text else Paragraph("It ran to its end, and printed nothing.")


def _open_ends(history: History) -> Iterator[str]:
    """Say why a window has no boundary, where the search goes on beyond it."""
    for window in history.windows:
        for edge, direction in ((window.first_bad, OLDER), (window.last_bad, NEWER)):
            reason = why_no_boundary(history, edge, direction)
            if reason and history.neighbour(edge, direction):
                yield reason
                if nearest := history.nearest_pass(edge, direction):
                    yield f"  The nearest release known to pass is {nearest}."


def _timeline(found: Bisection) -> Iterator[list[Span]]:
    """Give one row to each stretch of releases that have the same verdict for the same reason."""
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

    for (verdict, basis), (first, *rest) in groupby(history.releases, key=state):
        row = [Span(f"{first} to {rest[-1]}" if rest else str(first)), LABELS[verdict], Span(basis)]
        yield row if first in history.trials else [Span(cell.text, "faint") for cell in row]


def _errors(history: History) -> Iterator[Block]:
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
        lines: list[Line] = []
        for headline, seen in by_wording((r, history.outcomes[r]) for r in releases).items():
            listed = ", ".join(map(str, seen))
            if len(seen) > _MOST_LISTED:
                listed = f"{len(seen)} releases from {seen[0]} to {seen[-1]}"
            lines += [headline, Span(f"  on {listed}", "faint")]
        if lines:
            yield from (Heading(heading), Items(lines))


def _crash(history: History, is_comment: bool) -> Iterator[Block]:
    """Show the newest release with the bug whose run recorded a crash or a rank."""
    for release in reversed(history.reproduced):
        outcome = history.outcomes[release]
        if blocks := list(crash_blocks(outcome.crash, outcome.rank, is_comment)):
            yield from (Heading(f"On {release}"), *blocks)
            return


def _boundary(found: Bisection, before: Version, after: Version) -> Iterator[Block]:
    changes = ", ".join(
        f"{SETUP_NAMES.get(name, name)} {old or 'none'} → {new or 'none'}"
        for name, (old, new) in found.also_changed(before, after).items()
    )
    facts = {"also changed": changes, "checked": str(found.blames.get(after, ""))}
    facts |= found.links.between(before, after)
    yield Heading(f"{before} → {after}")
    yield Table([[label, fact] for label, fact in facts.items() if fact])


def _censor(found: Bisection) -> Censor:
    history = found.history
    runs = [run for trials in history.runs.values() for run in trials]
    reasons = [blame.reason for blame in found.blames.values()]
    return Censor(found.repro, [*history.outcomes.values(), *runs], reasons)


def _posted_releases(found: Bisection) -> dict[str, tuple[Verdict, Outcome]]:
    """A comment shows the newest release and both sides of each edge; with no window, all."""
    history = found.history
    shown = [history.releases[-1], *history.ran[-1:]]
    for window in history.windows:
        shown += [window.first_bad, *history.beyond(window.first_bad, OLDER)[:1]]
        shown += [window.last_bad, *history.beyond(window.last_bad, NEWER)[:1]]
    return {
        f"{r} (newest)" if r == found.newest else str(r): (verdict, history.outcomes[r])
        for r, verdict in history.verdicts.items()
        if r in shown or not history.windows
    }


def _posted_boundary(found: Bisection, before: Version, after: Version, censor: Censor) -> Line:
    facts = [Span(censor(str(found.blames[after])))] if after in found.blames else []
    facts += [Span(label, url=url) for label, url in found.links.between(before, after).items()]
    parted = [part for fact in facts for part in (Span("·"), fact)][1:]
    return (f"{before} → {after}:", *parted)


def _where_to_upgrade(found: Bisection) -> str:
    """Name a release only if the last window has ended, and no stand-in or emulator was used."""
    history = found.history
    if not history.windows or history.bug.stand_in or found.session.device == EMULATED:
        return ""
    last = history.windows[-1]
    if not last.fixed_in or history.left_out_between(last.last_bad, last.fixed_in):
        return ""
    blame = found.blames.get(last.fixed_in)
    if blame and blame.cause in ("other", "both"):
        return ""
    return f"To get the fix, upgrade to {found.package} {last.fixed_in}."


def _posted_notes(found: Bisection, censor: Censor) -> Iterator[str]:
    if found.interrupted:
        yield "The search was interrupted."
    private = set(found.notes_quoting_output()) if censor.is_needed else set()
    yield from (note for note in found.notes(is_comment=True) if note not in private)
    if private:
        yield OUTPUT_LEFT_OUT
    if found.history.releases[-1] != found.newest:
        yield f"The newest release, {found.newest}, lay outside the search."
