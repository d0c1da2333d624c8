"""Note each use of torch as a step: a line of code, and what came of it.

_reduce/recording.py says what the fields mean. A step is noted before it runs, so that it outlives
a crash, and again when it has ended.
"""

from __future__ import annotations

import itertools
import sys
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .kinds import is_a, is_constant, origin_of, sort_of
from .spell import Speller

MOST_STEPS = 100_000
"""After so many, only a step that raises is noted."""
MOST_PARTS, MOST_NUMBERS = 1000, 1000
RAISED_BY = "_torch_repro_step"


class Thread(threading.local):
    is_paused = False
    within: int | None = None  # the step that is under way


class Steps:
    def __init__(self, settings: dict[str, Any], note: Callable[..., None]) -> None:
        self.note, self.imposed = note, settings["imposed"]
        self.speller = Speller(self.add, settings["has_data"], settings["with_values"])
        self.known, self.thread = self.speller.known, Thread()
        self.turns: Counter[str] = Counter()  # how many steps each site has made
        self.numbers, self.latest = itertools.count(1), 0
        self.checked: dict[object, int] = {}  # by function, the step before its latest check
        self.recent: deque[tuple[object, int | None]] = deque(maxlen=20)  # constants, with steps

    def forget(self) -> None:
        """A forked process has notes of its own, which cannot refer to its parent's."""
        self.speller.forget()
        self.recent.clear()
        self.turns.clear()
        self.thread.within = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Looking at a value may run a library's code, which makes no steps and may raise."""
        was_paused, self.thread.is_paused = self.thread.is_paused, True
        try:
            with suppress(Exception):
                yield
        finally:
            self.thread.is_paused = was_paused

    def maker_of(self, constant: object) -> int | None:
        """Find the step that last gave a value such as True or 3, if it is a recent one."""
        return next((number for made, number in list(self.recent) if made is constant), None)

    def add(self, **facts: object) -> int:
        self.latest = number = next(self.numbers)
        self.note({"step": number, **facts})
        return number

    def begin(self, site: str, kind: str, write: Callable[[], str], **facts: object) -> int:
        code = None
        self.turns[site] += 1
        self.speller.constants.reach(site)
        with self.paused():
            code = write()
        return self.add(site=site, kind=kind, code=code, within=self.thread.within, **facts)

    @property
    def is_full(self) -> bool:
        return self.latest >= MOST_STEPS

    def run(
        self,
        site: str,
        kind: str,
        write: Callable[[], str],
        action: Callable[[], Any],
        started: Callable[[int], None] = lambda _: None,
    ) -> Any:
        if self.is_full:
            with self.noting_failure(site, kind, write):
                return action()
        number = self.begin(site, kind, write, is_running=True)
        imposed = self.imposed.get(f"{site} {self.turns[site]}")
        with self.paused():
            started(number)
        outer, self.thread.within = self.thread.within, number
        try:
            result = self.impose(imposed, action()) if imposed else action()
        except BaseException as error:
            self.fail(number, error)
            raise
        finally:
            self.thread.within = outer
        self.finish(number, result)
        return result

    def impose(self, code: str, result: Any) -> Any:
        with self.paused():
            result = eval(code, dict(sys.modules))
        if issubclass(type(result), BaseException):
            raise result
        return result

    @contextmanager
    def noting_failure(self, site: str, kind: str, write: Callable[[], str]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.fail(self.begin(site, kind, write), error)
            raise

    def fail(self, number: int, error: BaseException) -> None:
        facts: dict[str, object] = {"error": type(error).__name__}
        with self.paused():
            vars(error).setdefault(RAISED_BY, number)
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            modules = {str(frame.f_globals.get("__name__")) for frame in frames}
            facts["is_library_error"] = "library" in map(origin_of, modules)
            kinds = filter(None, map(self.known.name_of, type(error).__mro__))
            facts.update(error_class=next(kinds), is_warning=isinstance(error, Warning))
            facts["message"] = str(error)[:20_000]
        self.note({"step": number, "is_running": False, **facts})

    def finish(self, number: int, result: Any, depth: int = 0) -> None:
        facts: dict[str, object] = {}
        with self.paused():
            facts.update(sort_of(result), same=self.known.number_of(result))
            if is_constant(result) or is_a(result, "numpy", "bool_"):
                shown = repr(result if is_constant(result) else bool(result))
                facts["shown"] = shown[:80]
                self.recent.appendleft((result, number))
            elif result is not tuple() and not self.known.learnt_name(result):  # noqa: C408
                self.known.track(result, number)
                facts["like"] = self.speller.like(result)
                facts["is_view"] = result._base is not None
        self.note({"step": number, "is_running": False, **facts})
        with self.paused():
            self.add_parts(number, result, depth)

    def add_parts(self, number: int, result: Any, depth: int) -> None:
        """Follow the items of a result, since unpacking it makes no step."""
        if depth > 2 or not issubclass(type(result), (tuple, list, dict)):
            return
        items = result.items() if isinstance(result, dict) else enumerate(result)
        for key, part in list(itertools.islice(items, MOST_PARTS)):
            if not is_constant(part) and (type(part) is not float or len(result) < 9):
                is_written = not isinstance(result, dict) or self.is_public_key(key)
                code = f"«{number}»[{key!a}]" if is_written else None
                made = self.add(kind="read", code=code, within=self.thread.within)
                self.finish(made, part, depth + 1)

    def is_public_key(self, key: object) -> bool:
        return type(key) in (int, str) and self.speller.constants.is_public(key)

    def note_operands(self, number: int, values: Any) -> None:
        """Note the numbers that a function of NumPy is given, since it may compare them."""
        found = {}
        for value in values:
            known = self.known.number_of(value)
            if known is not None:
                found[known] = list(itertools.islice(numbers_in(value), MOST_NUMBERS))
        self.note({"step": number, "operands": found})

    def note_failure(self, error: BaseException | None) -> None:
        """Note which steps raised the exception that fails the run, or those that led to it."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__ if error else None)]
        checked_after = max([self.checked.get(frame.f_code, 0) for frame in frames], default=0)
        chain: list[BaseException] = []
        while error and error not in chain:
            chain.append(error)
            error = error.__cause__ or error.__context__
        raised = [vars(link)[RAISED_BY] for link in chain if RAISED_BY in vars(link)]
        self.note({"failure": raised, "checked_after": checked_after})


def numbers_in(value: Any) -> Iterator[str]:
    """They are yielded as text, since JSON has no NaN."""
    if hasattr(value, "tolist"):
        value = value.reshape(-1)[:MOST_NUMBERS].tolist()
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from numbers_in(item)
    elif isinstance(value, (int, float)):
        yield repr(float(value))
