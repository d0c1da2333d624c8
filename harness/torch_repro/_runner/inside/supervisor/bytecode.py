"""Compile the modules that earlier runs imported, since a confined run cannot keep its byte-code.

The work waits for the next run: a bisect uses most of its environments only once.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

LIST = "uncompiled"


def note_for_later(environment: str, sources: Iterable[str]) -> None:
    ours = (environment + os.sep, os.path.dirname(os.__file__) + os.sep)
    wanted = [
        source
        for source in sources
        if source.startswith(ours) and not os.path.exists(cache_from_source(source))
        if os.path.isfile(source) and os.access(os.path.dirname(source), os.W_OK)
    ]
    if wanted:
        with suppress(OSError), open(os.path.join(environment, LIST), "ab") as stream:
            stream.write(b"".join(os.fsencode(source) + b"\0" for source in wanted))


def catch_up(environment: str) -> None:
    with suppress(OSError):
        sources = Path(environment, LIST).read_bytes().split(b"\0")[:-1]
        Path(environment, LIST).unlink()
        from compileall import compile_file  # it is slow to import, and seldom needed

        for source in set(sources):
            compile_file(os.fsdecode(source), quiet=2)
