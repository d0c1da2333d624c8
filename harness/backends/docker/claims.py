"""Cache entries that stand for an image or a container.

Evicting such an entry removes the thing from its engine, so images count against the cap and a
container that a killed command left is debris like any other. Nothing unclaimed is ever removed.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.errors import UnavailableError
from harness.store.records import Records

if TYPE_CHECKING:
    from harness.backends.docker.engine import Engine


@dataclass(frozen=True)
class Claim:
    engine: str
    image: str = ""
    container: str = ""

    def write(self, folder: Path) -> None:
        Records(folder, Claim).put("claim", self)


def release(folder: Path) -> bool:
    """Remove what an entry claims. False if that must wait, for its own engine perhaps."""
    if not (claim := Records(folder, Claim).get("claim")):
        return True
    engine = _current_engine()
    if not engine or engine.id != claim.engine:
        return False
    try:
        if claim.image:
            engine.remove_image(claim.image)
        else:
            engine.remove_container(claim.container)
    except UnavailableError:
        return False
    return True


@cache
def _current_engine() -> "Engine | None":
    from harness.backends.docker.engine import Engine  # slow to import, and seldom needed

    try:
        return Engine()
    except UnavailableError:
        return None
