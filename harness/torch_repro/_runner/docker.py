"""The Docker back end: a spec is an image, and a job runs in a locked-down container of it.

Files go in through the engine's API, so the engine may be far away.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from torch_repro._common.errors import ReproError, UnavailableError
from torch_repro._common.files import fingerprint, scan, shipped
from torch_repro._install import keys
from torch_repro._install.installer import Installer, overlay_writer
from torch_repro._install.programs import certificate_bundle
from torch_repro._install.spec import EnvSpec, Target, is_part_of_torch
from torch_repro._install.toolchains import COMPILER
from torch_repro._runner.base import (
    GRACE_SECONDS,
    INSIDE,
    Channel,
    Environment,
    Request,
    tuning_variables,
)
from torch_repro._runner.engine import Claim, Engine, Member, building, engine_errors, tar, tree
from torch_repro._runner.local import local_gpu
from torch_repro._script.cuda import Gpu, read_gpu, variant_of
from torch_repro._script.repro import Needs

_REVISION = 1
"""Raise it if a change to the Dockerfile or the containers could change an outcome."""
_MODELS = {"Type": "volume", "Source": "torch-repro-models", "Target": "/models"}
_TRUST = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), "/job/certificates.pem")
"""A run gets this machine's certificates, since an image may have none."""
_PYTHON = ["/opt/venv/bin/python", "-I", "-S"]
_INSIDE = "/job/inside"
_SUPERVISOR = [*_PYTHON, f"{_INSIDE}/supervise.py", "/job/job.json"]
_HEADROOM = 200_000_000
"""A container gets this much memory beyond the script's, for the supervisor and libraries."""


