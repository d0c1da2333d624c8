"""The cache's contents, for `cache info` and `cache prune`."""

from harness.cli.terminal import print_json, print_lines
from harness.core.sizes import format_size
from harness.store.cache import Cache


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
    if environments := [entry for entry in entries if entry.links_to]:
        lines.append("Environments, most recently used first (they share files):")
    for entry in environments:
        whole = entry.size + sum(sizes.get(part, 0) for part in entry.links_to)
        lines.append(f"  {format_size(whole):>8}  {entry.name}")
    print_lines(lines)
