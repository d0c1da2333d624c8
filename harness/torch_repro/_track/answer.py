"""The answer of `bisect --track`: its fields, its sentences, and how it is shown."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING, Any, TypedDict

from packaging.version import Version

from torch_repro._answer.blocks import (
    Block,
    Heading,
    Items,
    Line,
    Paragraph,
    Span,
    Summary,
    Table,
    Tone,
    paragraphs,
)
from torch_repro._answer.repeat import steps_to_repeat
from torch_repro._answer.wording import ON_DEVICE, incomplete_since, where
from torch_repro._common.text import format_size, join_names, join_nonempty, shorten
from torch_repro._install.costs import Estimate
from torch_repro._intake.opening import Input
from torch_repro._track.measure import Gauge
from torch_repro._track.outputs import (
    STDERR_NOT_COMPARED,
    OutputDiff,
    apart_from,
    diff_block,
    left_out_notes,
)
from torch_repro._track.printed import ChangedLine, LineFields, as_fields
from torch_repro._track.request import Quantity, Request
from torch_repro._track.search import Pair, Tracker
from torch_repro._verdict.noise import Agreement
from torch_repro._verdict.outcome import Ending
from torch_repro._verdict.privacy import (
    OUTPUT_LEFT_OUT,
    may_read_data,
    quotes_the_run,
    without_message,
)
from torch_repro._verdict.summary import next_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COMPANIONS = ("python", "numpy", "torchvision")
_BAR_WIDTH = 30
_BLUE, _ORANGE = "#0072b2", "#d55e00"
_TONES: dict[Agreement, Tone] = {
    Agreement.DIFFERENT: "bad",
    Agreement.SAME: "faint",
    Agreement.UNKNOWN: "warning",
}


@dataclass(frozen=True, kw_only=True)
class Change:
    before: str
    after: str
    ratio: float | None
    """The later figure divided by the earlier. Output has no ratio."""
    interval: tuple[float, float] | None
    lines: list[LineFields]
    """The lines of output that differ."""
    reason: str
    """Why the pair is undecided, if it is."""
    blame: dict[str, Any] | None
    """Whether torch is the `cause` of a change, or some `others`, and the same as `text`."""
    also_changed: dict[str, tuple[str | None, str | None]] = field(
        default_factory=dict, compare=False
    )
    """The two versions of Python, numpy and torchvision, where they differ."""


class LeftOut(TypedDict):
    """The lines that differ between two releases only in noise."""

    before: str
    after: str
    lines: list[LineFields]


@dataclass(frozen=True, kw_only=True)
class Tracking:
    summary: str
    changes: list[Change]
    """The changes between adjacent releases, oldest first."""
    unplaced: list[Change]
    """The changes that are gradual, or that span releases which do not run."""
    undecided: list[Change]
    left_out: list[LeftOut]
    figures: dict[str, float]
    """Each release's seconds, bytes or printed figure."""
    skipped: dict[str, str]
    """The releases that could not be compared, and why."""
    notes: list[str]
    complete: bool
    track: Quantity = "output"
    compared: list[str] = field(default_factory=list)
    device: str = ""
    backend: str = ""
    downloaded_bytes: int = field(default=0, compare=False)
    input: Input | None = None


