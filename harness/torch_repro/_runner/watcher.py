"""A watcher, and the modules that travel with it into an environment."""

import ast
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from torch_repro._common.files import fingerprint


@dataclass(frozen=True)
class Watcher:
    """A module that is wrapped around the script, as inside/torch_repro_watch.py describes.

    In a project's command it is wrapped around every Python process; see processes.py.
    It runs in the environment, so it may use only Python 3.7, the standard library, and the modules
    that it imports relatively at its top level.
    """

    file: Path
    settings: Mapping[str, object] = field(default_factory=dict)
    may_borrow: bool = False  # it neither times nor traces, so the run may get precompiled files
    may_overlap: bool = False  # its runs only steer a search, so they may share the cores
    in_children: bool = False  # it is also wrapped around each Python that a script starts

    @property
    def key(self) -> str:
        return fingerprint(self.request)

    @property
    def request(self) -> dict[str, object]:
        files = [self.file]
        for file in files:  # the loop appends to this list
            files += sorted(_imported_by(file).difference(files))
        root = os.path.commonpath([file.parent for file in files])
        return {
            "module": ".".join(self.file.relative_to(root).with_suffix("").parts),
            "sources": {str(file.relative_to(root)): file.read_text("utf-8") for file in files},
            "settings": self.settings,
            "in_children": self.in_children,
        }


@cache
def _imported_by(file: Path) -> set[Path]:
    found = set()
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            place = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            modules = [place / alias.name for alias in node.names] if place.is_dir() else [place]
            found |= {module.with_suffix(".py") for module in modules}
    return found
