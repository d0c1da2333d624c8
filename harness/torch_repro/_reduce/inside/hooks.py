"""The methods that instrumented code calls. Each does as the code asked, and may note a step."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from .calls import Calls
from .kinds import METHODS, SCALARS, is_constant, is_librarys
from .stand_ins import Block, Proxy, Traced, operation
from .steps import Steps

ABOUT_THE_RELEASE = ("__version__", "version", "__file__", "__path__", "__name__", "__dict__")


class Hooks:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.speller, self.known = steps, steps.speller, steps.known
        self.thread, self.calls = steps.thread, Calls(steps)

    def callee(self, site: str, function: Any) -> Any:
        if self.thread.is_paused:
            return function
        if function is getattr or function is setattr:
            return partial(self.by_name, site, function)
        return self.calls.callee(site, function)

    def by_name(self, site: str, function: Any, owner: object, *rest: object) -> object:
        return function(self.on(site, owner), *rest)

    def apply(self, site: str, kind: str, form: str, function: Any, *values: object) -> Any:
        def write() -> str:
            return form.format(*map(self.speller.code, values))

        return self.steps.run(site, kind, write, lambda: function(*values))

    def on(self, site: str, owner: object) -> object:
        is_followed = self.known.is_torchs(owner) or self.known.is_part_of_torch(owner)
        return Proxy(self, site, owner) if is_followed and not self.thread.is_paused else owner

    def read(self, site: str, owner: object, name: str) -> object:
        write = partial(self.speller.attribute, owner, name)
        with self.steps.noting_failure(site, "read", write):
            value = getattr(owner, name)
        if name in ABOUT_THE_RELEASE or name == "__class__" or self.steps.is_full:
            return value
        is_named = callable(value) or issubclass(type(value), types.ModuleType)
        if self.known.is_part_of_torch(owner) and (is_named or is_constant(value)):
            if is_named and not is_librarys(value) and self.known.number_of(value) is None:
                self.learn_name(value, f"{self.known.name_of(owner)}.{name}")
            if is_named or type(value) not in SCALARS:
                return value
        is_known = self.known.number_of(value) is not None and type(value) is not float
        is_own = is_librarys(owner) and name in self.known.set_by_library
        if not (type(value) in METHODS or is_known or is_own):
            return self.steps.run(site, "read", write, lambda: value)
        return value

    def write(self, site: str, owner: object, name: str, value: object) -> None:
        if is_librarys(owner) and self.known.number_of(owner) is None:
            return setattr(owner, name, value)  # it is noted when torch gets the object
        kind = "write"
        if is_librarys(owner) and not self.known.is_torchs(value):
            if name not in getattr(owner, "__dict__", ()):
                self.known.set_by_library.add(name)
            kind = "state" if name in self.known.set_by_library else kind

        def write() -> str:
            speller = self.speller
            return speller.assignment(speller.code(owner), owner, name, speller.code(value))

        self.steps.run(site, kind, write, partial(setattr, owner, name, value))
        return None

    def learn_name(self, value: object, name: str) -> None:
        if self.known.learnt_name(value) != name:
            self.known.learn_name(value, name)
            if sys.modules.get(name) is value:
                self.steps.note({"module": name})

    @contextmanager
    def importing(self, site: str, module: str, *names: str) -> Iterator[None]:
        line = f"{f'from {module} ' if module else ''}import {', '.join(names)}"
        with self.steps.noting_failure(site, "import", lambda: line):
            yield
        with self.steps.paused():
            for name in [module] if module else names:
                self.learn_name(sys.modules[name], name)
            for name in names if module else ():
                value = getattr(sys.modules[module], name)
                if callable(value) or issubclass(type(value), types.ModuleType):
                    self.learn_name(value, f"{module}.{name}")

    def trace(self, site: str, value: object) -> object:
        """Guess which step gave a constant in a check. extract.py tests that guess."""
        if self.thread.is_paused:
            return value
        number = self.steps.maker_of(value)
        return value if number is None else Traced(value, number)

    def check(self, site: str, value: object) -> Any:
        if not site.startswith("unittest"):  # it makes further tests to word its message
            self.steps.checked[sys._getframe(1).f_code] = self.steps.latest
        return self.operate(site, "bool({})", self.trace(site, value))

    def operate(self, site: str, form: str, *given: Any) -> Any:
        values = [each.value if type(each) is Traced else each for each in given]
        is_followed = any(type(each) is Traced or self.known.is_torchs(each) for each in given)
        if not is_followed or self.thread.is_paused:
            result = operation(form)(*values)
            if type(result) is bool and self.steps.maker_of(result):
                self.steps.recent.appendleft((result, None))  # no step gave this one
            return result

        def write() -> str:
            for got, wanted in (values, values[::-1]) if form == "{} == {}" else ():
                if type(wanted).__name__.startswith("Approx"):
                    return self.closeness(got, wanted)
            codes = [f"«{v.number}»" if type(v) is Traced else self.speller.code(v) for v in given]
            return form.format(*(f"({code})" if code[0] == "-" else code for code in codes))

        return self.steps.run(site, "call", write, lambda: operation(form)(*values))

    def closeness(self, got: object, approx: Any) -> str:
        """Write a comparison with pytest.approx, with its tolerances or else pytest's defaults."""
        sides = [self.speller.code(side) for side in (got, approx.expected)]
        relative = self.speller.code(approx.rel) if approx.rel else "0" if approx.abs else "1e-06"
        absolute = self.speller.code(approx.abs) if approx.abs else "1e-12"
        if type(got) is float:
            return f"math.isclose({', '.join(sides)}, rel_tol={relative}, abs_tol={absolute})"
        tensors = ", ".join(f"torch.as_tensor({side}).double()" for side in sides)
        return f"torch.allclose({tensors}, {relative}, {absolute})"

    def iterate(self, site: str, items: Any) -> Any:
        if (
            self.thread.is_paused
            or not self.known.is_torchs(items)
            or type(items) in (list, tuple, dict)
        ):
            return items
        return self.each_of(site, self.apply(site, "call", "iter({})", iter, items))

    def each_of(self, site: str, iterator: Any) -> Iterator[object]:
        while True:
            try:
                item = self.apply(site, "call", "next({})", next, iterator)
            except StopIteration:
                return
            yield item

    def enter(self, site: str, manager: Any) -> Any:
        is_followed = self.known.is_torchs(manager) and hasattr(manager, "__enter__")
        return Block(self, site, manager) if is_followed and not self.thread.is_paused else manager
