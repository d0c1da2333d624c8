"""Look up a release, an upgrade, an error or a name, without running anything."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, versions
from torch_repro._common.errors import InputError, explaining_disk_errors
from torch_repro._common.text import join_names, join_nonempty
from torch_repro._common.versions import parse_version
from torch_repro._install.spec import Target
from torch_repro._install.toolchains import installed_torch
from torch_repro._intake.facts import reported_error
from torch_repro._intake.text import LIMIT
from torch_repro._known import matching
from torch_repro._known.answer import Known, KnownRepro
from torch_repro._known.names import name_in
from torch_repro._results.folder import ResultsFolder, shipped_results
from torch_repro._results.lane import WHAT_IT_IS, DeviceResults, Effect, effect_of
from torch_repro._results.table import KINDS, ReproRow, make_table
from torch_repro._script.header import EMULATED, Device
from torch_repro._script.repro import Repro
from torch_repro._verdict.emulation import ON_EMULATED_GPU, naming_the_emulator
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.verdict import Verdict

_MOST_LOOKALIKES = 3
_PLACES: dict[Device, str] = {"cpu": "on the CPU", "cuda": "on a GPU", EMULATED: ON_EMULATED_GPU}


@dataclass(frozen=True)
class Entry:
    """A row of the table, limited to the device that was asked about."""

    row: ReproRow
    device: Device | None = None  # None stands for every device
    change: Effect | None = None

    @property
    def lanes(self) -> list[DeviceResults]:
        asked = (own for own in self.row.devices.values() if own.cells)
        return [own for own in asked if self.device in (None, own.device)]

    @property
    def releases(self) -> str:
        summaries = [f"{_PLACES[own.device]}: {own.summary}" for own in self.lanes]
        if self.device == EMULATED:
            return "; ".join(summaries) or f"not run {ON_EMULATED_GPU}"
        needs_gpu = self.device == "cuda" or "cpu" not in self.row.about.devices
        return "; ".join(summaries) or ("not run on a GPU" if needs_gpu else "not run")

    @property
    def shows_emulated(self) -> bool:
        return any(own.is_emulated for own in self.lanes)

    def rests_on_emulation(self, old: Version, new: Version | None) -> bool:
        """Whether the result for a release or an upgrade would differ without emulated runs."""
        real = [own.history for own in self.lanes if not own.is_emulated]
        if new:
            return all(effect_of(history, old, new) is not self.change for history in real)
        return all(old not in history.reproduced for history in real)

    @property
    def workaround_works_on(self) -> str:
        ranges = {own.device: own.workaround_ranges.get(Verdict.PASSED) for own in self.lanes}
        return "; ".join(f"{span} {_PLACES[name]}" for name, span in ranges.items() if span)

    def fails_on(self, release: Version) -> bool:
        return self._may_fail_on(release) and any(
            release in own.history.reproduced for own in self.lanes
        )

    def upgraded(self, old: Version, new: Version) -> "Entry":
        if not self._may_fail_on(old) and not self._may_fail_on(new):
            return self
        effects = [effect_of(own.history, old, new) for own in self.lanes]
        return replace(self, change=next((one for one in Effect if one in effects), None))

    def as_note(self, script: Repro | None = None) -> str:
        """`script` is the one that gave this row's error."""
        row, about = self.row, self.row.about
        if script and not script.command and script.behaviour_hash == row.file.header.hash:
            lead = f'This script is in the table, as "{row.title}" ({KINDS[about.kind]}).'
        else:
            lead = join_nonempty(
                " ",
                "A known problem gives the same error, though yours may have another cause:",
                f'"{row.title}" ({join_nonempty("; ", KINDS[about.kind], self.releases)}).',
                WHAT_IT_IS if self.shows_emulated else "",
            )
        return join_nonempty(
            " ",
            lead,
            about.workaround and f"Its workaround: {about.workaround}",
            f"For more, run `torch-repro known {row.name}`.",
        )

    def as_repro(self) -> KnownRepro:
        row, about = self.row, self.row.about
        return KnownRepro(
            name=row.name,
            title=row.title,
            change=self.change,
            kind=about.kind,
            releases=self.releases,
            errors=row.errors,
            cause=about.cause,
            workaround=about.workaround,
            workaround_works_on=self.workaround_works_on,
            source=about.source,
        )

    def _may_fail_on(self, release: Version) -> bool:
        """Judging a row is slow, and is not needed if all its cells on the release passed."""
        cells = (cell for cell in self.row.file.cells if cell.release == release)
        return not all(cell.outcome.passed for cell in cells if not cell.workaround)


