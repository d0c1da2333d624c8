"""Find the walls, the ways to confine a run, that work here. See inside/supervisor/sandbox/."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from torch_repro._script.options import Options

Wall = Literal["namespaces", "landlock", "container"]
WALLS: tuple[Wall, ...] = ("namespaces", "landlock")
"""A plain environment can have these, and the strictest comes first."""
NO_WALL = "This system cannot confine a run"
_TRY_WALL = Path(__file__).parent / "inside" / "try_wall.py"


class WallCheck(NamedTuple):
    works: bool
    detail: str  # why it fails, or "observed" if the run's system calls can be seen too


@cache
def try_wall(wall: Wall) -> WallCheck:
    if sys.platform != "linux":
        return WallCheck(False, "it needs Linux")
    with tempfile.TemporaryDirectory(prefix="torch-repro-") as folder:
        command = [sys.executable, "-I", "-S", str(_TRY_WALL), wall]
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    return WallCheck(done.returncode == 0, done.stdout.strip())


def local_wall() -> Wall | None:
    return next((wall for wall in WALLS if try_wall(wall).works), None)


def can_confine(options: Options) -> bool:
    return options.backend == "docker" or local_wall() is not None
