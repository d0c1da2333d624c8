"""Which wheel of a release to run, on which Python, and with which torchvision."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from torch_repro._common.errors import NoBuildError, TransientError
from torch_repro._common.text import join_nonempty
from torch_repro._install.costs import DownloadSize
from torch_repro._install.index import Index
from torch_repro._install.spec import EnvSpec, File, allows, release_day
from torch_repro._install.thin.selection import levels
from torch_repro._script.cuda import cuda_line, cuda_of, variant_of
from torch_repro._script.repro import OLDEST_PYTHON
from torch_repro._verdict.emulation import OLDEST_EMULATED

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


def find_candidates(index: Index, spec: EnvSpec) -> Iterator[Candidate]:
    """The ways to install a spec, best first. If there is none, it raises and says why."""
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
        raise _no_wheel(spec, problems)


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
    if chosen[0].variant == "cpu":
        return str(version), DownloadSize(size or min(usual_size, _CPU_WHEEL_BYTES))
    size = size or usual_size
    if thin and levels(spec.torch) and "linux" in chosen[0].filename:
        return str(version), DownloadSize(min(size, _THIN_BYTES))
    is_for_linux = spec.target.name.startswith("linux x86_64")
    if spec.torch >= Version("1.13") and is_for_linux and not spec.emulated:
        # From then on, the CUDA libraries are packages of their own.
        return str(version), DownloadSize(size, min(5 * size, _LIBRARIES_BYTES))
    return str(version), DownloadSize(size)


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
    """A wheel with no suffix tells its CUDA version, or None, in one small file."""
    return cuda_line(index.read_member(torch, "torch/version.py") or "")


def _cuda_problem(spec: EnvSpec, cuda: str | None) -> str | None:
    """Why a build for that CUDA version, or for none, will not do."""
    if cuda is None:
        return "the build on offer is for the CPU"
    if spec.cuda and cuda != spec.cuda:
        return f"the build on offer is for CUDA {cuda}"
    return spec.gpu.incompatibility(cuda, spec.torch) if spec.gpu else None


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
    """The first releases, whose wheels have no suffix, go with a torchvision of pure Python."""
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
