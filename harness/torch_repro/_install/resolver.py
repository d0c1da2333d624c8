"""From a spec to the exact files of its environment."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torch_repro._common.errors import InputError, NoBuildError, UnavailableError
from torch_repro._common.files import fingerprint
from torch_repro._common.threads import in_parallel
from torch_repro._install.candidates import Candidate, find_candidates
from torch_repro._install.index import Index
from torch_repro._install.programs import run_uv
from torch_repro._install.spec import EnvSpec, File, release_day
from torch_repro._install.toolchains import Toolchains
from torch_repro._script.cuda import key_of

_CUT_OFF = timedelta(days=30)
"""Dependencies are those of a month after the release, by when its torchvision has come out."""
_ALWAYS_INSTALLED = ("numpy", "setuptools")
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
    def imports(self) -> list[str]:
        """The modules that must import before an environment may give a verdict."""
        projects = {file.project for file in self.files}
        return [name for name in ("torch", "numpy", "torchvision") if name in projects]

    @property
    def torch(self) -> File:
        return next(file for file in self.files if file.project == "torch")


class Resolver:
    """Resolutions are stored apart from environments, so outcomes outlive eviction."""

    def __init__(self, index: Index, toolchains: Toolchains, refresh: bool) -> None:
        self._index = index
        self._toolchains = toolchains
        self._refresh = refresh
        self._stored = index.cache.records("resolutions", Resolution)
        self._resolved: dict[EnvSpec, Resolution | None] = {}  # None if the stored one is no good
        self._conflicts: dict[EnvSpec, NoBuildError] = {}

    def find(self, spec: EnvSpec) -> Resolution | None:
        """A resolution that is known already."""
        if spec in self._resolved or self._refresh:
            return self._resolved.get(spec)
        key, outage_key = self._keys(spec)
        resolution = self._stored.get(key)
        if not resolution and self._stored.get(outage_key) and self._index.pytorch_is_down():
            resolution = self._stored.get(outage_key)
        return resolution if resolution and self._is_current(resolution, spec) else None

    def resolve(self, spec: EnvSpec) -> Resolution:
        spec = spec.whole
        if spec in self._conflicts:
            raise self._conflicts[spec]
        resolution = self.find(spec)
        if not resolution:
            self._index.progress.status("resolving")
            try:
                resolution = self._resolve(spec)
            except NoBuildError as error:
                self._conflicts[spec] = error
                raise
            key, outage_key = self._keys(spec)
            self._stored.remove(key)
            may_use_pytorch = spec.variants or spec.cuda or spec.gpu
            is_makeshift = may_use_pytorch and self._index.pytorch_is_down()
            self._stored.put(outage_key if is_makeshift else key, resolution)
        self._resolved[spec] = resolution
        return resolution

    def forget(self, spec: EnvSpec) -> None:
        """The stored one stays until another is found, since it leads to stored outcomes."""
        self._resolved[spec.whole] = None

    def _is_current(self, resolution: Resolution, spec: EnvSpec) -> bool:
        is_paired = self._pairs_torchaudio(resolution, spec)
        return is_paired and not self._index.any_replaced(resolution.files)

    def _pairs_torchaudio(self, resolution: Resolution, spec: EnvSpec) -> bool:
        """The default index's torchaudio links to that index's torch, and to no other variant."""
        if replace(resolution.torch, stamp="") in self._index.releases[spec.torch]:
            return True  # the user's own index has this torch, and may have built one for it
        variants = {file.variant for file in resolution.files if file.project == "torchaudio"}
        return variants <= {resolution.torch.variant}

    def _keys(self, spec: EnvSpec) -> tuple[str, str]:
        """The second is for what was made without PyTorch's index, and is good until it is back."""
        index = self._index
        names = ("target", "cuda", "variants", "python", "torchvision")
        build = {name: getattr(spec, name) for name in names} | {"gpu": key_of(spec.gpu)}
        if spec.broken_variants:
            build["broken_variants"] = spec.broken_variants
        if spec.emulated:
            build["emulated"] = True
        wheels = index.releases[spec.torch]
        key = fingerprint(index.key, index.local_state(), wheels, build, spec.needs)
        return key, f"{key}-makeshift"

    def _resolve(self, spec: EnvSpec) -> Resolution:
        for wanted in map(Requirement, spec.needs.requirements):
            if not wanted.marker and not self._index.files(canonicalize_name(wanted.name)):
                raise InputError(
                    f"The index has no package called {wanted.name}.",
                    "Check its spelling in --with, or in the script's header.",
                )
            if str(wanted).startswith("torchvision=="):
                spec = replace(spec, torchvision=str(wanted).removeprefix("torchvision=="))
        resolution = self._first_solution(spec)
        was_paired = spec.needs.torchvision or spec.torchvision is not None
        if "torchvision" in resolution.imports and not was_paired:
            # A dependency brought it in, perhaps in another variant than torch's.
            return self._first_solution(replace(spec, needs=replace(spec.needs, torchvision=True)))
        return resolution

    def _first_solution(self, spec: EnvSpec) -> Resolution:
        errors: list[UnavailableError] = []
        conflicts = 0
        unpaired: set[str] = set()  # the variants that have no torchaudio
        for candidate in find_candidates(self._index, spec):
            if candidate.torch.variant in unpaired:
                continue
            with ExitStack() as stack:
                try:
                    python = stack.enter_context(self._toolchains.python(candidate.python))
                except UnavailableError as error:
                    errors.append(error)
                    continue
                stack.enter_context(self._index.noting_outage(candidate.torch))
                try:
                    pins = self._pin(spec, candidate, python)
                except NoBuildError as error:
                    errors.append(error)
                    conflicts += 1
                    if conflicts == 2:
                        break  # two Pythons met a conflict, and more would have to be fetched
                    continue
                files = in_parallel(partial(self._file_for, spec, candidate), pins, 8)
            resolution = Resolution(candidate.python, tuple(files.values()))
            if self._pairs_torchaudio(resolution, spec):
                return resolution
            unpaired.add(candidate.torch.variant)
            errors.append(_no_torchaudio(candidate.torch))
        raise errors[0]

    def _pin(self, spec: EnvSpec, candidate: Candidate, python: Path) -> list[Requirement]:
        wanted = [*spec.needs.requirements, *filter(self._index.files, _ALWAYS_INSTALLED)]
        for wheel in filter(None, (candidate.torch, candidate.torchvision)):
            digest = f"#sha256={wheel.sha256}" if wheel.sha256 else ""
            wanted.append(f"{wheel.project} @ {self._index.require_url(wheel)}{digest}")
        if candidate.any_torchvision:
            wanted.append("torchvision")

        sources = self._index.sources_for(candidate.torch, spec.needs.requirements)
        folder = self._index.cache.process_scratch

        def compile_with(*options: str) -> list[Requirement]:
            # Not as pylock.toml: for that, uv downloads all of a torch wheel that has no hash.
            command = ["pip", "compile", "-", f"--python={python}", "--no-header", "--no-annotate"]
            if spec.target.uv_platform:
                command.append(f"--python-platform={spec.target.uv_platform}")
            output = run_uv(sources, folder, *command, *options, stdin="\n".join(wanted))
            return [Requirement(line) for line in output.splitlines()]

        day = release_day(self._index.releases[spec.torch])
        if day:
            with suppress(NoBuildError):
                return compile_with(*_as_of(day + _CUT_OFF, spec))
        with self._index.cache.scratch() as scratch:
            ceilings = [c for c, until in _CEILINGS.items() if spec.torch < Version(until)]
            constraints = scratch / "constraints.txt"
            constraints.write_text("\n".join(ceilings))
            pins = compile_with("--constraints", os.path.relpath(constraints, folder))
        if day:
            self._index.progress.note(
                f"Some requirement is younger than {spec.torch}: using today's."
            )
        return pins

    def _file_for(self, spec: EnvSpec, candidate: Candidate, pin: Requirement) -> File:
        project = canonicalize_name(pin.name)
        file = {"torch": candidate.torch, "torchvision": candidate.torchvision}.get(project)
        versions = [Version(clause.version) for clause in pin.specifier]
        if project == "torchaudio" and candidate.torch.variant:
            wheels = self._index.wheels(project, candidate.torch.variant)
            public = [Version(version.public) for version in versions]
            file = spec.target.best([w for w in wheels if w.release in public], candidate.python)
        if not file:
            files = [file for file in self._index.files(project) if file.version in versions]
            sdist = next((file for file in files if not file.is_wheel), None)
            file = spec.target.best(files, candidate.python) or sdist
        if not file:
            raise UnavailableError(f"The index has no file of {project} for {spec.target.name}.")
        return self._index.with_stamp(file)


def _no_torchaudio(torch: File) -> NoBuildError:
    return NoBuildError(f"There is no torchaudio for the {torch.variant} build of {torch.release}.")


def _as_of(day: date, spec: EnvSpec) -> Iterator[str]:
    """uv's options for the packages of that day. What the user pinned exactly is exempt."""
    yield f"--exclude-newer={day}T00:00:00Z"
    for requirement in map(Requirement, spec.needs.requirements):
        if requirement.name == "pytest":
            yield from (f"--exclude-newer-package={name}=false" for name in _TEST_TOOLS)
        if any(clause.operator == "==" for clause in requirement.specifier):
            yield f"--exclude-newer-package={requirement.name}=false"
