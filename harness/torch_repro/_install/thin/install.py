"""One thinned wheel, as an entry of the cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from packaging.version import Version

from torch_repro._common.errors import TooThinError
from torch_repro._install.cache import Cache
from torch_repro._install.index import Index
from torch_repro._install.spec import File
from torch_repro._install.thin.fetch import fetch_members
from torch_repro._install.thin.ranges import NoRangesError
from torch_repro._install.thin.selection import Level, is_gpu_library, keeps_member

_NEIGHBOURS = 2
"""So many other versions are searched for files that need not be fetched again."""


def install_thin(
    index: Index,
    file: File,
    url: str,
    level: Level,
    folder: Path,
    report: Callable[[int, int], None],
    is_downloaded: bool = False,
) -> None:
    """Raises TooThinError if the wheel has to be installed whole."""
    counted = 0

    def count(received: int, expected: int) -> None:
        nonlocal counted
        index.progress.count(0 if is_downloaded else received - counted)
        counted = received
        report(received, expected)

    def approve(left_out: list[str]) -> None:
        has_gpu_code = any(is_gpu_library(PurePosixPath(name).name) for name in left_out)
        if file.project == "torch" and level is Level.CPU and not has_gpu_code:
            raise TooThinError("", is_final=True)  # nothing that the user needs to hear

    keep = partial(keeps_member, level, file.project)
    neighbours, keep_kernels = _neighbours(index.cache, file), level is not Level.EMULATED
    try:
        fetch_members(index.http, url, folder, keep, neighbours, count, approve, keep_kernels)
    except NoRangesError as error:
        raise TooThinError(f"its wheel cannot be had in parts: {error}", is_final=True) from None


def _neighbours(cache: Cache, file: File) -> list[Path]:
    def distance(name: str) -> tuple[int, int]:
        other = Version(name.split("-")[-2])
        return abs(other.major - file.version.major), abs(other.minor - file.version.minor)

    kinds = (f"thin-{file.project}", f"emulated-{file.project}")
    names = [name for name in cache.names() if name.rsplit("-", 2)[0] in kinds]
    nearest = sorted(filter(cache.has, names), key=distance)[:_NEIGHBOURS]
    return [cache.folder(name) / "files" for name in nearest]
