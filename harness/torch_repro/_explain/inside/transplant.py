"""A watcher that has some modules imported from other text. Nothing on disk changes.

The setting `files` gives the text of each, by a name such as torch/nn/init.py.
"""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any


class Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, text: str) -> None:
        super().__init__(name, path)
        self.text = text

    def get_code(self, name: str) -> CodeType:
        """It neither reads nor writes bytecode. Tracebacks and TorchScript get the new lines."""
        lines = self.text.splitlines(keepends=True)
        linecache.cache[self.path] = (len(self.text), None, lines, self.path)
        return compile(self.text, self.path, "exec", dont_inherit=True)


class Finder:
    def __init__(self, files: dict[str, str]) -> None:
        self.files = files

    def find_spec(self, name: str, folders: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        parent, _dot, own = name.replace(".", "/").rpartition("/")
        for file in (f"{own}/__init__.py", f"{own}.py"):
            text = self.files.get(os.path.join(parent, file))
            if text is not None:
                places = [os.path.join(folder, file) for folder in folders or sys.path]
                path = next(filter(os.path.exists, places), places[0])
                return spec_from_file_location(name, path, loader=Loader(name, path, text))
        return None


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    sys.meta_path.insert(0, Finder(settings["files"]))
    yield
