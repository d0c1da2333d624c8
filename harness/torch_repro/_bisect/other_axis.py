"""After a bisect of another package, try its failing version with other releases of torch."""

from packaging.version import Version

from torch_repro._bisect.bisection import Bisection
from torch_repro._boundary.boundary import is_pass
from torch_repro._boundary.pairs import WorkingPair, nearest_passing
from torch_repro._runner.other_package import OtherPackage
from torch_repro._runner.runner import Runner


def working_pairs(found: Bisection, other: OtherPackage) -> list[WorkingPair]:
    """Give a pair that keeps the package's version, and one that has its nearest passing one."""
    history, session, package = found.history, found.session, found.package
    if not history.reproduced:
        return []
    version = history.hint if history.hint in history.reproduced else history.reproduced[-1]
    failure, bug = history.outcomes[version], history.bug

    def passes(torch: Version) -> bool:
        runner = Runner(session, found.repro, other.spec(version, torch))
        runs = runner.trials(bug.repeat, f"with {package} {version}")
        return all(is_pass(bug.read(run, failure.test), failure) for run in runs)

    pairs = []
    own, of_its_day = found.spec_of(version).torch, other.torch_of_its_day(version)
    if torch := nearest_passing(session.releases, own, of_its_day, passes):
        pairs.append((torch, version))
    newer = [passing for passing in history.passes if passing > version]
    if nearest := min(newer, default=None) or max(history.passes, default=None):
        pairs.append((found.spec_of(nearest).torch, nearest))
    return [WorkingPair(torch=str(t), package=package, version=str(v)) for t, v in pairs]
