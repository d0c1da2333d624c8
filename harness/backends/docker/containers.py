"""Locked-down containers. Files go in through the engine's API, so the engine may be far away."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import requests
from docker.types import DeviceRequest, LogConfig, Mount

from harness.backends.docker.archive import Member, tar, tree
from harness.backends.docker.claims import Claim
from harness.backends.docker.engine import Engine, engine_errors
from harness.backends.supervisor import GRACE_SECONDS, INSIDE, Job, Transport
from harness.cache import Cache
from harness.core.cuda import Gpu, read_gpu
from harness.core.errors import TransientError, UnavailableError
from harness.core.threads import on_cancel

PYTHON = "/opt/venv/bin/python"
MODELS = "/models"
_PROCESSES = 2048
_HEADROOM = 200_000_000
"""Memory beyond the script's limit, for the supervisor and the pages of libraries."""


class Containers:
    def __init__(self, engine: Engine, cache: Cache) -> None:
        self._engine, self._cache = engine, cache

    def transport(self, image: str, gpu: Gpu | None) -> Transport:
        def transport(job: Job, files: Sequence[Path]) -> bytes:
            if job.data and not self._engine.is_local:
                raise UnavailableError("--data needs an engine on this machine.")
            command = [PYTHON, "-I", "-S", "/job/inside/supervise.py", "/job/job.json"]
            mounts = [Mount(path, path, "bind", read_only=True) for path in job.data.values()]
            mounts += [Mount(MODELS, "torch-repro-models")] * job.network
            more = {"mounts": mounts, "network_mode": "bridge" if job.network else "none"}
            with self._container(
                image, command, job.memory, [gpu.index] if gpu else [], more
            ) as name:
                self._engine.api.put_archive(name, "/job", tar(_members(job, files), writable=True))
                return self._finish(name, job.seconds + GRACE_SECONDS)

        return transport

    def find_gpu(self, image: str) -> Gpu | None:
        """The GPU that a container gets. Raises if the engine refuses to give one."""

        def nvidia_smi(command: list[str]) -> str:
            with self._container(image, command, 0, ["all"], {"network_mode": "none"}) as name:
                return self._finish(name, 60).decode(errors="replace")

        visible = os.environ.get("CUDA_VISIBLE_DEVICES") if self._engine.is_local else None
        return read_gpu(nvidia_smi, visible)

    @contextmanager
    def _container(
        self, image: str, command: list[str], memory: int, devices: list[str], more: dict[str, Any]
    ) -> Iterator[str]:
        api = self._engine.api
        with self._cache.scratch() as folder, engine_errors("running a container"):
            name = f"torch-repro-{folder.name}"
            Claim(self._engine.id, container=name).write(folder)  # leaving `scratch` removes it
            api.create_container(
                image,
                name=name,
                entrypoint=command,
                user="65534:65534",
                hostname="localhost",  # torch.distributed looks its own name up
                working_dir="/tmp",
                environment={
                    "LANG": "C.UTF-8",
                    "USER": "nobody",
                    "NVIDIA_VISIBLE_DEVICES": ",".join(devices) or "void",
                    "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
                },
                volumes=["/job"],
                healthcheck={"test": ["NONE"]},
                use_config_proxy=False,
                host_config=api.create_host_config(
                    **_confinement(memory + _HEADROOM, devices), **more
                ),
            )
            yield name

    def _finish(self, name: str, seconds: float) -> bytes:
        api = self._engine.api
        api.start(name)
        try:
            with on_cancel(lambda: api.kill(name)):
                api.wait(name, timeout=int(seconds))
        except (requests.ReadTimeout, requests.ConnectionError):
            raise TransientError("The container stopped answering.") from None
        printed: bytes = api.logs(name)
        if not printed and api.inspect_container(name)["State"]["OOMKilled"]:
            raise UnavailableError("The container was killed for memory.", "Raise --memory.")
        return printed


def _members(job: Job, files: Sequence[Path]) -> Iterator[Member]:
    script = Path(job.script)
    inside = msgspec.structs.replace(job, script=f"/job/script/{script.name}")
    yield "job.json", msgspec.json.encode(inside)
    yield from ((f"inside/{program.name}", program) for program in INSIDE.glob("*.py"))
    if job.command:
        yield from tree(f"script/{script.name}", script)
    folders = {f for file in files for f in file.parents if f.is_relative_to(script.parent)}
    for path in [*sorted(folders), *files]:
        yield f"script/{path.relative_to(script.parent)}", path.resolve()


def _confinement(memory: int, devices: list[str]) -> dict[str, Any]:
    chosen: dict[str, Any] = {"count": -1} if devices == ["all"] else {"device_ids": devices}
    return {
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "read_only": True,
        "init": True,
        "tmpfs": {"/tmp": f"exec,mode=1777,size={memory}"},
        "shm_size": memory,
        "mem_limit": memory,
        "memswap_limit": memory,
        "pids_limit": _PROCESSES,
        "log_config": LogConfig(type="json-file"),  # the default driver may be one that is not read
        "device_requests": [DeviceRequest(capabilities=[["gpu"]], **chosen)] if devices else [],
    }