@dataclass(frozen=True)
class Changes:
    """What a search found. The answer, its blocks and its plot all come from this."""

    request: Request
    tracker: Tracker
    releases: list[Version]  # all that the user chose, tried or not
    pairs: list[Pair]
    estimate: Estimate
    is_private: bool = False  # if so, nothing that a run printed or raised is shown

    def answer(self, given: Input) -> Tracking:
        return Tracking(
            summary=self.summary,
            changes=[self._change(pair) for pair in self.changes if not self._between(pair)],
            unplaced=[self._change(pair) for pair in self.changes if self._between(pair)],
            undecided=list(map(self._change, self.undecided)),
            left_out=[
                LeftOut(before=str(pair.before), after=str(pair.after), lines=as_fields(lines))
                for pair in self.pairs
                if isinstance(pair.contrast, OutputDiff) and (lines := pair.contrast.left_out)
            ],
            figures={str(release): figure for release, figure in self.figures.items()},
            skipped={str(release): why for release, why in sorted(self.tracker.skipped.items())},
            notes=self.notes,
            complete=not self.undecided and not self._missed,
            track=self.request.quantity,
            compared=list(map(str, self.compared)),
            input=given,
            **self.tracker.session.usage,
        )

    def for_comment(self) -> "Changes":
        """Leave out the words of the runs, if they may have read the user's data."""
        if not may_read_data(self.tracker.repro, self.tracker.first_runs.values()):
            return self
        return replace(self, pairs=[pair.without_quotes for pair in self.pairs], is_private=True)

    @property
    def subject(self) -> str:
        tracked = self.tracker.tracked
        if tracked.number:
            return "printed figure"
        if isinstance(tracked, Gauge) and tracked.quantity == "memory":
            return f"peak {tracked.name(self.tracker.first_runs.values())}"
        return self.request.quantity

    @cached_property
    def changes(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.is_change]

    @cached_property
    def undecided(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.contrast.verdict is Agreement.UNKNOWN]

    @cached_property
    def compared(self) -> list[Version]:
        return sorted(self.tracker.first_runs.keys() - self.tracker.skipped.keys())

    @cached_property
    def figures(self) -> dict[Version, float]:
        if self.is_private and self.request.number:
            return {}
        figures = {release: self.tracker.figure(release) for release in self.compared}
        return {release: figure for release, figure in figures.items() if figure is not None}

    @cached_property
    def variants(self) -> dict[Version, int]:
        """Number the distinct outputs from 1, and return the number that each release printed."""
        examples, variants, variant = self.compared[:1], {}, 1
        changed = {pair.after for pair in self.changes}
        for release in self.compared:
            if release in changed:
                alike = next((e for e in examples if self.tracker.print_alike(e, release)), release)
                examples += [release] if alike == release else []
                variant = examples.index(alike) + 1
            variants[release] = variant
        return variants

    @property
    def summary(self) -> str:
        if self.changes:
            verb = "changed " if self.request.quantity == "output" else ""
            text = f"The {self.subject} {verb}{join_names(list(map(self._clause, self.changes)))}."
        elif self.undecided:
            reason = self.undecided[0].contrast.reason
            text = f"Cannot tell whether the {self.subject} changed: {reason.rstrip('.')}."
        else:
            span = self._span + apart_from(self._diffs)
            subject = "standard output" if self._ignores_stderr else self.subject
            text = f"The {subject} did not change{self._margin} from {span}."
        if self._missed:
            text += f" {incomplete_since(self._missed)}"
        return text

    @property
    def notes(self) -> list[str]:
        tracker = self.tracker
        notes = list(map(self._why_unplaced, self.changes))
        notes += (pair.contrast.next_step for pair in self.undecided)
        if not self.is_private:
            notes += (next_step(tracker.first_runs[release]) for release in tracker.skipped)
        elif self.request.number or self._diffs:
            notes.append(OUTPUT_LEFT_OUT)
        notes += left_out_notes(self._diffs)
        if self._ignores_stderr and not self.changes:
            notes.append(STDERR_NOT_COMPARED)
        if self._is_of_whole_output and self.changes:
            notes.append("To pass over small differences, raise --tolerance.")
        if self.request.quantity == "time" and self.changes and not tracker.repro.command:
            releases = f"{self.changes[0].before} and {self.changes[0].after}"
            notes.append(f"For the time of each operator, run `compare` on {releases}.")
        return [note for note in dict.fromkeys(notes) if note]

    def also_changed(self, pair: Pair) -> dict[str, tuple[str | None, str | None]]:
        old, new = (self.tracker.first_runs[side].setup for side in (pair.before, pair.after))
        return {n: (old.get(n), new.get(n)) for n in _COMPANIONS if old.get(n) != new.get(n)}

    def _change(self, pair: Pair) -> Change:
        return Change(
            before=str(pair.before),
            after=str(pair.after),
            ratio=pair.contrast.ratio,
            interval=pair.contrast.interval,
            lines=as_fields(_changed_lines(pair)),
            reason=pair.contrast.reason,
            blame=asdict(pair.blame) if pair.blame else None,
            also_changed=self.also_changed(pair),
        )

    def _clause(self, pair: Pair) -> str:
        span = f"between {pair.before} and {pair.after}"
        place = f"in {pair.after}" if self._is_one_release(pair) else span
        if pair.blame and pair.blame.cause != "package":
            place += f" ({pair.blame})"
        if ratio := pair.contrast.ratio:
            return f"{'rose' if ratio > 1 else 'fell'} to {pair.contrast.size} {place}"
        return place

    def _why_unplaced(self, pair: Pair) -> str:
        between, span = self._between(pair), f"{pair.before} and {pair.after}"
        if self._is_one_release(pair):
            return ""
        if not between:
            return f"To search between {span}, use --from {pair.before} --to {pair.after}."
        if all(release in self.tracker.skipped for release in between):
            return f"No release between {span} could be compared, so any may have the change."
        return f"No single step between {span} is clearly a change. Try a lower --tolerance."

    def _between(self, pair: Pair) -> list[Version]:
        return [release for release in self.releases if pair.before < release < pair.after]

    def _is_one_release(self, pair: Pair) -> bool:
        """Neighbours among --releases need not be neighbours on the index."""
        return not any(pair.before < r < pair.after for r in self.tracker.session.releases)

    @property
    def _diffs(self) -> list[OutputDiff]:
        return [pair.contrast for pair in self.pairs if isinstance(pair.contrast, OutputDiff)]

    @property
    def _missed(self) -> list[Version]:
        """The releases that a transient error kept from running."""
        runs = self.tracker.first_runs
        return sorted(r for r in runs if runs[r].ending is Ending.TRANSIENT_ERROR)

    @property
    def _is_of_whole_output(self) -> bool:
        return self.request.quantity == "output" and not self.request.number

    @property
    def _ignores_stderr(self) -> bool:
        runs = self.tracker.first_runs
        return self._is_of_whole_output and any(runs[release].stderr for release in self.compared)

    @property
    def _margin(self) -> str:
        """The words for the largest difference in time or memory that does not count."""
        gauge = self.tracker.tracked
        if not isinstance(gauge, Gauge):
            return ""
        readings = map(gauge.read, self.tracker.first_runs.values())
        floor = max(reading.floor for reading in readings if reading)
        smallest = min(map(median, filter(None, self.tracker.readings.values())))
        text = f" by more than {100 * gauge.tolerance:.3g}%"
        return f"{text} or {gauge.format(floor)}" if floor > smallest * gauge.tolerance else text

    @property
    def _span(self) -> str:
        first, last = self.compared[0], self.compared[-1]
        count = sum(first <= release <= last for release in self.tracker.session.releases)
        sample = f", on the {len(self.compared)} of those {count} releases that were compared"
        return f"{first} to {last}" + sample * (len(self.compared) < count)


