"""A watcher that notes which Python functions of some packages run, apart from their imports.

A function is its file, such as torch/nn/init.py, and its first line. A module that the script
itself imports counts as a function at line 0. The setting `packages` names the packages.
"""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any


class Tracer:
    def __init__(self, packages: list[str], note: Callable[..., None]) -> None:
        self.packages = packages
        self.note = note
        self.seen: dict[int, CodeType] = {}  # by id, since code in two files can be equal
        self.is_importing = False

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if self.is_importing or id(code) in self.seen:
            return None
        self.seen[id(code)] = code
        function = self.function_of(frame)
        if function:
            self.note({"ran": function})
        if function and code.co_name == "<module>":
            self.is_importing, frame.f_trace_lines = True, False
            return self.while_importing
        return None

    def while_importing(self, frame: FrameType, event: str, _: object) -> Any:
        self.is_importing = event != "return"
        return self.while_importing

    def function_of(self, frame: FrameType) -> tuple[str, int] | None:
        code = frame.f_code
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in self.packages or package not in sys.modules:
            return None
        root = os.path.dirname(sys.modules[package].__file__ or "")
        if not code.co_filename.startswith(root + os.sep):
            return None
        line = 0 if code.co_name == "<module>" else code.co_firstlineno
        return package + code.co_filename[len(root) :], line

    def functions_that_raised(self, error: BaseException | None) -> Iterator[tuple[str, int]]:
        """Innermost first, and then those of the errors that led to it."""
        while error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            yield from filter(None, map(self.function_of, reversed(frames)))
            error = error.__context__


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    tracer = Tracer(settings["packages"], note)
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
    try:
        yield
    except Exception as error:
        note({"traceback": list(tracer.functions_that_raised(error))})
        raise
    finally:
        sys.settrace(None)
