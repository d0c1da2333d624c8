"""A script's outcome on a release: from the store, or else by running it and storing that."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import count, takewhile

from packaging.version import Version

from harness.backends.base import Backend, Environment, Recipe
from harness.core.costs import CostModel
from harness.core.errors import (
    InputError,
    NoBuildError,
    TransientError,
    UnavailableError,
)
from harness.core.header import Device
from harness.core.outcome import HUNG_ON_EXIT, Ending, Limits, Outcome
from harness.core.progress import Progress
from harness.core.repro import Needs, Repro
from harness.core.threads import cancellable_lock
from harness.core.verdict import is_lasting
from harness.files import fingerprint
from harness.jobs.settings import Settings
from harness.jobs.setup import open_backend, open_supply
from harness.packages.channels import variants_for
from harness.packages.weights import weigh
from harness.packages.wheels import WithdrawnError

_TRIES = 2
_EXIT_ATTEMPTS = 5
"""After a backward pass on a busy machine, torch before 1.12 often deadlocks at exit."""


@dataclass(frozen=True)
class Trial:
    outcome: Outcome
    cached: bool = False
    impossible: bool = False
    """It did not start because no build suits, as opposed to a fault that may pass."""
    is_fault: bool = False
    """It did not run because of a fault that may pass, twice over."""


class Bench:
    """Keeps environments, and failures to make them, for several trials on one thread."""

    def __init__(self, backend: Backend, stack: ExitStack) -> None:
        self._backend, self._stack = backend, stack
        self.held: dict[Recipe, Environment | UnavailableError] = {}

    def environment(self, recipe: Recipe) -> Environment:
        if recipe not in self.held:
            try:
                self.held[recipe] = self._stack.enter_context(self._backend.prepare(recipe))
            except UnavailableError as error:
                self.held[recipe] = error
        if isinstance(held := self.held[recipe], UnavailableError):
            raise held
        return held


class Runner:
    """Several threads may use one."""

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.settings, self._progress = settings, progress
        self.supply = open_supply(settings, progress)
        self.cache = self.supply.cache
        self.backend = open_backend(settings, self.supply)
        if settings.channel:
            self.supply.switch_to(settings.channel, variants_for(self.backend.gpu, settings.cuda))
        self.device: Device = "cuda" if self.backend.gpu else "cpu"
        self._outcomes = self.cache.records("outcomes", Outcome)
        self._recipes: dict[tuple[Version, str | None, Needs], Recipe | NoBuildError] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @property
    def releases(self) -> list[Version]:
        return list(self.supply.index.releases)

    @contextmanager
    def bench(self) -> Iterator[Bench]:
        bench = Bench(self.backend, stack := ExitStack())
        try:
            with stack:
                yield bench
        finally:
            if bench.held:
                self.cache.trim(self.cache.cap)

    def trial(
        self,
        repro: Repro,
        release: Version,
        number: int = 0,
        cuda: str | None = None,
        bench: Bench | None = None,
    ) -> Trial:
        """Run `number` of a script on a release. One that could not start is never stored."""
        for _ in range(_TRIES):
            try:
                require_device(repro, self.device)
                with nullcontext(bench) if bench else self.bench() as used:
                    return self._trial_of_what_is_offered(repro, release, number, cuda, used)
            except TransientError as error:
                fault = Trial(not_started(error), is_fault=True)
            except UnavailableError as error:
                return Trial(not_started(error), impossible=isinstance(error, NoBuildError))
        return fault

    def _trial_of_what_is_offered(
        self, repro: Repro, release: Version, number: int, cuda: str | None, bench: Bench
    ) -> Trial:
        try:
            return self._trial(repro, self.recipe(repro, release, cuda), number, bench)
        except WithdrawnError:
            asked = (release, cuda or self.settings.cuda, repro.needs)
            self._recipes[asked] = recipe = self.backend.recipe(*asked, True)
            return self._trial(repro, recipe, number, bench)

    def recipe(self, repro: Repro, release: Version, cuda: str | None = None) -> Recipe:
        if (asked := (release, cuda or self.settings.cuda, repro.needs)) not in self._recipes:
            try:
                self._recipes[asked] = self.backend.recipe(*asked, self.settings.refresh)
            except NoBuildError as error:
                self._recipes[asked] = error
        if isinstance(recipe := self._recipes[asked], NoBuildError):
            raise recipe
        return recipe

    def stored(self, repro: Repro, release: Version) -> list[Outcome]:
        """A script's stored runs on a release. Nothing is resolved or installed to find them."""
        asked = (release, self.settings.cuda, repro.needs)
        if self.settings.refresh or not self.backend.is_resolved(*asked):
            return []
        recipe = self.recipe(repro, release)
        runs = (self._stored(repro, recipe, number) for number in count())
        return [run for run in takewhile(bool, runs) if run]

    def run_in(self, environment: Environment, repro: Repro) -> Outcome:
        # Two runs of one script could meet on a port or a file, and any two in a GPU's memory.
        with cancellable_lock(self._turns["" if self.backend.gpu else repro.name]):
            self._progress.status(f"running {repro.name}")
            return run_unchanged(environment, repro, self.settings.limits)

    def costs(self, releases: Sequence[Version]) -> CostModel:
        index, cuda = self.supply.index, self.settings.cuda
        weighed = {r: weigh(index, r, self.backend.wish(r, cuda)) for r in releases}
        unpacked = self.supply.wheels.versions_at_hand("torch")
        at_hand = {release for release, (version, _) in weighed.items() if version in unpacked}
        return CostModel({release: weight for release, (_, weight) in weighed.items()}, at_hand)

    def at_once(self, costs: CostModel) -> int:
        """How many releases to work on together: no more than the cache has room for."""
        return max(1, min(self.settings.jobs, self.cache.cap // max(1, costs.largest_on_disk())))

    def key(self, repro: Repro, recipe: Recipe, number: int) -> str:
        unusual: list[object] = ["hangs are not tried again"] * repro.about.expect_hang
        if declared := repro.declared:
            unusual += [
                declared.env,
                sorted(declared.secrets),
                declared.data_state(),
                declared.network,
            ]
        return fingerprint(repro.digest, recipe.identity, self.settings.limits, number, *unusual)

    def _stored(self, repro: Repro, recipe: Recipe, number: int) -> Outcome | None:
        stored = self._outcomes.get(self.key(repro, recipe, number))
        return stored if stored and stored.inputs.items() <= repro.outside_files().items() else None

    def _trial(self, repro: Repro, recipe: Recipe, number: int, bench: Bench) -> Trial:
        if not self.settings.refresh and (stored := self._stored(repro, recipe, number)):
            return Trial(stored, cached=True)
        inputs = repro.outside_files()
        outcome = self.run_in(bench.environment(recipe), repro)
        if is_lasting(outcome):
            only_read = dict(inputs.items() & repro.outside_files().items())
            self._outcomes.put(self.key(repro, recipe, number), replace(outcome, inputs=only_read))
        return Trial(outcome)


def require_device(repro: Repro, device: Device) -> None:
    if repro.about.devices == ("cuda",) != (device,):
        raise UnavailableError(
            "The script needs CUDA, and this run has no GPU.",
            "Use a machine with a GPU, or try a stand-in on the CPU with --cuda-as-cpu.",
        )
    if device not in repro.about.devices:
        raise UnavailableError(f"The script's header says that it does not run on {device}.")


def not_started(error: UnavailableError) -> Outcome:
    return Outcome(Ending.NOT_STARTED, message=str(error), next_step=error.next_step)


def run_unchanged(environment: Environment, repro: Repro, limits: Limits) -> Outcome:
    """Run a script, and refuse the outcome if it may belong to another version of the text."""
    data = repro.declared.data_state()
    for _ in range(1 if repro.about.expect_hang else _EXIT_ATTEMPTS):
        if (outcome := environment.run(repro, limits)).message != HUNG_ON_EXIT:
            break
    if repro.code_has_changed():
        raise InputError(
            f"{repro.path.name}, or a module beside it, changed while it was being run.",
            "Run the command again.",
        )
    if repro.declared.data_state() != data:
        raise InputError("Some --data changed during a run.", "Have the script write elsewhere.")
    return outcome
