"""A watcher that records what code outside torch does with torch, as lines of a script.

instrument.py makes that code call the methods of `Hooks`. The settings are `has_data`, and
`with_values`, which asks for the user's own values and files too.
"""

from __future__ import annotations

import builtins
import os
import random
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import islice
from typing import Any

BUILT_IN = {abs, all, any, bool, dict, enumerate, float, hasattr, int, iter, len, list, max, min}
BUILT_IN |= {next, reversed, round, set, sorted, sum, tuple, zip}
STANDARD = ("copy", "pickle", "math", "itertools", "io", "numpy")
"""A call of these built-in functions and modules is a step if it is given what torch made."""
ABOUT_THE_RELEASE = ("__version__", "version", "__file__", "__path__", "__name__", "__dict__")


class Hooks:
    def __init__(self, spell: Any, stand_ins: Any, steps: Any) -> None:
        self.spell, self.steps, self.speller = spell, steps, steps.speller
        self.stand_ins = stand_ins
        self.thread, self.number_of = steps.thread, steps.speller.number_of
        self.set_by_library: set[str] = set()  # attributes of its subclasses that torch lacks
        self.decorated: dict[object, object] = {}  # as by @torch.no_grad(), with that object

    def is_torchs(self, value: object) -> bool:
        """Tell whether a step made it, or it is an instance of torch's class or of a subclass."""
        if self.spell.torch_base(type(value)):
            return not self.spell.is_constant(value) and not issubclass(type(value), str)
        return self.number_of(value) is not None and self.spell.origin(type(value)) != "library"

    def is_part_of_torch(self, value: object) -> bool:
        if issubclass(type(value), types.ModuleType):
            return bool(self.spell.origin_of(str(vars(value).get("__name__"))) == "torch")
        return bool(self.speller.known_name(value))

    def apply(self, site: str, kind: str, form: str, function: Any, *values: object) -> Any:
        def write() -> str:
            return form.format(*map(self.speller.code, values))

        return self.steps.run(site, kind, write, lambda: function(*values))

    def on(self, site: str, owner: object) -> object:
        is_followed = self.is_torchs(owner) or self.is_part_of_torch(owner)
        return (
            self.stand_ins.Proxy(self, site, owner)
            if is_followed and not self.thread.is_paused
            else owner
        )

    def read(self, site: str, owner: object, name: str) -> object:
        def write() -> str:
            return f"{self.speller.code(owner)}.{name}"

        with self.steps.noting_failure(site, "read", write):
            value = getattr(owner, name)
        if name in ABOUT_THE_RELEASE or name == "__class__" or self.steps.is_full:
            return value
        is_named = callable(value) or issubclass(type(value), types.ModuleType)
        if self.is_part_of_torch(owner) and (is_named or self.spell.is_constant(value)):
            if is_named and not self.is_librarys(value) and self.number_of(value) is None:
                self.learn_name(value, f"{self.speller.name_of(owner)}.{name}")
            if is_named or type(value) not in self.spell.SCALARS:
                return value
        is_known = self.number_of(value) is not None and type(value) is not float
        is_own = self.is_librarys(owner) and name in self.set_by_library
        if not (type(value) in self.spell.METHODS or is_known or is_own):
            self.steps.finish(self.steps.begin(site, "read", write), value)
        return value

    def write(self, site: str, owner: object, name: str, value: object) -> None:
        if self.is_librarys(owner) and self.number_of(owner) is None:
            return setattr(owner, name, value)  # it is noted with the object, when torch gets that
        kind = "write"
        if self.is_librarys(owner) and not self.is_torchs(value):
            if name not in getattr(owner, "__dict__", ()):
                self.set_by_library.add(name)
            kind = "state" if name in self.set_by_library else kind
        self.apply(
            site, kind, f"{{}}.{name} = {{}}", lambda o, v: setattr(o, name, v), owner, value
        )
        return None

    def is_librarys(self, value: object) -> bool:
        is_definition = issubclass(type(value), (type, types.FunctionType))
        return bool(self.spell.origin(value if is_definition else type(value)) == "library")

    def learn_name(self, value: object, name: str) -> None:
        if self.speller.known_name(value) != name:
            self.speller.learn_name(value, name)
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
        if self.thread.is_paused:
            return value
        number = self.steps.maker_of(value)
        return value if number is None else self.stand_ins.Traced(value, number)

    def check(self, site: str, value: object) -> Any:
        if not site.startswith("unittest"):  # it tests more as it words its message
            self.steps.checked[sys._getframe(1).f_code] = self.steps.latest
        return self.operate(site, "bool({})", self.trace(site, value))

    def operate(self, site: str, form: str, *given: Any) -> Any:
        values = [each.value if type(each) is self.stand_ins.Traced else each for each in given]
        is_followed = any(
            type(each) is self.stand_ins.Traced or self.is_torchs(each) for each in given
        )
        if not is_followed or self.thread.is_paused:
            result = self.stand_ins.operation(form)(*values)
            if type(result) is bool and self.steps.maker_of(result):
                self.steps.constants.appendleft((result, None))  # no step gave this one
            return result

        def write() -> str:
            for got, wanted in (values, values[::-1]) if form == "{} == {}" else ():
                if type(wanted).__name__.startswith("Approx"):
                    return self.closeness(got, wanted)
            codes = [
                f"«{v.number}»" if type(v) is self.stand_ins.Traced else self.speller.code(v)
                for v in given
            ]
            return form.format(*(f"({code})" if code[0] == "-" else code for code in codes))

        return self.steps.run(site, "call", write, lambda: self.stand_ins.operation(form)(*values))

    def closeness(self, got: object, approx: Any) -> str:
        """Write a comparison with pytest.approx, whose default tolerances these are."""
        sides = [self.speller.code(side) for side in (got, approx.expected)]
        relative = approx.rel or (0 if approx.abs else 1e-6)
        if type(got) is float:
            tolerances = f"rel_tol={relative!r}, abs_tol={approx.abs or 1e-12!r}"
            return f"math.isclose({', '.join(sides)}, {tolerances})"
        tensors = ", ".join(f"torch.as_tensor({side}).double()" for side in sides)
        return f"torch.allclose({tensors}, {relative!r}, {approx.abs or 1e-12!r})"

    def iterate(self, site: str, items: Any) -> Any:
        if self.thread.is_paused or not self.is_torchs(items) or type(items) in (list, tuple, dict):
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
        is_followed = self.is_torchs(manager) and hasattr(manager, "__enter__")
        return (
            self.stand_ins.Block(self, site, manager)
            if is_followed and not self.thread.is_paused
            else manager
        )

    def callee(self, site: str, function: Any) -> Any:
        """Return a stand-in that records the call, or else the function itself."""
        kind, spell = type(function), self.spell
        if self.thread.is_paused:
            return function
        if function is getattr or function is setattr:
            return partial(self.by_name, site, function)
        if kind is partial:
            return partial(self.callee(site, function.func), *function.args, **function.keywords)
        if kind is types.MethodType and type(function.__func__) is types.FunctionType:
            plain = function.__func__
            if plain in self.decorated or self.number_of(plain) or self.is_librarys(plain):
                inner = self.callee(site, plain)
                return function if inner is plain else partial(inner, function.__self__)
        if kind is types.FunctionType and function in self.decorated:
            return partial(self.within, site, function)
        if kind in spell.METHODS and not self.speller.known_name(function):
            owner = function.__self__
            is_class = issubclass(type(owner), type) and spell.torch_base(owner)
            if is_class or (self.is_torchs(owner) and type(owner) is not types.ModuleType):
                return partial(self.call_method, site, function)
        if self.is_librarys(function):
            is_module = spell.torch_base(kind) and spell.origin(kind.__call__) == "torch"
            is_module = is_module and not issubclass(kind, type)
            return partial(self.call, site, function, "forward") if is_module else function
        if self.is_torchs(function) or self.is_part_of_torch(function):
            return partial(self.call, site, function, "call")
        if spell.origin(function) == "torch" and self.speller.name_of(function):
            return partial(self.call, site, function, "call")
        is_built_in = kind in (type, types.BuiltinFunctionType) and function in BUILT_IN
        home = "numpy" if kind.__name__ == "ufunc" else str(getattr(function, "__module__", ""))
        if is_built_in or home.lstrip("_").partition(".")[0] in STANDARD:
            return partial(self.call_standard, site, function)
        return function

    def by_name(*given: Any) -> object:
        self, site, function, owner, *rest = given
        return function(self.on(site, owner) if str(rest[0]).isidentifier() else owner, *rest)

    # These take *given, since a library's keyword may have any name.
    def call(*given: Any, **named: object) -> Any:
        self, site, function, kind, *arguments = given
        name = self.speller.known_name(function) or ""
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
                listed = speller.table(arguments[0]), speller.arguments(arguments[1:], named)
                return f"{name}({', '.join(listed)})"
            return f"{speller.code(function)}({speller.arguments(arguments, named)})"

        def started(number: int) -> None:
            if self.spell.origin(function) == "standard" and "numpy" in function.__module__:
                self.steps.note_operands(number, arguments)

        action = partial(
            self.stand_ins.Compiled if name == "torch.compile" else function, *arguments, **named
        )
        result = self.steps.run(site, kind, write, action, started)
        if name.endswith(".load"):
            with self.steps.paused():
                self.steps.note({"loaded": site, "sample": self.speller.sample(result)})
        return result

    def call_standard(*given: Any, **named: object) -> Any:
        self, site, function, *arguments = given
        items = [item for a in arguments if type(a) in (list, tuple, dict) for item in shallow(a)]
        asks_torch = function is hasattr and self.is_part_of_torch(arguments[0])
        if asks_torch or any(map(self.is_torchs, [*arguments, *items])):
            return self.call(site, function, "call", *arguments, **named)
        return function(*arguments, **named)

    def call_method(*given: Any, **named: object) -> Any:
        self, site, method, *arguments = given
        speller, owner, name = self.speller, method.__self__, method.__name__
        is_new = name == "__init__" and self.number_of(owner) is None

        def write() -> str:
            listed = speller.arguments(arguments, named)
            if is_new:  # torch's part of a subclass stands for all of it
                speller.set_attributes(speller.code(type(owner)), owner, speller.code)
                self.set_by_library.update(getattr(owner, "__dict__", ()))
                return f"{speller.code(type(owner))}({listed})"
            if getattr(owner, name, method) != method and self.is_librarys(owner):  # by super()
                base = speller.code(self.spell.torch_base(type(owner)))
                return f"{base}.{name}({speller.code(owner)}, {listed})"
            return f"{speller.code(owner)}.{name}({listed})"

        def action() -> object:
            result = method(*arguments, **named)
            return owner if is_new else result

        def started(number: int) -> None:
            if is_new:
                speller.track(owner, number)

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


