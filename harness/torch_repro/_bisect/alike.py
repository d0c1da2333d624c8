"""A bisect's boundaries, each between two runs on the same kind of build."""

from collections.abc import Callable, Iterator

from packaging.version import Version

from torch_repro._bisect.bisection import Bisection
from torch_repro._install.builds import NO_SHARED_BUILD, SHARE_A_BUILD, are_mixed, differ_in_cuda
from torch_repro._verdict.history import History
from torch_repro._verdict.outcome import Ending, Outcome

RunNext = Callable[[Version, str], Outcome]
"""Runs a release once more. The text is the purpose that the user is shown."""


def even_out_a_boundary(found: Bisection, run_next: RunNext) -> bool:
    """Repeat one side of a boundary on the other side's kind of build. False if none needs that."""
    return _use_default_build(found, run_next) or _use_whole_build(found, run_next)


def drop_uneven_sides(found: Bisection) -> None:
    """For an interrupted bisect, which has no time to repeat the +cpu side of a boundary."""
    history = found.history
    for sides in _pairs(history):
        if are_mixed(run for side in sides for run in history.trials[side]):
            dropped = [side for side in sides if _ran_on_cpu_build(history, side)]
            found.history = found.history.without(dropped)


def _use_default_build(found: Bisection, run_next: RunNext) -> bool:
    """If the +cpu side has another verdict on the default build, no +cpu run is trusted."""
    session, history = found.session, found.history
    for sides in _pairs(history):
        runs = [run for side in sides for run in history.trials[side]]
        if not are_mixed(runs):
            continue
        release = next(side for side in sides if _ran_on_cpu_build(history, side))
        if release not in found.moved_to_default:
            break
        if differ_in_cuda(runs):  # the index has no other build of this release
            refusal = Outcome(Ending.NO_BUILD, message=NO_SHARED_BUILD, next_step=SHARE_A_BUILD)
            found.history = history.without([release]).record(release, refusal)
            return True
    else:
        return False

    found.moved_to_default.add(release)
    session.builds.use_default([found.spec_of(release).torch])
    if _changes_verdict(found, release, run_next, "repeating on its neighbour's kind of build"):
        found.differs_by_build = release
        session.builds.use_default()
        on_cpu_build = [r for r in found.history.trials if _ran_on_cpu_build(found.history, r)]
        found.history = found.history.without(on_cpu_build)
    return True


def _use_whole_build(found: Bisection, run_next: RunNext) -> bool:
    """If the thin side has another verdict when it is whole, no thin run is trusted."""
    session = found.session
    for sides in _pairs(found.history):
        thin = [side for side in sides if found.history.outcomes[side].build == "thin"]
        if len(thin) == 1 and set(found.published).isdisjoint(sides):
            break
    else:
        return False

    session.whole_only.add(found.spec_of(thin[0]).torch)
    if _changes_verdict(found, thin[0], run_next, "confirming on the whole build"):
        session.progress.note(f"{thin[0]} differs on its whole build: no thin one is used.")
        session.whole_only.update(session.releases)
        thin = [r for r, run in found.history.outcomes.items() if run.build == "thin"]
        found.history = found.history.without(thin)
    return True


def _changes_verdict(found: Bisection, release: Version, run_next: RunNext, purpose: str) -> bool:
    """Replace a release's runs with a new one."""
    verdict = found.history.verdicts[release]
    found.history = found.history.without([release])
    outcome = run_next(release, purpose)
    found.history = found.history.record(release, outcome)
    return outcome.started and found.history.verdicts[release] != verdict


def _pairs(history: History) -> Iterator[tuple[Version, Version]]:
    """The neighbours on which the answer rests."""
    yield from history.boundaries
    for window in history.windows:
        if raising := history.raises_from(window):
            yield window.last_bad, raising


def _ran_on_cpu_build(history: History, release: Version) -> bool:
    return any(run.is_cpu_build for run in history.trials[release])
