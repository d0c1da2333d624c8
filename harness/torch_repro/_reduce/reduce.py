"""`reduce`: cut a script down for as long as it fails on one release and passes on another."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from msgspec import structs
from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords, check
from torch_repro._boundary.boundary import confirm_boundary, two_runners
from torch_repro._common.errors import (
    InputError,
    NotSavedError,
    ReproError,
    explaining_disk_errors,
)
from torch_repro._common.files import write_new
from torch_repro._common.progress import Progress
from torch_repro._common.text import escape_controls, join_names, shorten
from torch_repro._common.versions import find_release, parse_version
from torch_repro._install.builds import on_one_build
from torch_repro._intake.look import look_on_bad
from torch_repro._intake.opening import open_repro
from torch_repro._intake.report import with_header
from torch_repro._reduce.answer import Reduction
from torch_repro._reduce.candidates import Original
from torch_repro._reduce.reducer import Budget, Reducer
from torch_repro._reduce.tree import count_lines, tidied
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.walls import NO_WALL, can_confine
from torch_repro._script.header import EMULATED, parse_header
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.emulation import ON_EMULATED_GPU
from torch_repro._verdict.history import NEWER, OLDER, History, Window

BUDGET_SECONDS = 600


def reduce(
    path: AnyPath,
    bad: str,
    good: str | None = None,
    *,
    out: AnyPath | None = None,
    budget: float = BUDGET_SECONDS,
    **options: Unpack[Keywords],
) -> Reduction:
    """Cut a script down to a minimal one that fails alike on `bad`, and passes on `good`.

    `out`, a new file, gets the best result even on Ctrl-C. If it cannot be written, the `script` of
    the ReproError holds the result.

    Without `yes` or `unconfined`, it refuses to run on a system that cannot confine a run.
    """
    checked, progress = check([path], options), Progress()
    releases = parse_version(bad, "bad"), parse_version(good, "good") if good else None
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        if out:
            check_destination(Path(out))
        look = look_on_bad(intake, checked, progress, releases[0])
        found = reduce_repro(look.repro, look.options, progress, *releases, budget=budget)
        if out:
            found = save(found, Path(out))
    if found.interrupted:
        raise KeyboardInterrupt
    return replace(found, input=look.input)


@on_one_build
def reduce_repro(
    repro: Repro,
    options: Options,
    progress: Progress,
    bad: Version,
    good: Version | None = None,
    *,
    budget: float = BUDGET_SECONDS,
) -> Reduction:
    """Return the best result so far after Ctrl-C, after an error, or after `budget` seconds."""
    if repro.command:
        raise InputError("reduce takes a script, not a project.", "Put the test in a script.")
    if not budget > 0:
        raise InputError(f"--budget is {budget:g}.", "Give seconds, above 0.")
    if not (options.yes or options.unconfined or can_confine(options)):
        raise InputError(
            f"{NO_WALL}, so cut-down scripts could change or delete your files.",
            "Use --backend docker; or read what the script writes and deletes, and add --yes.",
        )
    clock, reducer = Budget(budget), None
    try:
        with explaining_disk_errors(), Session(options, progress, repro.about.devices) as session:
            reducer = Reducer(session, run_original(session, repro, bad, good), clock)
            # Python would warn of the script's style at every candidate that it parses.
            with progress.task(repro.name, "reducing"), warnings.catch_warnings(action="ignore"):
                reducer.run()
    except KeyboardInterrupt:
        if not reducer:
            raise
        return _answer(reducer, interrupted=True)
    except ReproError as error:
        if not reducer or count_lines(reducer.code) >= count_lines(reducer.original.code):
            raise
        return _answer(reducer, stopped_by=str(error))
    except RecursionError:
        cause = f"{repro.name} has an expression that is nested too deeply to be cut."
        raise InputError(cause, "Split it into several statements.") from None
    return _answer(reducer)


def check_destination(out: Path) -> None:
    """Refuse now what `save` would refuse after the work. The input is never a destination."""
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if out.is_dir() or (out.exists() and out.stat().st_size):
        raise InputError(f"--out {out} exists already.", "Name a new file, or remove that one.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {out} in {folder}.", "Name another with --out.")


def save(found: Reduction, out: Path) -> Reduction:
    """Write the script and note its path. If that fails, the NotSavedError holds the script."""
    try:
        write_new(out, found.script.encode(), may_be_empty=True)
    except OSError as error:
        raise NotSavedError(f"Cannot write {out}: {error.strerror}.", found.script) from None
    return replace(found, path=str(out))


def run_original(session: Session, repro: Repro, bad: Version, given: Version | None) -> Original:
    """Confirm the bad and the good release, and add what a stored bisect knows of the window."""
    bad = find_release(session.releases, bad, "--bad")
    stored = _stored_history(session, repro, bad)
    window = next((w for w in stored.windows if w.first_bad <= bad <= w.last_bad), None)
    good, good_runner = given or _nearest_pass(stored, window, bad), None
    if good:
        _, good_runner = two_runners(session, repro, {"--bad": bad, "--good": good})
        good = good_runner.release
    history = confirm_boundary(good_runner, Runner.on(session, repro, bad), allow_missing_api=True)
    outcomes = dict(history.outcomes)
    if window and stored.bug.repeat == 1:  # one run of a flaky bug would say nothing
        ends = [window.last_good, window.first_bad, window.last_bad, window.fixed_in]
        outcomes |= {end: stored.outcomes[end] for end in ends if end and end not in outcomes}
    return Original(repro, history.bug, bad, good, bool(good and not given), outcomes)


def _stored_history(session: Session, repro: Repro, bad: Version) -> History:
    releases = session.releases
    stored = {r: session.stored(repro, session.spec(r, repro.needs)) for r in releases}
    return History(releases, Bug.of(repro), bad, {r: runs for r, runs in stored.items() if runs})


def _nearest_pass(history: History, window: Window | None, bad: Version) -> Version | None:
    """Choose a good release. The window's older end comes first, and then its newer end."""
    if window and (end := window.last_good or window.fixed_in):
        return end
    return history.nearest_pass(bad, OLDER) or history.nearest_pass(bad, NEWER)


