"""Join this process's streams to a command that inside/host.py runs."""

import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from torch_repro._runner.base import Channel
from torch_repro._runner.touched import Refusal

_CHUNK = 1 << 16
_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Message(msgspec.Struct):
    """What host.py tells. Each message has one of these groups of fields."""

    stream: int = 0
    data: bytes = b""

    wants_input: bool = False
    missed: str = ""  # a thin build lacks this file, module or symbol
    error: str = ""  # the command could not be started

    status: int | None = None
    has_room: bool = True  # False if it was killed at the memory limit
    refusals: list[Refusal] = []
    made: list[str] = []  # the new files in its working folder


def streams_on_terminal() -> list[int]:
    """The command gets a terminal only if a person both types and reads there."""
    return [n for n in range(3) if os.isatty(n)] if os.isatty(1) and _has_keyboard() else []


def terminal_size() -> tuple[int, int]:
    size = os.get_terminal_size(1)
    return size.lines, size.columns


def _has_keyboard() -> bool:
    """A background job would be stopped if it read the terminal."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # it is no terminal, or else not this session's
        return os.isatty(0)


class Relay:
    """One thread does all the sending, so that a signal handler can send through it too."""

    def __init__(self, channel: Channel, reads_input: bool) -> None:
        self._channel = channel
        may_read = sys.__stdin__ is not None and (_has_keyboard() or not os.isatty(0))
        self._input = os.dup(0) if reads_input and may_read else os.open(os.devnull, os.O_RDONLY)
        self._wants_input = threading.Event()
        self._outbox, self._to_outbox = os.pipe()

    def send(self, **message: object) -> None:
        os.write(self._to_outbox, msgspec.json.encode(message) + b"\n")

    def show(self, message: Message) -> None:
        """If the reader has left, as `head` does, the command finds its own pipe closed."""
        data = message.data
        try:
            while data:
                select.select([], [message.stream], [])  # another program may have set O_NONBLOCK
                data = data[os.write(message.stream, data) :]
        except BrokenPipeError:
            self.send(close=message.stream)

    def messages(self) -> Generator[Message, None, None]:
        """Yield what the command does. Close this generator, which ends the sending too."""
        self._channel.connection.settimeout(None)
        threading.Thread(target=self._keep_sending, daemon=True).start()
        unread = b""
        try:
            while part := self._channel.receive():
                *lines, unread = (unread + part).split(b"\n")
                for message in (msgspec.json.decode(line, type=Message) for line in lines):
                    if message.wants_input:
                        self._wants_input.set()
                        self.send()  # this wakes the sender
                    yield message
        except ConnectionError:
            return
        finally:
            os.close(self._to_outbox)

    def _keep_sending(self) -> None:
        while lines := self._next_lines():
            with suppress(OSError):  # the command has ended
                self._channel.connection.sendall(lines)
        os.close(self._outbox)
        os.close(self._input)

    def _next_lines(self) -> bytes:
        sources = [self._outbox, self._input] if self._wants_input.is_set() else [self._outbox]
        if self._outbox in select.select(sources, [], [])[0]:
            return os.read(self._outbox, _CHUNK)
        self._wants_input.clear()
        data = b""
        with suppress(OSError):  # as under nohup, or once the terminal has gone
            data = os.read(self._input, _CHUNK)
        return msgspec.json.encode({"input": data}) + b"\n"


@contextmanager
def in_the_commands_place(send: Callable[..., None], has_terminal: bool) -> Iterator[None]:
    """Pass on signals, and on a terminal every key and the window's size."""

    def forward(number: int, _: object) -> None:
        if number == signal.SIGWINCH:
            send(size=terminal_size())
        elif has_terminal:  # no key sent this, and a prompt would ignore anything but a hang-up
            send(signal="SIGHUP")
        else:
            send(signal=signal.Signals(number).name)

    with ExitStack() as stack:
        numbers = [*_FORWARDED, signal.SIGWINCH] if has_terminal else _FORWARDED
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, forward))
        if has_terminal:
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)  # what was typed ahead is kept
        yield
