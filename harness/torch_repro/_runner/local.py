"""The back ends on this machine: virtual environments, and an interpreter that the user has."""

import os
import platform
import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO

import msgspec
from packaging.version import Version

from torch_repro._common.errors import InputError, UnavailableError
from torch_repro._common.files import fingerprint
from torch_repro._common.threads import on_cancel
from torch_repro._install import keys
from torch_repro._install.bytecode import borrow_bytecode, compiling_meanwhile
from torch_repro._install.installer import Installer, link_into, overlay_writer
from torch_repro._install.programs import run_uv
from torch_repro._install.spec import EnvSpec, Target
from torch_repro._install.toolchains import python_command
from torch_repro._runner.base import (
    GRACE_SECONDS,
    INSIDE,
    Channel,
    Environment,
    Request,
    tuning_variables,
)
from torch_repro._runner.precompiled import precompiled
from torch_repro._runner.versions import read_versions
from torch_repro._runner.walls import local_wall
from torch_repro._script.cuda import Gpu, read_gpu
from torch_repro._script.repro import OLDEST_PYTHON, Needs

_REVISION = 1
"""Raise it if a change to how environments are made could change an outcome."""
_PYTHON = "venv/bin/python"
_LENDERS = 3
"""This many other environments are searched for byte-code."""
# Only named variables are passed on, since any other might hold a secret.
_FOR_ANY_RUN = ("TMPDIR", "TZ", "CC", "CXX", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_FOR_THE_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "HF_ENDPOINT")
_FOR_A_GPU = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")
_FOR_USERS_PYTHON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONNOUSERSITE", "GLIBC_TUNABLES")
_DESCRIBE_PYTHON = f"""
import importlib.util, site, sys
assert sys.version_info >= (3, {OLDEST_PYTHON})
del sys.path[0]
specs = filter(None, map(importlib.util.find_spec, ["torch", "torchvision"]))
packages = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
print(chr(0).join([sys.executable, site.getuserbase(), *sys.path, *packages]))
"""