def watch_warnings(steps: Any) -> None:
    show = vars(warnings)["_showwarnmsg"]

    def note_warning(warning: Any) -> None:
        if steps.thread.within:
            text = f"{warning.category.__name__}: {warning.message}"
            steps.note({"step": steps.thread.within, "warning": text})
        show(warning)

    vars(warnings)["_showwarnmsg"] = note_warning


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    spell, instrument = map(settings["load"], ("spell.py", "instrument.py"))
    steps = settings["load"]("steps.py").Steps(spell, settings, note)
    hooks, importer = (
        Hooks(spell, settings["load"]("stand_ins.py"), steps),
        instrument.Importer(script, settings["own_file"], steps.speller.spelt),
    )
    vars(builtins)[instrument.HOOK] = hooks
    os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "") + " --assert=plain"
    importer.start()
    torch = import_module("torch")
    note({"loaded_with_torch": [name for name in sys.modules if name.startswith("torch.")]})
    # Both releases must start from the same numbers, even if the code sets no seed.
    random.seed(0)
    with suppress(ImportError):
        import_module("numpy.random").seed(0)
    if hasattr(torch, "manual_seed"):
        hooks.callee(":0:1", hooks.read(":0:0", torch, "manual_seed"))(0)
    os.register_at_fork(after_in_child=steps.forget)
    watch_warnings(steps)
    sys.settrace(importer.replace_main)
    try:
        yield
    except BaseException as error:
        steps.note_failure(error)
        raise
    finally:
        steps.thread.is_paused = True
        settings["load"]("describe.py").Describer(spell, steps.speller, note).describe_all()
