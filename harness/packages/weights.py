"""About how large each release is, from the index's pages alone."""

from collections.abc import Iterable
from contextlib import suppress

from packaging.version import Version

from harness.core.costs import DownloadSize
from harness.core.cuda import variant_of
from harness.core.errors import NetworkError
from harness.packages.builds import Wish
from harness.packages.files import File
from harness.packages.index import Index

_CPU_WHEEL = 200_000_000
"""PyTorch's own index gives no sizes."""
_LIBRARIES_APART = Version("1.13")
_LIBRARIES_BYTES = 2_200_000_000


def weigh(index: Index, release: Version, wish: Wish) -> tuple[str, DownloadSize]:
    """The version, with its variant, that would probably be installed, and its weight."""

    def fitting(files: Iterable[File]) -> list[File]:
        return [f for f in files if f.release == release and wish.target.accepts(f)]

    usual, chosen = fitting(index.releases[release]), list[File]()
    with suppress(NetworkError):
        for variant in [variant_of(wish.cuda)] if wish.cuda else wish.variants:
            chosen = chosen or fitting(index.variant_files("torch", variant))
    if not (chosen := chosen or usual):
        return str(release), DownloadSize()
    version, size = chosen[0].version, max(file.size for file in chosen)
    usual_size = max((file.size for file in usual), default=0)
    if version.local == "cpu":
        return str(version), DownloadSize(size or min(usual_size, _CPU_WHEEL))
    size = size or usual_size
    # The CUDA libraries left the wheel in 1.13, and are never far larger than it.
    apart = release >= _LIBRARIES_APART and wish.target.name.startswith("linux x86_64")
    return str(version), DownloadSize(size, min(5 * size, _LIBRARIES_BYTES) if apart else 0)
