"""Check what this machine can do, and say how to get what it lacks."""

import os
import shutil
from collections.abc import Iterator

from packaging.version import Version

from torch_repro._common.errors import ReproError, TransientError, UnavailableError
from torch_repro._common.progress import Progress
from torch_repro._common.text import format_size
from torch_repro._common.threads import in_parallel
from torch_repro._common.versions import format_ranges
from torch_repro._install.cache import Cache
from torch_repro._install.index import Index
from torch_repro._install.installer import Installer
from torch_repro._install.resolver import USUAL_PYTHONS, find_candidates
from torch_repro._install.toolchains import find_python
from torch_repro._machine.answer import Check, Diagnosis
from torch_repro._runner.base import Backend
from torch_repro._runner.docker import DockerBackend
from torch_repro._runner.engine import Engine
from torch_repro._runner.local import VenvBackend, local_gpu
from torch_repro._runner.session import open_cache
from torch_repro._runner.walls import local_wall, try_wall
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs

_ONE_RELEASE = 10_000_000_000
"""The largest release takes this many bytes, with its downloads, while it is being installed."""


def doctor(options: Options) -> Diagnosis:
    installer = Installer(open_cache(), Progress(), options.index_url, refresh=True)
    index, cache = installer.index, installer.cache
    checks = [*_indexes(index), *_pythons(cache), _compiler(), _disk(cache), _confinement()]
    backend: Backend = VenvBackend(installer, local_gpu())
    no_gpu = (
        "Runs use the CPU. For CUDA, install NVIDIA's driver, or point DOCKER_HOST at a GPU. "
        "For an error from torch's host code, --device emulated-cuda needs neither."
    )
    checks.append(_check("GPU", str(backend.gpu)) if backend.gpu else _check("GPU", "none", no_gpu))
    try:
        engine = Engine(seconds=5)
    except UnavailableError as error:
        remedy = f"{error.next_step} Plain environments need none."
        checks.append(_check("Docker", str(error), remedy))
    else:
        docker = DockerBackend(installer, engine, options.base_image)
        checks += _docker(docker, engine)
        backend = docker if docker.gpu else backend
    if backend.gpu and checks[0].ok:
        checks.append(_releases_for_gpu(index, backend))
    return Diagnosis(checks=checks)


def _check(name: str, found: str, remedy: str = "") -> Check:
    return Check(name=name, found=found, remedy=remedy, ok=not remedy)


def _indexes(index: Index) -> Iterator[Check]:
    try:
        index.files("torch")  # the releases alone would fall back to the stored ones
        releases = list(index.releases)
    except TransientError as error:
        yield _check("Package index", str(error), error.next_step)
        return
    yield _check("Package index", f"{len(releases)} releases, {releases[0]} to {releases[-1]}")
    if index.wheels("torch", "cpu"):
        yield _check("PyTorch's index", "offers its +cpu and CUDA variants")
    else:
        found = "is not reached" if index.sources.pytorch else "is turned off"
        remedy = "For builds smaller than the default index's, set TORCH_REPRO_PYTORCH_INDEX."
        yield _check("PyTorch's index", found, remedy)


def _pythons(cache: Cache) -> Iterator[Check]:
    for minor in USUAL_PYTHONS:
        found = "in the cache" if cache.has(f"python-3.{minor}") else find_python(minor)
        remedy = f"uv or conda-forge will be asked for it; offline, put python3.{minor} on PATH."
        yield _check(f"Python 3.{minor}", str(found or "is not here yet"), "" if found else remedy)


def _compiler() -> Check:
    """torch.compile needs one in plain environments. Images bring their own."""
    found = shutil.which(os.environ.get("CXX") or "g++")
    if not found:
        return _check("C++ compiler", "none", "For torch.compile, install g++ or set CXX.")
    minor = max(USUAL_PYTHONS)
    python = find_python(minor)
    if python and not any(python.parent.parent.glob(f"include/python3.{minor}*/Python.h")):
        remedy = f"For torch.compile, install Python's headers (python3.{minor}-dev)."
        return _check("C++ compiler", f"{found}, but {python} has no headers", remedy)
    return _check("C++ compiler", found)


def _disk(cache: Cache) -> Check:
    free, used = shutil.disk_usage(cache.root).free, cache.size()
    in_cache = f"{format_size(used)} of {format_size(cache.cap)}"
    found = f"{format_size(free)} free; the cache has {in_cache}"
    need = f"A release can take {format_size(_ONE_RELEASE)}."
    if free + used < _ONE_RELEASE:
        return _check("Disk", found, f"{need} Set TORCH_REPRO_CACHE to a larger disk.")
    if cache.cap < _ONE_RELEASE:
        return _check("Disk", found, f"{need} Raise TORCH_REPRO_CACHE_SIZE.")
    return _check("Disk", found)


def _confinement() -> Check:
    wall = local_wall()
    if not wall:
        reasons = (
            f"namespaces: {try_wall('namespaces').detail}; Landlock: {try_wall('landlock').detail}"
        )
        remedy = "Scripts run as you, and a report asks first. Use --backend docker."
        return _check("Confinement", f"none ({reasons})", remedy)
    name = "Landlock" if wall == "landlock" else wall
    found = f"{name}: writes, a report's reads, and the network"
    if try_wall(wall).detail == "observed":
        return _check("Confinement", found)
    remedy = "Only what Python itself uses or is refused is seen. Linux 5.5 with seccomp shows all."
    return _check("Confinement", found, remedy)


def _docker(backend: DockerBackend, engine: Engine) -> Iterator[Check]:
    yield _check("Docker", f"{engine.version}, {'local' if engine.is_local else 'remote'}")
    gpu = "none"
    try:
        backend.gpu = backend.find_gpu()
    except ReproError as error:
        gpu = str(error)
    if engine.inspect(backend.base_name):
        yield _check("Base image", backend.base_name)
    else:
        remedy = "It will be pulled. Without a registry, name another with --base-image."
        yield _check("Base image", f"no {backend.base_name} yet", remedy)
    remedy = "On an engine's host that has a GPU, install the NVIDIA Container Toolkit."
    yield _check("GPU in Docker", str(backend.gpu or gpu), "" if backend.gpu else remedy)


def _releases_for_gpu(index: Index, backend: Backend) -> Check:
    def problem(release: Version) -> str:
        try:
            next(find_candidates(index, backend.spec(release, Needs(), None)))
        except UnavailableError as error:
            return str(error)
        return ""

    problems = in_parallel(problem, index.releases, 8)
    usable = [release for release in problems if not problems[release]]
    newest_problem = next(filter(None, reversed(problems.values())), "")
    remedy = f"Use --device cpu for the rest, or another GPU or driver. {newest_problem}"
    found = format_ranges(list(problems), usable) or "none"
    return _check("Releases for the GPU", found, remedy if newest_problem else "")
