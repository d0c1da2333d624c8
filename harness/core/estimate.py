"""About what a search will download, found by playing it through on a typical bug."""

from dataclasses import dataclass

from packaging.version import Version

from harness.core.costs import UNPACKED_RATIO, Costs
from harness.core.history import History
from harness.core.odds import Outlook
from harness.core.outcome import PASS, Ending, Outcome
from harness.core.search import plan
from harness.core.sizes import format_size
from harness.core.versions import minor_of

_FAILURE = Outcome(Ending.EXITED, status=1)


@dataclass(frozen=True)
class Estimate:
    releases: int
    download_bytes: int
    """0 also if the index gives no sizes."""
    disk_bytes: int
    cap_bytes: int

    @property
    def fits_cache(self) -> bool:
        return self.disk_bytes <= self.cap_bytes

    def __str__(self) -> str:
        if not self.releases:
            return "Nothing needs to be installed."
        count = f"About {self.releases} release{'s' * (self.releases > 1)} to install"
        if not self.download_bytes:
            return f"{count}; the index does not say how large."
        cap = f"the cache's cap of {format_size(self.cap_bytes)}"
        room = f"which fits {cap}" if self.fits_cache else f"so {cap} will evict some on the way"
        return (
            f"{count}: {format_size(self.download_bytes)} to download, "
            f"and {format_size(self.disk_bytes)} on disk, {room}."
        )


def estimate_installs(releases: list[Version], costs: Costs, cap: int) -> Estimate:
    missing = [release for release in releases if release not in costs.at_hand]
    total = sum(costs.having(missing[:done]).download(r) for done, r in enumerate(missing))
    return Estimate(len(missing), total, round(total * UNPACKED_RATIO), cap)


def estimate_search(history: History, exhaustive: bool, costs: Costs, cap: int) -> Estimate:
    """The typical bug lasts for two minor releases: from the hint on, or else in the middle."""
    releases = history.releases
    start = history.reference or history.hint or releases[len(releases) // 2]
    minors = list(dict.fromkeys(minor_of(release) for release in releases if release >= start))
    supposed, wanted = History(releases, hint=history.hint), list[Version]()
    for release in history.trials:
        supposed = supposed.record(release, _FAILURE if history.matches(release) else PASS)
    while steps := plan(supposed, exhaustive, Outlook(costs.having(wanted).of_run)):
        wanted.append(release := steps[0].release)
        supposed = supposed.record(release, _FAILURE if minor_of(release) in minors[:2] else PASS)
    return estimate_installs(wanted, costs, cap)
