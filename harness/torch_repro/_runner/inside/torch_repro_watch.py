"""Wrap a job's watcher around the work of one Python process.

A folder named watcher lies beside the run's report, with a module and its settings. That module has
the context manager `watching(script, settings, note)`. The exception that fails the process, or its
test, is raised inside that block. Whatever is passed to `note` is written down at once, so that it
outlives a crash.

The setting `own_file` is added: it gives the name of a user's file, or None for any other path. For
a project, `script` is its folder, with a slash. The module may import its neighbours relatively.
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


class Watch:
    def __init__(
        self,
        script: str,
        report: str,
        is_own: Callable[[str], bool],
        load: Callable[[str, str], Any],
        write: Callable[[dict[str, object]], None],
    ) -> None:
        self._script, self._report, self._is_own = script, report, is_own
        self._load, self._write = load, write
        self._folder = os.path.join(os.path.dirname(report), "watcher")
        self._manager: Any = None
        self._scripts_process = 0  # it stays 0 where the script itself does not run
        self._spawned_as: int | None = None

    def around_script(self, reach_new_pythons: Callable[[], None]) -> Any:
        """Return the context manager for the script's own process."""
        self._scripts_process = os.getpid()
        self._manager, in_children = self._open()
        if in_children:
            self._follow_multiprocessing()
            reach_new_pythons()
        return self._manager

    def last_until_exit(self) -> None:
        """Start now, in a process that a project's command or a script has started."""
        self._manager, _ = self._open()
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

    def _open(self) -> tuple[Any, bool]:
        with open(os.path.join(self._folder, "watcher.json")) as stream:
            file, settings, in_children = json.load(stream)
        settings["own_file"] = lru_cache(maxsize=None)(self._own_file)
        package = sys.modules["torch_repro_watcher"] = ModuleType("torch_repro_watcher")
        package.__path__ = [self._folder]
        module = self._load(file, self._folder)
        return module.watching(self._script, settings, self._note), in_children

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
            rank = os.environ.get("RANK", "")
            event.update(pid=os.getpid(), rank=int(rank) if rank.isdigit() else self._spawned_as)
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