def blocks(found: Changes, name: str, is_comment: bool) -> Iterator[Block]:
    found, tracker = found.for_comment() if is_comment else found, found.tracker
    yield Summary(found.summary)
    if is_comment:
        yield Paragraph(f"Run {ON_DEVICE[tracker.session.device]}. {_coverage(found)}")
    heads = ["torch", found.subject[0].upper() + found.subject[1:], "Detail"]
    yield Table(list(_chart(found, is_comment)), heads)
    for pair in [*found.changes, *found.undecided]:
        lines, facts = _changed_lines(pair), _facts(found, pair)
        if lines or facts:
            yield Heading(f"{pair.before} → {pair.after}")
            yield from [diff_block(lines)] if lines else []
            yield Items(facts)
    yield from paragraphs(found.notes)
    if is_comment:
        shown = {side for pair in found.changes for side in (pair.before, pair.after)}
        runs = [tracker.first_runs[release] for release in sorted(shown) or found.compared]
        words = ["bisect", *found.request.flags]
        yield steps_to_repeat(tracker.session, [tracker.repro], runs, words)
    else:
        size = format_size(tracker.session.progress.downloaded_bytes)
        text = f"Ran {name} {where(tracker.session)}. {_coverage(found)} Downloaded {size}."
        yield Paragraph(Span(text, "faint"))


