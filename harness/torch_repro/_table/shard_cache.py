"""The cache of a shard on a cluster. Without locks, nodes would evict what others are using.

The submitting command holds a lock for each shard. A node that can take it too does not see locks.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from torch_repro._common.files import fingerprint, locked
from torch_repro._runner.session import open_cache

_VARIABLE = "TORCH_REPRO_CACHE"


def holding_probe(shard: Path) -> AbstractContextManager[bool]:
    return locked(_probe(shard))


def remove_probe(shard: Path) -> None:
    _probe(shard).unlink(missing_ok=True)


@contextmanager
def safe_cache(shard: Path) -> Iterator[None]:
    """On a node: keep to the user's cache if that is safe, and otherwise use one in `shard`."""
    if _is_safe(_probe(shard)):
        yield
        return
    users = os.environ.get(_VARIABLE, "")
    os.environ[_VARIABLE] = str(shard / "cache")
    try:
        yield
    finally:
        open_cache().trim(0)  # its images would outlive the folder
        os.environ[_VARIABLE] = users


def _is_safe(probe: Path) -> bool:
    if not probe.exists():  # the cache lies on this node's own disk
        return True
    with locked(probe, wait=False) as is_free:
        return not is_free


def _probe(shard: Path) -> Path:
    return open_cache().root / "locks" / f"shard-{fingerprint(str(shard))}"