def _answer(
    reducer: Reducer, interrupted: bool = False, stopped_by: str | None = None
) -> Reduction:
    original, code = reducer.original, reducer.code
    if code != original.code:
        code = tidied(code, original.code)
    before, after = count_lines(original.code), count_lines(code)
    size = f"Reduced from {before} lines to {after}" if after < before else f"Still {after} lines"
    where = f", {ON_EMULATED_GPU}" if reducer.session.device == EMULATED else ""
    passes = f", and passes on {original.good}" if original.good else ""
    cause = "It was interrupted" if interrupted else "The time budget ran out"
    return Reduction(
        summary=f"{size}{where}: it fails in the same way on torch {original.bad}{passes}.",
        script=_with_header(code, original, reducer.public_error),
        lines_before=before,
        lines_after=after,
        runs=reducer.runs,
        bad=str(original.bad),
        good=str(original.good) if original.good else None,
        complete=reducer.is_minimal,
        notes=list(_notes(reducer, "An error ended the search" if stopped_by else cause)),
        code=code,
        error=original.failure.headline,
        public_error=reducer.public_error,
        crash=reducer.crash and reducer.crash.within(code),
        confirmed=reducer.is_confirmed,
        stopped_by=stopped_by,
        interrupted=interrupted,
        seconds=round(reducer.budget.spent, 1),
        **reducer.session.usage,
    )


def _with_header(code: str, original: Original, error: str) -> str:
    repro = original.repro
    header = parse_header(repro.source, repro.name)
    wanted = dict.fromkeys([*header.dependencies, *repro.needs.requirements, *repro.needs.extras])
    title = repro.about.title or shorten(escape_controls(error), 72)
    about = structs.replace(repro.about, title=title, seen_on=str(original.bad))
    return with_header(code, structs.replace(header, dependencies=tuple(wanted)), about)


def _notes(reducer: Reducer, why_incomplete: str) -> Iterator[str]:
    original, repro = reducer.original, reducer.original.repro
    if original.good_is_stored:
        yield f"{original.good} is the nearest release that a stored bisect saw pass."
    if original.other_ends:
        ends = join_names(list(map(str, original.other_ends)))
        yield f"It keeps the window: on {ends} too, it ends as the original does."
    if not original.good:
        yield (
            "No release is known to pass, so the cuts went by the failure alone, and may have "
            "lost what makes it a bug. Read the result; or give --good, which also cuts more."
        )
    if reducer.is_flaky:
        yield "The script does not end alike on every run. Seed it, or give --repeat."
    if not reducer.is_confirmed:
        yield "The result has not been confirmed in a new process, so run it first."
    if not reducer.is_minimal and not reducer.is_flaky:
        yield f"{why_incomplete}. Reduce the result to go on from there."
    if beside := [file.name for file in repro.files[1:] if file.stem in reducer.code]:
        yield f"It uses {', '.join(beside)}, which must lie beside it."
    if data := [place.name for place in repro.declared.data if place.name in reducer.code]:
        yield f"It reads {join_names(data)}, which must be given with --data."