def known(
    error: str | None = None,
    *,
    torch: str | None = None,
    upgrade_to: str | None = None,
    device: Device | None = None,
    results: AnyPath | None = None,
) -> Known:
    """Look up an error, a name, a release (by default the installed one) or an upgrade, offline."""
    if device not in (None, *_PLACES):
        raise InputError(f"device is {device!r}.", 'Give "cpu", "cuda" or "emulated-cuda".')
    given = versions(torch=torch, upgrade_to=upgrade_to)
    folder = Path(results) if results else None
    with explaining_disk_errors():
        return look_up(error, given.get("torch"), given.get("upgrade_to"), device, folder)


def look_up(
    error: str | None,
    torch: Version | None,
    upgrade_to: Version | None,
    device: Device | None,
    results: Path | None,
) -> Known:
    table = make_table((ResultsFolder(results) if results else shipped_results()).read_existing())
    notes = []
    if torch:
        torch = _in_table(table.releases, torch, "--torch")
    elif upgrade_to or error is None:
        torch, python = _users_torch(table.releases)
        notes.append(f"{torch} is the torch of {python}. --torch names another.")
    if torch and upgrade_to:
        upgrade_to = _newer_release(table.releases, torch, upgrade_to)
    releases = [release for release in (torch, upgrade_to) if release]

    rows, fit = sorted(table.rows, key=_faults_first), matching.Fit.PART
    name = None
    if error is not None:
        if not error.strip():
            raise InputError("The error to look for is empty.", "Give its text, or keywords.")
        refuse_long(len(error))
        if name := name_in(error, results):
            error = name.words
        rows, fit = matching.search(rows, error, reported_error(error))
        if name and fit is matching.Fit.SIMILAR:
            rows, fit = [], matching.Fit.NONE
    entries = [Entry(row, device) for row in rows]

    listed: list[Entry]
    if untried := [release for release in releases if not _has_run(table.rows, release, device)]:
        where = _PLACES[device] if device else "on any device"
        summary, listed = f"Nothing is known: no repro has run with torch {untried[0]} {where}.", []
    elif entries and torch:
        summary, listed = _on_releases(entries, torch, upgrade_to, device)
    else:
        summary, listed = _about_matches(entries, fit), entries

    gaps = [_about_emulated_gap(entries, release) for release in releases]
    if any(gaps) or any(entry.shows_emulated for entry in listed):
        notes += filter(None, [*gaps, WHAT_IT_IS])
    if error and entries and torch:
        summary += " That counts only what matches your text."
        notes.append(f"{_about_matches(entries, fit)} Leave out the releases to see them all.")
    if error and entries and fit is not matching.Fit.NAME:
        notes.append(
            "The same error can have another cause: check that the problem fits your code."
        )
    if table.rows and (platform := table.rows[0].platform) != Target.this_machine().platform:
        summary = f"{summary.removesuffix('.')} (as run on {platform})."
    notes.append(_coverage(table.rows))
    if name:
        summary = join_nonempty(" ", name.summary(releases), summary if entries else "")
        notes = [*name.notes, *(notes if entries else [])]
    return Known(
        summary=summary,
        repros=[entry.as_repro() for entry in listed if entry.change is not Effect.UNKNOWN],
        undecided=[entry.as_repro() for entry in listed if entry.change is Effect.UNKNOWN],
        torch=str(torch) if torch else None,
        upgrade_to=str(upgrade_to) if upgrade_to else None,
        similar=fit is matching.Fit.SIMILAR,
        notes=notes,
        api=name.answer if name else None,
    )


def refuse_long(size: int) -> None:
    if size > LIMIT:
        raise InputError(
            f"The text to look up is larger than {LIMIT // 10**6} MB, which is the limit.",
            "Give the end of the log, as in: tail -n 500 train.log | torch-repro known -",
        )


def lookalikes(outcomes: Iterable[Outcome], device: Device) -> list[Entry]:
    """Return the published rows whose errors are like a script's failures."""
    runs = list(outcomes)
    if all(outcome.passed for outcome in runs):
        return []
    try:
        table = make_table(shipped_results().read())
    except InputError:  # the answer is still given if the table is damaged
        return []
    rows = sorted(matching.lookalikes(table.rows, runs, device), key=_faults_first)
    return [Entry(row) for row in rows[:_MOST_LOOKALIKES]]


def emulated_lane(script_hash: str, results: Path | None) -> DeviceResults | None:
    """Find a script's runs on an emulated GPU in `results`, or else in the published table."""
    for folder in [*([ResultsFolder(results)] if results else []), shipped_results()]:
        with suppress(InputError):  # the answer is still given if the table is damaged
            for row in make_table(folder.read_script(script_hash)).rows:
                if row.on(EMULATED).cells:
                    return row.on(EMULATED)
    return None


