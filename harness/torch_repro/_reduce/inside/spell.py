"""Write a running program's values as code that needs only torch.

A value that an earlier step made is written «N», with that step's number. Any other is written from
its structure: a tensor from its shape, type and strides, and an object from its attributes.
"""

from __future__ import annotations

import base64
import collections
import functools
import io
import os
import re
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .constants import Constants
from .kinds import METHODS, is_a, is_array, is_constant, names_in, origin, sort_of, torch_base
from .known import Known
from .tensors import array_code, can_write

MOST_ITEMS, MOST_VALUES, LARGEST_FILE, DEEPEST = 200, 1_000_000, 50_000_000, 8
MOST_SIZES = 6
"""A longer list is taken for a table of values, and not for a shape."""


class NoCode(Exception):
    """The value cannot be written."""


class Speller:
    def __init__(self, add: Callable[..., int], has_data: bool, with_values: bool) -> None:
        self.add = add  # it notes a step, and returns its number
        self.with_values = with_values
        self.known, self.constants = Known(), Constants(has_data)
        self.definitions: dict[int, Any] = {}  # the library's functions and classes, by number
        self._files: dict[str, int] = {}
        self._values_left = MOST_VALUES

    def forget(self) -> None:
        self.known.forget()
        self.definitions.clear()
        self._files.clear()

    def code(self, value: Any, depth: int = 0) -> str:
        """Write a value. One that has an identity gets a step of its own when it is first seen."""
        kind, number = type(value), self.known.number_of(value)
        if number is not None:
            return f"«{number}»"
        if depth > DEEPEST:
            raise NoCode
        inner = functools.partial(self.code, depth=depth + 1)
        if is_a(value, "os", "PathLike"):
            return f"pathlib.Path({self._file(os.fspath(value))})"
        if kind is str and (os.path.isfile(value) or re.match(r"/\w.*/", value)):
            return self._file(value)
        if is_array(value):
            return self._made(value, self._array(value, is_input=True))
        if issubclass(kind, io.IOBase):
            return self._made(value, self._stream(value))
        is_table = kind in (list, tuple) and len(value) > MOST_SIZES
        if is_table and (len(value) > MOST_ITEMS or self._is_private_table(value)):
            return self._own_value(value, len(value))
        with suppress(NoCode):
            return self._plain(value, inner, self._scalar)
        if kind in METHODS and not is_a(value.__self__, "types", "ModuleType"):
            return f"{inner(value.__self__)}.{value.__name__}"
        if kind is functools.partial:
            given = self.arguments(value.func, (value.func, *value.args), value.keywords)
            return f"functools.partial({given})"
        if kind is types.FunctionType or issubclass(kind, type):
            return self._definition(value)
        return self._instance(value, inner)

    def arguments(self, callee: object, arguments: Sequence[object], named: dict[str, Any]) -> str:
        def keyword(name: str) -> str:
            code = self.code(named[name])
            if self._may_name(name, callee):
                return f"{name}={code}"
            return f"**{{{self._scalar(name)}: {code}}}"

        return ", ".join([*map(self.code, arguments), *map(keyword, named)])

    def attribute(self, owner: object, name: str) -> str:
        if self._may_name(name, owner):
            return f"{self.code(owner)}.{name}"
        return f"getattr({self.code(owner)}, {self._scalar(name)})"

    def assignment(self, target: str, owner: object, name: str, code: str) -> str:
        if self._may_name(name, owner):
            return f"{target}.{name} = {code}"
        return f"setattr({target}, {self._scalar(name)}, {code})"

    def _may_name(self, name: str, home: object) -> bool:
        """A name that was computed may be data, such as a column's, and is then a string."""
        return name.isidentifier() and (self.constants.is_public(name) or name in names_in(home))

    def like(self, value: Any) -> str:
        """Write a stand-in for a result, which needs no earlier step."""
        if is_array(value):
            return self._array(value, is_input=False)
        if type(value) in (float, complex) or is_a(value, "torch", "Size"):
            return self._plain(value, self.like, self.constants.code)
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
            return self._plain(value, self.sample, self.constants.made_up)
        return f"{self.known.name_of(type(value)) or 'argparse.Namespace'}()"

    def table(self, numbers: Any) -> str:
        """Write the list that a tensor is made from, however short it is."""
        if self._is_private_table(numbers) and self.known.number_of(numbers) is None:
            return self._own_value(numbers, len(numbers))
        return self.code(numbers)

    def _is_private_table(self, items: Any) -> bool:
        """Even zeros and ones may be labels, so with data the code must spell the whole list."""
        constants = self.constants
        return constants.has_data and is_json(items) and repr(items) not in constants.spelt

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
        name = self.known.name_of(value)
        if not name:
            raise NoCode
        return name

    def _as_kind(self, mapping: object, code: str) -> str:
        if type(mapping) is collections.defaultdict:
            return f"collections.defaultdict(None, {code})"
        return (
            f"collections.OrderedDict({code})" if type(mapping) is collections.OrderedDict else code
        )

    def _scalar(self, value: Any) -> str:
        is_private = not self.constants.is_public(value)
        if self.with_values and is_private and type(value) in (int, float, str):
            return self._own_value(value)
        return self.constants.code(value)

    def _own_value(self, content: Any, count: int = 1) -> str:
        self._values_left -= count
        if not self.with_values or self._values_left < 0 or not is_json(content):
            raise NoCode
        return f"values['{self.add(kind='value', content=content)}']"

    def _array(self, array: Any, is_input: bool) -> str:
        if not can_write(array):
            raise NoCode
        self.constants.spelt.update(map(int, array.shape))
        values = ""
        if is_input and self.with_values:
            count = functools.reduce(int.__mul__, map(int, array.shape), 1)
            with suppress(NoCode, RuntimeError):
                values = self._own_value(count <= MOST_VALUES and array.tolist(), count)
        return array_code(array, values, is_random=is_input)

    def _made(self, value: object, code: str) -> str:
        number = self.add(kind="made", code=code, **sort_of(value))
        self.known.track(value, number)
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
        number = self.add(kind="definition", name=name, like=base and self.known.name_of(base))
        self.definitions[number] = value
        self.known.track(value, number)
        return f"«{number}»"

    def _instance(self, value: Any, inner: Callable[[Any], str]) -> str:
        kind: Any = type(value)
        is_simple = origin(kind) == "library" or kind.__name__ in ("Namespace", "SimpleNamespace")
        if not is_simple or not hasattr(value, "__dict__") or is_a(value, "torch.nn", "Module"):
            raise NoCode
        # The call of torch's __init__ was not recorded, so the script cannot repeat it.
        code = f"object.__new__({inner(kind)})" if torch_base(kind) else f"{inner(kind)}()"
        made = self._made(value, code)
        self.set_attributes(made, value, inner)
        return made

    def set_attributes(self, target: str, value: object, inner: Callable[[Any], str]) -> None:
        for name, attribute in list(getattr(value, "__dict__", {}).items())[:MOST_ITEMS]:
            with suppress(NoCode):
                self.add(kind="state", code=self.assignment(target, value, name, inner(attribute)))


def is_json(content: object) -> bool:
    if type(content) in (list, tuple):
        return all(map(is_json, content))  # type: ignore[call-overload]
    return type(content) in (bool, int, float, str)
