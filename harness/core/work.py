"""Work on other threads, which stops when it is no longer wanted."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")

POLL_SECONDS = 0.02
_PARTING_SECONDS = 5
"""How long cancelled work may take to tidy up. What it leaves is debris, as after a kill."""
_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


class Cancelled(BaseException):
    """Ctrl-C, for a thread."""


def check_cancelled() -> None:
    """Whatever waits or loops for long calls this now and then."""
    if any(stop.is_set() for stop in _stops.get()):
        raise Cancelled


@contextmanager
def on_cancel(interrupt: Callable[[], object]) -> Iterator[None]:
    """For a block that cannot check: `interrupt` must end it, and then its result is dropped."""
    stops, over = _stops.get(), threading.Event()

    def watch() -> None:
        while not over.wait(POLL_SECONDS):
            if any(stop.is_set() for stop in stops):
                with suppress(Exception):  # the block may be ending by itself
                    interrupt()
                return

    if stops:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        check_cancelled()


def pause(seconds: float = POLL_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check_cancelled()
        time.sleep(min(left, POLL_SECONDS))


@contextmanager
def turn(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=POLL_SECONDS):
        check_cancelled()
    try:
        check_cancelled()
        yield
    finally:
        lock.release()


class Crew(Generic[K, T]):
    """Tasks that run at once, each under a key. Leaving the `with` block cancels the rest."""

    def __init__(self) -> None:
        self._tasks: dict[K, tuple[Future[T], threading.Event]] = {}
        self._cancelled: list[Future[T]] = []

    def __enter__(self) -> "Crew[K, T]":
        return self

    def __exit__(self, *_: object) -> None:
        self.keep_only(())
        wait(self._cancelled, _PARTING_SECONDS)

    @property
    def running(self) -> Collection[K]:
        return self._tasks.keys()

    def start(self, key: K, task: Callable[[K], T]) -> None:
        future, stop = Future[T](), threading.Event()

        def run() -> None:
            _stops.set((*_stops.get(), stop))
            try:
                future.set_result(task(key))
            except BaseException as error:
                future.set_exception(error)

        self._tasks[key] = future, stop
        # A daemon, since a thread that waits on a silent server must not delay the exit.
        threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()

    def keep_only(self, wanted: Collection[K]) -> None:
        for key in [key for key in self._tasks if key not in wanted]:
            future, stop = self._tasks.pop(key)
            stop.set()
            self._cancelled.append(future)

    def next_done(self) -> tuple[K, T]:
        """Wait for a task to end. If it raised, so does this."""
        keys = {future: key for key, (future, _) in self._tasks.items()}
        while not (done := wait(keys, POLL_SECONDS, FIRST_COMPLETED).done):
            check_cancelled()
        del self._tasks[key := keys[future := done.pop()]]
        return key, future.result()


def in_parallel(task: Callable[[K], T], keys: Iterable[K], at_once: int) -> dict[K, T]:
    """Each key's result, in the keys' order. The first error cancels the rest."""
    keys = list(dict.fromkeys(keys))
    waiting, results = keys[::-1], dict[K, T]()
    with Crew[K, T]() as crew:
        while waiting or crew.running:
            while waiting and len(crew.running) < at_once:
                crew.start(waiting.pop(), task)
            results.update([crew.next_done()])
    return {key: results[key] for key in keys}
