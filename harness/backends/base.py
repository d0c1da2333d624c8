"""What every back end offers."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from packaging.version import Version

from harness.core.cuda import Gpu
from harness.core.outcome import Limits, Outcome
from harness.core.repro import Needs, Repro
from harness.packages.builds import Wish
from harness.packages.resolver import Resolution


class Environment(Protocol):
    """One release, installed, and proved to work on the chosen device."""

    def run(self, repro: Repro, limits: Limits) -> Outcome: ...


@dataclass(frozen=True)
class Recipe:
    """What an environment will hold, known before anything large is downloaded."""

    resolution: Resolution
    name: str
    """The same for the same contents. An image has it as its tag."""
    identity: str
    """Differs whenever an outcome could, for the same script and limits."""
    imports: tuple[str, ...]
    """The modules that must import before it may give a verdict."""
    extras: tuple[str, ...] = ()


class Backend(Protocol):
    """`recipe` and `prepare` raise UnavailableError for a release that cannot run here."""

    name: str
    gpu: Gpu | None
    """The GPU that runs use; None when they use the CPU."""

    def find_gpu(self) -> Gpu | None:
        """Raises if one should be there, and cannot be had."""

    def wish(self, release: Version, cuda: str | None) -> Wish: ...

    def is_resolved(self, release: Version, cuda: str | None, needs: Needs) -> bool:
        """Whether `recipe` would answer at once."""

    def recipe(self, release: Version, cuda: str | None, needs: Needs, refresh: bool) -> Recipe: ...

    def prepare(self, recipe: Recipe) -> AbstractContextManager[Environment]: ...
