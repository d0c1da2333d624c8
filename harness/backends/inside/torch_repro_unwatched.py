"""Spare the supervisor the calls that Python makes on its own installed files.

Importing torch makes some 19,000 of them, and each would wait for an answer. They are marked with a
folder descriptor that the kernel ignores for an absolute path, and that the filter lets through.
The wall still applies to them.
"""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

UNWATCHED = -77  # as in supervisor/sandbox/seccomp.py
INSTALLED = (os.path.join(sys.prefix, "lib", ""), os.path.join(os.path.dirname(os.__file__), ""))
ON_THE_WAY = {
    folder[:end]
    for folder in INSTALLED
    for end, letter in enumerate(folder)
    if letter == "/" and end
}


def is_installed(path: object) -> bool:
    return (
        type(path) is str
        and (path in ON_THE_WAY or path.startswith(INSTALLED))
        and "/.." not in path
    )


def unwatched(name: str) -> Callable[..., os.stat_result]:
    real = getattr(os, name)

    def look_up(path: Any, **named: Any) -> Any:
        if is_installed(path) and not named:
            return real(path, dir_fd=UNWATCHED)
        return getattr(os, name)(path, **named)  # a test may have mocked it

    return look_up


def start() -> None:
    """Only the import system and os.path are changed, so that `os` itself stays as it is."""
    quiet_os = types.ModuleType("os")
    vars(quiet_os).update(stat=unwatched("stat"), lstat=unwatched("lstat"))
    vars(quiet_os)["__getattr__"] = lambda name: getattr(os, name)
    for name in ("posixpath", "genericpath"):
        vars(sys.modules[name])["os"] = quiet_os

    importer = vars(sys.modules["_frozen_importlib_external"])
    stat, read = importer["_path_stat"], SourceFileLoader.get_data

    def path_stat(path: str) -> Any:
        return quiet_os.stat(path) if is_installed(path) else stat(path)

    def get_data(self: SourceFileLoader, path: str) -> bytes:
        if not (is_installed(path) and path.endswith(".pyc")):
            return read(self, path)
        with plain_open(open_descriptor(path, os.O_RDONLY, dir_fd=UNWATCHED), "rb") as stream:
            return stream.read()

    plain_open, open_descriptor = open, os.open  # a test may mock these too
    importer["_path_stat"] = path_stat
    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
