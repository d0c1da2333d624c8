"""Progress on standard error: one live line on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status

from harness.cli.terminal import safe, styled, write
from harness.core.progress import Progress
from harness.core.sizes import format_size

_PLAIN_INTERVAL_SECONDS = 5


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Plain()
        return
    with Console(stderr=True).status("") as status:
        yield _Live(status)


def _downloading(done: int, total: int) -> str:
    if done == total:
        return f"unpacking {format_size(total)}"
    return f"downloading {format_size(done)}" + (f" of {format_size(total)}" if total else "")


class _Live(Progress):
    def __init__(self, status: Status) -> None:
        super().__init__()
        self._status, self._title = status, ""

    def begin(self, title: str) -> None:
        self._title = title
        self._status.update(styled(title))

    def status(self, doing: str) -> None:
        self._status.update(styled(self._title) + styled(f" · {doing}", "cyan"))

    def download(self, done: int, total: int) -> None:
        self.status(_downloading(done, total))

    def finish(self, result: str) -> None:
        self._status.console.print(styled(result, "dim"), no_wrap=True, overflow="ellipsis")

    def note(self, text: str) -> None:
        self._status.console.print(styled(text, "yellow"))


class _Plain(Progress):
    """Work that ends without a stage, such as reading a stored outcome, takes one line."""

    def __init__(self) -> None:
        super().__init__()
        self._title, self._last_download = "", 0.0

    def begin(self, title: str) -> None:
        self._title, self._last_download = title, 0.0

    def status(self, doing: str) -> None:
        if self._title:
            self.note(self._title)
            self._title = ""
        self.note(f"  {doing}")

    def download(self, done: int, total: int) -> None:
        if time.monotonic() - self._last_download > _PLAIN_INTERVAL_SECONDS:
            self._last_download = time.monotonic()
            self.status(_downloading(done, total))

    def finish(self, result: str) -> None:
        self.note(result)

    def note(self, text: str) -> None:
        write(sys.stderr, safe(text) + "\n")
