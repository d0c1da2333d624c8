"""Choose the wheel of torch, the Python and the other files that an environment is made of."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torch_repro._common.errors import (
    DownloadLimitError,
    InputError,
    NoBuildError,
    TransientError,
    UnavailableError,
)
from torch_repro._common.files import fingerprint, write_atomically
from torch_repro._common.text import join_nonempty
from torch_repro._common.threads import in_parallel
from torch_repro._install import keys
from torch_repro._install.costs import CPU_UNPACKED_RATIO, DownloadSize
from torch_repro._install.index import Index
from torch_repro._install.programs import run_uv
from torch_repro._install.spec import EnvSpec, File, allows, release_day
from torch_repro._install.thin.selection import levels
from torch_repro._install.toolchains import Toolchains
from torch_repro._install.uv_metadata import settings_for_uv
from torch_repro._script.cuda import cuda_line, cuda_of, variant_of
from torch_repro._script.repro import OLDEST_PYTHON, Needs
from torch_repro._verdict.emulation import OLDEST_EMULATED

_CUT_OFF = timedelta(days=30)
"""Dependencies are resolved as of this long after a release, when its torchvision is out."""
_ALWAYS_INSTALLED = ("numpy", "setuptools")
"""Not every release declares them, but torch or its users take them for granted."""
_TEST_TOOLS = ("pytest", "pluggy", "iniconfig", "exceptiongroup", "tomli")
"""These are always the newest, since a project's settings were written for the newest pytest."""
_CEILINGS = {"numpy<2": "2.3", "setuptools<70": "2.2", "pillow<7": "1.4"}
"""If an index gives no upload times, each bound applies to torch before the given release."""
USUAL_PYTHONS = {7: Version("0"), 8: Version("1.4"), 11: Version("2.1")}
"""Three Pythons serve every release, so few are fetched and few boundaries change Python."""
_CPU_WHEEL_BYTES = 200_000_000
_THIN_BYTES = 150_000_000
_LIBRARIES_BYTES = 2_200_000_000


@dataclass(frozen=True)
class Candidate:
    torch: File
    python: int
    torchvision: File | None = None
    any_torchvision: bool = False  # its metadata cannot be read, so the resolver must choose one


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
        self._stored = keys.Table(index.cache.records("resolutions", Resolution))
        self._resolved: dict[EnvSpec, Resolution | None] = {}  # None if the stored one is no good
        self._conflicts: dict[EnvSpec, NoBuildError] = {}

    def find(self, spec: EnvSpec) -> Resolution | None:
        """Return a resolution that is known already, without resolving."""
        spec = spec.whole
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
        """Resolve again next time. The stored resolution stays, since outcomes are found by it."""
        self._resolved[spec.whole] = None

    def _is_current(self, resolution: Resolution, spec: EnvSpec) -> bool:
        is_paired = self._pairs_torchaudio(resolution, spec)
        return is_paired and not self._index.any_replaced(resolution.files)

    def _pairs_torchaudio(self, resolution: Resolution, spec: EnvSpec) -> bool:
        """Whether torchaudio suits torch. A torchaudio works only with its own variant of torch."""
        if replace(resolution.torch, stamp="") in self._index.releases[spec.torch]:
            return True  # the user's own index has this torch, and may have built one for it
        variants = {file.variant for file in resolution.files if file.project == "torchaudio"}
        return variants <= {resolution.torch.variant}

    def _keys(self, spec: EnvSpec) -> tuple[keys.Key, keys.Key]:
        """A resolution under the second key counts only while PyTorch's index is down."""
        usual = keys.resolution(self._index, spec)
        return usual, keys.resolution(self._index, spec, during_outage=True)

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
                except DownloadLimitError:
                    raise  # the limit must not choose the Python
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
        wheels = list(filter(None, (candidate.torch, candidate.torchvision)))
        for wheel in wheels:
            digest = f"#sha256={wheel.sha256}" if wheel.sha256 else ""
            wanted.append(f"{wheel.project} @ {self._index.require_url(wheel)}{digest}")
        if candidate.any_torchvision:
            wanted.append("torchvision")

        settings = settings_for_uv(self._index, wheels, spec.target, candidate.python)
        sources = self._index.sources_for(candidate.torch, spec.needs.requirements)
        folder = self._index.cache.process_scratch
        config = folder / f"{fingerprint(settings)}.toml"
        write_atomically(config, settings.encode(), durable=False)

        def compile_with(*options: str) -> list[Requirement]:
            # Not as pylock.toml: for that, uv downloads all of a torch wheel that has no hash.
            command = ["pip", "compile", "-", f"--python={python}", "--no-header", "--no-annotate"]
            command.append(f"--config-file={config}")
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
    """uv's options to resolve as of that day. A package that is pinned exactly is exempt."""
    yield f"--exclude-newer={day}T00:00:00Z"
    for requirement in map(Requirement, spec.needs.requirements):
        if requirement.name == "pytest":
            yield from (f"--exclude-newer-package={name}=false" for name in _TEST_TOOLS)
        if any(clause.operator == "==" for clause in requirement.specifier):
            yield f"--exclude-newer-package={requirement.name}=false"


