"""What this machine has, for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch_repro._answer.text import styled
from torch_repro._common.text import format_size

if TYPE_CHECKING:
    from torch_repro._install.cache import Cache
    from torch_repro._machine.doctor import Check
from torch_repro._cli.text import Lines


def of_checks(checks: Sequence[Check]) -> Lines:
    for name, found, remedy in checks:
        mark = styled("! ", "yellow") if remedy else styled("✓ ", "green")
        yield mark + styled(f"{name:<22}", "bold") + styled(found)
        if remedy:
            yield styled(f"{'':<24}{remedy}", "dim")


def of_cache(cache: Cache, heading: str) -> Lines:
    yield f"{cache.root} holds {format_size(cache.size())}; its cap is {format_size(cache.cap)}."
    entries = cache.entries()
    sizes = {entry.name: entry.size for entry in entries}
    environments = [entry for entry in entries if entry.name.startswith(("venv-", "image-"))]
    if environments:
        yield heading
    for entry in reversed(environments):
        size = entry.size + sum(sizes.get(part, 0) for part in entry.links_to)
        yield f"  {format_size(size):>8}  {entry.name}"


def of_images(listing: dict[str, Any]) -> Lines:
    row = "  {:<9}{:<13}{:<6}{:<8}{}".format
    yield styled("Pinned", "bold")
    yield row("torch", "torchvision", "CUDA", "Python", "extras")
    for pin in listing["pins"]:
        torchvision, extras = pin["torchvision"] or "paired", " ".join(pin["extras"])
        yield row(pin["torch"], torchvision, pin["cuda"], pin["python"], extras).rstrip()
    yield styled("Built", "bold")
    for image in listing["built"]:
        yield f"  {format_size(image['size_bytes']):>8}  {image['tag']}"
    if not listing["built"]:
        yield f"  {listing['note'] or 'None yet.'}"
