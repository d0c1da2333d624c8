"""Tell what kind of thing a value is, and whose code defines it, without running that code."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

RECORDER = __name__.partition(".")[0]
STANDARD_LIBRARY = os.path.dirname(os.__file__)
SCALARS = (type(None), type(...), bool, int, str)
"""Equal ones may be one object, so they cannot be followed by their identity."""
CONSTANTS = ("dtype", "layout", "memory_format", "qscheme", "device")
METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


@functools.lru_cache(maxsize=None)
def origin_of(module: str) -> str:
    """Tell "torch" from "standard", which includes NumPy, and from any other "library"."""
    top = module.partition(".")[0]
    if top in ("torch", "functorch", RECORDER):  # the recorder's stand-ins count as torch
        return "torch"
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    is_standard = file.startswith(STANDARD_LIBRARY) and "site-packages" not in file
    return "standard" if is_standard or top in ("numpy", *sys.builtin_module_names) else "library"


def origin(definition: Any) -> str:
    if type(definition) is types.FunctionType:  # a wrapper takes the __module__ of what it wraps
        return origin_of(str(definition.__globals__.get("__name__")))
    return origin_of(str(getattr(definition, "__module__", None) or "builtins"))


def _torch_base(kind: type) -> type | None:
    return next((base for base in kind.__mro__ if origin(base) == "torch"), None)


torch_base: Callable[[type], type | None] = functools.lru_cache(maxsize=None)(_torch_base)


def is_a(value: object, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def is_constant(value: object) -> bool:
    kind = type(value)
    return kind in SCALARS or (kind.__name__ in CONSTANTS and kind.__module__ == "torch")


def is_array(value: object) -> bool:
    return is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray")


def is_librarys(value: object) -> bool:
    is_definition = issubclass(type(value), (type, types.FunctionType))
    return origin(value if is_definition else type(value)) == "library"


def function_in(member: Any) -> Any:
    """Find the plain function behind a method, a property or a decorator."""
    function = getattr(member, "__func__", None) or getattr(member, "fget", member)
    return inspect.unwrap(function) if type(function) is types.FunctionType else None


def names_in(value: Any) -> Iterator[str]:
    """Yield the names of the attributes and parameters that a value's own code mentions."""
    if type(value) is types.ModuleType:
        yield from vars(value)
    elif type(value) is types.BuiltinFunctionType:
        yield from re.findall(r"(\w+)=", value.__doc__ or "")
    kind = value if issubclass(type(value), type) else type(value)
    members = [pair for base in kind.__mro__ for pair in vars(base).items()]
    yield from (name for name, _ in members)
    plain = (types.FunctionType, types.MethodType, property)
    for member in (value, *(member for _, member in members)):
        function = function_in(member) if type(member) in plain else None
        if function:
            yield from (*function.__code__.co_names, *function.__code__.co_varnames)


def sort_of(value: Any) -> dict[str, str]:
    """Say what a variable for it is called, and whether calls may change it."""
    if is_array(value):
        return {
            "name": "x",
            "sort": "graph" if getattr(value, "requires_grad", False) else "tensor",
        }
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(value).__name__).lower().strip("_")
    is_plain = is_constant(value) or type(value) in (float, complex, bytes)
    if is_plain or is_a(value, "torch", "Size"):
        return {"name": "value", "sort": "plain"}
    return {"name": name, "sort": "object"}
