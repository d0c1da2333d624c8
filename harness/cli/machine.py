"""What is on this machine, for `cache`, `images` and `doctor`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import msgspec
from rich.text import Text

from harness.cache import Cache
from harness.cli.terminal import print_json, print_lines, styled
from harness.core.errors import UnavailableError
from harness.core.text import format_size

if TYPE_CHECKING:
    from harness.jobs.doctor import Check


def show_cache(cache: Cache, json: bool, freed: int | None = None) -> None:
    entries, size = cache.entries()[::-1], cache.size()
    if json:
        print_json(
            {
                "path": cache.root,
                "size_bytes": size,
                "cap_bytes": cache.cap,
                "entries": [{"name": entry.name, "size_bytes": entry.size} for entry in entries],
                **({} if freed is None else {"freed_bytes": freed}),
            }
        )
        return
    lines = [] if freed is None else [f"Freed {format_size(freed)}."]
    lines.append(f"{cache.root} holds {format_size(size)}; its cap is {format_size(cache.cap)}.")
    sizes = {entry.name: entry.size for entry in entries}
    if environments := [entry for entry in entries if entry.name.startswith(("venv-", "image-"))]:
        kept = "Kept, since they are recent, in use, or on another engine:"
        lines.append("Most recently used first; they may share files:" if freed is None else kept)
    for entry in environments:
        whole = entry.size + sum(sizes.get(part, 0) for part in entry.links_to)
        lines.append(f"  {format_size(whole):>8}  {entry.name}")
    print_lines(lines)


def show_images(json: bool) -> None:
    from harness.jobs.images import built_images, pinned_images

    pins, built, problem = pinned_images(), [], None
    try:
        built = built_images()
    except UnavailableError as error:
        problem = str(error)
    if json:
        print_json(
            {"pins": msgspec.to_builtins(pins), "built": [*map(asdict, built)], "note": problem}
        )
        return
    rows = [("torch", "torchvision", "CUDA", "Python", "extras")]
    rows += [
        (p.torch, p.torchvision or "paired", p.cuda, p.python, " ".join(p.extras)) for p in pins
    ]
    print_lines(
        [
            styled("Pinned", "bold"),
            *("  {:<9}{:<13}{:<6}{:<8}{}".format(*row).rstrip() for row in rows),
            styled("Built", "bold"),
            *(f"  {format_size(image.size_bytes):>8}  {image.tag}" for image in built),
            *([] if built else [f"  {problem or 'None yet.'}"]),
        ]
    )


def show_checks(checks: Sequence["Check"], json: bool) -> None:
    if json:
        print_json({"checks": [asdict(check) | {"ok": not check.remedy} for check in checks]})
        return
    lines: list[Text] = []
    for check in checks:
        mark = styled("! ", "yellow") if check.remedy else styled("✓ ", "green")
        lines.append(mark + styled(f"{check.name:<22}", "bold") + styled(check.found))
        if check.remedy:
            lines.append(styled(f"{'':<24}{check.remedy}", "dim"))
    print_lines(lines)
