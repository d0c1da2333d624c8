"""Write down the files and hosts that Python uses, where the supervisor cannot see system calls.

This misses what compiled code and other programs do. Python 3.7 has no audit hooks.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import Any

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
CHANGES = ("os.remove", "os.rmdir", "os.chmod", "os.chown", "os.truncate", "os.utime")
ACTIONS = {
    **dict.fromkeys((*CHANGES, "os.rename", "shutil.rmtree"), "change"),
    **dict.fromkeys(("os.listdir", "os.scandir"), "list"),
    "os.mkdir": "make",
}


def uses(event: str, arguments: tuple[Any, ...]) -> list[tuple[str, str]]:
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        return [("connect", "{} {}".format(*arguments[1]))]
    if event == "socket.getaddrinfo" and isinstance(arguments[0], str):
        return [("look_up_host", arguments[0])]
    if event == "open":
        return [("write" if arguments[2] & WRITING else "read", real_path(arguments[0]))]
    if event in ACTIONS:
        paths = arguments[:2] if event == "os.rename" else arguments[:1]
        return [(ACTIONS[event], real_path(path)) for path in paths]
    return []


def real_path(path: Any) -> str:
    """Raises TypeError for a descriptor."""
    return os.path.realpath(os.fsdecode(path))


def start(log: str) -> None:
    known = {("write", log)}

    def write(use: tuple[str, str]) -> None:
        stream = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)  # a script may close ours
        os.write(stream, json.dumps(use).encode() + b"\n")
        os.close(stream)

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" or event in ACTIONS or event.startswith("socket."):
            with suppress(TypeError, ValueError, OSError):
                for use in uses(event, arguments):
                    if use not in known or use[0] == "list":
                        known.add(use)
                        write(use)

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(note)
