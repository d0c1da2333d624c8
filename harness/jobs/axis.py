"""What a bisect moves along: torch's own releases, or another package's versions."""

from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from typing import Protocol

from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.core.costs import CostModel, DownloadSize
from harness.core.errors import InputError
from harness.core.header import parse_requirement
from harness.core.repro import OLDEST_PYTHON, Repro
from harness.core.versions import find_release
from harness.jobs.runner import Runner
from harness.packages.files import File, allows, release_day

_PYTHONS = range(OLDEST_PYTHON, 20)
_SAME_WEEK = timedelta(days=7)


class Axis(Protocol):
    name: str
    versions: list[Version]

    def place(self, version: Version) -> tuple[Repro, Version]:
        """The repro as it runs at a version, and the torch that it runs on."""

    def costs(self, versions: list[Version]) -> CostModel: ...


def open_axis(runner: Runner, repro: Repro, package: str | None, torch: Version | None) -> Axis:
    name = canonicalize_name(parse_requirement(package, "--package").name) if package else "torch"
    if name != "torch":
        return _Package(
            runner, repro, name, torch and find_release(runner.releases, torch, "--torch")
        )
    if torch:
        raise InputError("--torch holds torch still, so it needs --package.", "Or try --seen-on.")
    return _Torch(runner, repro)


class _Torch:
    def __init__(self, runner: Runner, repro: Repro) -> None:
        self.name, self.versions = "torch", runner.releases
        self._runner, self._repro = runner, repro

    def place(self, version: Version) -> tuple[Repro, Version]:
        return self._repro, version

    def costs(self, versions: list[Version]) -> CostModel:
        return self._runner.costs(versions)


class _Package:
    def __init__(self, runner: Runner, repro: Repro, name: str, torch: Version | None) -> None:
        self.name, self._repro, self._torch = name, repro, torch
        self._index, self._target = (
            runner.supply.index,
            runner.backend.wish(runner.releases[-1], None).target,
        )
        self._wheels: dict[Version, list[File]] = defaultdict(list)
        for file in self._index.files(name):
            if file.is_wheel and not file.yanked and not file.version.is_prerelease:
                self._wheels[Version(file.version.public)].append(file)
        self.versions = sorted(filter(self._pythons, self._wheels))
        if not self.versions:
            raise InputError(
                f"The index has no wheel of {name} for this machine.", "Check --package's spelling."
            )

    def place(self, version: Version) -> tuple[Repro, Version]:
        usable = self._pythons(version)
        gaps = (f"!=3.{minor}.*" for minor in range(usable[0], usable[-1]) if minor not in usable)
        pythons = ",".join([f">=3.{usable[0]}", f"<3.{usable[-1] + 1}", *gaps])
        needs = self._repro.needs.pinning({self.name: version}, pythons)
        return replace(self._repro, needs=needs), self._torch or self._paired(version)

    def costs(self, versions: list[Version]) -> CostModel:
        return CostModel(dict.fromkeys(versions, DownloadSize()))

    def _pythons(self, version: Version) -> list[int]:
        wheels = self._wheels[version]
        return [
            minor
            for minor in _PYTHONS
            if (wheel := self._target.best(wheels, minor)) and allows(wheel.requires_python, minor)
        ]

    def _paired(self, version: Version) -> Version:
        """The newest torch of its day; for torch's own libraries, among those that it accepts."""
        wheels, releases = self._wheels[version], self._index.releases
        fitting = list(releases)
        if self.name.startswith("torch"):
            wheel = next(filter(self._target.accepts, wheels))
            for wanted in self._index.requirements(wheel) or ():
                if wanted.name == "torch":
                    fitting = list(wanted.specifier.filter(fitting)) or fitting
        if not (day := release_day(wheels)):
            return fitting[-1]
        out = [r for r in fitting if (release_day(releases[r]) or day) <= day + _SAME_WEEK]
        return out[-1] if out else fitting[0]
