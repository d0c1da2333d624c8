"""What every back end offers."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from harness.core.outcome import Limits, Outcome
from harness.core.repro import Needs, Repro
from harness.packages.resolver import Resolution


class Environment(Protocol):
    """One release, installed, and proved to work on the chosen device."""

    def run(self, repro: Repro, limits: Limits) -> Outcome: ...


@dataclass(frozen=True)
class Recipe:
    """What an environment will hold, known before anything large is downloaded."""

    resolution: Resolution
    identity: str
    """Differs whenever an outcome could, for the same script and limits."""


class Backend(Protocol):
    """Both methods raise UnavailableError for a release that cannot run here."""

    name: str

    def recipe(self, release: Version, needs: Needs, refresh: bool) -> Recipe: ...

    def prepare(self, recipe: Recipe) -> AbstractContextManager[Environment]: ...