def find_candidates(index: Index, spec: EnvSpec) -> Iterator[Candidate]:
    """Yield the ways to install a spec, best first. If there is none, raise NoBuildError."""
    if spec.cuda and (problem := _cuda_problem(spec, spec.cuda)):
        raise NoBuildError(f"{problem}.", "Choose another --cuda.")
    if spec.emulated and spec.torch < OLDEST_EMULATED:
        raise NoBuildError(f"The emulated GPU needs torch {OLDEST_EMULATED} or newer.")
    problems = []
    found = False
    for variant in _variants(index, spec):
        if variant in spec.broken_variants:
            continue
        wheels = [file for file in index.wheels("torch", variant) if file.release == spec.torch]
        for candidate in _candidates_among(wheels, index, spec):
            if problem := _wheel_problem(index, candidate.torch, spec):
                problems.append(problem)
                break
            found = True
            yield candidate
    if not found:
        raise (not problems and _no_python(index, spec)) or _no_wheel(spec, problems)


def download_size(index: Index, spec: EnvSpec, thin: bool) -> tuple[str, DownloadSize]:
    """The version that would probably be installed, and its size, from the index's pages alone."""
    usual = [file for file in index.releases[spec.torch] if spec.target.accepts(file)]
    preferred: list[File] = []
    with suppress(TransientError):
        for variant in [variant_of(spec.cuda)] if spec.cuda else spec.variants:
            wheels = [file for file in index.wheels("torch", variant) if file.release == spec.torch]
            preferred = list(filter(spec.target.accepts, wheels))
            if preferred:
                break
    chosen = preferred or usual
    if not chosen:
        return str(spec.torch), DownloadSize()
    version = chosen[0].version
    size = max(file.size for file in chosen)  # 0 on PyTorch's own index
    usual_size = max((file.size for file in usual), default=0)
    variant, is_for_linux = chosen[0].variant, spec.target.name.startswith("linux x86_64")
    if variant == "cpu":
        whole = DownloadSize(size or min(usual_size, _CPU_WHEEL_BYTES), ratio=CPU_UNPACKED_RATIO)
    elif spec.torch >= Version("1.13") and is_for_linux and not spec.emulated:
        # From then on, the CUDA libraries are packages of their own.
        whole = DownloadSize(size or usual_size, min(5 * (size or usual_size), _LIBRARIES_BYTES))
    else:
        whole = DownloadSize(size or usual_size)
    if thin and levels(spec.torch, variant) and "linux" in chosen[0].filename:
        part, most = min(whole.wheel, _THIN_BYTES), whole.wheel + whole.libraries
        return str(version), DownloadSize(part, whole=most, ratio=CPU_UNPACKED_RATIO)
    return str(version), whole


def _variants(index: Index, spec: EnvSpec) -> list[str]:
    listed = [file.variant for file in index.releases[spec.torch]]
    if index.sources.channel:
        return list(dict.fromkeys(listed))
    if spec.cuda:
        return [variant_of(spec.cuda), ""]
    for_gpu = spec.gpu.variants(spec.torch) if spec.gpu else []
    return list(dict.fromkeys([*spec.variants, "", *for_gpu, *listed]))


def _wheel_problem(index: Index, torch: File, spec: EnvSpec) -> str | None:
    if torch.folder and (told := _cuda_line(index, torch)) and told[1] != cuda_of(torch.variant):
        kind = f"CUDA {told[1]}" if told[1] else "the CPU"
        return f"the build in the {torch.folder} folder is for {kind}"
    if not (spec.cuda or spec.gpu or spec.emulated):
        return None
    if torch.variant:
        return _cuda_problem(spec, cuda_of(torch.variant))
    if told := _cuda_line(index, torch):
        return _cuda_problem(spec, told[1])
    return "the build on offer does not tell its CUDA version" if spec.cuda else None


def _cuda_line(index: Index, torch: File) -> re.Match[str] | None:
    """Read the line with a wheel's CUDA version, without downloading the wheel."""
    return cuda_line(index.read_member(torch, "torch/version.py") or "")


def _cuda_problem(spec: EnvSpec, cuda: str | None) -> str | None:
    """Say why a build for that CUDA version is unsuitable. A CPU build has None for `cuda`."""
    if cuda is None:
        return "the build on offer is for the CPU"
    if spec.cuda and cuda != spec.cuda:
        return f"the build on offer is for CUDA {cuda}"
    return spec.gpu.incompatibility(cuda, spec.torch) if spec.gpu else None


