"""The tool's end of a conversation with inside/warm.py: a line goes out, and a line comes back."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from torch_repro._common.errors import TransientError
from torch_repro._common.threads import on_cancel
from torch_repro._runner.base import GRACE_SECONDS, Request, Supervise

_IMPORT_SECONDS = 120
"""How long the imports that come before a run may take."""


def converse(connection: socket.socket, receive: Callable[[], bytes], first: Request) -> Supervise:
    """Returns once torch is imported. `receive` gives more of the output, or nothing at its end."""

    def ask(request: Request, _: Sequence[Path] = ()) -> bytes:
        connection.settimeout(request["seconds"] + GRACE_SECONDS + _IMPORT_SECONDS)
        reply = b""
        with suppress(OSError), on_cancel(partial(connection.shutdown, socket.SHUT_RDWR)):
            connection.sendall(msgspec.json.encode(request) + b"\n")
            while not reply.endswith(b"\n") and (part := receive()):
                reply += part
        if not reply.endswith(b"\n"):
            raise TransientError("The process that keeps torch imported stopped answering.")
        return reply

    ask(first)
    return ask
