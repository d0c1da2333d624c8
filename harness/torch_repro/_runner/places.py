"""Turn the paths that a run reports into files and lines of the user's project or script."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome

_COPY_OF_PROJECT = re.compile(r".*/torch-repro-\w+/(work|site)/")


class Place(NamedTuple):
    file: str  # it is relative to the project's root
    line: int


Stack = tuple[Place, ...]
"""These are the user's frames, outermost first."""


class OwnFiles:
    def __init__(self, repro: Repro, root: Path) -> None:
        """`root` is the user's project, or a folder that holds the script."""
        self.root = root.resolve()
        self._repro = repro
        self._name = cache(self._in_project if repro.command else self._near_script)

    def stack(self, frames: Iterable[Sequence[Any]]) -> Stack:
        """Keep the frames, each a path and a line, that are the user's own."""
        named = ((self._name(self._repro.declared.reveal(file)), line) for file, line in frames)
        return tuple(Place(name, int(line)) for name, line in named if name)

    def of_failure(self, outcome: Outcome) -> Stack:
        crash = outcome.crash
        if crash and crash.line and not outcome.places:
            return self.stack([(crash.file or "", crash.line)])
        return self.stack(outcome.places)

    def _near_script(self, file: str) -> str | None:
        script = self._repro.path
        path = script.parent / (file or script.name)
        is_installed = "-packages/" in file or "/lib/python3" in file
        is_ours = path.parent.name == "inside"
        if is_installed or is_ours or not path.is_file():
            return None
        return os.path.relpath(path, self.root)

    def _in_project(self, file: str) -> str | None:
        """An installed module may come from a folder such as src/, so its name's end decides."""
        name = _COPY_OF_PROJECT.sub("", file)
        same_name = self._files_by_name.get(os.path.basename(name), [])
        fitting = [own for own in same_name if f"/{own}".endswith(f"/{name}")]
        return min(fitting, key=len, default=None)

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        source, found = self._repro.path / "source", defaultdict(list)
        for path in sorted(source.rglob("*")):
            found[path.name].append(path.relative_to(source).as_posix())
        return found