class DockerBackend:
    name = "docker"

    def __init__(self, installer: Installer, engine: Engine, base_image: str | None) -> None:
        self.gpu: Gpu | None = None
        self.pins = installer.pins
        self.base_name = base_image or os.getenv("TORCH_REPRO_BASE_IMAGE") or "debian:bookworm-slim"
        self._installer = installer
        self._engine = engine
        self._dockerfile = shipped("images/Dockerfile").read_bytes()
        self._tuning = tuning_variables() if engine.is_local else {}

    def find_gpu(self) -> Gpu | None:
        """Ask nvidia-smi in a container. This raises if the engine refuses a GPU that it has."""

        def nvidia_smi(gpus: str, command: list[str]) -> str:
            with self._container(self._base["Id"], command, _host_config(0, gpus), gpus) as name:
                return self._engine.run_to_end(name, 60).decode(errors="replace")

        if self._engine.is_local and shutil.which("nvidia-smi"):
            # The engine is outside any Slurm job, and sees GPUs that are not ours.
            ours = local_gpu()
            return ours if ours and read_gpu(partial(nvidia_smi, ours.device_id)) else None
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") if self._engine.is_local else None
        return read_gpu(partial(nvidia_smi, "all"), visible) if self._engine.may_have_gpu else None

    def spec(self, release: Version, needs: Needs, cuda: str | None) -> EnvSpec:
        needs = self.pins.with_requirements_of_extras(needs)
        target = Target.linux(self._engine.architecture, Version("2.28"))
        variants = tuple(map(variant_of, self.pins.cuda_for(release))) if self.gpu else ("cpu",)
        spec = EnvSpec(release, needs, target, self.gpu, cuda, variants, torchvision="")
        pins = self.pins.for_release(release)
        if not pins:
            return spec
        pin = next((pin for pin in pins if pin.cuda == cuda), pins[0])
        return replace(spec, python=Version(pin.python).minor, torchvision=pin.torchvision or "")

    def key_fields(self, spec: EnvSpec) -> keys.Fields:
        return keys.environment(
            backend=self.name,
            revision=_REVISION,
            contents=self._installer.contents(spec.whole),
            system=self._base["Id"],
            host=self._engine.id,
            gpu=self.gpu,
            tuning=self._tuning,
            compiler=COMPILER,
        )

    def tag(self, spec: EnvSpec) -> str:
        resolution = self._installer.resolver.resolve(spec)
        version = str(resolution.torch.version).replace("+", "-")
        installed = self._installer.contents(spec).values()
        content = fingerprint(self._dockerfile, COMPILER, self._base["Id"], *installed)
        kind = ["thin"] if spec.thin else ["emulated"] if spec.emulated else []
        parts = [version, f"py3.{resolution.python}", *spec.needs.extras, *kind, content[:12]]
        return f"torch-repro:{'-'.join(parts)}"

    @contextmanager
    def open(self, spec: EnvSpec) -> Iterator[Environment]:
        engine, cache, tag = self._engine, self._installer.cache, self.tag(spec)
        imports = self._installer.resolver.resolve(spec).imports
        if "torchvision" in imports and not spec.needs.torchvision:
            imports.remove("torchvision")  # every image has it; a broken one stops only its users

        def make(folder: Path) -> int:
            Claim(engine.id, image=tag).write(folder)
            if not engine.inspect(tag):
                self._build(spec, tag)
            return int((engine.inspect(tag) or self._base)["Size"] - self._base["Size"])

        name = f"image-{tag.partition(':')[2]}-{fingerprint(engine.id)[:6]}"
        with cache.use(name, make, is_intact=lambda _: bool(engine.inspect(tag))) as folder:
            yield Environment(
                supervise=partial(self._supervise, tag),
                attach=partial(self._attach, tag),
                spec=spec,
                imports=[*imports, *spec.needs.extras],
                variables=self._tuning,
                folder=folder,
                models=_MODELS["Target"],
                wall="container",
            )

    def _supervise(self, image: str, request: Request, files: Sequence[Path]) -> bytes:
        with self._job_container(image, _SUPERVISOR, request, files) as name:
            return self._engine.run_to_end(name, request["seconds"] + GRACE_SECONDS)

    @contextmanager
    def _attach(
        self, image: str, program: Path, request: Request, files: Sequence[Path]
    ) -> Iterator[Channel]:
        command = [*_PYTHON, f"{_INSIDE}/{program.name}", _INSIDE]
        with self._job_container(image, command, request, files) as name:
            modules = [(file.name, file) for file in program.parent.glob("*.py")]
            if program.parent != INSIDE:
                self._engine.api.put_archive(name, _INSIDE, tar(modules))
            with self._engine.run_attached(name) as (connection, receive):
                yield Channel(connection, receive, _in_container)

    @contextmanager
    def _job_container(
        self, image: str, command: list[str], request: Request, files: Sequence[Path]
    ) -> Iterator[str]:
        engine, gpu = self._engine, self.gpu.device_id if self.gpu else None
        if request["data"] and not engine.is_local:
            raise UnavailableError("--data needs an engine on this machine.")
        config = _host_config(request["memory"], gpu)
        mounts = config["mounts"]
        for path in request["data"].values():
            mounts.append({"Type": "bind", "Source": path, "Target": path, "ReadOnly": True})
        members = list(_job_files(request, files))
        if request["network"]:
            config["network_mode"] = "bridge"
            mounts += [_MODELS] if request["models"] else []
            members.append(("certificates.pem", certificate_bundle(self._installer.index.sources)))
        with self._container(image, command, config, gpu or "void") as name:
            engine.api.put_archive(name, "/job", tar(members, writable=True))
            yield name

    @contextmanager
    def _container(
        self, image: str, command: list[str], config: dict[str, Any], gpus: str
    ) -> Iterator[str]:
        engine, cache = self._engine, self._installer.cache
        with cache.scratch() as folder, engine_errors("running a container"):
            name = f"torch-repro-{folder.name}"
            Claim(engine.id, container=name).write(folder)  # leaving `scratch` then removes it
            engine.api.create_container(
                image,
                name=name,
                entrypoint=command,
                stdin_open=command[-1] == _INSIDE,  # an attached program reads its input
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

    def _build(self, spec: EnvSpec, tag: str) -> None:
        installer, toolchains = self._installer, self._installer.toolchains
        minor = installer.resolver.resolve(spec).python
        with ExitStack() as stack:
            write_overlay = stack.enter_context(overlay_writer(spec, installer))
            extras = stack.enter_context(installer.unpacked_extras(spec))
            own_python = stack.enter_context(toolchains.python(minor))
            image_python = stack.enter_context(toolchains.python(minor, spec.target))
            packages = stack.enter_context(installer.unpacked(spec, own_python))

            site = f"venv/lib/python3.{minor}/site-packages"
            context: list[Member] = [("compiler/.keep", b""), ("packages/.keep", b"")]
            has_inductor = any(
                (folder / "torch/_inductor").is_dir() for folder in packages.values()
            )
            if has_inductor and not spec.emulated:
                compiler = stack.enter_context(toolchains.compiler(spec.target))
                context += tree("compiler", compiler / "conda")
            context += tree("python", image_python.parent.parent.resolve())
            overlay = stack.enter_context(installer.cache.scratch())
            write_overlay(packages.values(), overlay)
            context += tree(f"packages/{site}", overlay)
            for folder in extras:
                context += tree(f"packages/{site}", folder)
            for file, folder in packages.items():
                layer = "release" if is_part_of_torch(file.project) else "packages"
                context += tree(f"{layer}/{site}", folder)
                if (folder / "bin").is_dir():
                    context += tree(f"{layer}/venv/bin", folder / "bin")

            installer.progress.status("sending the files to the engine")
            size = sum(scan(folder).size for folder in packages.values())
            stack.enter_context(installer.cache.make_room(size))
            label = stack.enter_context(building(installer.cache, self._engine.id))
            pins = [f"python==3.{minor}", *(f"{f.project}=={f.version}" for f in packages)]
            dockerfile = self._dockerfile.decode().replace("@IMAGE@", tag).replace("@CACHE@", label)
            dockerfile = dockerfile.replace("@PINS@", " ".join([*pins, *spec.needs.extras]))
            context.append(("Dockerfile", dockerfile.encode()))
            for step in self._engine.build(tar(context), tag, {"BASE_IMAGE": self._base["Id"]}):
                installer.progress.status(f"building the image, step {step}")

    @cached_property
    def _base(self) -> dict[str, Any]:
        if found := self._engine.inspect(self.base_name):
            return found
        self._installer.progress.status(f"pulling {self.base_name}")
        try:
            with engine_errors(f"pulling {self.base_name}"):
                self._engine.api.pull(self.base_name)
                return dict(self._engine.api.inspect_image(self.base_name))
        except UnavailableError as error:
            step = "Name a base image that the engine has or can pull, with --base-image."
            raise ReproError(str(error), step) from None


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


def _in_container(request: Request) -> Request:
    env = _TRUST | request["env"] if request["network"] else request["env"]
    script = f"/job/script/{Path(request['script']).name}"
    environment = ["/job/certificates.pem", *([script] if request["command"] else [])]
    return request | {"script": script, "env": env, "environment": environment}


def _job_files(request: Request, files: Sequence[Path]) -> Iterator[Member]:
    script = Path(request["script"])
    yield "job.json", msgspec.json.encode(_in_container(request))
    programs = sorted(INSIDE.rglob("*.py"))
    for path in [*sorted({program.parent for program in programs}), *programs]:
        yield str(path.relative_to(INSIDE.parent)), path
    if request["command"]:
        yield from tree(f"script/{script.name}", script)
    folders = {f for file in files for f in file.parents if f.is_relative_to(script.parent)}
    for path in [*sorted(folders), *files]:
        yield f"script/{path.relative_to(script.parent)}", path.resolve()
