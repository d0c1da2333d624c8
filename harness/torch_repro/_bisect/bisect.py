"""`bisect`: ask the search what to run, run it, and tell the search."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords, check, listed, versions
from torch_repro._api.record import shipped_record
from torch_repro._bisect.answer import Answer, answer_of
from torch_repro._bisect.bisection import Bisection
from torch_repro._bisect.boundaries import drop_uneven_sides, even_out_a_boundary, find_blames
from torch_repro._bisect.other_axis import working_pairs
from torch_repro._bisect.search import Cost, Plan, deciding_releases, estimate_search, plan
from torch_repro._bisect.steering import Steering
from torch_repro._common.errors import InputError, explaining_disk_errors
from torch_repro._common.progress import Progress
from torch_repro._common.threads import TaskGroup
from torch_repro._common.versions import find_release, parse_version
from torch_repro._install.costs import CostModel, DownloadSize, Estimate, estimate_installs
from torch_repro._install.spec import EnvSpec
from torch_repro._intake.look import look_over_releases
from torch_repro._intake.looker import Look
from torch_repro._intake.opening import open_repro
from torch_repro._results.folder import ResultsFolder
from torch_repro._runner.base import tuning_variables
from torch_repro._runner.other_package import OtherPackage, chosen_package
from torch_repro._runner.session import Session
from torch_repro._script.repro import NO_SYMPTOM, Needs, Repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.verdict import Evidence

_GIVE_UP_SECONDS = 120
"""The search stops once transient errors have cost this much time: the network must be down."""
_HARMLESS_TUNING = re.compile(r"^OPENBLAS_|_NUM_THREADS$")
"""Many machines set these variables, so they do not rule out published results."""


def bisect(
    path: AnyPath,
    *,
    seen_on: str | None = None,
    oldest: str | None = None,
    newest: str | None = None,
    releases: Sequence[str] = (),
    exhaustive: bool = False,
    package: str | None = None,
    torch: str | None = None,
    results: AnyPath | None = None,
    **options: Unpack[Keywords],
) -> Answer:
    """Find the releases that have the bug of a script or report; with `command`, of a project."""
    given = versions(seen_on=seen_on, oldest=oldest, newest=newest, torch=torch)
    search = {"exhaustive": bool(exhaustive), "package": package or "torch"}
    checked = check([path], options, **search, **given, releases=listed(releases))
    progress = Progress()
    with explaining_disk_errors(), open_repro(checked, progress) as intake:
        look = look_over_releases(intake, checked, progress)
        found = find_bugs(look, progress, Path(results) if results else None)
    if found.interrupted:
        raise KeyboardInterrupt
    return answer_of(found, look.input)


def find_bugs(
    look: Look, progress: Progress, results: Path | None, steer: bool = False
) -> Bisection:
    """Search for each thing that a report shows. A script has one."""
    first = _find_bug(look, progress, results, steer)
    others: list[Bisection] = []
    for repro in look.others:
        if not any(found.interrupted for found in [first, *others]):
            trials = look.trials if repro.source == look.repro.source else {}
            other = replace(look, repro=repro, trials=trials)
            others.append(_find_bug(other, progress, results, steer))
    searches = [first, *others]
    # An error that every release gives may be meant as a contrast, so one that changes leads.
    lead = first
    if not first.history.passes:
        lead = next((found for found in others if found.history.boundaries), first)
    lead.others = [found for found in searches if found is not lead]
    lead.interrupted = searches[-1].interrupted
    return lead


def _find_bug(look: Look, progress: Progress, results: Path | None, steer: bool) -> Bisection:
    """Start from all that is known of the repro, and search until done or interrupted.

    The published `results` replace runs. With `steer` they only guide the search, and both sides
    of each boundary run here.
    """
    repro, options = look.repro, look.options
    package = chosen_package(options, "Or try --seen-on.")
    with Session(options, progress, repro.about.devices) as session:
        available = session.releases
        spec_of: Callable[[Version], EnvSpec] = partial(session.spec, needs=repro.needs)
        other = None if package == "torch" else OtherPackage(session, package, repro.needs)
        if other:
            available, spec_of = other.versions, other.spec
        searched = options.select(available)

        hint = _check_hint(options.seen_on, available, searched) if options.seen_on else None
        hint = hint or (other.pinned(searched) if other else None)
        published: dict[Version, list[Outcome]] = {}
        if package == "torch" and not options.channel:
            hint = hint or _header_hint(repro, available, searched, progress)
            published = _published_trials(results, repro, session) if results else {}
        looked = {
            r: runs for r, runs in look.trials.items() if package == "torch" and runs[-1].started
        }
        known = {
            r: session.stored(repro, spec_of(r)) or looked.get(r) or published.get(r)
            for r in searched
        }
        bug = replace(Bug.of(repro), reported="") if options.seen_on else Bug.of(repro)
        trials = {release: runs for release, runs in known.items() if runs}
        history = History(searched, bug, hint, trials, [r for r in available if r not in searched])

        nothing = Estimate(0, 0, 0, session.installer.cache.cap)
        found = Bisection(
            session, repro, package, spec_of, available, history, nothing, results, steer
        )
        if package == "torch" and not options.exhaustive:
            found.steering = Steering(repro, shipped_record(), partial(_offers, session))
        if repro.shown in NO_SYMPTOM:  # there is nothing to search for
            runs = {release: runs for release, runs in look.trials.items() if release in searched}
            found.history = replace(history, hint=None, trials=runs)
            found.stretches = look.stretches
            return found
        try:
            if not session.has_device_for(repro):  # one outcome says why none can run
                release = hint or searched[-1]
                found.history = history.record(release, found.run_next(release, ""))
            elif _plan(found):
                _search(found)
            if not options.dry_run:
                _even_out_boundaries(found)
                found.blames = find_blames(found)
                found.working_pairs = working_pairs(found, other) if other else []
                found.exhaustive_estimate = _estimate_exhaustive(found)
        except KeyboardInterrupt:
            if options.dry_run:
                raise
            found.interrupted = True
            drop_uneven_sides(found)
    return found


def _offers(session: Session, release: Version, sha256: str) -> bool:
    return any(file.sha256 == sha256 != "" for file in session.installer.index.releases[release])


def _costs(found: Bisection) -> CostModel:
    if found.package != "torch":
        return CostModel(dict.fromkeys(found.history.releases, DownloadSize()))
    return found.session.costs(found.history.releases)


def _estimate_exhaustive(found: Bisection) -> Estimate | None:
    if not found.history.widest_unexplored:
        return None
    untried = [r for r in found.history.releases if r not in found.history.trials]
    return estimate_installs(untried, _costs(found), found.session.installer.cache.cap)


def _search(found: Bisection) -> None:
    session, exhaustive, costs = found.session, found.session.options.exhaustive, _costs(found)
    cap = session.installer.cache.cap
    if plan(found.history, exhaustive):
        found.estimate = estimate_search(found.history, exhaustive, costs, cap)
    else:
        found.estimate = estimate_installs(_plan(found), costs, cap)
    if session.options.dry_run:
        return
    session.announce(found.estimate)
    workers = session.workers(costs)
    seconds_lost = 0.0
    with TaskGroup[Version, Outcome]() as tasks:
        while seconds_lost < _GIVE_UP_SECONDS:
            # A running install counts as free, so that it is cancelled only if it is useless.
            wanted = _plan(found, costs.after_installing(tasks.running).of_run)
            if session.progress.allowance.refusal and found.missed:
                at_hand = {*costs.installed, *tasks.running, *found.published}
                wanted = {release: why for release, why in wanted.items() if release in at_hand}
            if not wanted:
                return
            tasks.cancel_all_but(wanted)
            for release, purpose in wanted.items():
                if release not in tasks.running and len(tasks.running) < workers:
                    tasks.start(release, partial(found.run_next, release, purpose))
            started = time.monotonic()
            release, outcome = tasks.next_result()
            if outcome.ending is Ending.TRANSIENT_ERROR:
                seconds_lost += time.monotonic() - started
            _record(found, release, outcome)
            costs = costs.after_installing([release])


def _plan(found: Bisection, cost: Cost = lambda _: 1) -> Plan:
    """Plan the search's runs. After those, confirm the published results that decide the answer."""
    runs = plan(found.history, found.session.options.exhaustive, cost)
    if runs and found.steering:
        runs = _steer(found, found.steering, runs)
    if runs or not found.is_steered:
        return runs
    unconfirmed = [r for r in deciding_releases(found.history) if r in found.published]
    return {r: "confirming a published result" for r in unconfirmed if r not in found.unreachable}


