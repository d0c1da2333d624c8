"""A watcher that notes the path of a run through the script and some packages, imports apart.

It notes each line that runs, each kind of exception that passes through a line, and each native
function that a line calls. The setting `packages` names the packages, and `files` gives the text
of any files to transplant. The script's own file has the name "", and the user's other files have
names that start with "./".
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from . import transplant
from .package_files import name_in


class Tracer:
    def __init__(self, script: str, settings: dict[str, Any], note: Callable[..., None]) -> None:
        self.packages, self.own_file = settings["packages"], settings["own_file"]
        self.note = note
        self.names: dict[str, str | None] = {script: ""}  # None for a file that is not followed
        self.seen: set[tuple[str, int, str]] = set()
        self.is_importing = False

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        name = None if self.is_importing else self.name_of(frame)
        if name and not name.startswith("./") and frame.f_code.co_name == "<module>":
            self.is_importing, frame.f_trace_lines = True, False
            return self.while_importing
        return None if name is None else self.while_running

    def while_importing(self, frame: FrameType, event: str, _: object) -> Any:
        self.is_importing = event != "return"
        return self.while_importing

    def while_running(self, frame: FrameType, event: str, detail: Any) -> Any:
        if event == "line":
            self.mark(frame, "")
        elif event == "exception" and detail[0] not in (StopIteration, GeneratorExit):
            self.mark(frame, f"raises {detail[0].__name__}")
        return self.while_running

    def on_profile(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and frame.f_trace == self.while_running:
            self.mark(frame, f"calls {function.__name__}")

    def mark(self, frame: FrameType, what: str) -> None:
        mark = frame.f_code.co_filename, frame.f_lineno or 0, what
        if mark not in self.seen:
            self.seen.add(mark)
            self.note({"mark": (self.names[mark[0]], *mark[1:])})

    def name_of(self, frame: FrameType) -> str | None:
        """Such as torch/nn/init.py."""
        file = frame.f_code.co_filename
        if file not in self.names:
            installed = name_in(self.packages, frame.f_globals.get("__name__"), file)
            self.names[file] = installed or (self.own_file(file) and f"./{self.own_file(file)}")
        return self.names[file]


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    tracer = Tracer(script, settings, note)
    with transplant.watching(script, settings, note):
        for threads in (threading, sys):
            threads.settrace(tracer.on_call)
            threads.setprofile(tracer.on_profile)
        try:
            yield
        finally:
            sys.settrace(None)
            sys.setprofile(None)
