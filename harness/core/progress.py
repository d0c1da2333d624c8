"""How the lower layers say what they are doing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(eq=False)
class Task:
    """A piece of work, such as one release of a bisect. Several may be under way."""

    subject: str
    purpose: str = ""
    doing: str = ""


_task: ContextVar[Task | None] = ContextVar("task", default=None)


class Progress:
    """Counts downloads and shows nothing. The command line has subclasses that print."""

    def __init__(self) -> None:
        self.downloaded_bytes = 0
        self.tasks: list[Task] = []
        self._lock = threading.Lock()

    @contextmanager
    def task(self, subject: str, purpose: str = "") -> Iterator[None]:
        """What is reported within the block, or by threads that it starts, is about this."""
        task = Task(subject, purpose)
        self.tasks.append(task)
        token = _task.set(task)
        try:
            yield
        finally:
            _task.reset(token)
            self.tasks.remove(task)

    @property
    def current(self) -> Task:
        return _task.get() or Task("")

    def count(self, downloaded: int) -> None:
        with self._lock:
            self.downloaded_bytes += downloaded

    def status(self, doing: str) -> None:
        """The task has entered another stage."""

    def download(self, done: int, total: int) -> None:
        """The task has fetched `done` of about `total` bytes. `total` is 0 when unknown."""

    def finish(self, result: str) -> None:
        """A result has come in."""

    def note(self, text: str) -> None:
        """Something that the user should know, apart from the work in hand."""
