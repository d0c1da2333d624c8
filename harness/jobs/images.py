"""Listing and building images ahead of their use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from harness.backends.docker.engine import IMAGE_LABEL, Engine
from harness.backends.docker.pins import Pin, load_pins
from harness.core.cuda import parse_cuda, variant_of
from harness.core.errors import UnavailableError
from harness.core.progress import Progress
from harness.core.repro import Needs, needs_of
from harness.core.versions import find_release, parse_version
from harness.jobs.settings import Settings
from harness.jobs.setup import open_backend, open_supply


@dataclass(frozen=True)
class Image:
    tag: str
    size_bytes: int
    packages: list[str]


@dataclass(frozen=True)
class Order:
    release: Version
    cuda: str | None
    needs: Needs

    def __str__(self) -> str:
        variant = f"+{variant_of(self.cuda)}" if self.cuda else ""
        return " with ".join([f"{self.release}{variant}", *self.needs.extras])


@dataclass(frozen=True)
class Built:
    image: str
    tag: str | None = None
    error: str | None = None


def pinned_images() -> Sequence[Pin]:
    return load_pins().images


def built_images() -> list[Image]:
    """Raises UnavailableError without an engine."""
    images = [
        Image(tag, image["Size"], image["Labels"].get("torch-repro.pins", "").split())
        for image in Engine().images()
        if (tag := image["Labels"][IMAGE_LABEL]) in (image["RepoTags"] or ())
    ]
    return sorted(images, key=lambda image: image.tag)


def order_for(text: str, cuda: str | None, requirements: Sequence[str]) -> Order:
    """Read a release such as 1.12.0, or one of its variants such as 1.12.0+cu116."""
    variant = text.partition("+")[2]
    cuda = parse_cuda(variant, f"The variant of {text}") if variant else cuda
    return Order(parse_version(text, "The release"), cuda, needs_of(requirements))


def orders_for_pins(requirements: Sequence[str]) -> list[Order]:
    return [order_for(p.torch, p.cuda, [*requirements, *p.extras]) for p in pinned_images()]


def build_images(
    orders: Sequence[Order], settings: Settings, progress: Progress
) -> Iterator[Built]:
    """One failure does not stop the rest."""
    supply = open_supply(settings, progress)
    backend = open_backend(replace(settings, backend="docker"), supply)
    known = list(supply.index.releases)
    releases = [find_release(known, order.release, "The release") for order in orders]
    for order, release in zip(orders, releases, strict=True):
        try:
            with progress.task(f"torch {order}"):
                recipe = backend.recipe(release, order.cuda, order.needs, settings.refresh)
                with backend.prepare(recipe):
                    built = Built(str(order), tag=recipe.name)
        except UnavailableError as error:
            built = Built(str(order), error=f"{error} {error.next_step}".strip())
        supply.cache.trim(supply.cache.cap)
        progress.finish(f"torch {order}: {'not built' if built.error else 'ready'}")
        yield built
