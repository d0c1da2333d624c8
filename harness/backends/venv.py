"""Plain environments: a uv virtual environment whose files are links to unpacked wheels."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.version import Version

from harness.backends.base import Recipe
from harness.backends.local import local_transport
from harness.backends.machine import Hardware, loader_variables
from harness.backends.supervisor import Supervised, tuning_variables
from harness.core.repro import Needs
from harness.packages.files import Target
from harness.packages.pythons import Python
from harness.packages.resolver import Resolution
from harness.packages.supply import Supply
from harness.packages.uv import run_uv
from harness.packages.wheels import link_into
from harness.store.files import fingerprint


class VenvBackend:
    name = "venv"

    def __init__(self, supply: Supply, hardware: Hardware) -> None:
        self._supply, self._hardware = supply, hardware
        self._target = Target.this_machine()

    def recipe(self, release: Version, needs: Needs, refresh: bool) -> Recipe:
        variants = ("cpu", "") if self._hardware.device == "cpu" else ("",)
        resolution = self._supply.resolver.resolve(self._target, release, variants, needs, refresh)
        wheels = list(self._supply.wheels.entries(resolution, self._target))
        machine = (self._target.name, self._hardware, tuning_variables())
        return Recipe(resolution, fingerprint(self.name, resolution.python, wheels, machine))

    @contextmanager
    def prepare(self, recipe: Recipe) -> Iterator[Supervised]:
        supply, resolution = self._supply, recipe.resolution
        wheels = list(supply.wheels.entries(resolution, self._target))
        with supply.pythons.get(resolution.python) as python:
            identity = fingerprint(wheels, str(python.executable))
            name = f"venv-torch-{resolution.torch.version}-{identity[:12]}"
            parts = [*wheels, *filter(None, [python.entry])]
            with supply.cache.reserve([name, *parts]):
                folder = supply.cache.ensure(
                    name, lambda folder: self._make(folder, resolution, python), links_to=parts
                )
                environment = self._environment(folder, resolution)
                if self._hardware.device == "cuda":
                    yield replace(environment, device="cuda").prove(resolution.imports)
                else:
                    setup = msgspec.json.decode((folder / "setup.json").read_bytes())
                    yield replace(environment, setup=setup)

    def _make(self, folder: Path, resolution: Resolution, python: Python) -> None:
        supply, venv = self._supply, folder / "venv"
        site = venv / "lib" / f"python3.{resolution.python}" / "site-packages"
        with supply.wheels.unpacked(resolution, self._target, python.executable) as packages:
            supply.progress.status("installing")
            with supply.cache.scratch() as scratch:
                options = ("--no-project", "--python", python.executable)
                run_uv(supply.sources, scratch / "uv", "venv", *options, venv)
            for package in packages:
                link_into(package, site)
            if (site / "bin").is_dir():
                link_into(site / "bin", venv / "bin")
        supply.progress.status("checking that torch imports")
        proved = self._environment(folder, resolution).prove(
            resolution.imports, compile_modules=True
        )
        (folder / "setup.json").write_bytes(msgspec.json.encode(proved.setup))

    def _environment(self, folder: Path, resolution: Resolution) -> Supervised:
        variables = tuning_variables() | loader_variables(resolution, platform.libc_ver()[1])
        transport = local_transport(folder / "venv" / "bin" / "python", self._hardware.device)
        return Supervised(transport, "cpu", variables)
