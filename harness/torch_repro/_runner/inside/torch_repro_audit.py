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
    **dict.fromkeys((*CHANGES, "shutil.rmtree"), "change"),
    **dict.fromkeys(("os.listdir", "os.scandir"), "list"),
    "os.mkdir": "make",
    "os.stat": "look_up",  # Python has no such event; see AuditedStat
}


def uses(event: str, arguments: tuple[Any, ...]) -> list[tuple[str, str]]:
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        return [("connect", "{} {}".format(*arguments[1]))]
    if event == "socket.getaddrinfo" and isinstance(arguments[0], str):
        return [("look_up_host", arguments[0])]
    if event == "open":
        return [("write" if arguments[2] & WRITING else "read", real_path(arguments[0]))]
    if event == "os.rename":
        return [("change", real_path(arguments[0])), ("replace", real_path(arguments[1]))]
    return [(ACTIONS[event], real_path(arguments[0]))] if event in ACTIONS else []


class AuditedStat:
    """An os.stat that reports absent paths. It is a class, since pathlib would bind a function."""

    def __init__(self) -> None:
        self._stat = os.stat

    def __call__(self, path: Any, **named: Any) -> os.stat_result:
        try:
            return self._stat(path, **named)
        except FileNotFoundError:
            if named.get("dir_fd") is None:
                sys.audit("os.stat", path)
            raise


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
        if event in ("open", "os.rename") or event in ACTIONS or event.startswith("socket."):
            with suppress(TypeError, ValueError, OSError):
                for use in uses(event, arguments):
                    if use not in known or use[0] == "list":
                        known.add(use)
                        write(use)

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(note)
        stat = AuditedStat()
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            abilities.add(stat)
        vars(os)["stat"] = stat
