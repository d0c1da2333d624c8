"""`bisect --track`: the releases that changed what a script prints, its time or its memory."""

from torch_repro._boundary.blame import Blame
from torch_repro._boundary.pin_swap import ChangeSwap
from torch_repro._common.errors import InputError, ReproError
from torch_repro._common.progress import Progress
from torch_repro._install.builds import on_one_build
from torch_repro._runner.session import Session
from torch_repro._script.header import SIGNATURES
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._track.changes import Step, find_steps, landmarks
from torch_repro._track.gauge import Gauge
from torch_repro._track.outputs import Outputs
from torch_repro._track.request import Track
from torch_repro._track.trackers import FigureTracker, OutputTracker
from torch_repro._track.tracking import Tracking
from torch_repro._verdict import noise
from torch_repro._verdict.emulation import NO_VALUES, refuse_emulation
from torch_repro._verdict.summary import next_step


@on_one_build
def track(repro: Repro, wanted: Track, options: Options, progress: Progress) -> Tracking:
    refuse_emulation(options, "--track", NO_VALUES)
    _refuse_other_questions(options)
    with Session(options, progress, repro.about.devices) as session:
        tracker = _tracker(session, repro, wanted)
        releases = options.select(session.releases)
        if len(releases) < 2:
            cause = f"--track compares releases, and only {releases[0]} was chosen."
            raise InputError(cause, "Widen --from and --to, or list more --releases.")
        start = releases if options.exhaustive or options.releases else landmarks(releases)
        estimate = session.estimate(start)
        if options.dry_run:
            return Tracking(tracker, releases, [], estimate)
        progress.note(str(estimate))
        steps = find_steps(releases, start, tracker, wanted.tolerance or noise.TOLERANCE)
        _require_something_to_compare(tracker)
        blames = {step: _blame(tracker, step) for step in steps if step.is_change}
    return Tracking(tracker, releases, steps, estimate, blames)


def _blame(tracker: OutputTracker | FigureTracker, step: Step) -> Blame:
    specs = {side: tracker.specs[side] for side in (step.before, step.after)}
    runs, compare = tracker.first_runs, tracker.compare_specs
    return ChangeSwap(tracker.session, tracker.repro, specs, runs, compare).blame()


def _refuse_other_questions(options: Options) -> None:
    given = [name for name in ("seen_on", "torch", *SIGNATURES) if getattr(options, name)]
    if options.package != "torch":
        given.insert(0, "package")
    if given:
        flag = "--" + given[0].replace("_", "-")
        raise InputError(f"{flag} does not go with --track.", "Leave one of them out.")


def _tracker(session: Session, repro: Repro, wanted: Track) -> OutputTracker | FigureTracker:
    number, tolerance = wanted.number, wanted.tolerance
    if wanted.quantity == "output":
        return OutputTracker(session, repro, Outputs(session, repro, number, tolerance))
    if repro.command and not number:
        cause = f"The {wanted.quantity} of a project's command cannot be told from its imports'."
        raise InputError(cause, "Have it print the figure, and pick that with --number.")
    gauge = Gauge(wanted.quantity, number, tolerance or noise.TOLERANCE)
    return FigureTracker(session, repro, gauge)


def _require_something_to_compare(tracker: OutputTracker | FigureTracker) -> None:
    name, runs = tracker.repro.name, tracker.first_runs
    usable = [release for release in runs if release not in tracker.skipped]
    if len(usable) < 2:
        newest = max(tracker.skipped)
        where = f"only on torch {usable[0]}" if usable else "on none of the releases tried"
        step = "Correct the script, or choose other releases. To find an error, leave out --track."
        if runs[newest].passed:
            step = f"See what it prints with: torch-repro run --torch {newest}"
        raise ReproError(
            f"{name} could be tracked {where}. On {newest}: {tracker.skipped[newest]}",
            next_step(runs[newest]) or step,
        )
    compares_all = isinstance(tracker, OutputTracker) and not tracker.number
    if compares_all and not any(runs[release].stdout.strip() for release in usable):
        raise ReproError(
            f"{name} prints nothing to standard output, so there is nothing to compare.",
            "Print the values that matter, or pick one from standard error with --number.",
        )
