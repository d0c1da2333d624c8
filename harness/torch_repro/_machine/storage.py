"""List and prune the cache, and list and build the Docker images."""

from collections.abc import Sequence

from msgspec import structs

from torch_repro._common.errors import InputError, UnavailableError
from torch_repro._common.progress import Progress
from torch_repro._common.versions import find_release, parse_version
from torch_repro._install.pins import load_pins
from torch_repro._install.spec import EnvSpec
from torch_repro._machine.answer import (
    CacheContents,
    CacheEntry,
    Image,
    ImageBuild,
    ImageBuilds,
    ImageList,
    PrunedCache,
)
from torch_repro._runner.docker import DockerBackend
from torch_repro._runner.engine import IMAGE_LABEL, Engine, engine_errors
from torch_repro._runner.session import Session, open_cache
from torch_repro._script.cuda import parse_cuda, variant_of
from torch_repro._script.options import Options
from torch_repro._script.repro import needs_of


def cache_contents() -> CacheContents:
    cache = open_cache()
    receipts = cache.entries()
    sizes = {receipt.name: receipt.size for receipt in receipts}
    entries = [
        CacheEntry(
            name=receipt.name,
            size_bytes=receipt.size,
            shared_bytes=sum(sizes.get(part, 0) for part in receipt.links_to),
        )
        for receipt in reversed(receipts)
    ]
    return CacheContents(
        path=cache.root, size_bytes=cache.size(), cap_bytes=cache.cap, entries=entries
    )


def prune_cache(keep: int, outcomes_too: bool) -> PrunedCache:
    freed = open_cache().prune(keep, outcomes_too)
    return PrunedCache(**vars(cache_contents()), freed_bytes=freed)


def list_images() -> ImageList:
    pins = list(load_pins().images)
    try:
        with engine_errors("listing images"):
            images = Engine().api.images(filters={"label": IMAGE_LABEL, "dangling": False})
    except UnavailableError as error:
        return ImageList(pins=pins, built=[], note=str(error))
    built = []
    for image in sorted(images, key=lambda image: image["Labels"][IMAGE_LABEL]):
        tag = image["Labels"][IMAGE_LABEL]
        packages = image["Labels"].get("torch-repro.pins", "").split()
        if tag in (image["RepoTags"] or ()):
            built.append(Image(tag=tag, size_bytes=image["Size"], packages=packages))
    return ImageList(pins=pins, built=built, note=None)


def build_images(
    names: Sequence[str], every_pin: bool, options: Options, progress: Progress
) -> ImageBuilds:
    """`names` are like 1.12.0 or 1.12.0+cu116. One failure does not stop the rest."""
    wanted: list[tuple[str, str | None, tuple[str, ...]]] = []
    for name in names:
        variant = name.partition("+")[2]
        cuda = parse_cuda(variant, f"The variant of {name}") if variant else options.cuda
        wanted.append((name, cuda, ()))
    if every_pin:
        wanted += [(pin.torch, pin.cuda, pin.extras) for pin in load_pins().images]
    if not wanted:
        raise InputError("Name a release to build, or pass --all.", "For example: build 1.12.0")

    with Session(structs.replace(options, backend="docker"), progress) as session:
        specs = []
        for name, cuda, extras in wanted:
            release = find_release(session.releases, parse_version(name, "RELEASE"), "RELEASE")
            specs.append(session.spec(release, needs_of([*options.requirements, *extras]), cuda))
        return ImageBuilds(images=[_build(session, spec) for spec in specs])


def _build(session: Session, spec: EnvSpec) -> ImageBuild:
    assert isinstance(session.backend, DockerBackend)
    version = f"{spec.torch}+{variant_of(spec.cuda)}" if spec.cuda else str(spec.torch)
    name = " with ".join([version, *spec.needs.extras])
    try:
        with session.progress.task(f"torch {name}"), session.environment(spec) as environment:
            session.progress.finish(f"torch {name}: ready")
            return ImageBuild(image=name, tag=session.backend.tag(environment.spec), error=None)
    except UnavailableError as error:
        session.progress.finish(f"torch {name}: not built")
        return ImageBuild(image=name, tag=None, error=f"{error} {error.next_step}".strip())
