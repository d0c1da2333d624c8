"""A watcher that notes which Python code of some packages a run depends on.

The setting `packages` names the packages. A function is its file, such as torch/nn/init.py, and its
first line. It notes:

- `ran`: a function, apart from imports. A module that is imported from outside counts, at line 0;
- `traceback`: the functions that the failure passed through;
- `reads`: the variables that those functions or the user's code may have read;
- `writers`: a variable, a module or function that mentions it and ran on import, and its callers;
- `on_import`: the functions that the files of all those ran on import, each with its callers.
"""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, Tuple

from . import reads
from .package_files import name_in

MOST_CALLERS = 500
MOST_CALLING_FILES = 12
"""A table that more files fill is a registry, which differs between any two releases."""
Place = Tuple[str, int]


class Tracer:
    def __init__(self, settings: dict[str, Any], note: Callable[..., None]) -> None:
        self.packages, self.own_file = settings["packages"], settings["own_file"]
        self.note = note
        # Code goes by its id, since that in two files can be equal.
        self.seen: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        self.on_import: dict[int, tuple[CodeType, dict[str, Any], set[Place]]] = {}
        self.classes: dict[int, type] = {}
        self.imported_from_outside: set[str] = set()
        self.importing: list[tuple[str, FrameType]] = []

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        if code.co_name == "<module>" and self.function_of(frame):
            return self.start_import(frame)
        if self.importing:
            self.note_call_on_import(frame)
        elif id(code) not in self.seen or code.co_name == "__init__":
            self.note_call(frame)
        return None

    def note_call(self, frame: FrameType) -> None:
        code, function = frame.f_code, self.function_of(frame)
        if function and id(code) not in self.seen:
            self.note({"ran": function})
        self.seen[id(code)] = code, frame.f_globals
        if function and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            kind = owner if reads.is_a(owner, type) else type(owner)
            self.classes[id(kind)] = kind  # type: ignore[assignment]

    def start_import(self, frame: FrameType) -> Any:
        file = self.file_of(frame.f_globals) or ""
        if not self.importing:
            self.note({"ran": (file, 0)})
            self.imported_from_outside.add(file)
        self.on_import[id(frame.f_code)] = frame.f_code, frame.f_globals, set()
        self.importing.append((file, frame))
        frame.f_trace_lines = False
        return self.while_importing

    def while_importing(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "return":
            self.importing = [entry for entry in self.importing if entry[1] is not frame]
        return self.while_importing

    def note_call_on_import(self, frame: FrameType) -> None:
        code = frame.f_code
        if id(code) not in self.on_import:
            self.on_import[id(code)] = code, frame.f_globals, set()
        callers = self.on_import[id(code)][2]
        if len(callers) < MOST_CALLERS:  # finding the line takes time
            for file, module in self.importing[-1:]:
                callers.add((file, module.f_lineno))

    def file_of(self, namespace: dict[str, Any]) -> str | None:
        """Such as torch/nn/init.py, for the globals of a watched module."""
        path = namespace.get("__file__")
        if type(path) is not str or not path.endswith(".py"):
            return None
        return name_in(self.packages, namespace.get("__name__"), path)

    def place_of(self, code: CodeType, namespace: dict[str, Any]) -> Place | None:
        file = self.file_of(namespace) if code.co_filename == namespace.get("__file__") else None
        return (file, 0 if code.co_name == "<module>" else code.co_firstlineno) if file else None

    def function_of(self, frame: FrameType) -> Place | None:
        return self.place_of(frame.f_code, frame.f_globals)

    def functions_that_raised(self, error: BaseException | None) -> Iterator[Place]:
        """Innermost first, and then those of the errors that led to it."""
        while error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            yield from filter(None, map(self.function_of, reversed(frames)))
            error = error.__context__

    def note_state(self) -> None:
        """The user's code includes that of their other libraries, which may read torch's too."""
        readers = list(self.seen.values())  # other threads may still add to it
        ours = [reader for reader in readers if self.place_of(*reader)]
        users = [reader for reader in readers if self.is_users(*reader)]
        found = reads.reads_of(ours + users, list(self.classes.values()), self.file_of)
        files = {self.file_of(namespace) for _, namespace in ours}
        files |= {read.file for read in found} | self.imported_from_outside
        on_import = [
            (place, sorted(caller for caller in callers if caller[0] in files))
            for code, namespace, callers in self.on_import.values()
            for place in [self.place_of(code, namespace)]
            if place and any(caller[0] in files for caller in callers)
        ]
        self.note({"reads": found, "writers": [*self.writers_of(found)], "on_import": on_import})

    def is_users(self, code: CodeType, namespace: dict[str, Any]) -> bool:
        if self.own_file(code.co_filename):
            return True
        mentions_package = any(name.partition(".")[0] in self.packages for name in code.co_names)
        is_library = "-packages" in code.co_filename and not self.file_of(namespace)
        return is_library and mentions_package

    def writers_of(self, found: list[reads.Read]) -> Iterator[tuple[str, str, Place, list[Place]]]:
        by_word = defaultdict(list)
        for read in found:
            by_word[read.name.rpartition(".")[2]].append(read)
        for code, namespace, callers in self.on_import.values():
            place = self.place_of(code, namespace)
            for read in (r for word in code.co_names for r in by_word.get(word, ()) if place):
                module = os.path.splitext(read.file)[0].replace("/__init__", "").rpartition("/")[2]
                names_owner = (read.name.rpartition(".")[0] or module) in code.co_names
                is_registry = len({file for file, _ in callers}) > MOST_CALLING_FILES
                if place and (place[0] == read.file or names_owner):
                    yield read.file, read.name, place, [] if is_registry else sorted(callers)


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    tracer = Tracer(settings, note)
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
    try:
        yield
    except Exception as error:
        note({"traceback": list(tracer.functions_that_raised(error))})
        raise
    finally:
        sys.settrace(None)
        tracer.note_state()
