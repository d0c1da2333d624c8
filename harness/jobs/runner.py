"""A script's outcome on a release: from the store, or else by running it and storing that."""

from dataclasses import dataclass, replace

from packaging.version import Version

from harness.backends.base import Environment
from harness.core.errors import InputError, UnavailableError
from harness.core.header import Device
from harness.core.outcome import Ending, Limits, Outcome
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.core.verdict import is_lasting
from harness.jobs.settings import Settings
from harness.jobs.setup import open_backend, open_supply
from harness.packages.wheels import WithdrawnError
from harness.store.files import fingerprint


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    cached: bool = False


class Runner:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self._supply = open_supply(settings, progress)
        self._cache = self._supply.cache
        self.backend = open_backend(settings, self._supply)
        self.device: Device = "cuda" if self.backend.gpu else "cpu"
        self._outcomes = self._cache.records("outcomes", Outcome)

    @property
    def releases(self) -> list[Version]:
        return list(self._supply.index.releases)

    def trial(self, repro: Repro, release: Version, number: int = 0) -> Trial:
        """Run `number` of a script on a release. One that could not start is never stored."""
        try:
            require_device(repro, self.device)
            try:
                return self._trial(repro, release, number, self._settings.refresh and not number)
            except WithdrawnError:
                return self._trial(repro, release, number, resolve_again=True)
        except UnavailableError as error:
            return Trial(not_started(error))

    def _trial(self, repro: Repro, release: Version, number: int, resolve_again: bool) -> Trial:
        recipe = self.backend.recipe(release, self._settings.cuda, repro.needs, resolve_again)
        limits = self._settings.limits
        key = fingerprint(repro.digest, recipe.identity, limits, number)
        stored, inputs = self._outcomes.get(key), repro.inputs()
        if stored and stored.inputs.items() <= inputs.items() and not self._settings.refresh:
            return Trial(stored, cached=True)
        try:
            with self.backend.prepare(recipe) as environment:
                self._progress.status("running")
                outcome = run_unchanged(environment, repro, limits)
                if is_lasting(outcome):
                    only_read = dict(inputs.items() & repro.inputs().items())
                    self._outcomes.put(key, replace(outcome, inputs=only_read))
        finally:
            self._cache.trim(self._cache.cap)
        return Trial(outcome)


def require_device(repro: Repro, device: Device) -> None:
    if device not in repro.about.devices:
        wanted = " or ".join(repro.about.devices) or "no device"
        raise UnavailableError(
            f"The script's header says that it runs on {wanted}, not on {device}."
        )


def not_started(error: UnavailableError) -> Outcome:
    return Outcome(Ending.NOT_STARTED, message=str(error), next_step=error.next_step)


def run_unchanged(environment: Environment, repro: Repro, limits: Limits) -> Outcome:
    """Run a script, and refuse the outcome if it may belong to another version of the text."""
    outcome = environment.run(repro, limits)
    if repro.code_has_changed():
        raise InputError(
            f"{repro.path.name}, or a module beside it, changed while it was being run.",
            "Run the command again.",
        )
    return outcome
