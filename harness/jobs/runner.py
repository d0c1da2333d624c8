"""A script's outcome on a release: from the store, or else by running it and storing that."""

from dataclasses import dataclass

from packaging.version import Version

from harness.backends.base import Backend, Environment
from harness.backends.machine import find_hardware
from harness.backends.venv import VenvBackend
from harness.core.errors import InputError, UnavailableError
from harness.core.header import Device
from harness.core.outcome import Ending, Limits, Outcome
from harness.core.progress import Progress
from harness.core.repro import Repro
from harness.jobs.settings import Settings
from harness.packages.supply import Supply
from harness.packages.wheels import WithdrawnError
from harness.store.cache import Cache
from harness.store.files import fingerprint


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    cached: bool = False


class Runner:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        hardware = find_hardware(settings.device)
        self.device = hardware.device
        self._cache = Cache.from_environment()
        self._supply = Supply(self._cache, progress, settings.index_url, settings.refresh)
        self.backend: Backend = VenvBackend(self._supply, hardware)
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
        recipe = self.backend.recipe(release, repro.needs, resolve_again)
        limits = self._settings.limits
        key = fingerprint(repro.digest, recipe.identity, limits, number)
        if not self._settings.refresh and (stored := self._outcomes.get(key)):
            return Trial(stored, cached=True)
        try:
            with self.backend.prepare(recipe) as environment:
                self._progress.status("running")
                outcome = run_unchanged(environment, repro, limits)
                self._outcomes.put(key, outcome)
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
