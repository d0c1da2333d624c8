"""Writing answers and progress. Scripts' text passes through here, and stays text."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import NoReturn, TextIO

import msgspec
from rich.console import Console, Group
from rich.text import Text

from torch_repro._answer.blocks import Block
from torch_repro._answer.markdown import as_comment, as_markdown
from torch_repro._answer.text import as_text, styled
from torch_repro._common.progress import Progress, Task
from torch_repro._common.text import escape_controls, join_nonempty

SCHEMA = 1


def say(*lines: str, end: str = "\n") -> None:
    _write(sys.stderr, "".join(escape_controls(line) + end for line in lines))


def print_lines(lines: Iterable[Text | str]) -> None:
    console = Console(soft_wrap=True)
    with console.capture() as captured:
        for line in lines:
            console.print(line if isinstance(line, Text) else styled(line))
    _write(sys.stdout, captured.get())


def print_json(fields: Mapping[str, object]) -> None:
    _write(sys.stdout, json.dumps({"schema": SCHEMA, **fields}, indent=2, default=str) + "\n")


def show(answer: object, blocks: Iterable[Block], *, json: bool, markdown: bool = False) -> None:
    """Print a command's answer: its dataclass as JSON, or its blocks as Markdown or as text."""
    if json:
        print_json(msgspec.to_builtins(answer, enc_hook=str))
    elif markdown:
        print_lines([as_comment(as_markdown(blocks))])
    else:
        print_lines(as_text(blocks))


def own_words() -> list[str]:
    """The command line up to --, after which the words are the script's or the command's."""
    return list(takewhile(lambda word: word != "--", sys.argv[1:]))


def fail(cause: str, next_step: str, exit_code: int) -> NoReturn:
    say(f"error: {cause}\n{next_step}".strip())
    if "--json" in own_words():
        print_json({"error": cause, "next_step": next_step})
    sys.exit(exit_code)


def _write(stream: TextIO, text: str) -> None:
    """A reader that has left, as `head` does, must not change the exit code."""
    try:
        stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """On standard error: a live line for each task on a terminal, and plain lines elsewhere."""
    if not sys.stderr.isatty():
        yield PlainProgress()
        return
    from rich.live import Live  # only a terminal needs it

    progress = _LiveProgress()
    with Live(console=progress.console, get_renderable=progress.render, transient=True):
        yield progress


class _LiveProgress(Progress):
    def __init__(self) -> None:
        from rich.spinner import Spinner  # only a terminal needs it

        super().__init__()
        self.console = Console(stderr=True)
        self._spinner = Spinner("dots")

    def render(self) -> Group:
        frame = styled(f"{self._spinner.render(time.monotonic())} ", "green")
        lines = []
        for task in list(self.tasks) or [Task("working")]:
            title = styled(join_nonempty(": ", task.subject, task.purpose))
            lines.append(frame + title + styled(f" · {task.stage}" if task.stage else "", "cyan"))
        return Group(*lines)

    def finish(self, result: str) -> None:
        self.console.print(styled(result, "dim"), no_wrap=True, overflow="ellipsis")

    def note(self, text: str) -> None:
        self.console.print(styled(text, "yellow"))


class PlainProgress(Progress):
    """A task that ends without a stage, such as reading a stored outcome, takes one line."""

    def status(self, stage: str) -> None:
        task = self.current
        if task.purpose and not task.stage:
            say(f"{task.subject}: {task.purpose}")
        super().status(stage)
        say(f"  {join_nonempty(': ', task.subject, stage)}")

    def download(self, done: int, total: int) -> None:
        if time.monotonic() > self.current.quiet_until:
            self.current.quiet_until = time.monotonic() + 5
            super().download(done, total)

    def note(self, text: str) -> None:
        say(text)
