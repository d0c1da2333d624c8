"""Write a running program's values as code that needs only torch.

A value that an earlier step made is written «N», with that step's number. Any other is written from
its structure: a tensor from its shape, type and strides, and an object from its attributes.
"""

from __future__ import annotations

import base64
import collections
import functools
import io
import math
import os
import re
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

MOST_ITEMS, MOST_VALUES, LARGEST_FILE, DEEPEST = 200, 1_000_000, 50_000_000, 8
STANDARD_LIBRARY = os.path.dirname(os.__file__)
SCALARS = (type(None), type(...), bool, int, str)
"""Equal ones may be one object, so they cannot be followed by their identity."""
CONSTANTS = ("dtype", "layout", "memory_format", "qscheme", "device")
METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


class NoCode(Exception):
    """The value cannot be written."""


@functools.lru_cache(maxsize=None)
def origin_of(module: str) -> str:
    """Tell "torch" from "standard", which includes NumPy, and from any other "library"."""
    top = module.partition(".")[0]
    if top in ("torch", "functorch", __name__):
        return "torch"
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    is_standard = file.startswith(STANDARD_LIBRARY) and "site-packages" not in file
    return "standard" if is_standard or top in ("numpy", *sys.builtin_module_names) else "library"


def origin(definition: Any) -> str:
    if type(definition) is types.FunctionType:  # a wrapper takes the __module__ of what it wraps
        return origin_of(str(definition.__globals__.get("__name__")))
    return origin_of(str(getattr(definition, "__module__", None) or "builtins"))


@functools.lru_cache(maxsize=None)
def torch_base(kind: Any) -> type | None:
    return next((base for base in kind.__mro__ if origin(base) == "torch"), None)