def _no_python(index: Index, spec: EnvSpec) -> NoBuildError | None:
    """Name the Pythons that a release has wheels for, if the spec allows none of them."""
    required, wheels = spec.needs.requires_python, index.releases[spec.torch]
    anywhere = replace(spec, needs=Needs(), torchvision=None)
    pythons = sorted(found.python for found in _candidates_among(wheels, index, anywhere))
    if not pythons or any(allows(required, python) for python in pythons):
        return None
    wanted = re.sub(r"^==(3\.\d+)\.\*$", r"\1", required)
    offered = " to ".join(dict.fromkeys(f"3.{python}" for python in (pythons[0], pythons[-1])))
    cause = f"There is no wheel of torch {spec.torch} for Python {wanted}"
    return NoBuildError(
        f"{cause}: it has wheels for {offered}.",
        "Choose another release, or another Python with --python-version.",
    )


def _no_wheel(spec: EnvSpec, problems: list[str]) -> NoBuildError:
    wanted = f"{spec.torch} with its torchvision" if spec.needs.torchvision else spec.torch
    demands = [spec.target.name]
    if spec.needs.requires_python:
        demands.append(f"Python {spec.needs.requires_python}")
    if spec.cuda:
        demands.append(f"CUDA {spec.cuda}")
    if spec.gpu:
        demands.append("this GPU")
    if spec.emulated:
        demands.append("an emulated GPU")
    message = f"There is no wheel of torch {wanted} for {' and '.join(demands)}"
    return NoBuildError(join_nonempty(": ", message, *problems[:1]) + ".")


def _candidates_among(wheels: list[File], index: Index, spec: EnvSpec) -> Iterator[Candidate]:
    alone = []
    for python in _pythons(wheels, spec):
        torch = spec.target.best(wheels, python)
        if torch and allows(torch.requires_python, python):
            alone.append(Candidate(torch, python))
    if alone and (spec.needs.torchvision or spec.torchvision is not None):
        torchvisions = _torchvision_wheels(index, alone[0].torch, spec)
        for candidate in alone:
            if torchvisions is None:
                yield Candidate(candidate.torch, candidate.python, any_torchvision=True)
            elif torchvision := spec.target.best(torchvisions, candidate.python):
                yield Candidate(candidate.torch, candidate.python, torchvision)
    if not spec.needs.torchvision:
        yield from alone


def _pythons(wheels: list[File], spec: EnvSpec) -> list[int]:
    """Minor versions of Python 3: the preferred one, then newer ones, then older ones."""
    interpreters = {tag.interpreter for wheel in wheels for tag in wheel.tags}
    if spec.python:
        preferred = spec.python
    elif "py3" in interpreters:
        preferred = sys.version_info.minor
    else:
        preferred = max(minor for minor, since in USUAL_PYTHONS.items() if spec.torch >= since)
    named = [int(name[3:]) for name in interpreters if re.fullmatch(r"cp3\d+", name)]
    newest = max(*named, preferred + 3, sys.version_info.minor + 3)
    minors = [*range(preferred, newest + 1), *reversed(range(OLDEST_PYTHON, preferred))]
    return [minor for minor in minors if allows(spec.needs.requires_python, minor)]


def _torchvisions_of_variant(index: Index, torch: File, spec: EnvSpec) -> list[File]:
    """The variant's torchvisions. The first releases of torch may also use pure Python ones."""
    listed = index.wheels("torchvision", torch.variant)
    own = [file for file in listed if not file.folder or spec.target.accepts(file)]
    if not torch.folder:
        return own
    taken = {file.release for file in own}
    others = [file for file in index.wheels("torchvision", "") if file.release not in taken]
    return own + [file for file in others if file.filename.endswith("-any.whl")]


def _torchvision_wheels(index: Index, torch: File, spec: EnvSpec) -> list[File] | None:
    """The wheels of the torchvision that goes with a torch; None if no metadata can be read.

    No formula pairs the two, and some versions accept any later torch. So of those whose
    metadata accepts this torch, the one released nearest to it wins, or else the strictest.
    """
    wheels = defaultdict(list)
    for file in _torchvisions_of_variant(index, torch, spec):
        if index.sources.channel or not file.version.is_prerelease:
            wheels[Version(file.version.public)].append(file)
    if spec.torchvision and Version(spec.torchvision) in wheels:
        return wheels[Version(spec.torchvision)]
    torch_day = release_day(index.releases[torch.release])
    dated_files = index.files("torchvision")

    def distance(version: Version) -> tuple[int, bool]:
        day = release_day(file for file in dated_files if file.version == version)
        days = abs((day - torch_day).days) if day and torch_day else sys.maxsize
        return days, all(file.yanked for file in wheels[version])

    fallback: list[File] = []
    for version in sorted(sorted(wheels, reverse=True), key=distance):
        requirements = index.requirements(max(wheels[version], key=lambda f: "linux" in f.filename))
        if requirements is None:
            return None
        clauses = [clause for r in requirements if r.name == "torch" for clause in r.specifier]
        if all(clause.contains(torch.version, prereleases=True) for clause in clauses):
            if torch_day or any(clause.operator == "==" for clause in clauses):
                return wheels[version]
            fallback = fallback or wheels[version]
    return fallback
