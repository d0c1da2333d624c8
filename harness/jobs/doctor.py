"""What this machine can do, and the remedy for each lack."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from harness.backends.base import Backend
from harness.backends.docker.backend import DockerBackend
from harness.backends.docker.engine import Engine
from harness.backends.venv import VenvBackend
from harness.core.errors import NetworkError, ReproError, UnavailableError
from harness.core.progress import Progress
from harness.core.repro import Needs
from harness.core.text import format_size
from harness.core.threads import in_parallel
from harness.core.versions import format_ranges
from harness.jobs.settings import Settings
from harness.jobs.setup import open_supply
from harness.packages.builds import USUAL_PYTHONS, builds_of
from harness.packages.pythons import find_python
from harness.packages.supply import Supply

_ONE_RELEASE = 10_000_000_000
"""The largest release, with its downloads, while it is being installed."""


@dataclass(frozen=True)
class Check:
    name: str
    found: str
    remedy: str = ""
    """Empty when nothing is lacking."""


def examine(settings: Settings) -> list[Check]:
    supply = open_supply(settings, Progress())
    checks = [*_indexes(supply), *_pythons(supply), _compiler(supply), _disk(supply)]
    plain = VenvBackend(supply)
    plain.gpu = plain.find_gpu()
    no_gpu = "Runs use the CPU. For CUDA, install NVIDIA's driver, or point DOCKER_HOST at a GPU."
    checks.append(Check("GPU", str(plain.gpu)) if plain.gpu else Check("GPU", "none", no_gpu))
    docker_checks, docker = _docker(settings, supply)
    checks += docker_checks
    backend = docker if docker and docker.gpu else plain
    if backend.gpu and not checks[0].remedy:
        checks.append(_releases_for_gpu(supply, backend))
    return checks


def _indexes(supply: Supply) -> Iterator[Check]:
    index = supply.index
    try:
        index.files("torch")  # the listing alone would fall back to the stored one
        releases = list(index.releases)
    except NetworkError as error:
        yield Check("Package index", str(error), error.next_step)
        return
    yield Check("Package index", f"{len(releases)} releases, {releases[0]} to {releases[-1]}")
    if index.variant_files("torch", "cpu"):
        yield Check("PyTorch's index", "offers its +cpu and CUDA variants")
    else:
        yield Check(
            "PyTorch's index",
            "is not reached" if supply.sources.pytorch else "is turned off",
            "Only the default index's large builds are on offer. "
            "Set TORCH_REPRO_PYTORCH_INDEX to a mirror.",
        )


def _pythons(supply: Supply) -> Iterator[Check]:
    for minor in USUAL_PYTHONS:
        if found := supply.pythons.at_hand(minor):
            yield Check(f"Python 3.{minor}", found)
        else:
            remedy = (
                f"uv or conda-forge will be asked for it; offline, put python3.{minor} on PATH."
            )
            yield Check(f"Python 3.{minor}", "is not here yet", remedy)


def _compiler(supply: Supply) -> Check:
    """torch.compile needs one in plain environments. Images bring their own."""
    if not (found := shutil.which(os.environ.get("CXX") or "g++")):
        return Check("C++ compiler", "none", "For torch.compile, install g++ or set CXX.")
    minor = max(USUAL_PYTHONS)
    if (python := find_python(minor)) and not any(
        python.parent.parent.glob(f"include/python3.{minor}*/Python.h")
    ):
        remedy = f"For torch.compile, install Python's headers (python3.{minor}-dev)."
        return Check("C++ compiler", f"{found}, but {python} has no headers", remedy)
    return Check("C++ compiler", found)


def _disk(supply: Supply) -> Check:
    cache = supply.cache
    free, used = shutil.disk_usage(cache.root).free, cache.size()
    found = (
        f"{format_size(free)} free; the cache has {format_size(used)} of {format_size(cache.cap)}"
    )
    remedy = f"A release can take {format_size(_ONE_RELEASE)}. "
    if free + used < _ONE_RELEASE:
        return Check("Disk", found, remedy + "Set TORCH_REPRO_CACHE to a larger disk.")
    if cache.cap < _ONE_RELEASE:
        return Check("Disk", found, remedy + "Raise TORCH_REPRO_CACHE_SIZE.")
    return Check("Disk", found)


def _docker(settings: Settings, supply: Supply) -> tuple[list[Check], Backend | None]:
    try:
        engine = Engine(seconds=5)
    except UnavailableError as error:
        return [
            Check("Docker", str(error), f"{error.next_step} Plain environments need none.")
        ], None
    checks = [Check("Docker", f"{engine.version}, {'local' if engine.is_local else 'remote'}")]
    backend = DockerBackend(supply, engine, settings.base_image)
    base = backend.base_name
    refusal = "none"
    try:
        backend.gpu = backend.find_gpu()
    except ReproError as error:
        refusal = str(error)
    here = engine.inspect(base)
    remedy = "It will be pulled. Without a registry, name another with --base-image."
    checks.append(
        Check("Base image", base) if here else Check("Base image", f"no {base} yet", remedy)
    )
    if backend.gpu:
        return [*checks, Check("GPU in Docker", str(backend.gpu))], backend
    remedy = "On an engine's host that has a GPU, install the NVIDIA Container Toolkit."
    return [*checks, Check("GPU in Docker", refusal, remedy)], backend


def _releases_for_gpu(supply: Supply, backend: Backend) -> Check:
    def obstacle(release: Version) -> str:
        try:
            next(builds_of(supply.index, release, backend.wish(release, None), Needs()))
        except UnavailableError as error:
            return str(error)
        return ""

    releases = list(supply.index.releases)
    obstacles = in_parallel(obstacle, releases, 8)
    found = format_ranges(releases, (release for release in releases if not obstacles[release]))
    newest = next(filter(None, reversed(obstacles.values())), "")
    remedy = newest and f"Use --device cpu for the rest, or another GPU or driver. {newest}"
    return Check("Releases for the GPU", found or "none", remedy)
