"""Locked-down containers. Files go in through the engine's API, so the engine may be far away."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import requests

from harness.backends.base import GRACE_SECONDS, INSIDE
from harness.backends.docker.engine import Claim, Engine, Member, engine_errors, tar, tree
from harness.cache import Cache
from harness.core.cuda import Gpu, read_gpu
from harness.core.errors import TransientError, UnavailableError
from harness.core.threads import on_cancel

MODELS = "/models"
_MODELS_VOLUME = {"Type": "volume", "Source": "torch-repro-models", "Target": MODELS}
_SUPERVISOR = ["/opt/venv/bin/python", "-I", "-S", "/job/inside/supervise.py", "/job/job.json"]
_HEADROOM = 200_000_000
"""Memory beyond the script's limit, for the supervisor and the pages of libraries."""


def supervise(
    engine: Engine,
    cache: Cache,
    image: str,
    gpu: Gpu | None,
    request: dict[str, Any],
    files: Sequence[Path],
) -> bytes:
    if request["data"] and not engine.is_local:
        raise UnavailableError("--data needs an engine on this machine.")
    config = _host_config(request["memory"], gpu.index if gpu else None)
    for path in request["data"].values():
        config["mounts"].append({"Type": "bind", "Source": path, "Target": path, "ReadOnly": True})
    if request["network"]:
        config["network_mode"] = "bridge"
        config["mounts"].append(_MODELS_VOLUME)
    with _container(
        engine, cache, image, _SUPERVISOR, config, gpu.index if gpu else "void"
    ) as name:
        engine.api.put_archive(name, "/job", tar(_job_files(request, files), writable=True))
        return _run_to_end(engine, name, request["seconds"] + GRACE_SECONDS)


def find_gpu(engine: Engine, cache: Cache, image: str) -> Gpu | None:
    """The GPU that a container gets. Raises if the engine refuses to give one."""

    def nvidia_smi(command: list[str]) -> str:
        with _container(engine, cache, image, command, _host_config(0, "all"), "all") as name:
            return _run_to_end(engine, name, 60).decode(errors="replace")

    return read_gpu(nvidia_smi, os.environ.get("CUDA_VISIBLE_DEVICES") if engine.is_local else None)


def _host_config(script_memory: int, gpu: str | None) -> dict[str, Any]:
    memory = script_memory + _HEADROOM
    devices = {"count": -1} if gpu == "all" else {"device_ids": [gpu]}
    return {
        "network_mode": "none",
        "mounts": [],
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "read_only": True,
        "init": True,
        "tmpfs": {"/tmp": f"exec,mode=1777,size={memory}"},
        "shm_size": memory,
        "mem_limit": memory,
        "memswap_limit": memory,
        "pids_limit": 2048,
        "log_config": {"type": "json-file"},  # the default driver may be one that cannot be read
        "device_requests": [{"capabilities": [["gpu"]], **devices}] if gpu else [],
    }


@contextmanager
def _container(
    engine: Engine, cache: Cache, image: str, command: list[str], config: dict[str, Any], gpus: str
) -> Iterator[str]:
    with cache.scratch() as folder, engine_errors("running a container"):
        name = f"torch-repro-{folder.name}"
        Claim(engine.id, container=name).write(folder)  # so leaving `scratch` removes it
        engine.api.create_container(
            image,
            name=name,
            entrypoint=command,
            user="65534:65534",
            hostname="localhost",  # torch.distributed looks its own name up
            working_dir="/tmp",
            environment={
                "LANG": "C.UTF-8",
                "USER": "nobody",
                "NVIDIA_VISIBLE_DEVICES": gpus,
                "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            },
            volumes=["/job"],
            healthcheck={"test": ["NONE"]},
            use_config_proxy=False,
            host_config=engine.api.create_host_config(**config),
        )
        yield name


def _run_to_end(engine: Engine, name: str, seconds: float) -> bytes:
    engine.api.start(name)
    try:
        with on_cancel(lambda: engine.api.kill(name)):
            engine.api.wait(name, timeout=int(seconds))
    except (requests.ReadTimeout, requests.ConnectionError):
        raise TransientError("The container stopped answering.") from None
    printed: bytes = engine.api.logs(name)
    if not printed and engine.api.inspect_container(name)["State"]["OOMKilled"]:
        raise UnavailableError("The container was killed for memory.", "Raise --memory.")
    return printed


def _job_files(request: dict[str, Any], files: Sequence[Path]) -> Iterator[Member]:
    script = Path(request["script"])
    yield "job.json", msgspec.json.encode(request | {"script": f"/job/script/{script.name}"})
    yield from ((f"inside/{program.name}", program) for program in INSIDE.glob("*.py"))
    if request["command"]:
        yield from tree(f"script/{script.name}", script)
    folders = {f for file in files for f in file.parents if f.is_relative_to(script.parent)}
    for path in [*sorted(folders), *files]:
        yield f"script/{path.relative_to(script.parent)}", path.resolve()
