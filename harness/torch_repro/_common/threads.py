"""Work on other threads, which stops when it is no longer wanted.

The futures come from concurrent.futures. Its executor is not used, because it cannot cancel a task
that has started, and it delays the exit while a thread waits on a silent server.
"""

import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")

_POLL_SECONDS = 0.02
_CLEANUP_SECONDS = 5
_cancel_events: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancel", default=())
"""The events that cancel the current task: its own, and those of the tasks that started it."""


class Cancelled(BaseException):
    """A cancelled thread raises this, as the main thread raises KeyboardInterrupt."""


def check_cancelled() -> None:
    """Raise Cancelled if this task was cancelled. Long waits and loops must call this."""
    if any(event.is_set() for event in _cancel_events.get()):
        raise Cancelled


@contextmanager
def on_cancel(interrupt: Callable[[], object]) -> Iterator[None]:
    """Call `interrupt` if the task is cancelled during the block. That must end the block."""
    events = _cancel_events.get()
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(_POLL_SECONDS):
            if any(event.is_set() for event in events):
                with suppress(Exception):  # the block may be ending by itself
                    interrupt()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        check_cancelled()


@contextmanager
def cancelled_after(seconds: float) -> Iterator[None]:
    """Leave the block quietly at its first wait or check once the time is up."""
    event = threading.Event()
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), event.set)
    token = _cancel_events.set((*_cancel_events.get(), event))
    timer.start()
    try:
        with suppress(Cancelled):
            yield
    finally:
        timer.cancel()
        _cancel_events.reset(token)
    check_cancelled()  # an outer task may have been cancelled too


def cancellable_sleep(seconds: float = _POLL_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        check_cancelled()
        time.sleep(_POLL_SECONDS)


@contextmanager
def cancellable_lock(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=_POLL_SECONDS):
        check_cancelled()
    try:
        check_cancelled()
        yield
    finally:
        lock.release()


class TaskGroup(AbstractContextManager["TaskGroup[K, T]"], Generic[K, T]):
    """Tasks that run at once, each under a key. Leaving the `with` block cancels the rest."""

    def __init__(self) -> None:
        self.running: dict[K, Future[T]] = {}
        self._events: dict[Future[T], threading.Event] = {}

    def __exit__(self, *_: object) -> None:
        self.cancel_all_but(())
        wait(self._events, _CLEANUP_SECONDS)

    def start(self, key: K, task: Callable[[], T]) -> None:
        future = self.running[key] = Future()
        event = self._events[future] = threading.Event()

        def run() -> None:
            _cancel_events.set((*_cancel_events.get(), event))
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()

    def cancel_all_but(self, wanted: Collection[K]) -> None:
        for key in self.running.keys() - wanted:
            self._events[self.running.pop(key)].set()

    def next_result(self) -> tuple[K, T]:
        """Wait for a task to end. If the task raised an error, this raises it again."""
        while not wait(self.running.values(), _POLL_SECONDS, FIRST_COMPLETED).done:
            check_cancelled()
        key = next(key for key, future in self.running.items() if future.done())
        return key, self._take(key)

    def oldest_result(self) -> T:
        """Wait for the task that started first."""
        key, future = next(iter(self.running.items()))
        while not wait([future], _POLL_SECONDS).done:
            check_cancelled()
        return self._take(key)

    def _take(self, key: K) -> T:
        future = self.running.pop(key)
        del self._events[future]
        return future.result()


def in_parallel(task: Callable[[K], T], keys: Iterable[K], workers: int) -> dict[K, T]:
    """Run a task for each key, and keep the keys' order. The first error cancels the rest."""
    keys = list(dict.fromkeys(keys))
    results: dict[K, T] = {}
    with TaskGroup[K, T]() as group:
        for key in keys:
            if len(group.running) == workers:
                results.update([group.next_result()])
            group.start(key, partial(task, key))
        while group.running:
            results.update([group.next_result()])
    return {key: results[key] for key in keys}


def in_order(task: Callable[[K], T], keys: Iterable[K], workers: int) -> Generator[T, None, None]:
    """Yield results in order, with at most `workers` tasks running. Closing cancels them."""
    with TaskGroup[int, T]() as group:
        for place, key in enumerate(keys):
            group.start(place, partial(task, key))
            if len(group.running) == workers:
                yield group.oldest_result()
        while group.running:
            yield group.oldest_result()
