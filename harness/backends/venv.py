"""Plain environments: a uv virtual environment whose files are links to unpacked wheels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from harness.backends.base import Recipe
from harness.backends.local import local_transport
from harness.backends.machine import cpu_model, local_gpu
from harness.backends.supervisor import Supervised, loader_variables, tuning_variables
from harness.core.cuda import Gpu
from harness.core.errors import NoBuildError
from harness.core.repro import Needs
from harness.files import fingerprint
from harness.packages.builds import Wish
from harness.packages.files import Target
from harness.packages.pythons import Python
from harness.packages.resolver import Resolution
from harness.packages.supply import Supply
from harness.packages.uv import run_uv
from harness.packages.wheels import link_into

_PYTHON = "venv/bin/python"


class VenvBackend:
    name = "venv"

    def __init__(self, supply: Supply) -> None:
        self._supply, self._target = supply, Target.this_machine()
        self.gpu: Gpu | None = None

    def find_gpu(self) -> Gpu | None:
        return local_gpu()

    def wish(self, release: Version, cuda: str | None) -> Wish:
        return Wish(self._target, self.gpu, cuda, variants=() if self.gpu else ("cpu",))

    def is_resolved(self, release: Version, cuda: str | None, needs: Needs) -> bool:
        return bool(self._supply.resolver.stored(release, self.wish(release, cuda), needs))

    def recipe(self, release: Version, cuda: str | None, needs: Needs, refresh: bool) -> Recipe:
        if needs.extras:
            raise NoBuildError(
                f"{needs.extras[0]} is built in images only.", "Use --backend docker."
            )
        resolution = self._supply.resolver.resolve(
            release, self.wish(release, cuda), needs, refresh
        )
        content = fingerprint(resolution.python, self._wheels(resolution))
        machine = (self._target.name, cpu_model(), self.gpu, tuning_variables())
        name = f"venv-torch-{resolution.torch.version}-{content[:12]}"
        return Recipe(
            resolution, name, fingerprint(self.name, content, machine), resolution.imports
        )

    @contextmanager
    def prepare(self, recipe: Recipe) -> Iterator[Supervised]:
        cache, resolution = self._supply.cache, recipe.resolution
        with self._supply.pythons.get(resolution.python) as python:
            parts = [*self._wheels(resolution), *filter(None, [python.entry])]
            entry = partial(
                cache.use,
                recipe.name,
                lambda folder: self._make(folder, resolution, python),
                links_to=parts,
                is_intact=lambda folder: (folder / _PYTHON).exists(),
            )

            def mend() -> None:
                with entry():
                    pass

            with entry() as folder:
                ready = self._environment(folder, resolution).ready(folder, on_gpu=bool(self.gpu))
                transport = local_transport(
                    folder / _PYTHON, bool(self.gpu), python.executable, mend
                )
                yield replace(ready, transport=transport)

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
        self._environment(folder, resolution).ready(folder, on_gpu=False)

    def _environment(self, folder: Path, resolution: Resolution) -> Supervised:
        variables = tuning_variables() | loader_variables(resolution.torch.release)
        transport = local_transport(folder / _PYTHON, on_gpu=bool(self.gpu))
        return Supervised(
            transport,
            resolution.imports,
            variables | {"KEEP_BYTECODE": "1"},
            models=str(self._supply.cache.models),
        )

    def _wheels(self, resolution: Resolution) -> list[str]:
        return list(self._supply.wheels.entries(resolution, self._target))