def _steer(found: Bisection, steering: Steering, runs: Plan) -> Plan:
    """After a misspelt name, only the releases that the record cannot vouch for are tried."""
    history, found.misspelling = found.history, None
    if not (misspelt := steering.misspelling(history)):
        return steering.to_removal(history) or runs
    left = [r for r in history.releases if r not in history.trials and r not in misspelt.lacking]
    if not left:
        found.misspelling = misspelt
    return dict.fromkeys(left[-1:], f"looking for {misspelt.name}")


def _record(found: Bisection, release: Version, outcome: Outcome) -> None:
    """A run replaces its published result. If they disagree, no published result is trusted."""
    history = found.history
    if not found.is_steered or release not in found.published:
        found.history = history.record(release, outcome)
    elif outcome.ending is Ending.TRANSIENT_ERROR:
        found.unreachable.add(release)
    else:
        found.history = history.without([release]).record(release, outcome)
        if outcome.started and found.history.verdicts[release] != history.verdicts[release]:
            found.contradicted = release
            found.history = found.history.without(found.published)


def _even_out_boundaries(found: Bisection) -> None:
    """If a boundary's sides ran on different kinds of build, the builds could be its cause."""
    while even_out_a_boundary(found):
        if _plan(found):
            _search(found)


def _check_hint(seen_on: Version, available: list[Version], searched: list[Version]) -> Version:
    hint = find_release(available, seen_on, "--seen-on")
    if hint not in searched:
        raise InputError(
            f"--seen-on {hint} lies outside the search, {searched[0]} to {searched[-1]}.",
            "Widen --from and --to, or leave --seen-on out.",
        )
    return hint


