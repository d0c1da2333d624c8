"""Make each Python that a script starts note its tests, and enter the job's watcher.

Such a Python finds a sitecustomize on its PYTHONPATH. One that a library starts, such as a worker
of Inductor's, is left as it is.
"""

from __future__ import annotations

import os
import posix
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from types import FrameType
from typing import Any

SITE_CUSTOMIZE = """\
import importlib.machinery, os, sys, types
if os.path.realpath(sys.prefix) == {prefix!r}:
    launch = types.ModuleType("torch_repro_watcher")
    launch.__file__ = {launcher!r}
    importlib.machinery.SourceFileLoader(launch.__name__, launch.__file__).exec_module(launch)
    launch.start_in_child({script!r}, {report!r})
"""


class Children:
    def __init__(self, script: str, report: str, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._folder = os.path.join(os.path.dirname(report), "children")
        launcher = os.path.join(os.path.dirname(__file__), "launch.py")
        places = {"launcher": launcher, "script": script, "report": report}
        os.mkdir(self._folder)
        with open(os.path.join(self._folder, "sitecustomize.py"), "w", encoding="utf-8") as stream:
            stream.write(SITE_CUSTOMIZE.format(prefix=os.path.realpath(sys.prefix), **places))

    def reach_all(self) -> None:
        os.environ["PYTHONPATH"] = self._path_for(os.environ)

    def reach_users_own(self) -> None:
        start, system = subprocess.Popen.__init__, os.system

        @wraps(start)
        def start_reached(*arguments: Any, **named: Any) -> None:
            if self._is_users_call(sys._getframe(1)):
                variables = os.environ if named.get("env") is None else named["env"]
                named["env"] = {**variables, "PYTHONPATH": self._path_for(variables)}
            start(*arguments, **named)

        @wraps(system)
        def system_reached(command: Any) -> int:
            if self._is_users_call(sys._getframe(1)):
                self.reach_all()  # it takes no variables of its own
            return system(command)

        subprocess.Popen.__init__ = start_reached  # type: ignore[method-assign]
        os.system = posix.system = system_reached  # pickle looks for it in posix

    def _path_for(self, variables: Mapping[str, str]) -> str:
        path = variables.get("PYTHONPATH")
        if not path:
            return self._folder
        path = os.fsdecode(path)
        return path if self._folder in path else self._folder + os.pathsep + path

    def _is_users_call(self, frame: FrameType | None) -> bool:
        """The standard library calls on behalf of its caller, or in a thread on nobody's."""
        while frame and not self._is_own(frame.f_code.co_filename):
            if "-packages" in frame.f_code.co_filename:
                return False
            frame = frame.f_back
        return True
