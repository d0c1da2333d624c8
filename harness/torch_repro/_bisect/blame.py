"""Whether each boundary of a bisect is really due to the bisected package."""

from packaging.version import Version

from torch_repro._bisect.bisection import Bisection
from torch_repro._boundary.blame import Blame
from torch_repro._boundary.pin_swap import FailureSwap
from torch_repro._common.files import fingerprint
from torch_repro._common.threads import in_parallel
from torch_repro._runner.base import Job


def find_blames(found: Bisection) -> dict[Version, Blame]:
    """Published boundaries are skipped: checking them would mean installing after all."""
    skip = set(found.published)
    before = {new: old for old, new in found.history.boundaries if skip.isdisjoint((old, new))}

    return in_parallel(
        lambda new: _blame(found, before[new], new), before, found.session.options.jobs
    )


def _blame(found: Bisection, old: Version, new: Version) -> Blame:
    """It is stored, since finding that two pins cannot be installed together takes a while."""
    session, history = found.session, found.history
    specs = {side: found.spec_of(side) for side in (new, old)}
    swap = FailureSwap(session, found.repro, found.package, specs, history)
    job_keys = [session.key(Job(found.repro, spec, session.limits)) for spec in specs.values()]
    key = fingerprint(job_keys, found.package, history.bug.key, history.failing_tests[:1])
    if session.installer.index.sources.pytorch:  # older records did not check the builds
        key = fingerprint(key, "on one kind of build")
    stored = session.installer.cache.records("blame", Blame)
    blame = None if session.options.refresh else stored.get(key)
    if not blame:
        blame = swap.blame()
        if swap.is_final:
            stored.put(key, blame)
    return blame
