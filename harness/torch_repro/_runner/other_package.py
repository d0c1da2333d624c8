"""With --package, the versions of another package take the place of torch's releases."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.versions import find_release
from torch_repro._install.spec import EnvSpec, File, allows, release_day
from torch_repro._runner.session import Session
from torch_repro._script.header import parse_requirement
from torch_repro._script.options import Options
from torch_repro._script.repro import OLDEST_PYTHON, Needs

_SAME_WEEK = timedelta(days=7)


def chosen_package(options: Options, instead_of_torch: str = "Leave --torch out.") -> str:
    """Return the name of the package whose versions are compared."""
    package = canonicalize_name(parse_requirement(options.package or "torch", "--package").name)
    if options.torch and package == "torch":
        raise InputError("--torch pins torch, so it needs --package.", instead_of_torch)
    return package


class OtherPackage:
    """The package that --package names: its versions, and an environment for each."""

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

    def pinned(self, among: Sequence[Version]) -> Version | None:
        """Return the version that the script or --with pins, which is where the bug was met."""
        asked = map(Requirement, self._needs.requirements)
        limits = [r.specifier for r in asked if canonicalize_name(r.name) == self._name]
        allowed = [version for version in among if all(version in limit for limit in limits)]
        return allowed[0] if limits and len(allowed) == 1 else None

    def spec(self, version: Version, torch: Version | None = None) -> EnvSpec:
        usable = self._pythons(version)
        gaps = (f"!=3.{minor}.*" for minor in range(usable[0], usable[-1]) if minor not in usable)
        pythons = ",".join([f">=3.{usable[0]}", f"<3.{usable[-1] + 1}", *gaps])
        needs = self._needs.pinning({self._name: version}, pythons)
        return self._session.spec(torch or self._torch or self.torch_of_its_day(version), needs)

    def _pythons(self, version: Version) -> list[int]:
        minors = range(OLDEST_PYTHON, 20)
        wheels = {minor: self._target.best(self._wheels[version], minor) for minor in minors}
        return [minor for minor, w in wheels.items() if w and allows(w.requires_python, minor)]

    def torch_of_its_day(self, version: Version) -> Version:
        """Find the newest torch at a version's release. A torch library must accept it too."""
        wheels, releases = self._wheels[version], self._index.releases
        accepted = list(releases)
        if self._name.startswith("torch"):
            wheel = next(filter(self._target.accepts, wheels))
            for wanted in self._index.requirements(wheel) or ():
                if wanted.name == "torch":
                    accepted = list(wanted.specifier.filter(accepted)) or accepted
        day = release_day(wheels)
        if not day:
            return accepted[-1]
        out = [r for r in accepted if (release_day(releases[r]) or day) <= day + _SAME_WEEK]
        return out[-1] if out else accepted[0]