def _header_hint(
    repro: Repro, available: list[Version], searched: list[Version], progress: Progress
) -> Version | None:
    if not repro.about.seen_on:
        return None
    hint = parse_version(repro.about.seen_on, f"seen-on in {repro.name}")
    if hint not in available and not hint.is_prerelease:  # the header's error still picks the bug
        progress.note(f"{repro.name} was seen on {hint}, which the index does not have.")
    return searched[searched.index(hint)] if hint in searched else None


def _published_trials(
    results: Path, repro: Repro, session: Session
) -> dict[Version, list[Outcome]]:
    """Find results for the same code, device, GPU and back end. An unusual run gets none."""
    options, gpu, bug = session.options, session.backend.gpu, Bug.of(repro)
    other_kernels = any(not _HARMLESS_TUNING.search(name) for name in tuning_variables())
    if options.refresh or options.index_url or other_kernels or repro.command:
        return {}
    if bug.repeat > 1 or any(repro.outside_files().values()) or "sys.path" in repro.source:
        return {}  # a cell keeps no failure rate, and knows nothing of the user's other files
    trials = {}
    platform = session.spec(session.releases[-1], Needs()).target.platform
    for cell in ResultsFolder(results).cells_of(repro.behaviour_hash):
        if cell.device != session.device or cell.backend != session.backend.name:
            continue
        if cell.platform != platform or options.python_version not in (None, cell.python_version):
            continue
        if options.cuda not in (None, cell.cuda) or (gpu and gpu.name != cell.hardware):
            continue
        if cell.hit_limit or cell.ending is Ending.HUNG or (options.whole and cell.build == "thin"):
            continue
        has_failed = bug.evidence(cell.outcome) is Evidence.FAILED
        if bug.pattern and has_failed and not bug.accepts(cell.outcome):
            continue  # a published message has no paths, and the pattern may look for one
        trials[cell.release] = [cell.outcome] * cell.runs
    return trials
