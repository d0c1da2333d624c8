"""A script's outcome on a release: from the store, or else by running it and storing that."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from packaging.version import Version

from harness.backends.base import Environment, Recipe
from harness.core.errors import InputError, NoBuildError, UnavailableError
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
    impossible: bool = False
    """It did not start because no build suits, as opposed to a fault that may pass."""


class Runner:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self._supply = open_supply(settings, progress)
        self.cache = self._supply.cache
        self.backend = open_backend(settings, self._supply)
        self.device: Device = "cuda" if self.backend.gpu else "cpu"
        self._outcomes = self.cache.records("outcomes", Outcome)
        self._refreshed: set[object] = set()
        self._held: dict[Recipe, Environment | UnavailableError] | None = None
        self._stack = ExitStack()

    @property
    def releases(self) -> list[Version]:
        return list(self._supply.index.releases)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep environments, and failures to make them, for every trial within the block."""
        if self._held is not None:
            yield
            return
        try:
            with ExitStack() as self._stack:
                self._held = {}
                yield
        finally:
            used, self._held = self._held, None
            if used:
                self.cache.trim(self.cache.cap)

    def trial(
        self, repro: Repro, release: Version, number: int = 0, cuda: str | None = None
    ) -> Trial:
        """Run `number` of a script on a release. One that could not start is never stored."""
        cuda, refresh = cuda or self._settings.cuda, self._settings.refresh
        asked = (release, cuda, repro.needs)
        try:
            require_device(repro, self.device)
            recipe = self.backend.recipe(*asked, refresh and asked not in self._refreshed)
            self._refreshed.add(asked)
            try:
                return self._trial(repro, recipe, number)
            except WithdrawnError:
                return self._trial(repro, self.backend.recipe(*asked, True), number)
        except UnavailableError as error:
            return Trial(not_started(error), impossible=isinstance(error, NoBuildError))

    def _trial(self, repro: Repro, recipe: Recipe, number: int) -> Trial:
        limits = self._settings.limits
        key = fingerprint(repro.digest, recipe.identity, limits, number)
        stored, inputs = self._outcomes.get(key), repro.inputs()
        if stored and stored.inputs.items() <= inputs.items() and not self._settings.refresh:
            return Trial(stored, cached=True)
        with self.holding():
            environment = self._environment(recipe)
            self._progress.status(f"running {repro.path.name}")
            outcome = run_unchanged(environment, repro, limits)
            if is_lasting(outcome):
                only_read = dict(inputs.items() & repro.inputs().items())
                self._outcomes.put(key, replace(outcome, inputs=only_read))
        return Trial(outcome)

    def _environment(self, recipe: Recipe) -> Environment:
        assert self._held is not None
        if recipe not in self._held:
            try:
                self._held[recipe] = self._stack.enter_context(self.backend.prepare(recipe))
            except UnavailableError as error:
                self._held[recipe] = error
        if isinstance(held := self._held[recipe], UnavailableError):
            raise held
        return held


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