class VenvBackend:
    """An environment's files are hard links to unpacked wheels."""

    name = "venv"

    def __init__(self, installer: Installer, gpu: Gpu | None = None) -> None:
        self.gpu = gpu
        self._installer = installer
        self._target = Target.this_machine()

    def spec(self, release: Version, needs: Needs, cuda: str | None) -> EnvSpec:
        variants = () if self.gpu else ("cpu",)
        if needs.extras:
            needs = self._installer.pins.with_requirements_of_extras(needs)
        return EnvSpec(release, needs, self._target, self.gpu, cuda, variants)

    def key_fields(self, spec: EnvSpec) -> keys.Fields:
        return keys.environment(
            backend=self.name,
            revision=_REVISION,
            contents=self._installer.contents(spec.whole),
            system=self._target.name,
            host=_cpu_model(),
            gpu=self.gpu,
            tuning=tuning_variables(),
        )

    @contextmanager
    def open(self, spec: EnvSpec) -> Iterator[Environment]:
        installer = self._installer
        resolution = installer.resolver.resolve(spec)
        contents = fingerprint(*installer.contents(spec).values())
        name = f"venv-torch-{resolution.torch.version}-{contents[:12]}"
        parts = [*installer.entries(spec), f"python-3.{resolution.python}"]
        with installer.toolchains.python(resolution.python) as python:
            make = partial(self._make, spec, python)
            with (
                installer.cache.use(name, make, parts, lambda f: (f / _PYTHON).exists()) as folder,
                self._with_precompiled(self._environment(spec, folder), folder) as environment,
            ):
                yield environment

    @contextmanager
    def _with_precompiled(self, environment: Environment, folder: Path) -> Iterator[Environment]:
        def make(entry: Path) -> None:
            self._installer.progress.status("precompiling Inductor's header")
            environment.precompile(entry)

        cache, release = self._installer.cache, environment.spec.torch
        with precompiled(cache, release, folder, _cpu_model(), make) as kept:
            yield replace(environment, precompiled=kept)

    def _make(self, spec: EnvSpec, python: Path, folder: Path) -> None:
        installer, venv = self._installer, folder / "venv"
        with (
            overlay_writer(spec, installer) as write_overlay,
            installer.unpacked_extras(spec) as extras,
            installer.unpacked(spec, python) as packages,
        ):
            installer.progress.status("installing")
            scratch = installer.cache.process_scratch  # uv keeps its facts about this Python here
            run_uv(installer.index.sources, scratch, "venv", "--no-project", "-p", python, venv)
            site = next(venv.glob("lib/python*/site-packages"))
            for package in [*packages.values(), *extras]:
                link_into(package, site)
            write_overlay(packages.values(), site)
            if (site / "bin").is_dir():
                link_into(site / "bin", venv / "bin")
        others = installer.cache.nearest(spec.torch, "venv-torch")
        sites = filter(Path.is_dir, (other / site.relative_to(folder) for other in others))
        linked, uncompiled = borrow_bytecode(site, islice(sites, _LENDERS))
        if linked > len(uncompiled):
            return  # a smoke test would add little byte-code, and a run may make it needless
        installer.progress.status("checking that torch imports")
        with compiling_meanwhile(python, uncompiled):
            self._environment(spec, folder).smoke_test()

    def _environment(self, spec: EnvSpec, folder: Path) -> Environment:
        imports = [*self._installer.resolver.resolve(spec).imports, *spec.needs.extras]
        only_imports = not (spec.gpu or spec.emulated or spec.needs.extras)
        versions = read_versions(folder / "venv", imports) if only_imports else {}
        return Environment(
            supervise=partial(_supervise, folder / _PYTHON, self.gpu),
            attach=partial(_attach, folder / _PYTHON, self.gpu),
            spec=spec,
            imports=imports,
            variables=tuning_variables(),
            folder=folder,
            models=str(self._installer.cache.models),
            wall=local_wall(),
            bytecode=os.path.realpath(folder),
            expected_setup=versions and versions | {"cpu": _cpu_model().strip()},
        )


class ExistingBackend:
    """Every job runs on the user's interpreter as it is, whatever its spec says."""

    name = "existing"

    def __init__(self, python: str, gpu: Gpu | None = None) -> None:
        """Find the real interpreter behind a path, a command or a shim."""
        command = python_command(python)
        try:
            describe = [command, "-c", _DESCRIBE_PYTHON]
            output = subprocess.check_output(describe, stdin=DEVNULL, stderr=DEVNULL, timeout=60)
            executable, user_base, *search_path = os.fsdecode(output).splitlines()[-1].split("\0")
        except (OSError, subprocess.SubprocessError, ValueError, IndexError):
            raise InputError(
                f"--python {python} is not a Python interpreter, 3.{OLDEST_PYTHON} or newer.",
                "Give a path like .venv/bin/python. For a version, use --python-version.",
            ) from None
        self.gpu = gpu
        self._search_path = list(map(os.path.abspath, search_path))
        self._packages = [part for entry in self._search_path for part in _importable(Path(entry))]
        self._supervise = partial(_supervise, Path(executable), gpu)
        self._attach = partial(_attach, Path(executable), gpu)
        # The run has another home and working folder, and must still find the same packages.
        self._variables = tuning_variables() | _inherit(*_FOR_USERS_PYTHON)
        self._variables["PYTHONUSERBASE"] = user_base
        if python_path := os.environ.get("PYTHONPATH"):
            folders = map(os.path.abspath, python_path.split(os.pathsep))
            self._variables["PYTHONPATH"] = os.pathsep.join(folders)

    def spec(self, release: Version, needs: Needs, cuda: str | None) -> EnvSpec:
        return EnvSpec(release, needs, Target.this_machine(), self.gpu)

    def key_fields(self, spec: EnvSpec) -> None:
        """Nothing is stored, since the user's packages can change while their versions do not."""

    @contextmanager
    def open(self, spec: EnvSpec) -> Iterator[Environment]:
        imports = ["torch", "torchvision"] if spec.needs.torchvision else ["torch"]
        imports += spec.needs.extras
        yield Environment(
            supervise=self._supervise,
            attach=self._attach,
            spec=spec,
            imports=imports,
            variables=self._variables,
            wall=local_wall(),
            readable=self._packages,
            import_folders=self._search_path,
        )


