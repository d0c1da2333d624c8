"""From a release to its image, and from an image to an environment."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import Version

from harness.backends.base import Recipe
from harness.backends.docker import extras
from harness.backends.docker.archive import Member, tar, tree
from harness.backends.docker.claims import Claim, building
from harness.backends.docker.compiler import SPECS, compiler_for_image
from harness.backends.docker.containers import MODELS, Containers
from harness.backends.docker.engine import Engine
from harness.backends.docker.pins import Extra, images_folder, load_pins
from harness.backends.supervisor import Supervised, loader_variables, tuning_variables
from harness.core.cuda import Gpu, variant_of
from harness.core.errors import InputError
from harness.core.repro import Needs
from harness.files import fingerprint, scan
from harness.packages.builds import Wish
from harness.packages.files import is_part_of_torch
from harness.packages.supply import Supply

DEFAULT_BASE_IMAGE = "debian:bookworm-slim"


class DockerBackend:
    name = "docker"

    def __init__(self, supply: Supply, engine: Engine, base_image: str | None) -> None:
        self._supply, self._engine = supply, engine
        self.base_name = base_image or DEFAULT_BASE_IMAGE
        self._containers = Containers(engine, supply.cache)
        self._dockerfile = (images_folder() / "Dockerfile").read_bytes()
        self.pins = load_pins()
        self.gpu: Gpu | None = None

    def find_gpu(self) -> Gpu | None:
        return self._containers.find_gpu(self._base["Id"]) if self._engine.may_have_gpu else None

    def wish(self, release: Version, cuda: str | None) -> Wish:
        lines = self.pins.lines_for(release)
        line = next((line for line in lines if line.cuda == cuda), lines[0] if lines else None)
        return Wish(
            self._engine.target,
            self.gpu,
            cuda,
            variants=tuple(map(variant_of, self.pins.cuda_for(release))),
            python=Version(line.python).minor if line else None,
            torchvision=(line and line.torchvision) or "",
        )

    def is_resolved(self, release: Version, cuda: str | None, needs: Needs) -> bool:
        wish = self.wish(release, cuda)
        return bool(self._supply.resolver.stored(release, wish, self._with_tools(needs)))

    def recipe(self, release: Version, cuda: str | None, needs: Needs, refresh: bool) -> Recipe:
        wanted = {name: self._extra(name) for name in needs.extras}
        resolution = self._supply.resolver.resolve(
            release, self.wish(release, cuda), self._with_tools(needs), refresh
        )
        content = fingerprint(
            self._dockerfile,
            SPECS,
            self._base["Id"],
            resolution.python,
            list(self._supply.wheels.entries(resolution, self._engine.target)),
            {name: extras.identify(name, extra) for name, extra in wanted.items()},
        )
        version = str(resolution.torch.version).replace("+", "-")
        name = "-".join([version, f"py3.{resolution.python}", *wanted, content[:12]])
        identity = fingerprint(self.name, content, self._engine.id, self.gpu, self._tuning)
        # Every image has torchvision, but a fault in it stops only the scripts that use it.
        imports = [m for m in resolution.imports if m != "torchvision" or needs.torchvision]
        tag = f"torch-repro:{name}"
        return Recipe(resolution, tag, identity, (*imports, *needs.extras), needs.extras)

    @contextmanager
    def prepare(self, recipe: Recipe) -> Iterator[Supervised]:
        cache = self._supply.cache
        entry = f"image-{recipe.name.partition(':')[2]}-{fingerprint(self._engine.id)[:6]}"
        with cache.use(
            entry,
            lambda folder: self._make(folder, recipe),
            is_intact=lambda _: bool(self._engine.inspect(recipe.name)),
        ) as folder:
            yield self._environment(recipe).ready(folder, on_gpu=bool(self.gpu))

    def _make(self, folder: Path, recipe: Recipe) -> int:
        Claim(self._engine.id, image=recipe.name).write(folder)
        if not self._engine.inspect(recipe.name):
            self._build(recipe)
        return int((self._engine.inspect(recipe.name) or self._base)["Size"] - self._base["Size"])

    def _build(self, recipe: Recipe) -> None:
        supply, resolution, target = self._supply, recipe.resolution, self._engine.target
        with ExitStack() as stack:
            sources = stack.enter_context(supply.cache.scratch())
            for name in recipe.extras:
                extras.fetch(name, self._extra(name), sources / name)
            own_python = stack.enter_context(supply.pythons.get(resolution.python)).executable
            python = stack.enter_context(supply.pythons.for_image(resolution.python, target))
            packages = stack.enter_context(supply.wheels.unpacked(resolution, target, own_python))
            members: list[Member] = [("compiler/.keep", b"")]
            if any((package / "torch/_inductor").is_dir() for package in packages):
                members += tree("compiler", stack.enter_context(compiler_for_image(supply, target)))
            members += tree("python", python)
            members += tree("packages/extras", sources)
            for file, package in zip(resolution.files, packages, strict=True):
                venv = f"{'release' if is_part_of_torch(file.project) else 'packages'}/venv"
                members += tree(f"{venv}/lib/python3.{resolution.python}/site-packages", package)
                members += (
                    tree(f"{venv}/bin", package / "bin") if (package / "bin").is_dir() else []
                )

            supply.progress.status("sending the files to the engine")
            stack.enter_context(
                supply.cache.make_room(sum(scan(package).size for package in packages))
            )
            label = stack.enter_context(building(supply.cache, self._engine.id))
            members.append(("Dockerfile", self._filled_in(recipe, label)))
            base = {"BASE_IMAGE": self._base["Id"]}
            for step in self._engine.build(tar(members), recipe.name, base):
                if step.split()[3] in ("COPY", "RUN"):
                    supply.progress.status(f"building the image, step {step.split()[1]}")

    def _filled_in(self, recipe: Recipe, label: str) -> bytes:
        pins = [f"{file.project}=={file.version}" for file in recipe.resolution.files]
        pins = [f"python==3.{recipe.resolution.python}", *pins, *recipe.extras]
        labelled = self._dockerfile.replace(b"@IMAGE@", recipe.name.encode())
        labelled = labelled.replace(b"@CACHE@", label.encode())
        return labelled.replace(b"@PINS@", " ".join(pins).encode())

    def _environment(self, recipe: Recipe) -> Supervised:
        transport = self._containers.transport(recipe.name, self.gpu)
        variables = self._tuning | loader_variables(recipe.resolution.torch.release)
        return Supervised(transport, recipe.imports, variables, contained=True, models=MODELS)

    def _with_tools(self, needs: Needs) -> Needs:
        wanted = map(self._extra, needs.extras)
        tools = {tool for extra in wanted for tool in (*extras.BUILD_TOOLS, *extra.requires)}
        return replace(needs, requirements=(*needs.requirements, *sorted(tools)))

    def _extra(self, name: str) -> Extra:
        if name not in self.pins.extras:
            raise InputError(
                f"The pins give no source for {name}.", f"Add [extras.{name}] to them."
            )
        return self.pins.extras[name]

    @property
    def _tuning(self) -> dict[str, str]:
        return tuning_variables() if self._engine.is_local else {}

    @cached_property
    def _base(self) -> dict[str, Any]:
        if found := self._engine.inspect(self.base_name):
            return found
        self._supply.progress.status(f"pulling {self.base_name}")
        return self._engine.pull(self.base_name)
