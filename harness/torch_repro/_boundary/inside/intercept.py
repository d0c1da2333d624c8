"""The two ways to pass each of torch's calls through a tracer's `call`."""

from __future__ import annotations

import functools
import re
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from .values import tensors_in

torch: Any = import_module("torch")

# They compute nothing, and are called so often that hashing their tensors would cost the most.
METADATA = re.compile(
    r"__(get|set|delete|len|hash|dir|repr|format|iter|deepcopy|reduce_ex|setstate)__$|_?(is|has)_"
    r"|(size|dim|ndimension|numel|nelement|stride|element_size|data_ptr|get_device)$"
    r"|.*(storage|hook|grad_enabled|subclass|record_function)"
)


@contextmanager
def through_modes(tracer: Any) -> Iterator[None]:
    function_mode: Any = torch.overrides.TorchFunctionMode
    dispatch_mode: Any = import_module("torch.utils._python_dispatch").TorchDispatchMode
    dispatching: list[object] = []

    class Calls(function_mode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if dispatching:
                return function(*args, **(kwargs or {}))
            return tracer.call(function, args, kwargs or {})

    def dispatch(_: object, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        dispatching.append(function)
        try:
            return tracer.call(function, args, kwargs or {})
        finally:
            dispatching.pop()

    class Operators(dispatch_mode):  # type: ignore[misc]
        pass

    # In the class's body it may be wrapped in a guard that takes seconds to import the compiler.
    Operators.__torch_dispatch__ = dispatch

    def has_subclass(values: Any) -> bool:
        plain = (torch.Tensor, torch.nn.Parameter)
        return any(type(tensor) not in plain for tensor in tensors_in(values))

    # The Transformer layers ask this, and would leave their fast path for any mode.
    torch.overrides.has_torch_function = has_subclass
    with Calls(), Operators():
        yield


@contextmanager
def through_wrappers(tracer: Any) -> Iterator[None]:
    thread = threading.get_ident()

    @functools.lru_cache(maxsize=None)  # a function's aliases must stay one object
    def wrapped(function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **named: Any) -> Any:
            if threading.get_ident() != thread:
                return function(*arguments, **named)
            return tracer.call(function, arguments, named)

        return wrapper

    operators = {*dir(torch._C._VariableFunctions), *dir(torch._C._nn)}
    # Modules of torch.nn hold some of them by name, as after `from torch import _weight_norm`.
    holders = [module for name, module in sys.modules.items() if name.startswith("torch.nn.")]
    for module in (torch, torch._C._nn, *filter(None, holders)):
        for name, value in list(vars(module).items()):
            is_builtin = isinstance(value, types.BuiltinFunctionType)
            if is_builtin and value.__name__ in operators and not name.startswith("__"):
                setattr(module, name, wrapped(value))
    for name, value in vars(torch.Tensor.__base__).items():
        is_method = isinstance(value, types.MethodDescriptorType) or name.endswith("etitem__")
        if is_method and name not in vars(torch.Tensor) and not METADATA.match(name):
            setattr(torch.Tensor, name, wrapped(value))
    torch.Tensor.backward = wrapped(torch.Tensor.backward)
    yield
