"""Wrap a job's watcher around the work of one Python process.

A folder named watcher lies beside the run's report, with a module and its settings. That module has
the context manager `watching(script, settings, note)`. The exception that fails the process, or its
test, is raised inside that block. Whatever is passed to `note` is written down at once, so that it
outlives a crash.

The setting `own_file` is added: it gives the name of a user's file, or None for any other path. For
a project, `script` is its folder, with a slash.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections.abc import Callable
from functools import lru_cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

PACKAGE = "torch_repro_watcher"


class Watch:
    def __init__(
        self,
        script: str,
        report: str,
        is_own: Callable[[str], bool],
        own_rank: Callable[[], int | None],
        write: Callable[[dict[str, object]], None],
    ) -> None:
        self._script, self._report, self._is_own = script, report, is_own
        self._own_rank, self._write = own_rank, write
        self._folder = os.path.join(os.path.dirname(report), "watcher")
        with open(os.path.join(self._folder, "watcher.json")) as stream:
            self._module, self._settings, self.in_children = json.load(stream)
        self._manager: Any = None
        self._scripts_process = 0  # it stays 0 where the script itself does not run
        self._spawned_as: int | None = None

    def around_script(self) -> Any:
        """Return the context manager for the script's own process."""
        self._scripts_process = os.getpid()
        self._manager = self._open()
        if self.in_children:
            self._follow_multiprocessing()
        return self._manager

    def last_until_exit(self) -> None:
        """Start now, in a process that a project's command or a script has started."""
        self._manager = self._open()
        self._follow_multiprocessing()
        usual_hook = sys.excepthook

        def end_with(kind: Any, error: BaseException, trace: Any) -> None:
            self.end(error)
            usual_hook(kind, error, trace)

        sys.excepthook = end_with
        atexit.register(self.end, None)
        self._manager.__enter__()

    def end(self, error: BaseException | None) -> None:
        manager, self._manager = self._manager, None
        if manager and error:
            self._send("watched_failure", {})
            trace = error.__traceback__
            manager.__exit__(type(error), error, trace)
            error.__traceback__ = trace
        elif manager:
            manager.__exit__(None, None, None)

    def _open(self) -> Any:
        package = sys.modules[PACKAGE] = ModuleType(PACKAGE)
        package.__path__ = [self._folder]
        module = import_module(f"{PACKAGE}.{self._module}")
        settings = {**self._settings, "own_file": lru_cache(maxsize=None)(self._own_file)}
        return module.watching(self._script, settings, self._note)

    def _own_file(self, path: str) -> str | None:
        if not self._is_own(path):
            return None
        installed = os.path.join(os.path.dirname(self._report), "site", "")
        folder = installed if path.startswith(installed) else os.path.dirname(self._script)
        return os.path.relpath(path, folder)

    def _note(self, found: dict[str, object]) -> None:
        self._send("watched", found)

    def _send(self, ending: str, found: dict[str, object]) -> None:
        event: dict[str, object] = {"ending": ending, "found": found}
        if os.getpid() != self._scripts_process:
            rank = self._own_rank()
            event.update(pid=os.getpid(), rank=self._spawned_as if rank is None else rank)
        self._write(event)

    def _follow_multiprocessing(self) -> None:
        """Such a process catches its own exception, and may leave without its exit handlers."""
        process: Any = import_module("multiprocessing.process").BaseProcess
        run = process.run

        @wraps(run)
        def run_watched(child: Any) -> None:
            if getattr(child._target, "__module__", "") == "torch.multiprocessing.spawn":
                self._spawned_as = child._args[1]
            try:
                run(child)
            except SystemExit as leaving:  # torch's spawn leaves so, while it handles the error
                self.end(leaving.__context__ if leaving.code else None)
                raise
            except BaseException as error:
                self.end(error)
                raise
            self.end(None)

        process.run = run_watched
