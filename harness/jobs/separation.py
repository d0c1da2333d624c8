"""Running a boundary again with everything else held still."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.core.blame import Blame, Cause
from harness.core.errors import NetworkError
from harness.core.history import History
from harness.core.repro import Repro
from harness.core.search import FLAKY_CRASH_TRIALS
from harness.core.verdict import is_lasting
from harness.files import fingerprint
from harness.jobs.axis import Axis
from harness.jobs.runner import Runner
from harness.packages.files import is_part_of_torch

_Versions = Mapping[str, Version]
_USUAL_SUSPECTS = ("numpy", "torch", "python")
_MOST_SINGLED_OUT = 4


@dataclass(frozen=True)
class _Side:
    repro: Repro
    torch: Version
    versions: _Versions
    """Of Python and the packages, other than the one being bisected and its parts."""
    fails: bool


class Separation:
    def __init__(
        self, runner: Runner, axis: Axis, history: History, good: Version, bad: Version
    ) -> None:
        self._runner, self._axis, self._history, self._bad = runner, axis, history, bad
        self._sides = [self._side(version) for version in sorted((good, bad), reverse=True)]
        self._obstacle, self._may_pass = "", False

    def blame(self) -> Blame:
        """It is stored, since finding that two cannot be installed together takes a while."""
        runner, history = self._runner, self._history
        keys = [
            runner.key(side.repro, runner.recipe(side.repro, side.torch), 0) for side in self._sides
        ]
        key = fingerprint(
            keys,
            self._axis.name,
            repr(history.bug).replace("Bug(", "Sought(", 1),
            history.failing_tests[:1],
        )
        records = runner.cache.records("blame", Blame)
        if runner.settings.refresh or not (found := records.get(key)):
            found = self._find()
            if not self._may_pass:
                records.put(key, found)
        return found

    def _find(self) -> Blame:
        name, (new, old) = self._axis.name, self._sides
        changed = [
            n for n in new.versions if old.versions.get(n, new.versions[n]) != new.versions[n]
        ]
        changed.sort(key=lambda n: (not self._is_suspect(n), n))
        if name == "torch" and new.repro.needs.torchvision:
            name = "torch with its torchvision"
        if not changed:
            return Blame(name, Cause.PACKAGE)
        flipped = None
        for side, other in ((new, old), (old, new)):
            held = [n for n in changed if self._allows(side, n, other.versions[n])]
            loose = [n for n in changed if n not in held and self._is_suspect(n)]
            fails = self._fails(side, other, held) if held else None
            if fails is other.fails and side is old:
                return Blame(name, Cause.OTHER, self._single_out(side, other, held))
            if fails is other.fails:
                flipped = self._single_out(side, other, held)
            elif fails is side.fails and flipped:
                return Blame(name, Cause.BOTH, flipped)
            elif fails is side.fails and not loose:
                return Blame(name, Cause.PACKAGE, tuple(held))
        reason = self._obstacle or "each release pins its own"
        return Blame(name, Cause.UNSEPARATED, flipped or tuple(changed), reason)

    def _is_suspect(self, name: str) -> bool:
        """The script itself uses these. The rest are there only because torch asks for them."""
        asked = map(Requirement, self._sides[0].repro.needs.requirements)
        return name in (*_USUAL_SUSPECTS, *(canonicalize_name(r.name) for r in asked))

    def _single_out(self, side: _Side, other: _Side, held: list[str]) -> tuple[str, ...]:
        """The one change that turns a side's result, or else all of them."""
        for name in held[:_MOST_SINGLED_OUT] if held[1:] else ():
            if self._fails(side, other, [name]) is other.fails:
                return (name,)
        return tuple(held)

    def _fails(self, side: _Side, other: _Side, names: list[str]) -> bool | None:
        """Whether a side has the bug with some of the other's versions. None if it cannot tell."""
        pins = {name: other.versions[name] for name in names}
        torch, python = pins.pop("torch", side.torch), pins.pop("python", side.versions["python"])
        repro = replace(side.repro, needs=side.repro.needs.pinning(pins, f"=={python}.*"))
        history, bug = self._history, self._history.outcomes[self._bad]
        flaky = any(run.passed for run in history.runs[self._bad])
        for number in range(max(history.bug.repeat, FLAKY_CRASH_TRIALS * flaky)):
            trial = self._runner.trial(repro, torch, number)
            outcome = history.bug.read(trial.outcome, bug.test)
            if history.bug.matches(outcome, bug):
                return True
            if not outcome.passed:
                self._obstacle = self._obstacle or outcome.headline
                self._may_pass |= trial.is_fault or not is_lasting(outcome)
                return None
        return False

    def _allows(self, side: _Side, name: str, version: Version) -> bool:
        """A version that torch itself rules out is part of that torch."""
        wheel = self._runner.recipe(side.repro, side.torch).resolution.torch
        try:
            asked = self._runner.supply.index.requirements(wheel) or []
        except NetworkError:
            return True  # the install will then say what is wrong
        return all(version in r.specifier for r in asked if r.name.lower() == name and not r.marker)

    def _side(self, version: Version) -> _Side:
        repro, torch = self._axis.place(version)
        resolution = self._runner.recipe(repro, torch).resolution
        versions = {
            f.project: f.version for f in resolution.files if not is_part_of_torch(f.project)
        }
        versions |= {"python": Version(f"3.{resolution.python}"), "torch": torch}
        versions.pop(self._axis.name, None)
        return _Side(repro, torch, versions, fails=version == self._bad)
