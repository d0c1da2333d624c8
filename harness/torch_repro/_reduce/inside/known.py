"""Remember which step made each value, and under which names torch's own parts were found."""

from __future__ import annotations

import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from .kinds import is_a, is_constant, origin, origin_of, torch_base


class Known:
    def __init__(self) -> None:
        self.set_by_library: set[str] = set()  # attributes of its subclasses that torch lacks
        self._numbers: dict[int, tuple[Callable[[], object], int]] = {}
        self._names: dict[int, tuple[object, str]] = {}

    def number_of(self, value: object) -> int | None:
        held, number = self._numbers.get(id(value), (None, None))
        return number if held and held() is value else None

    def track(self, value: object, number: int) -> None:
        try:
            self._numbers[id(value)] = weakref.ref(value), number
        except TypeError:
            self._numbers[id(value)] = (lambda: value), number

    def forget(self) -> None:
        self._numbers.clear()

    def learn_name(self, value: object, name: str) -> None:
        self._names[id(value)] = value, name

    def learnt_name(self, value: object) -> str | None:
        return self._names.get(id(value), (None, None))[1]

    def name_of(self, value: Any) -> str | None:
        """Give the dotted name of a module, class or function that is not a library's."""
        if self.learnt_name(value):
            return self.learnt_name(value)
        if is_a(value, "types", "ModuleType"):
            return value.__name__ if origin_of(value.__name__) != "library" else None
        if is_a(value, "numpy", "ufunc"):
            return f"numpy.{value.__name__}"
        kinds = (type, types.FunctionType, types.BuiltinFunctionType)
        if not issubclass(type(value), kinds) and origin(type(value)) == "library":
            return None
        module, name = str(getattr(value, "__module__", "")), getattr(value, "__name__", "")
        if origin_of(module) == "library":
            return None
        if not name and module.startswith("torch.") and module in sys.modules:  # a singleton
            held = (key for key, item in vars(sys.modules[module]).items() if item is value)
            name = next(held, "")
        parts = module.lstrip("_").split(".")
        for home in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
            if getattr(sys.modules.get(home), "__dict__", {}).get(name) is value:
                return name if home == "builtins" else f"{home}.{name}"
        return None

    def is_torchs(self, value: object) -> bool:
        """Tell whether a step made it, or it is an instance of torch's class or of a subclass."""
        if torch_base(type(value)):
            return not is_constant(value) and not issubclass(type(value), str)
        return self.number_of(value) is not None and origin(type(value)) != "library"

    def is_part_of_torch(self, value: object) -> bool:
        if issubclass(type(value), types.ModuleType):
            return origin_of(str(vars(value).get("__name__"))) == "torch"
        return bool(self.learnt_name(value))
