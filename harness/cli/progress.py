"""Progress on standard error: a live line for each task on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner

from harness.cli.terminal import safe, styled, write
from harness.core.progress import Progress, Task
from harness.core.text import format_size

_PLAIN_INTERVAL_SECONDS = 5


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield PlainProgress()
        return
    progress = _Live()
    with Live(console=progress.console, get_renderable=progress.lines, transient=True):
        yield progress


def _downloading(done: int, total: int) -> str:
    if done == total:
        return f"unpacking {format_size(total)}"
    return f"downloading {format_size(done)}" + (f" of {format_size(total)}" if total else "")


def _joined(*parts: str) -> str:
    return ": ".join(filter(None, parts))


class _Live(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.console, self._spinner = Console(stderr=True), Spinner("dots")

    def lines(self) -> Group:
        frame = styled(f"{self._spinner.render(time.monotonic())} ", "green")
        return Group(
            *(
                frame
                + styled(_joined(task.subject, task.purpose))
                + styled(task.doing and f" · {task.doing}", "cyan")
                for task in list(self.tasks) or [Task("working")]
            )
        )

    def status(self, doing: str) -> None:
        self.current.doing = doing

    def download(self, done: int, total: int) -> None:
        self.status(_downloading(done, total))

    def finish(self, result: str) -> None:
        self.console.print(styled(result, "dim"), no_wrap=True, overflow="ellipsis")

    def note(self, text: str) -> None:
        self.console.print(styled(text, "yellow"))


class PlainProgress(Progress):
    """A task that ends without a stage, such as reading a stored outcome, takes one line."""

    def __init__(self) -> None:
        super().__init__()
        self._last_download: dict[Task, float] = {}

    def status(self, doing: str) -> None:
        task = self.current
        if task.purpose and not task.doing:
            self.note(_joined(task.subject, task.purpose))
        task.doing = doing
        self.note(f"  {_joined(task.subject, doing)}")

    def download(self, done: int, total: int) -> None:
        if time.monotonic() - self._last_download.get(self.current, 0) > _PLAIN_INTERVAL_SECONDS:
            self._last_download[self.current] = time.monotonic()
            self.status(_downloading(done, total))

    def finish(self, result: str) -> None:
        self.note(result)

    def note(self, text: str) -> None:
        write(sys.stderr, safe(text) + "\n")