def _on_releases(
    entries: list[Entry], old: Version, new: Version | None, device: Device | None
) -> tuple[str, list[Entry]]:
    """Return the summary, and the entries that fail on a release or on a side of an upgrade."""
    unknown: list[Entry] = []
    if new:
        upgraded = [entry.upgraded(old, new) for entry in entries]
        appears, stays, fixed, unknown = ([e for e in upgraded if e.change is x] for x in Effect)
        failing = appears + fixed + stays
        summary = (
            f"Upgrading torch from {old} to {new} brings {_count(appears)}, "
            f"fixes {len(fixed) or 'none'} and leaves {len(stays) or 'none'}"
        )
    else:
        failing = [entry for entry in entries if entry.fails_on(old)]
        summary = f"torch {old} has {_count(failing)}"

    if device == EMULATED:
        summary = naming_the_emulator(summary)
    elif count := sum(entry.rests_on_emulation(old, new) for entry in failing):
        whole = f"these {len(failing)}" if new else "them"
        share = "as seen" if count == len(failing) else f"{count} of {whole} seen only"
        summary += f", {share} {ON_EMULATED_GPU}"
    if unknown:
        summary += f". For {len(unknown)} more, one of the two gave no evidence"
    return f"{summary}.", failing + unknown


def _about_emulated_gap(entries: list[Entry], release: Version) -> str:
    """The emulated lane is a sample of the releases, so a release may lie in one of its gaps."""
    names = [
        entry.row.name
        for entry in entries
        if entry.row.has_emulated
        and entry.device in (None, EMULATED)
        and entry.row.on(EMULATED).history.inferred.get(release) is Verdict.REPRODUCED
        and not entry.fails_on(release)
    ]
    verb = "fails" if len(names) == 1 else "fail"
    gap = f"{verb} before and after {release}, which was not tried"
    return f"On an emulated GPU, {join_names(names)} {gap}." if names else ""


def _about_matches(entries: list[Entry], fit: matching.Fit) -> str:
    if not entries:
        return "No known problem matches this."
    if fit is matching.Fit.SIMILAR:
        verb = "has" if len(entries) == 1 else "have"
        return f"Nothing matches exactly; {_count(entries)} {verb} a similar error."
    return f"This matches {_count(entries)}."


def _count(entries: Sequence[Entry]) -> str:
    return f"{len(entries) or 'no'} known problem{'s' if entries[1:] else ''}"


def _faults_first(row: ReproRow) -> int:
    return list(KINDS).index(row.about.kind)


def _has_run(rows: Iterable[ReproRow], release: Version, device: Device | None) -> bool:
    cells = (cell for row in rows for cell in row.file.cells)
    return any(cell.release == release and device in (None, cell.device) for cell in cells)


def _coverage(rows: Sequence[ReproRow]) -> str:
    on_gpu = any(cell.device == "cuda" for row in rows for cell in row.file.cells)
    where = "" if on_gpu else ", none of them run on a GPU"
    if where and (emulated := sum(row.has_emulated for row in rows)):
        where += f" ({emulated} on an emulated one)"
    return (
        f"The table has {len(rows)} repros{where}. "
        "To check your own code, give it to `torch-repro bisect`."
    )


def _users_torch(releases: Sequence[Version]) -> tuple[Version, str]:
    if not (found := installed_torch()):
        raise InputError(
            "No torch is installed in this environment.",
            f"Name a release, as in --torch {releases[-1]}, or give an error to look for.",
        )
    version, python = found
    origin = f"The torch of {python}"
    return _in_table(releases, parse_version(version, origin), origin), python


def _newer_release(releases: Sequence[Version], old: Version, new: Version) -> Version:
    if new <= old:
        raise InputError(
            f"--upgrade-to {new} is not newer than torch {old}.",
            "Give the older release to --torch, and the newer to --upgrade-to.",
        )
    return _in_table(releases, new, "--upgrade-to")


def _in_table(releases: Sequence[Version], wanted: Version, origin: str) -> Version:
    place = bisect_left(releases, wanted)
    if wanted in releases:
        return releases[place]
    nearest = " or ".join(map(str, releases[max(place - 1, 0) : place + 1]))
    flag = origin if origin.startswith("--") else "--torch"
    raise InputError(
        f"{origin} is {wanted}, which the table does not have.",
        f"Try {flag} {nearest}. A newer torch-repro has newer releases.",
    )