def _importable(entry: Path) -> list[str]:
    """List only the code in an entry of sys.path, which may be a checkout or a home folder."""
    is_installed = entry.name.endswith("-packages") or any(entry.glob("*.dist-info"))
    if is_installed or not entry.is_dir() or (entry / "__init__.py").exists():
        return [str(entry)]
    modules = [*entry.glob("*.py"), *entry.glob("*.so"), *entry.glob("*.egg-info")]
    packages = [file.parent for file in entry.glob("*/__init__.py")]
    return list(map(str, [*modules, *packages, entry / "__pycache__"]))


def local_gpu() -> Gpu | None:
    def nvidia_smi(command: list[str]) -> str:
        try:
            return subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
        except (OSError, subprocess.TimeoutExpired):
            return ""

    return read_gpu(nvidia_smi, os.environ.get("CUDA_VISIBLE_DEVICES"))


def _supervise(python: Path, gpu: Gpu | None, request: Request, _: Sequence[Path]) -> bytes:
    with tempfile.TemporaryFile() as output:
        with _start(python, gpu, [INSIDE / "supervise.py"], request, output, output) as supervisor:
            assert supervisor.stdin
            with suppress(BrokenPipeError):  # it has died, and its output says why
                supervisor.stdin.write(msgspec.json.encode(request) + b"\n")
            # wait() with a timeout polls, and would add up to 50 ms to every run.
            seconds, started = request["seconds"] + GRACE_SECONDS, time.monotonic()
            alarm = threading.Timer(seconds, supervisor.kill)
            alarm.start()
            try:
                with on_cancel(supervisor.stdin.close):
                    supervisor.wait()
            finally:
                alarm.cancel()
            if time.monotonic() - started >= seconds:
                raise UnavailableError(f"{python} did not run the script.")
        output.seek(0)
        return output.read()


@contextmanager
def _attach(
    python: Path, gpu: Gpu | None, program: Path, request: Request, _: Sequence[Path]
) -> Iterator[Channel]:
    ours, theirs = socket.socketpair()
    with theirs:
        stream = theirs.fileno()
        server = _start(python, gpu, [program, INSIDE], request, stream, DEVNULL, stream)
    try:
        with ours:
            yield Channel(ours, partial(ours.recv, 1 << 16))
    finally:
        try:
            server.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            server.kill()


def _start(
    python: Path,
    gpu: Gpu | None,
    arguments: Sequence[Path],
    request: Request,
    stdout: IO[bytes] | int,
    stderr: IO[bytes] | int,
    stdin: int = PIPE,
) -> subprocess.Popen[bytes]:
    """A supervisor must outlive a killed tool, to clean up. Closing its input ends the run."""
    env = _inherit(*_FOR_ANY_RUN)
    if gpu:
        env |= _inherit(*_FOR_A_GPU)
    if request["network"]:
        env |= _inherit(*_FOR_THE_NETWORK, *map(str.lower, _FOR_THE_NETWORK))
    env["PATH"] = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    env["USER"] = "torch-repro"  # for a report, the system's list of users may be out of reach
    env["LANG"] = "C.UTF-8"
    env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # nvidia-smi numbers GPUs in this order
    return subprocess.Popen(
        [python, "-I", "-S", *arguments],
        bufsize=0,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=env,
        start_new_session=True,
    )


def _inherit(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


@cache
def _cpu_model() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.machine()
