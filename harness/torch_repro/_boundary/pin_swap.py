"""Find out which package causes a difference, by running each version with the other's pins."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torch_repro._boundary.blame import Blame
from torch_repro._boundary.boundary import is_pass
from torch_repro._common.errors import TransientError, UnavailableError
from torch_repro._install.builds import are_mixed
from torch_repro._install.spec import EnvSpec, is_part_of_torch
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.header import EMULATED
from torch_repro._script.repro import Repro
from torch_repro._verdict.bug import FLAKY_CRASH_TRIALS
from torch_repro._verdict.history import History
from torch_repro._verdict.noise import Agreement, Contrast
from torch_repro._verdict.outcome import Ending, Outcome
from torch_repro._verdict.verdict import is_cacheable

_MOST_TRIED_ALONE = 4


class _PinSwap(ABC):
    """A `side` is one of the package's two versions, and its pins are the other packages' versions.

    A side flips if it gives the other side's result once it has some of that side's pins.
    """

    def __init__(
        self,
        session: Session,
        repro: Repro,
        package: str,
        specs: Mapping[Version, EnvSpec],
        runs: Mapping[Version, Outcome],
    ) -> None:
        """`specs` has the two sides, and `runs` has a run of each."""
        self._session, self._repro, self._package = session, repro, package
        self._specs, self._runs = specs, runs
        self._old, self._new = sorted(specs)
        self._pins = {side: self._pins_of(spec) for side, spec in specs.items()}
        self._obstacles: list[Outcome] = []

    @property
    def is_final(self) -> bool:
        """False if a temporary problem, such as an index that was down, limited the answer."""
        return all(map(is_cacheable, self._obstacles))

    def blame(self) -> Blame:
        with self._session.progress.task(f"{self._old} → {self._new}", "swapping the other pins"):
            return self._blame_cuda() or self._find()

    @abstractmethod
    def _flips_on(self, side: Version, spec: EnvSpec) -> bool | None:
        """Tell whether a spec flips a side. If no run can tell, add an obstacle and return None."""

    def _blame_cuda(self) -> Blame | None:
        """On a GPU, a side runs on the other's CUDA version, if the index has such a build."""
        session = self._session
        cuda = {side: self._runs[side].setup.get("cuda") for side in self._specs}
        gpus = {self._runs[side].setup.get("gpu") for side in self._specs}
        if session.device == EMULATED and len(gpus) > 1:
            reason = "the older build cannot run on the newer one's emulated GPU"
            return Blame(self._package, "unseparated", ("cuda", "gpu"), reason)
        if not session.backend.gpu or cuda[self._old] == cuda[self._new]:
            return None
        for side, other in ((self._new, self._old), (self._old, self._new)):
            own = self._specs[side]
            flips = self._flips_on(side, session.spec(own.torch, own.needs, cuda[other]))
            if flips is not None:
                return Blame(self._package, "other", ("cuda",)) if flips else None
        # With no CUDA version in common, that version counts as part of each release.
        self._obstacles = [run for run in self._obstacles if not is_cacheable(run)]
        if not self._obstacles and session.installer.index.pytorch_is_down():
            cause = "PyTorch's index, which has the other CUDA builds, does not answer"
            self._obstacles.append(Outcome(Ending.TRANSIENT_ERROR, message=cause))
        if self._obstacles:
            return Blame(self._package, "unseparated", ("cuda",), self._obstacles[0].headline)
        return None

    def _find(self) -> Blame:
        package, old, new = self._package, self._pins[self._old], self._pins[self._new]
        if package == "torch" and self._repro.needs.torchvision:
            package = "torch with its torchvision"
        # The script itself uses these. The rest are there only because torch asks for them.
        asked = map(Requirement, self._specs[self._new].needs.requirements)
        used = {"numpy", "torch", "python", *(canonicalize_name(r.name) for r in asked)}
        changed = [name for name in old.keys() & new.keys() if old[name] != new[name]]
        changed.sort(key=lambda name: (name not in used, name))
        if not changed:
            return Blame(package, "package")

        flips_new_side: tuple[str, ...] = ()
        for side, other in ((self._new, self._old), (self._old, self._new)):
            swapped = [name for name in changed if self._torch_allows(side, other, name)]
            flips = self._flips(side, other, swapped) if swapped else None
            if flips and side == self._old:
                return Blame(package, "other", self._single_out(side, other, swapped))
            if flips:
                flips_new_side = self._single_out(side, other, swapped)
            elif flips is False and flips_new_side:
                return Blame(package, "both", flips_new_side)
            elif flips is False and used.isdisjoint(set(changed) - set(swapped)):
                return Blame(package, "package", tuple(swapped))
        reason = self._obstacles[0].headline if self._obstacles else "each release pins its own"
        return Blame(package, "unseparated", flips_new_side or tuple(changed), reason)

    def _single_out(self, side: Version, other: Version, names: list[str]) -> tuple[str, ...]:
        """Return the one pin that flips a side, or else all of them."""
        if len(names) > 1:
            for name in names[:_MOST_TRIED_ALONE]:
                if self._flips(side, other, [name]):
                    return (name,)
        return tuple(names)

    def _flips(self, side: Version, other: Version, names: list[str]) -> bool | None:
        """Run a side with the other side's pins for these packages."""
        pins = {name: self._pins[other][name] for name in names}
        torch = pins.pop("torch", self._specs[side].torch)
        python = pins.pop("python", self._pins[side]["python"])
        spec = self._session.spec(torch, self._specs[side].needs.pinning(pins, f"=={python}.*"))
        return self._flips_on(side, spec)

    def _runs_like(self, side: Version, spec: EnvSpec, count: int = 1) -> Iterator[Outcome]:
        """Run a spec on the kind of build that a side had, so that the build cannot flip it."""
        own = self._runs[side]
        if not own.is_cpu_build and self._would_use_cpu_build(spec):
            self._session.builds.use_default([spec.torch])
        mixed = f"torch {spec.torch} cannot be had on the same kind of build now"
        for run in Runner(self._session, self._repro, spec).trials(count):
            yield Outcome(Ending.TRANSIENT_ERROR, message=mixed) if are_mixed([own, run]) else run

    def _would_use_cpu_build(self, spec: EnvSpec) -> bool:
        try:
            return self._session.installer.resolver.resolve(spec).torch.variant == "cpu"
        except UnavailableError:
            return False  # the run will then say what is wrong

    def _torch_allows(self, side: Version, other: Version, name: str) -> bool:
        """A version that a side's torch rules out counts as part of that torch."""
        installer = self._session.installer
        torch = installer.resolver.resolve(self._specs[side]).torch
        try:
            asked = installer.index.requirements(torch)
        except TransientError:
            return True  # the install will then say what is wrong
        on_name = [r for r in asked or () if r.name.lower() == name and not r.marker]
        return all(self._pins[other][name] in requirement.specifier for requirement in on_name)

    def _pins_of(self, spec: EnvSpec) -> dict[str, Version]:
        """Return the versions of Python and of all packages but the bisected one and its parts."""
        resolution = self._session.installer.resolver.resolve(spec)
        pins = {f.project: f.version for f in resolution.files if not is_part_of_torch(f.project)}
        pins |= {"python": Version(f"3.{resolution.python}"), "torch": spec.torch}
        pins.pop(self._package, None)
        return pins


