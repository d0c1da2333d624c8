"""A watcher that notes what trace_functions.py notes, in a run with transplanted files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from . import trace_functions, transplant


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    arguments = script, settings, note
    with transplant.watching(*arguments), trace_functions.watching(*arguments):
        yield