def is_a(value: object, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def is_constant(value: object) -> bool:
    kind = type(value)
    return kind in SCALARS or (kind.__name__ in CONSTANTS and kind.__module__ == "torch")


class Speller:
    def __init__(self, add: Callable[..., int], has_data: bool, with_values: bool) -> None:
        self.add = add  # it notes a step, and returns its number
        self.has_data, self.with_values = has_data, with_values
        self.spelt: set[object] = {0, 1, "", "cpu", "cuda"}  # what the code spells out, and sizes
        self.definitions: dict[int, Any] = {}  # the library's functions and classes, by number
        self._known: dict[int, tuple[Callable[[], object], int]] = {}
        self._names: dict[int, tuple[object, str]] = {}
        self._files: dict[str, int] = {}
        self._texts: dict[object, str] = {}
        self._values_left = MOST_VALUES

    def number_of(self, value: object) -> int | None:
        held, number = self._known.get(id(value), (None, None))
        return number if held and held() is value else None

    def track(self, value: object, number: int) -> None:
        try:
            self._known[id(value)] = weakref.ref(value), number
        except TypeError:
            self._known[id(value)] = (lambda: value), number

    def forget(self) -> None:
        for table in (self._known, self._files, self.definitions):
            table.clear()

    def learn_name(self, value: object, name: str) -> None:
        self._names[id(value)] = value, name

    def known_name(self, value: object) -> str | None:
        return self._names.get(id(value), (None, None))[1]

    def name_of(self, value: Any) -> str | None:
        """Give the dotted name of a module, class or function that is not a library's."""
        if self.known_name(value):
            return self.known_name(value)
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

    def code(self, value: Any, depth: int = 0) -> str:
        """Write a value. One that has an identity gets a step of its own when it is first seen."""
        kind, number = type(value), self.number_of(value)
        if number is not None:
            return f"«{number}»"
        if depth > DEEPEST:
            raise NoCode
        inner = functools.partial(self.code, depth=depth + 1)
        if is_a(value, "os", "PathLike"):
            return f"pathlib.Path({self._file(os.fspath(value))})"
        if kind is str and (os.path.isfile(value) or re.match(r"/\w.*/", value)):
            return self._file(value)
        if is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray"):
            return self._made(value, self._array(value, is_input=True))
        if issubclass(kind, io.IOBase):
            return self._made(value, self._stream(value))
        if kind in (list, tuple) and len(value) > MOST_ITEMS:
            return self._own_value(value)
        with suppress(NoCode):
            return self._plain(value, inner, self._scalar)
        if kind in METHODS and not is_a(value.__self__, "types", "ModuleType"):
            return f"{inner(value.__self__)}.{value.__name__}"
        if kind is functools.partial:
            given = self.arguments((value.func, *value.args), value.keywords)
            return f"functools.partial({given})"
        if kind is types.FunctionType or issubclass(kind, type):
            return self._definition(value)
        return self._instance(value, inner)

    def arguments(self, arguments: Sequence[object], named: dict[str, object]) -> str:
        keywords = (f"{name}={self.code(value)}" for name, value in named.items())
        if not all(name.isidentifier() for name in named):
            raise NoCode
        return ", ".join([*map(self.code, arguments), *keywords])

    def like(self, value: Any) -> str:
        """Write a stand-in for a result, which needs no earlier step."""
        if is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray"):
            return self._array(value, is_input=False)
        if type(value) in (float, complex) or is_a(value, "torch", "Size"):
            return self._plain(value, self.like, self._public)
        raise NoCode

    def sample(self, value: Any) -> str:
        """Write a file's structure, with one item of each type, and with none of its values."""
        if is_a(value, "torch", "Tensor"):
            return f"torch.zeros({(1,) * value.dim()}, dtype={value.dtype})"
        if is_a(value, "numpy", "ndarray"):
            return f"numpy.zeros(1, dtype={value.dtype.name!r})"
        if isinstance(value, dict):
            items = {type(item): (key, item) for key, item in value.items()}.values()
            pairs = (f"{i}: {self.sample(item)}" for i, (_, item) in enumerate(items))
            return self._as_kind(value, "{" + ", ".join(pairs) + "}")
        if type(value) in (list, tuple, set):
            value = type(value)({type(item): item for item in value}.values())
        with suppress(NoCode):
            return self._plain(value, self.sample, self._made_up)
        return f"{self.name_of(type(value)) or 'argparse.Namespace'}()"

    def table(self, numbers: Any) -> str:
        """Write the list that a tensor is made from. With data, the code must spell all of it."""
        is_private = self.has_data and is_json(numbers) and repr(numbers) not in self.spelt
        if is_private and self.number_of(numbers) is None:
            return self._own_value(numbers, len(numbers))
        return self.code(numbers)

    def _plain(self, value: Any, inner: Callable[[Any], str], scalar: Callable[[Any], str]) -> str:
        kind = type(value)
        if kind.__name__ == "device" and is_constant(value):
            return f"torch.device({str(value)!r})"
        if kind in (int, float, complex, str, bytes):
            return scalar(value)
        if is_constant(value):
            return "..." if value is ... else repr(value)
        if is_a(value, "torch", "Size"):
            return f"torch.Size({[int(size) for size in value]})"
        if is_a(value, "numpy", "generic"):
            return f"numpy.{kind.__name__}({inner(value.item())})"
        if kind in (slice, range):
            return (
                f"{kind.__name__}({', '.join(map(inner, (value.start, value.stop, value.step)))})"
            )
        if issubclass(kind, dict) and len(value) <= MOST_ITEMS:
            pairs = (f"{inner(key)}: {inner(item)}" for key, item in dict.items(value))
            return self._as_kind(value, "{" + ", ".join(pairs) + "}")
        if issubclass(kind, (list, tuple, set, frozenset)) and len(value) <= MOST_ITEMS:
            items = ", ".join(map(inner, value))
            if issubclass(kind, tuple):
                return f"({items}{',' * (len(value) == 1)})"
            return f"{kind.__name__}([{items}])" if kind in (set, frozenset) else f"[{items}]"
        name = self.name_of(value)
        if not name:
            raise NoCode
        return name

    def _as_kind(self, mapping: object, code: str) -> str:
        if type(mapping) is collections.defaultdict:
            return f"collections.defaultdict(None, {code})"
        return (
            f"collections.OrderedDict({code})" if type(mapping) is collections.OrderedDict else code
        )

    def is_public(self, value: Any) -> bool:
        """A string may be a secret, and with data a number may be too, unless the code has it."""
        if type(value) is str:
            return value in self.spelt or self.spelt.issuperset(value.split("."))
        if type(value) is bytes:
            return value in self.spelt
        return not self.has_data or abs(value) in self.spelt or not math.isfinite(abs(value))

    def _scalar(self, value: Any) -> str:
        if self.with_values and not self.is_public(value) and type(value) in (int, float, str):
            return self._own_value(value)
        return self._public(value)

    def _public(self, value: Any) -> str:
        if not self.is_public(value):
            return self._made_up(value)
        if type(value) is float and not math.isfinite(value):
            return f"float('{value}')"
        return ascii(value)

    def _made_up(self, value: Any) -> str:
        if type(value) is str:
            return self._texts.setdefault(value, f"'text{len(self._texts) or ''}'")
        return "b'1'" if type(value) is bytes else repr(type(value)(1))

    def _own_value(self, content: Any, count: int = 1) -> str:
        self._values_left -= count
        if not self.with_values or self._values_left < 0 or not is_json(content):
            raise NoCode
        return f"values['{self.add(kind='value', content=content)}']"

    def _array(self, array: Any, is_input: bool) -> str:
        shape = tuple(map(int, array.shape))
        self.spelt.update(shape)
        values = ""
        if is_input and self.with_values:
            count = functools.reduce(int.__mul__, shape, 1)
            with suppress(NoCode, RuntimeError):
                values = self._own_value(count <= MOST_VALUES and array.tolist(), count)
        if is_a(array, "numpy", "ndarray"):
            start = f"array({values}" if values else f"ones({shape}"
            return f"numpy.{start}, dtype={array.dtype.name!r})"
        return tensor_code(array, shape, values, is_random=is_input)

    def _made(self, value: object, code: str) -> str:
        number = self.add(kind="made", code=code, **sort_of(value))
        self.track(value, number)
        return f"«{number}»"

    def _file(self, path: str) -> str:
        path = os.path.abspath(path)
        if path not in self._files:
            size, content = os.path.getsize(path) if os.path.isfile(path) else 0, b""
            if self.with_values and 0 < size <= LARGEST_FILE:
                with open(path, "rb") as stream:
                    content = stream.read()
            self._files[path] = self._add_file(size, content)
        return f"«{self._files[path]}»"

    def _add_file(self, size: int, content: bytes) -> int:
        encoded = base64.b64encode(content).decode() if self.with_values else ""
        kind = "input" if size else "made"
        return self.add(
            kind=kind, code="tempfile.mktemp()", name="path", sort="object", content=encoded
        )

    def _stream(self, stream: Any) -> str:
        if type(stream) is not io.BytesIO:
            if type(getattr(stream, "name", None)) is not str:
                raise NoCode
            return f"open({self._file(stream.name)}, {stream.mode!r})"
        content = stream.getvalue()[:LARGEST_FILE]
        return (
            f"open(«{self._add_file(len(content), content)}», 'rb')" if content else "io.BytesIO()"
        )

    def _definition(self, value: Any) -> str:
        if origin(value) != "library":
            raise NoCode
        base = torch_base(value) if isinstance(value, type) else None
        name = value.__name__ if value.__name__.isidentifier() else "function"
        number = self.add(kind="definition", name=name, like=base and self.name_of(base))
        self.definitions[number] = value
        self.track(value, number)
        return f"«{number}»"

    def _instance(self, value: Any, inner: Callable[[Any], str]) -> str:
        kind: Any = type(value)
        is_simple = origin(kind) == "library" or kind.__name__ in ("Namespace", "SimpleNamespace")
        if not is_simple or not hasattr(value, "__dict__") or is_a(value, "torch.nn", "Module"):
            raise NoCode
        # No step has seen this one call the __init__ of torch's class.
        code = f"object.__new__({inner(kind)})" if torch_base(kind) else f"{inner(kind)}()"
        made = self._made(value, code)
        self.set_attributes(made, value, inner)
        return made

    def set_attributes(self, target: str, value: object, inner: Callable[[Any], str]) -> None:
        for name, attribute in list(getattr(value, "__dict__", {}).items())[:MOST_ITEMS]:
            with suppress(NoCode):
                if name.isidentifier():
                    self.add(kind="state", code=f"{target}.{name} = {inner(attribute)}")


def is_json(content: object) -> bool:
    if type(content) in (list, tuple):
        return all(map(is_json, content))  # type: ignore[call-overload]
    return type(content) in (bool, int, float, str)


def sort_of(value: Any) -> dict[str, str]:
    """Say what a variable for it is called, and whether calls may change it."""
    if is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray"):
        return {
            "name": "x",
            "sort": "graph" if getattr(value, "requires_grad", False) else "tensor",
        }
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(value).__name__).lower().strip("_")
    is_plain = is_constant(value) or type(value) in (float, complex, bytes)
    if is_plain or is_a(value, "torch", "Size"):
        return {"name": "value", "sort": "plain"}
    return {"name": name, "sort": "object"}


