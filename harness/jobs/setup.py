"""From settings to the cache, the back end and the device."""

import os
import shutil
from pathlib import Path

from harness.backends.base import Backend
from harness.backends.docker import claims
from harness.backends.venv import VenvBackend
from harness.cache import Cache
from harness.core.errors import InputError, ReproError, UnavailableError
from harness.core.progress import Progress
from harness.jobs.settings import Settings
from harness.packages.supply import Supply

NO_GPU = "--device cuda needs an NVIDIA GPU, and none was found."
NO_GPU_STEP = "Use --device cpu, or see what `torch-repro doctor` says."


def open_cache() -> Cache:
    return Cache.from_environment(claims.release)


def open_supply(settings: Settings, progress: Progress) -> Supply:
    return Supply(open_cache(), progress, settings.index_url, settings.refresh)


def open_backend(settings: Settings, supply: Supply) -> Backend:
    """`auto` takes Docker when an engine offers a GPU, and plain environments otherwise."""
    auto, wants_gpu, reason = settings.backend is None, settings.device != "cpu", ""
    plain = VenvBackend(supply)
    backend = docker_backend(settings, supply) if settings.backend == "docker" else plain
    try:
        if wants_gpu and auto and _engine_may_have_gpu():
            backend = docker_backend(settings, supply, seconds=5)
        if wants_gpu and backend is not plain:
            backend.gpu = backend.find_gpu()
    except ReproError as error:
        reason = f" Docker offers no GPU: {error}"
    if not backend.gpu and settings.backend != "docker":
        backend = plain
        backend.gpu = backend.find_gpu() if wants_gpu else None
    if settings.device == "cuda" and not backend.gpu:
        raise InputError(NO_GPU + reason, NO_GPU_STEP)
    if auto or reason:
        where = "Docker" if backend.name == "docker" else "plain environments"
        supply.progress.note(f"Using {where}, on {backend.gpu or 'the CPU'}.{reason}")
    return backend


def _engine_may_have_gpu() -> bool:
    """False when the engine can only be this machine's, and that has no NVIDIA driver."""
    contexts = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    elsewhere = "DOCKER_HOST" in os.environ or contexts.exists()
    return elsewhere or bool(shutil.which("nvidia-smi")) or Path("/proc/driver/nvidia").exists()


def docker_backend(settings: Settings, supply: Supply, seconds: int = 20) -> Backend:
    # The docker package is slow to import, and most commands do without it.
    from harness.backends.docker.backend import DockerBackend
    from harness.backends.docker.engine import Engine

    try:
        return DockerBackend(supply, Engine(seconds), settings.base_image)
    except UnavailableError as error:
        raise InputError(str(error), error.next_step) from None
