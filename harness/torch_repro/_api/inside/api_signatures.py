"""Write down what a callable takes, in the notation that `Member.parameters` describes."""

from __future__ import annotations

import inspect
import mmap
import os
import re
import types
from collections import defaultdict
from contextlib import suppress
from typing import Any, List, NamedTuple

_PARSER_SIGNATURE = re.compile(
    rb"\0(\w+)\(((?:\*, )?[A-Za-z][\w:?*\[\]]* \w[ -'*-~]*)\)(?:\|\w+)?(?=\0)"
)
_PARSER_PARAMETER = re.compile(r"(?:^|, )([A-Za-z][\w:?*\[\]]*) (\w+)(=?)")
_LISTED_OVERLOAD = re.compile(r"^ \* \((.*)\)$", re.MULTILINE)
_TOO_MANY = [None] * 64
_STUB_SIGNATURE = re.compile(r"def (\w+)\(([^()]*(?:\([^()]*\)[^()]*)*)\)")
_STUBS = ("__init__.pyi", "_C/__init__.pyi", "_C/_VariableFunctions.pyi", "_C/_nn.pyi")
_NOT_IN_SCHEMAS = {"out", "dtype", "layout", "device", "pin_memory", "requires_grad"}
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim", "x2": "other"}
_NUMPY_NAMES.update(dict.fromkeys(["x", "a", "x1"], "input"))


class Parameter(NamedTuple):
    type: str
    name: str
    has_default: bool


Overload = List[Parameter]


def of_function(function: Any) -> str | None:
    """A decorator may take keywords of its own, so the words that it holds count as possible."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    written = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            written.append("**")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            written.append("*")
        else:
            written.append(f"={name}" if parameter.kind is parameter.KEYWORD_ONLY else name)
    possible = _words_of_wrappers(function) - set(signature.parameters)
    if hasattr(function, "__wrapped__") and "*" not in written:
        written.append("*")  # it may also have kept an older order of the arguments
    return " ".join(written + [f"?{word}" for word in sorted(possible) if "**" not in written])


def of_class(cls: Any) -> str | None:
    """Give the parameters of a class's constructor, without `self`."""
    if type(cls).__call__ is not type.__call__:
        return None
    constructor = cls.__new__ if cls.__init__ is object.__init__ else cls.__init__
    if constructor is object.__new__:
        return ""
    written = of_function(constructor) if inspect.isfunction(constructor) else None
    return written and (written if written.startswith("*") else written.partition(" ")[2])


def _words_of_wrappers(function: Any) -> set[str]:
    held: list[object] = []
    while hasattr(function, "__wrapped__"):
        if inspect.isfunction(function):
            code = function.__code__
            held += [
                *code.co_consts,
                *code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            ]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    held.append(cell.cell_contents)
        function = function.__wrapped__
    return _words_in(held, depth=3)


