"""`reduce`: cut a script down for as long as it fails on one release and passes on another."""

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from msgspec import structs
from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords, check
from torch_repro._boundary.boundary import confirm_boundary, follow_one_test, two_runners
from torch_repro._common.errors import InputError, ReproError, explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.text import escape_controls, join_names, shorten
from torch_repro._common.versions import find_release, parse_version
from torch_repro._install.builds import on_one_build
from torch_repro._intake.look import look_on_bad
from torch_repro._intake.opening import open_repro, with_source
from torch_repro._intake.report import with_header
from torch_repro._reduce.answer import Reduction
from torch_repro._reduce.candidates import Original
from torch_repro._reduce.extract import Extractor, as_repro, other_imports
from torch_repro._reduce.reducer import Budget, Reducer
from torch_repro._reduce.saving import check_destination, save
from torch_repro._reduce.tree import count_lines, tidied
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.walls import NO_WALL, can_confine
from torch_repro._script.header import EMULATED, parse_header
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro, imported_modules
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
    if not budget > 0:
        raise InputError(f"--budget is {budget:g}.", "Give seconds, above 0.")
    if not (options.yes or options.unconfined or can_confine(options)):
        raise InputError(
            f"{NO_WALL}, so cut-down scripts could change or delete your files.",
            "Use --backend docker; or read what the script writes and deletes, and add --yes.",
        )
    clock = Budget(budget)
    with explaining_disk_errors(), Session(options, progress, repro.about.devices) as session:
        original = run_original(session, repro, bad, good)
        if repro.command:
            return _with_torch_alone(session, original, clock, None)
        try:
            found = _cut(session, original, clock)
        except ReproError:  # no candidate can run, as when a module reads a file beside it
            if other_imports(original.code):
                with suppress(ReproError):
                    return _with_torch_alone(session, original, clock, None)
            raise
        if found.interrupted or found.stopped_by or not other_imports(found.code):
            return found
        with with_source(repro, found.code) as smaller:
            # The user has not read it, so it is confined, as every candidate was.
            network = repro.declared.network or repro.declared.unconfined
            declared = replace(repro.declared, unconfined=False, network=network)
            original = replace(original, repro=replace(smaller, declared=declared))
            return _with_torch_alone(session, original, clock, found)


def _cut(session: Session, original: Original, clock: Budget) -> Reduction:
    reducer, name = Reducer(session, original, clock), original.repro.name
    try:
        # Python would warn of the script's style at every candidate that it parses.
        quiet = warnings.catch_warnings(action="ignore")
        with explaining_disk_errors(), session.progress.task(name, "reducing"), quiet:
            reducer.run()
    except KeyboardInterrupt:
        return _answer(reducer, interrupted=True)
    except ReproError as error:
        if count_lines(reducer.code) >= count_lines(original.code):
            raise
        return _answer(reducer, stopped_by=str(error))
    except RecursionError:
        cause = f"{name} has an expression that is nested too deeply to be cut."
        raise InputError(cause, "Split it into several statements.") from None
    return _answer(reducer)


def _with_torch_alone(
    session: Session, original: Original, clock: Budget, so_far: Reduction | None
) -> Reduction:
    """Extract a script that needs only torch, and cut that. A project has no result `so_far`."""
    repro, extractor = original.repro, Extractor(session, original, clock)
    replay = None
    try:
        if not (replay := extractor.extract()):
            step = "`torch-repro explain` takes the same project and command."
            raise ReproError(extractor.how_far(), step)
        with as_repro(replay, repro) as script:
            written = run_original(session, script, original.bad, original.good)
            found = _cut(session, written, clock)
    except (ReproError, KeyboardInterrupt) as error:
        if not so_far:
            raise
        if isinstance(error, KeyboardInterrupt):
            return replace(so_far, interrupted=True)
        note = "A script with torch alone was found, but did not hold when it ran again."
        return replace(so_far, notes=[*so_far.notes, note if replay else extractor.how_far()])
    needs = "torch and NumPy" if "numpy" in imported_modules(ast.parse(found.code)) else "torch"
    lead = f"{found.lines_after} lines that need only {needs}"
    return replace(
        found,
        summary=f"Reduced to {lead}{_how_it_ends(session, original)}",
        notes=[f"It repeats what led to {extractor.place}.", *found.notes],
        files=replay.files_for(found.code),
        needs_only_torch=True,
        lines_before=so_far.lines_before if so_far else found.lines_before,
        runs=found.runs + extractor.runs + (so_far.runs if so_far else 0),
    )


def run_original(session: Session, repro: Repro, bad: Version, given: Version | None) -> Original:
    """Confirm the bad and the good release, and add what a stored bisect knows of the window."""
    bad = find_release(session.releases, bad, "--bad")
    stored = _stored_history(session, repro, bad)
    window = next((w for w in stored.windows if w.first_bad <= bad <= w.last_bad), None)
    good, good_runner = given or _nearest_pass(stored, window, bad), None
    repro = follow_one_test(session, repro, bad, good)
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
    cause = "It was interrupted" if interrupted else "The time budget ran out"
    return Reduction(
        summary=size + _how_it_ends(reducer.session, original),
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


def _how_it_ends(session: Session, original: Original) -> str:
    where = f", {ON_EMULATED_GPU}" if session.device == EMULATED else ""
    passes = f", and passes on {original.good}" if original.good else ""
    return f"{where}: it fails in the same way on torch {original.bad}{passes}."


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