def tensor_code(tensor: Any, shape: tuple[int, ...], values: str, is_random: bool) -> str:
    layout = str(tensor.layout)
    if layout not in ("torch.strided", "torch.sparse_coo") or getattr(
        tensor, "is_quantized", False
    ):
        raise NoCode
    is_float = re.search("float|complex", str(tensor.dtype))
    more = "" if str(tensor.dtype) == "torch.float32" else f", dtype={tensor.dtype}"
    more += "" if str(tensor.device) == "cpu" else f", device={tensor.device.type!r}"
    function = "zeros" if not is_float else "rand" if is_random else "ones"  # 0 is a valid index
    code = f"torch.{function}({', '.join(map(str, shape)) or '()'}{more})"
    code = f"torch.tensor({values}{more})" if values else code
    if layout == "torch.sparse_coo":
        code += ".to_sparse()"
    elif not tensor.is_contiguous():
        filling = f"fill_({int(bool(is_float))})" if 0 in tensor.stride() else f"copy_({code})"
        code = f"torch.empty_strided({shape}, {tuple(tensor.stride())}{more}).{filling}"
    if is_a(tensor, "torch.nn", "Parameter"):
        return f"torch.nn.Parameter({code}{'' if tensor.requires_grad else ', False'})"
    if tensor.requires_grad:
        code += ".requires_grad_()" if tensor.is_leaf else ".requires_grad_().clone()"
    return code
