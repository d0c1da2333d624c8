"""One script's sightings: what it does on the scouts."""

import math

from packaging.version import Version

from harness.backends.scouts import Scouts
from harness.core.costs import INSTALL_BYTES, RUN_BYTES, Costs
from harness.core.errors import UnavailableError
from harness.core.outcome import Outcome
from harness.core.repro import Repro
from harness.core.verdict import is_lasting
from harness.jobs.runner import Runner, not_started
from harness.store.files import fingerprint

_WORTH_A_SCOUT = 500_000_000


def scout_cost(release: Version, costs: Costs, scouts: Scouts) -> float:
    """Where releases are small anyway, conda-forge is not even asked."""
    if costs.download(release) < _WORTH_A_SCOUT or (size := scouts.download(release)) is None:
        return math.inf
    return RUN_BYTES + (size and size + INSTALL_BYTES / 2)  # it needs no resolution and no proof


class Scouting:
    def __init__(self, runner: Runner, repro: Repro, package: str) -> None:
        self._runner, self._repro, self._scouts = runner, repro, Scouts(runner.supply)
        self._stored = runner.cache.records("sightings", Outcome)
        settings = runner.settings
        # A scout has no GPU, container or further packages, and its one run misses a flaky bug.
        plain = not (
            repro.needs.requirements or repro.needs.torchvision or repro.command or repro.declared
        )
        self._possible = (
            (package, runner.backend.name, runner.device) == ("torch", "venv", "cpu")
            and repro.about.repeat == 1
            and plain
            and not (settings.index_url or settings.cuda or settings.channel)
        )
        self.sightings: dict[Version, Outcome] = {}
        if self._possible and not settings.refresh:
            found = {release: self._stored.get(self._key(release)) for release in runner.releases}
            self.sightings = {release: seen for release, seen in found.items() if seen}

    def cost(self, release: Version, costs: Costs) -> float:
        return scout_cost(release, costs, self._scouts) if self._possible else math.inf

    def look(self, release: Version) -> Outcome:
        try:
            with self._scouts.prepare(release) as scout:
                outcome = self._runner.run_in(scout, self._repro)
        except UnavailableError as error:
            return not_started(error)
        if is_lasting(outcome):
            self._stored.put(self._key(release), outcome)
        return outcome

    def _key(self, release: Version) -> str:
        return fingerprint(self._repro.digest, str(release), self._runner.settings.limits)
