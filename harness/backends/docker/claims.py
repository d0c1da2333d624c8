"""Cache entries that stand for an image, a container, or the layers of unfinished builds.

Evicting such an entry removes the thing from its engine, so images count against the cap, and a
killed command's container goes with its other leftovers. Nothing unclaimed is ever removed.
"""

import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.backends.docker.engine import Engine, engine_errors
from harness.cache import Cache
from harness.core.errors import UnavailableError
from harness.files import Records, fingerprint

_LATE_LAYER_SECONDS = 3600
"""How long a build that was cut short may still add a layer. After a kill, from its start."""


@dataclass(frozen=True)
class Claim:
    engine: str
    image: str = ""
    container: str = ""
    layers: str = ""

    def write(self, folder: Path) -> None:
        Records(folder, Claim).put("claim", self)


@contextmanager
def building(cache: Cache, engine: str) -> Iterator[str]:
    """Claim a build's layers, and yield the label that they must carry.

    A cache's builds share the claim, so none loses its newest layer to the clean-up of another.
    """
    label = fingerprint(socket.gethostname(), str(cache.root))[:12]
    with cache.scratch(f"layers-{fingerprint(engine, label)[:12]}") as folder:
        Claim(engine, layers=label).write(folder)
        unfinished = folder / f"{uuid.uuid4().hex}.build"
        unfinished.touch()
        try:
            yield label
        except BaseException:
            unfinished.touch()
            raise
        unfinished.unlink()


def remove_claimed(folder: Path) -> bool:
    """Remove what an entry claims. False if that must wait, for its own engine perhaps."""
    claim = Records(folder, Claim).get("claim")
    if not claim:
        return True
    engine = _current_engine()
    if not engine or engine.id != claim.engine:
        return False
    try:
        with engine_errors("cleaning up", missing_ok=not claim.layers):
            if claim.image:
                engine.api.remove_image(claim.image)
            elif claim.layers:
                engine.remove_layers(claim.layers)
            else:
                engine.api.remove_container(claim.container, v=True, force=True)
    except UnavailableError:
        return False
    since = time.time() - _LATE_LAYER_SECONDS
    return not any(build.stat().st_mtime > since for build in folder.glob("*.build"))


@cache
def _current_engine() -> Engine | None:
    try:
        return Engine()
    except UnavailableError:
        return None
