"""The script's process, from its fork to its end."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from .sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    Become = Callable[[list[str], dict[str, str]], NoReturn]
    """Turns this process into a Python program, given its command line and its variables."""


def new_python(command: list[str], variables: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(sys.executable, [sys.executable, *command], variables)


class Child:
    """subprocess.Popen would wait for its exec, which waits for the supervisor to allow it."""

    def __init__(self, sandbox: Sandbox, folder: str, start: Callable[[bool], NoReturn]) -> None:
        """`start` is told whether the process is observed."""
        self.status: int | None = None
        (self.stdout, out_end), (self.stderr, error_end) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                nothing = os.open(os.devnull, os.O_RDONLY)
                for standard, descriptor in enumerate((nothing, out_end, error_end)):
                    os.dup2(descriptor, standard)
                for descriptor in (nothing, self.stdout, out_end, self.stderr, error_end):
                    os.close(descriptor)
                os.chdir(folder)
                start(sandbox.enter())
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(out_end)
        os.close(error_end)
        sandbox.attach(self.pid)

    def has_ended(self) -> bool:
        self.wait(os.WNOHANG)
        return self.status is not None

    def wait(self, options: int = 0) -> None:
        if self.status is None:
            pid, status = os.waitpid(self.pid, options)
            if pid:
                killed = os.WIFSIGNALED(status)
                self.status = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