def _words_in(value: object, depth: int) -> set[str]:
    """torchvision's decorator holds its old keywords as in {"weights": ("pretrained", ...)}."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, (tuple, list, set, frozenset)) and depth:
        return {word for item in value for word in _words_in(item, depth - 1)}
    return {value} if isinstance(value, str) and value.isidentifier() else set()


def _argument_names(schemas: list[Any]) -> set[str]:
    names = {argument.name for schema in schemas for argument in schema.arguments}
    return {"input" if name == "self" else name for name in names}


class Operators:
    """The signatures of built-in operators, as torch's argument parser has them in its library.

    A compiler may have cut such a text into pieces, so the parser is also asked for its list,
    which leaves out deprecated overloads. Schemas and stubs leave out some too, and have others
    that Python cannot call, so their names only count as possible.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._by_name: dict[str, list[Overload]] = defaultdict(list)
        self._by_suffix: dict[str, list[Overload]] = defaultdict(list)
        library = os.path.join(torch.__path__[0], "lib", "libtorch_python.so")
        with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            signatures = sorted({s for s in _PARSER_SIGNATURE.findall(data) if b"->" not in s[1]})
        for name, text in signatures:
            found = _PARSER_PARAMETER.findall(text.decode())
            overload = [Parameter(kind, word, bool(default)) for kind, word, default in found]
            self._by_name[name.decode()].append(overload)
            for start in range(1, len(name)):
                self._by_suffix[name[start:].decode()].append(overload)
        self._in_stubs: dict[str, set[str]] = defaultdict(set)
        for path in filter(os.path.isfile, (os.path.join(torch.__path__[0], s) for s in _STUBS)):
            with open(path, encoding="utf-8") as stub:
                for function, declared in _STUB_SIGNATURE.findall(stub.read()):
                    self._in_stubs[function].update(re.findall(r"(?<![*\w])(\w+) *:", declared))
        self._numpy_names = self._accepted_numpy_names()

    def overloads(self, function: Any) -> list[Overload]:
        is_method = isinstance(function, types.MethodDescriptorType)
        if is_method:
            is_operator = function.__objclass__.__name__.endswith("TensorBase")
        else:  # pybind11's functions are bound to a record of their own
            is_operator = (
                isinstance(function, types.BuiltinFunctionType)
                and isinstance(function.__self__, (type(None), type, types.ModuleType))
                and (function.__module__ or "torch").startswith("torch")
            )
        if not is_operator:
            return []
        name = function.__name__
        # The linker keeps "erf(...)" only as the end of "special_erf(...)". The schemas tell which.
        known = _argument_names(self._schemas(name))
        known = known and known | _NOT_IN_SCHEMAS
        merged = [o for o in self._by_suffix[name] if all(p.name in known for p in o)]
        overloads = self._by_name[name] + merged
        return [o for o in overloads if not is_method or not {"input", "out"} & {p.name for p in o}]

    def parameters(self, function: Any) -> str | None:
        overloads = sorted(self.overloads(function), key=len, reverse=True)
        names = list(dict.fromkeys(p.name for overload in overloads for p in overload))
        if not names:
            return None
        names += self._listed_by_parser(function)
        schemas = self._schemas(function.__name__)
        possible = _argument_names(schemas) | self._in_stubs[function.__name__]
        if any("!)" in str(schema).partition("*")[2] for schema in schemas):
            possible.add("out")
        if "pin_memory" in possible:
            possible.add("requires_grad")
        if isinstance(function, types.MethodDescriptorType):
            possible -= {"input", "out"}
        names += [alias for alias, name in self._numpy_names.items() if name in names]
        possible |= {alias for alias, name in self._numpy_names.items() if name in possible}
        words = [f"={name}" for name in dict.fromkeys(names)]
        return " ".join(["*", *words, *(f"?{name}" for name in sorted(possible.difference(names)))])

    def _listed_by_parser(self, function: Any) -> list[str]:
        """Given too many arguments, it lists overloads such as " * (Tensor input, int dim = 0)"."""
        own = [self._torch.ones(1)] if isinstance(function, types.MethodDescriptorType) else []
        try:
            function(*own, *_TOO_MANY)
        except Exception as error:
            parameters = ", ".join(_LISTED_OVERLOAD.findall(str(error))).split(", ")
            names = (text.partition(" = ")[0].rpartition(" ")[2] for text in parameters)
            return [name for name in names if name.isidentifier()]
        return []

    def _schemas(self, name: str) -> list[Any]:
        find: Any = getattr(self._torch._C, "_jit_get_schemas_for_operator", lambda _: [])
        return list(find(f"aten::{name}"))

    def _accepted_numpy_names(self) -> dict[str, str]:
        accepted = {}
        one = self._torch.ones(1)
        for alias, name in sorted(_NUMPY_NAMES.items()):
            function, given = self._torch.sum, {"input": one, "dim": 0, "keepdim": True}
            if name == "other":
                function, given = self._torch.add, {"input": one, "other": one}
            with suppress(TypeError):
                function(**{alias if key == name else key: value for key, value in given.items()})
                accepted[alias] = name
        return accepted
