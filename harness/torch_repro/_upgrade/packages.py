"""Choose each release's other packages, so that as little as possible changes along with torch.

The first release gets the project's own pins. Later ones keep its Python and other versions,
except where their torch, their Python or a package's own limit on torch rules that out.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from torch_repro._common.errors import DownloadLimitError, TransientError, UnavailableError
from torch_repro._common.threads import in_parallel
from torch_repro._install.resolver import Candidate, find_candidates
from torch_repro._install.spec import EnvSpec, File, allows, is_part_of_torch
from torch_repro._runner.session import Session
from torch_repro._script.header import package_name
from torch_repro._script.repro import Needs


@dataclass(frozen=True)
class Choice:
    spec: EnvSpec
    # Why the project's version of a package does not install beside the release. `spec` frees it.
    blockers: Mapping[str, str] = field(default_factory=dict)
    raised_by_torch: tuple[str, ...] = ()  # torch's own requirements overruled these pins


class Packages:
    def __init__(
        self, session: Session, needs: Needs, locked: Mapping[str, Version], start: Version
    ) -> None:
        self._session, self._start, self._locked = session, start, locked
        self._index, self._resolver = session.installer.index, session.installer.resolver
        own = tuple(text for text in needs.requirements if not _follows_torch(package_name(text)))
        self._needs = replace(needs, requirements=own)
        self._target = session.spec(start, needs).target
        limited = (r for r in map(Requirement, own) if r.specifier and not r.marker)
        self._asked: dict[str, SpecifierSet] = {package_name(r.name): r.specifier for r in limited}
        self.ignores_lock = False
        self.choose = cache(self._choose)

    @cached_property
    def first(self) -> EnvSpec:
        """A lock file may hold more than the code needs, so only what is required gets pinned."""
        needs = self._needs
        with suppress(UnavailableError):  # the run will say what is wrong
            usual = next(find_candidates(self._index, self._session.spec(self._start, needs)))
            if self._unbuilt(usual.python):
                needs = needs.pinning({}, f"==3.{self._candidate(self._start).python}.*")
        plain = self._session.spec(self._start, needs)
        required = self.versions(plain)
        pins = {name: self._locked[name] for name in required if self._may_lock(name)}
        if all(required[name] == version for name, version in pins.items()):
            return plain
        locked = self._session.spec(self._start, needs.pinning(pins, ""))
        self.ignores_lock = not self._resolves(locked)
        return plain if self.ignores_lock else locked

    def _choose(self, release: Version) -> Choice:
        if release == self._start:
            return Choice(self.first)
        try:
            return self._keeping_most(release)
        except UnavailableError:  # the run will say what is wrong
            return Choice(self._session.spec(release, self._needs))

    def with_newer(self, release: Version, name: str) -> Iterator[EnvSpec]:
        """Yield the release with the package of its own day, and then with the newest one."""
        seen = {self.versions(self.first)[name]}
        stable = (f.version for f in self._index.files(name) if not f.version.is_prerelease)
        overruled = {name, *self.choose(release).raised_by_torch, *self.choose(release).blockers}
        with_its_own = {*overruled, *self._demands(self._files[name])}
        for pins in ({}, {name: max(stable, default=min(seen))}):
            needs = (
                self._without_pins(names).pinning(pins, "") for names in (overruled, with_its_own)
            )
            specs = (self._session.spec(release, each) for each in needs)
            spec = next((spec for spec in specs if name in self.versions(spec)), None)
            if spec and self.versions(spec)[name] not in seen:
                seen.add(self.versions(spec)[name])
                yield spec

    def versions(self, spec: EnvSpec) -> dict[str, Version]:
        """The versions of all but torch and its parts. It is empty if they cannot be resolved."""
        with suppress(UnavailableError):
            files = self._resolver.resolve(spec).files
            return {f.project: f.version for f in files if not is_part_of_torch(f.project)}
        return {}

    def differing(self, one: EnvSpec, other: EnvSpec) -> list[str]:
        """Name Python and the packages that differ, apart from those that only torch asks for."""
        old, new = self.versions(one), self.versions(other)
        if not old or not new:
            return []
        before, after = self._resolver.resolve(one), self._resolver.resolve(other)
        torchs_own = self._demands(after.torch).keys() - {"numpy"} | {"setuptools"}
        names = sorted(n for n in old.keys() & new.keys() - torchs_own if old[n] != new[n])
        return ["Python"] * (before.python != after.python) + names

    def _keeping_most(self, release: Version) -> Choice:
        candidate = self._candidate(release, self._resolver.resolve(self.first).python)
        python, demands = candidate.python, self._demands(candidate.torch, candidate.python)
        had = self.versions(self.first)
        raised = tuple(n for n in had if not demands.get(n, SpecifierSet()).contains(had[n], True))
        unbuilt = self._unbuilt(python)
        held = {
            name: version
            for name, version in had.items()
            if name not in raised and self._is_built(name, SpecifierSet(f"=={version}"), python)
        }

        def spec_with(unheld: Collection[str], unpinned: Collection[str]) -> EnvSpec:
            kept = {name: version for name, version in held.items() if name not in unheld}
            needs = self._without_pins([*raised, *unbuilt, *unpinned])
            return self._session.spec(release, needs.pinning(kept, f"==3.{python}.*"))

        blockers = dict.fromkeys(unbuilt, f"has no wheel for Python 3.{python}")
        limits = self._limits_on_torch.items()
        limiting = {n: f"requires torch{limit}" for n, limit in limits if release not in limit}
        pinned = {n: why for n, why in limiting.items() if self._asked.get(n) == f"=={had[n]}"}
        for unpinned in (pinned, limiting):
            for unheld in (limiting, held):
                if self._resolves(spec := spec_with(unheld, unpinned)):
                    return Choice(spec, blockers | unpinned, raised)
        return Choice(spec_with(held, ()), blockers | limiting, raised)

    def _candidate(self, release: Version, python: int | None = None) -> Candidate:
        """Prefer that Python, and then one for which the project's pins have wheels."""
        candidates = find_candidates(self._index, self._session.spec(release, self._needs))
        return min(candidates, key=lambda c: (c.python != python, bool(self._unbuilt(c.python))))

    def _unbuilt(self, python: int) -> list[str]:
        """List the packages of which the project allows no version with a wheel for a Python."""
        return [n for n, limit in self._asked.items() if not self._is_built(n, limit, python)]

    def _is_built(self, name: str, limit: SpecifierSet, python: int) -> bool:
        """A package that has no wheel for any Python is taken to build from source."""
        wheels = [file for file in self._index.files(name) if file.is_wheel]
        allowed = [w for w in wheels if limit.contains(w.version, True) and self._target.accepts(w)]
        suitable = [wheel for wheel in allowed if allows(wheel.requires_python, python)]
        return not allowed or bool(self._target.best(suitable, python))

    def _resolves(self, spec: EnvSpec) -> bool:
        try:
            return bool(self._resolver.resolve(spec))
        except (TransientError, DownloadLimitError):
            return True  # that rules nothing out, and the run will try again
        except UnavailableError:
            return False

    def _may_lock(self, name: str) -> bool:
        asked = (
            Requirement(text) for text in self._needs.requirements if package_name(text) == name
        )
        return name in self._locked and all(self._locked[name] in r.specifier for r in asked)

    def _without_pins(self, names: Collection[str]) -> Needs:
        requirements = [Requirement(text) for text in self._needs.requirements]
        for requirement in requirements:
            if canonicalize_name(requirement.name) in names:
                requirement.specifier = SpecifierSet()
        return replace(self._needs, requirements=tuple(map(str, requirements)))

    @cached_property
    def _files(self) -> dict[str, File]:
        files = self._resolver.resolve(self.first).files
        return {file.project: file for file in files if not is_part_of_torch(file.project)}

    @cached_property
    def _limits_on_torch(self) -> dict[str, SpecifierSet]:
        demands = in_parallel(self._demands, list(self._files.values()), 8)
        return {file.project: asked["torch"] for file, asked in demands.items() if "torch" in asked}

    def _demands(self, file: File, python: int | None = None) -> dict[str, SpecifierSet]:
        """Read what a wheel requires of other packages, without its extras."""
        python = python or self._resolver.resolve(self.first).python
        machine = {"python_version": f"3.{python}", "extra": ""}
        found: dict[str, SpecifierSet] = {}
        for requirement in (file.is_wheel and self._index.requirements(file)) or ():
            if not requirement.marker or requirement.marker.evaluate(machine):
                name = canonicalize_name(requirement.name)
                found[name] = found.get(name, SpecifierSet()) & requirement.specifier
        return found


def _follows_torch(name: str) -> bool:
    """`pip freeze` lists the CUDA libraries and Triton, which each release chooses for itself."""
    return is_part_of_torch(name) and not name.startswith(("torchaudio", "nvidia-ml"))
