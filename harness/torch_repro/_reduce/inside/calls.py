"""Note the calls that are steps: those of torch, and those that are given what torch made."""

from __future__ import annotations

import types
from functools import partial
from itertools import islice
from typing import Any

from .kinds import METHODS, is_librarys, origin, torch_base
from .stand_ins import Compiled
from .steps import Steps

BUILT_IN = {abs, all, any, bool, dict, enumerate, float, hasattr, int, iter, len, list, max, min}
BUILT_IN |= {next, reversed, round, set, sorted, sum, tuple, zip}
STANDARD = ("copy", "pickle", "math", "itertools", "io", "numpy")
"""A call of these built-in functions and modules is a step if it is given what torch made."""


class Calls:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.speller, self.known = steps, steps.speller, steps.known
        self.thread = steps.thread
        self.decorated: dict[object, object] = {}  # each wrapper's manager, as in @torch.no_grad()

    def callee(self, site: str, function: Any) -> Any:
        """Return a stand-in that records the call, or else the function itself."""
        kind = type(function)
        if kind is partial:
            return partial(self.callee(site, function.func), *function.args, **function.keywords)
        if kind is types.MethodType and type(function.__func__) is types.FunctionType:
            plain = function.__func__
            if plain in self.decorated or self.known.number_of(plain) or is_librarys(plain):
                inner = self.callee(site, plain)
                return function if inner is plain else partial(inner, function.__self__)
        if kind is types.FunctionType and function in self.decorated:
            return partial(self.within, site, function)
        if kind in METHODS and not self.known.learnt_name(function):
            owner = function.__self__
            is_class = issubclass(type(owner), type) and torch_base(owner)
            if is_class or (self.known.is_torchs(owner) and type(owner) is not types.ModuleType):
                return partial(self.call_method, site, function)
        if is_librarys(function):
            is_module = torch_base(kind) and origin(kind.__call__) == "torch"
            is_module = is_module and not issubclass(kind, type)
            return partial(self.call, site, function, "forward") if is_module else function
        if self.known.is_torchs(function) or self.known.is_part_of_torch(function):
            return partial(self.call, site, function, "call")
        if origin(function) == "torch" and self.known.name_of(function):
            return partial(self.call, site, function, "call")
        is_built_in = kind in (type, types.BuiltinFunctionType) and function in BUILT_IN
        home = "numpy" if kind.__name__ == "ufunc" else str(getattr(function, "__module__", ""))
        if is_built_in or home.lstrip("_").partition(".")[0] in STANDARD:
            return partial(self.call_standard, site, function)
        return function

    # These take *given, since a library's keyword may have any name.
    def call(*given: Any, **named: object) -> Any:
        self, site, function, kind, *arguments = given
        name = self.known.learnt_name(function) or ""
        if name.endswith(".__init__") and arguments:
            return self.call_method(site, function.__get__(arguments[0]), *arguments[1:], **named)
        if hasattr(type(function), "__enter__") and [*map(type, arguments)] == [types.FunctionType]:
            wrapper = function(*arguments, **named)
            self.decorated[wrapper] = function
            return wrapper

        def write() -> str:
            speller = self.speller
            if name.endswith(".init_process_group"):  # a script must do without the launcher
                return f"{name}({'nccl' if 'nccl' in str((arguments, named)) else 'gloo'!r})"
            if name.lower().endswith("tensor") and [*map(type, arguments[:1])] in ([list], [tuple]):
                listed = (
                    speller.table(arguments[0]),
                    speller.arguments(function, arguments[1:], named),
                )
                return f"{name}({', '.join(listed)})"
            return f"{speller.code(function)}({speller.arguments(function, arguments, named)})"

        def started(number: int) -> None:
            if origin(function) == "standard" and "numpy" in function.__module__:
                self.steps.note_operands(number, arguments)

        action = partial(Compiled if name == "torch.compile" else function, *arguments, **named)
        result = self.steps.run(site, kind, write, action, started)
        if name.endswith(".load"):
            with self.steps.paused():
                self.steps.note({"loaded": site, "sample": self.speller.sample(result)})
        return result

    def call_standard(*given: Any, **named: object) -> Any:
        self, site, function, *arguments = given
        items = [item for a in arguments if type(a) in (list, tuple, dict) for item in shallow(a)]
        asks_torch = function is hasattr and self.known.is_part_of_torch(arguments[0])
        if asks_torch or any(map(self.known.is_torchs, [*arguments, *items])):
            return self.call(site, function, "call", *arguments, **named)
        return function(*arguments, **named)

    def call_method(*given: Any, **named: object) -> Any:
        self, site, method, *arguments = given
        speller, owner, name = self.speller, method.__self__, method.__name__
        is_new = name == "__init__" and self.known.number_of(owner) is None

        def write() -> str:
            listed = speller.arguments(method, arguments, named)
            if is_new:  # torch's part of a subclass stands for all of it
                speller.set_attributes(speller.code(type(owner)), owner, speller.code)
                self.known.set_by_library.update(getattr(owner, "__dict__", ()))
                return f"{speller.code(type(owner))}({listed})"
            if getattr(owner, name, method) != method and is_librarys(owner):  # by super()
                base = speller.code(torch_base(type(owner)))
                return f"{base}.{name}({speller.code(owner)}, {listed})"
            return f"{speller.code(owner)}.{name}({listed})"

        def action() -> object:
            result = method(*arguments, **named)
            return owner if is_new else result

        def started(number: int) -> None:
            if is_new:
                self.known.track(owner, number)

        result = self.steps.run(site, "call", write, action, started)
        return None if is_new else result

    def within(*given: Any, **named: object) -> Any:
        self, site, function, *arguments = given
        number = self.steps.begin(
            site, "enter", lambda: self.speller.code(self.decorated[function])
        )
        try:
            return function(*arguments, **named)
        finally:
            self.steps.add(kind="exit", same=number, within=self.thread.within)


def shallow(container: Any) -> list[object]:
    return list(islice(container.values() if type(container) is dict else container, 20))
