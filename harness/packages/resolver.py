"""From a release and a script's needs to the exact files of an environment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.cache import Cache
from harness.core.errors import InputError, NoBuildError, UnavailableError
from harness.core.progress import Progress
from harness.core.repro import Needs
from harness.core.threads import in_parallel
from harness.files import fingerprint
from harness.packages.builds import Build, Wish, builds_of
from harness.packages.files import File, Target, release_day
from harness.packages.index import Index
from harness.packages.pythons import Pythons
from harness.packages.uv import UvError, index_options, run_uv

_GRACE = timedelta(days=30)
"""Dependencies are those of a month after the release, by when its companions have come out."""
_COMPANIONS = ("numpy", "setuptools")
"""Not every release declares them, but torch or its users take them for granted."""
_TEST_TOOLS = ("pytest", "pluggy", "iniconfig", "exceptiongroup", "tomli")
"""These are today's, since a project's settings were written for today's pytest."""
_CEILINGS = {"numpy<2": "2.3", "setuptools<70": "2.2", "pillow<7": "1.4"}
"""Without upload times, these keep the releases before the given one working."""


@dataclass(frozen=True)
class Resolution:
    python: int
    files: tuple[File, ...]

    @property
    def imports(self) -> tuple[str, ...]:
        """The modules that must import before an environment may give a verdict."""
        return tuple(filter(self.file_of, ("torch", "numpy", "torchvision")))

    def file_of(self, project: str) -> File | None:
        return next((file for file in self.files if file.project == project), None)

    @property
    def torch(self) -> File:
        return next(file for file in self.files if file.project == "torch")


class Resolver:
    def __init__(self, index: Index, pythons: Pythons, cache: Cache, progress: Progress) -> None:
        self._index, self._pythons, self._cache, self._progress = index, pythons, cache, progress
        self._stored = cache.records("resolutions", Resolution)

    def stored(self, release: Version, wish: Wish, needs: Needs) -> Resolution | None:
        key, makeshift = self._keys(release, wish, needs)
        if resolution := self._stored.get(key):
            return resolution
        resolution = self._stored.get(makeshift)
        return resolution if resolution and self._index.pytorch_is_down() else None

    def _keys(self, release: Version, wish: Wish, needs: Needs) -> tuple[str, str]:
        """The second is for what was made without PyTorch's index, and is good until it is back."""
        index = self._index
        key = fingerprint(index.key, index.local_state(), index.releases[release], wish, needs)
        return key, f"{key}-makeshift"

    def resolve(self, release: Version, wish: Wish, needs: Needs, refresh: bool) -> Resolution:
        """Pin the best build that can be had. The result is stored, for use offline."""
        index, resolution = self._index, self.stored(release, wish, needs)
        if refresh or not resolution:
            self._progress.status("resolving")
            for wanted in map(Requirement, needs.requirements):
                if not wanted.marker and not index.files(canonicalize_name(wanted.name)):
                    raise InputError(
                        f"The index has no package called {wanted.name}.",
                        "Check its spelling in --with, or in the script's header.",
                    )
            resolution = self._resolve(release, wish, needs)
            if (
                resolution.file_of("torchvision")
                and not needs.torchvision
                and wish.torchvision is None
            ):
                # A dependency brought it in, perhaps in another variant than torch's.
                resolution = self._resolve(release, wish, replace(needs, torchvision=True))
            key, makeshift = self._keys(release, wish, needs)
            self._stored.remove(key)
            self._stored.put(makeshift if index.pytorch_is_down() else key, resolution)
        return resolution

    def _resolve(self, release: Version, wish: Wish, needs: Needs) -> Resolution:
        failures = []
        if pin := next((r for r in needs.requirements if r.startswith("torchvision==")), None):
            wish = replace(wish, torchvision=pin.partition("==")[2])
        for build in builds_of(self._index, release, wish, needs):
            got_python = False
            try:
                with self._pythons.get(build.python) as python:
                    got_python = True
                    pins = self._pin(wish.target, build, needs, python.executable)
                    return Resolution(build.python, self._files(wish.target, build, pins))
            except UnavailableError as error:
                if got_python and not (isinstance(error, UvError) and error.is_conflict):
                    raise
                failures.append(error)
                if got_python and sum(isinstance(failure, UvError) for failure in failures) > 1:
                    break  # a second Python met a conflict too, and more would have to be fetched
        if isinstance(failures[0], UvError) and failures[0].is_conflict:
            raise NoBuildError(str(failures[0]))
        raise failures[0]

    def _pin(self, target: Target, build: Build, needs: Needs, python: Path) -> list[Requirement]:
        wanted = [*needs.requirements, *filter(self._index.files, _COMPANIONS)]
        for wheel in filter(None, (build.torch, build.torchvision)):
            digest = f"#sha256={wheel.sha256}" if wheel.sha256 else ""
            wanted.append(f"{wheel.project} @ {self._index.address(wheel)}{digest}")
        if build.unpaired:
            wanted.append("torchvision")
        release = build.torch.release

        if day := release_day(self._index.releases[release]):
            try:
                return self._compile(target, python, wanted, list(_cut_off(day + _GRACE, needs)))
            except UvError as error:
                if not error.is_conflict:
                    raise
        with self._cache.scratch() as scratch:
            ceilings = [c for c, until in _CEILINGS.items() if release < Version(until)]
            (constraints := scratch / "constraints.txt").write_text("\n".join(ceilings))
            pins = self._compile(target, python, wanted, ["--constraints", constraints.as_uri()])
        if day:
            self._progress.note(f"Some requirement is younger than {release}: using today's ones.")
        return pins

    def _compile(
        self, target: Target, python: Path, wanted: list[str], options: list[str]
    ) -> list[Requirement]:
        options += ["--python", str(python), "--no-header", "--no-annotate"]
        options += ["--python-platform", target.uv_platform] if target.uv_platform else []
        options += index_options(self._index.sources)
        command = ("pip", "compile", "-", *options)
        uv_cache = self._cache.process_scratch / "uv"
        said = run_uv(self._index.sources, uv_cache, *command, stdin="\n".join(wanted))
        return [Requirement(line) for line in said.splitlines()]

    def _files(self, target: Target, build: Build, pins: list[Requirement]) -> tuple[File, ...]:
        def file_for(pin: Requirement) -> File:
            project = canonicalize_name(pin.name)
            for chosen in filter(None, (build.torch, build.torchvision)):
                if chosen.project == project:
                    return chosen
            exact = [Version(clause.version) for clause in pin.specifier]
            files = [file for file in self._index.files(project) if file.version in exact]
            file = target.best(files, build.python) or next(
                (f for f in files if not f.is_wheel), None
            )
            if not file:
                raise UnavailableError(f"The index has no file of {project} for {target.name}.")
            return file

        return tuple(in_parallel(lambda pin: self._index.stamped(file_for(pin)), pins, 8).values())


def _cut_off(day: date, needs: Needs) -> Iterator[str]:
    """uv's options for "as of that day". What the user pinned exactly is exempt."""
    yield f"--exclude-newer={day}T00:00:00Z"
    for requirement in map(Requirement, needs.requirements):
        if requirement.name == "pytest":
            yield from (f"--exclude-newer-package={name}=false" for name in _TEST_TOOLS)
        if any(clause.operator == "==" for clause in requirement.specifier):
            yield f"--exclude-newer-package={requirement.name}=false"