class FailureSwap(_PinSwap):
    """Finds the cause of a bug that only one side has."""

    def __init__(
        self,
        session: Session,
        repro: Repro,
        package: str,
        specs: Mapping[Version, EnvSpec],
        history: History,
    ) -> None:
        super().__init__(session, repro, package, specs, history.outcomes)
        self._history = history
        self._bad = self._old if history.matches(self._old) else self._new

    def _flips_on(self, side: Version, spec: EnvSpec) -> bool | None:
        history, bug = self._history, self._history.bug
        failure = history.outcomes[self._bad]
        is_flaky = any(run.passed for run in history.runs[self._bad])
        count = max(bug.repeat, FLAKY_CRASH_TRIALS) if is_flaky else bug.repeat
        for run in self._runs_like(side, spec, count):
            outcome = bug.read(run, failure.test)
            if bug.matches(outcome, failure):
                return side != self._bad
            if not is_pass(outcome, failure):
                self._obstacles.append(outcome)
                return None
        return side == self._bad


class ChangeSwap(_PinSwap):
    """Finds the cause of a difference in output, time or memory between two releases of torch."""

    def __init__(
        self,
        session: Session,
        repro: Repro,
        specs: Mapping[Version, EnvSpec],
        runs: Mapping[Version, Outcome],
        compare: Callable[[EnvSpec, EnvSpec], Contrast],
    ) -> None:
        super().__init__(session, repro, "torch", specs, runs)
        self._compare = compare

    def _flips_on(self, side: Version, spec: EnvSpec) -> bool | None:
        run = next(self._runs_like(side, spec))
        if run.passed:
            reason = "with the other's pins, a release is like neither"
            for like in (side, self._old if side == self._new else self._new):
                found = self._compare(self._specs[like], spec)
                if found.verdict is Agreement.SAME:
                    return like != side
                reason = found.reason or reason
            run = Outcome(Ending.SKIPPED, message=reason)
        self._obstacles.append(run)
        return None
