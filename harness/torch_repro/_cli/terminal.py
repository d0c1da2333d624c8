"""Writing answers and progress. Scripts' text passes through here, and stays text."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from itertools import takewhile
from select import select
from typing import NoReturn, TextIO

import msgspec
from rich.console import Console, Group
from rich.text import Text

from torch_repro._answer.blocks import Block
from torch_repro._answer.markdown import as_comment, as_markdown
from torch_repro._answer.text import as_text, styled
from torch_repro._common.allowance import Allowance
from torch_repro._common.progress import Progress, Task
from torch_repro._common.text import escape_controls, join_nonempty
from torch_repro._common.threads import check_cancelled

SCHEMA = 1
_allowances: list[Allowance] = []
"""Those of the running command."""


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


def words_after_dashes() -> list[str]:
    return sys.argv[len(own_words()) + 2 :]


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
    progress = _LiveProgress() if sys.stderr.isatty() else PlainProgress()
    _allowances.append(progress.allowance)
    with closing(progress) if isinstance(progress, _LiveProgress) else nullcontext():
        yield progress


@contextmanager
def exiting_3_if_stopped() -> Iterator[None]:
    """A command whose download was stopped prints what it knows, but that is not its answer."""
    from typer import Exit  # an unsupported system gets its message before typer is loaded

    _allowances.clear()
    status = 0
    try:
        yield
    except Exit as leaving:
        status = leaving.exit_code
    refusals = [allowance.refusal for allowance in _allowances if allowance.refusal]
    if refusals and status != 130:
        say(f"Stopped: {refusals[0]}", refusals[0].next_step)
        status = refusals[0].exit_code
    raise Exit(status)


def _read_line() -> str:
    """Read the keyboard in a way that can be cancelled, since any thread may ask a question."""
    while not select([sys.stdin], [], [], 0.05)[0]:
        check_cancelled()
    return os.read(sys.stdin.fileno(), 1024).decode(errors="replace")


class _LiveProgress(Progress):
    def __init__(self) -> None:
        from rich.spinner import Spinner  # only a terminal needs it

        super().__init__()
        self.console = Console(stderr=True)
        self._spinner = Spinner("dots")
        self._printing = threading.Lock()  # nothing is printed over a question
        self._show()

    def _show(self) -> None:
        from rich.live import Live

        self._live = Live(console=self.console, get_renderable=self.render, transient=True)
        self._live.start(refresh=True)

    def close(self) -> None:
        self._live.stop()

    def confirm_download(self, text: str) -> bool:
        if not (sys.stdin and sys.stdin.isatty()):
            return super().confirm_download(text)
        with self._printing:
            self.close()
            say(text)
            say("Download it? [y/N] ", end="")
            answer = ""
            try:
                answer = _read_line()
            finally:
                if not answer.endswith("\n"):
                    say("")
                self._show()
        return answer.strip().lower() in ("y", "yes")

    def render(self) -> Group:
        frame = styled(f"{self._spinner.render(time.monotonic())} ", "green")
        lines = []
        for task in list(self.tasks) or [Task("working")]:
            title = styled(join_nonempty(": ", task.subject, task.purpose))
            lines.append(frame + title + styled(f" · {task.stage}" if task.stage else "", "cyan"))
        return Group(*lines)

    def finish(self, result: str) -> None:
        with self._printing:
            self.console.print(styled(result, "dim"), no_wrap=True, overflow="ellipsis")

    def note(self, text: str) -> None:
        with self._printing:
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
