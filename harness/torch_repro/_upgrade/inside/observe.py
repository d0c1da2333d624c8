"""A watcher that notes each warning and each printed line, with the user's frames at that moment.

It also notes whether torch is imported.
Its hooks stay until the process ends, since a test that fails ends the watcher's block.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType, SimpleNamespace
from typing import Any

MOST_WARNINGS = 2000
LONGEST_WARNING = 2000
MOST_PRINTED = 150_000  # characters; a longer output is not compared
# Python's default filters hide these. With ours in their place, the warnings reach the hook.
HIDDEN = (DeprecationWarning, PendingDeprecationWarning)
OUR_FILTERS: dict[object, object] = {
    ("ignore", None, kind, None, 0): ("default", None, kind, None, 0) for kind in HIDDEN
}


def callers() -> list[FrameType]:
    """List the frames outside this module, outermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def would_be_hidden(warning: Any, module: str) -> bool:
    """Tell whether one of our filters, and none of the program's, let a warning through."""

    def matches(pattern: Any, text: str) -> bool:
        if pattern is None or isinstance(pattern, str):
            return pattern in (None, text)
        return bool(pattern.match(text))

    for entry in warnings.filters:
        _, text, kind, where, line = entry
        is_kind = issubclass(warning.category, kind) and line in (0, warning.lineno)
        if is_kind and matches(text, str(warning.message)) and matches(where, module):
            return any(entry is ours for ours in OUR_FILTERS.values())
    return False


class Observer:
    def __init__(self, settings: dict[str, Any], note: Callable[[dict[str, object]], None]) -> None:
        self.own_file, self.note = settings["own_file"], note
        secrets = {os.environ.get(name, ""): name for name in settings["secrets"]}
        self.secrets = sorted(secrets.items(), key=lambda secret: -len(secret[0]))
        self.warned: set[object] = set()
        self.unfinished_line = ""
        self.printed = 0

    def watch_imports(self) -> None:
        def find_spec(name: str, *_: object) -> None:
            if name == "torch":
                self.note({"imports_torch": True})

        if "torch" in sys.modules:
            find_spec("torch")
        sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))

    def watch_warnings(self) -> None:
        machinery: Any = warnings
        show = machinery._showwarnmsg

        def note_and_show(warning: Any) -> None:
            frames = callers()
            named = (f for f in reversed(frames) if f.f_code.co_filename == warning.filename)
            module = next(map(module_of, named), "")
            is_hidden = would_be_hidden(warning, module)
            with suppress(Exception):  # nothing here may change how the run ends
                self.note_warning(warning, frames, module)
            if not is_hidden:
                show(warning)

        machinery.filters[:] = [OUR_FILTERS.get(entry, entry) for entry in warnings.filters]
        machinery._showwarnmsg = note_and_show

    def note_warning(self, warning: Any, frames: list[FrameType], module: str) -> None:
        stack, text = self.own_stack(frames), self.redact(str(warning.message))[:LONGEST_WARNING]
        if (*stack[-1:], text) in self.warned or len(self.warned) >= MOST_WARNINGS:
            return
        self.warned.add((*stack[-1:], text))
        importing = [module_of(frame) for frame in frames if frame.f_code.co_name == "<module>"]
        found = {
            "warning": warning.category.__name__,
            "text": text,
            "stack": stack,
            "test": self.redact(os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]),
            "is_deprecation": issubclass(warning.category, HIDDEN),
            "module": module,  # the warning names a line of this one
            "importing": importing[-1] if importing else "",
        }
        self.note(found)

    def watch_output(self) -> None:
        write = sys.stdout.write

        def note_and_write(text: str) -> int:
            written = write(text)
            if self.printed < MOST_PRINTED:
                with suppress(Exception):
                    self.note_output(text)
            return written

        sys.stdout.write = note_and_write  # type: ignore[method-assign]

    def note_output(self, text: str) -> None:
        self.printed += len(text)
        lines, _, self.unfinished_line = (self.unfinished_line + text).rpartition("\n")
        if lines.strip():
            self.note({"printed": self.redact(lines), "stack": self.own_stack(callers())})

    def own_stack(self, frames: list[FrameType]) -> list[tuple[str, int]]:
        named = ((self.own_file(frame.f_code.co_filename), frame.f_lineno) for frame in frames)
        return [(name, line) for name, line in named if name and line]

    def redact(self, text: str) -> str:
        """Notes are stored, so they lose the user's secrets as the run's output does."""
        for value, name in self.secrets:
            text = text.replace(value, f"<{name}>") if len(value) >= 4 else text
        return text


@contextmanager
def watching(_: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    observer = Observer(settings, note)
    observer.watch_imports()
    observer.watch_warnings()
    if sys.stdout:
        observer.watch_output()
    yield