def plot(found: Changes, axes: "Axes") -> None:
    releases, heights = sorted(found.tracker.first_runs), found.figures or found.variants
    axes.set_xticks(range(len(releases)), map(str, releases), rotation=45, ha="right")
    axes.set(xlabel="torch", ylabel=found.subject)
    axes.plot(list(map(releases.index, heights)), list(heights.values()), "o-", color=_BLUE)
    for pair in found.changes:
        ends = releases.index(pair.before), releases.index(pair.after)
        axes.axvspan(*ends, color=_ORANGE, alpha=0.2, linewidth=0)
    if found.figures:
        axes.yaxis.set_major_formatter(lambda value, _: found.tracker.format(value))
    else:
        variants = sorted(set(found.variants.values()))
        axes.set_yticks(variants, map(str, variants))
    if found.request.quantity != "output":
        axes.set_ylim(0, 1.1 * max(heights.values(), default=1))


def _chart(found: Changes, is_comment: bool) -> Iterator[list[Line]]:
    """Yield a row for each release. The bars line up in a terminal and in a comment alike."""
    labels = {release: _label(found, release) for release in found.compared}
    width = max(map(len, labels.values()))
    against = {
        pair.after: Span(f"against {pair.before}: {pair.contrast}", _TONES[pair.contrast.verdict])
        for pair in found.pairs
    }
    for release, run in sorted(found.tracker.first_runs.items()):
        if why := found.tracker.skipped.get(release):
            why = without_message(run) if found.is_private and quotes_the_run(run) else why
            yield [
                str(release),
                Span("skipped", "absent"),
                why if is_comment else shorten(why, 200),
            ]
        else:
            label, bar = labels[release], _bar(found, release)
            figure = (bar, label) if is_comment else (label.rjust(width), bar)
            yield [str(release), figure, against.get(release, "")]


def _label(found: Changes, release: Version) -> str:
    if release in found.figures:
        return found.tracker.format(found.figures[release])
    if found.request.quantity == "output":
        return f"output {found.variants[release]}"
    return "left out" if found.is_private else "no figure"


def _bar(found: Changes, release: Version) -> str:
    """Bars start at zero, so that their lengths are in the figures' ratio."""
    if not (figure := found.figures.get(release)):
        return ""
    return "█" * max(1, round(_BAR_WIDTH * abs(figure) / max(map(abs, found.figures.values()))))


def _changed_lines(pair: Pair) -> list[ChangedLine]:
    return pair.contrast.changed if isinstance(pair.contrast, OutputDiff) else []


def _facts(found: Changes, pair: Pair) -> list[str]:
    if not pair.is_change:
        reason = pair.contrast.reason
        is_in_summary = not found.changes and reason == found.undecided[0].contrast.reason
        return [] if is_in_summary else [f"Cannot tell: {reason}"]
    others = [f"{name} {old} → {new}" for name, (old, new) in found.also_changed(pair).items()]
    return [f"Also changed: {', '.join(others)}", f"Blame: {pair.blame}"] if others else []


def _coverage(found: Changes) -> str:
    tried, chosen = len(found.tracker.first_runs), len(found.releases)
    caveat = "Only --exhaustive is sure to find a change that a patch release undid."
    return join_nonempty(" ", f"Tried {tried} of {chosen} releases.", caveat * (tried < chosen))
