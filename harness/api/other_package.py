"""The versions of a package other than torch, for `bisect --package`, and the spec of each."""

from collections import defaultdict
from datetime import timedelta

from packaging.version import Version

from harness.core.errors import InputError
from harness.core.repro import OLDEST_PYTHON, Needs
from harness.core.versions import find_release
from harness.packages.spec import EnvSpec, File, allows, release_day
from harness.session import Session

_SAME_WEEK = timedelta(days=7)


class OtherPackage:
    def __init__(self, session: Session, name: str, needs: Needs) -> None:
        self._session, self._name, self._needs = session, name, needs
        torch = session.options.torch
        self._torch = find_release(session.releases, torch, "--torch") if torch else None
        self._index = session.installer.index
        self._target = session.spec(session.releases[-1], Needs()).target
        self._wheels: dict[Version, list[File]] = defaultdict(list)
        for file in self._index.files(name):
            if file.is_wheel and not file.yanked and not file.version.is_prerelease:
                self._wheels[Version(file.version.public)].append(file)
        self.versions = sorted(filter(self._pythons, self._wheels))
        if not self.versions:
            cause = f"The index has no wheel of {name} for this machine."
            raise InputError(cause, "Check --package's spelling.")

    def spec(self, version: Version) -> EnvSpec:
        usable = self._pythons(version)
        gaps = (f"!=3.{minor}.*" for minor in range(usable[0], usable[-1]) if minor not in usable)
        pythons = ",".join([f">=3.{usable[0]}", f"<3.{usable[-1] + 1}", *gaps])
        needs = self._needs.pinning({self._name: version}, pythons)
        return self._session.spec(self._torch or self._torch_of_its_day(version), needs)

    def _pythons(self, version: Version) -> list[int]:
        minors = range(OLDEST_PYTHON, 20)
        wheels = {minor: self._target.best(self._wheels[version], minor) for minor in minors}
        return [minor for minor, w in wheels.items() if w and allows(w.requires_python, minor)]

    def _torch_of_its_day(self, version: Version) -> Version:
        """For torch's own libraries, among the releases that they accept."""
        wheels, releases = self._wheels[version], self._index.releases
        accepted = list(releases)
        if self._name.startswith("torch"):
            for wanted in (
                self._index.requirements(next(filter(self._target.accepts, wheels))) or ()
            ):
                if wanted.name == "torch":
                    accepted = list(wanted.specifier.filter(accepted)) or accepted
        day = release_day(wheels)
        if not day:
            return accepted[-1]
        out = [r for r in accepted if (release_day(releases[r]) or day) <= day + _SAME_WEEK]
        return out[-1] if out else accepted[0]
