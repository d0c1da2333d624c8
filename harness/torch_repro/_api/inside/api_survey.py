"""Write survey.json.gz: the namespaces of the installed torch and torchvision.

Usage: python api_survey.py

`Survey` and `Member` in _api/store.py describe the format.
"""

from __future__ import annotations

import dis
import enum
import gc
import gzip
import inspect
import json
import os
import re
import sys
import types
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Dict

import api_calls  # type: ignore[import-not-found]
import api_modules  # type: ignore[import-not-found]
import api_signatures  # type: ignore[import-not-found]

PACKAGES = ("torch", "torchvision", "functorch")
_STORE_ATTRIBUTE = dis.opmap["STORE_ATTR"]
_OWN_DUNDERS = ("__version__", "__config__", "__future__")

Member = Dict[str, Any]


def is_ours(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in PACKAGES


def is_recorded(name: object) -> bool:
    """Python's own attributes are left out, since they vary with its version and not torch's."""
    if not isinstance(name, str) or not name.isidentifier():
        return False
    return name in _OWN_DUNDERS or not (name.startswith("__") and name.endswith("__"))


class Surveyor:
    def __init__(self) -> None:
        self.namespaces: dict[str, dict[str, Member]] = {}
        self._keys: dict[int, str] = {}
        self._pending: list[Any] = []
        self._held: list[Any] = []  # an id is unique only while its object lives
        self._functions: dict[tuple[int, bool], Member] = {}
        self._conditional: dict[str, set[str]] = {}
        torch = import_module("torch")
        self._operators = api_signatures.Operators(torch)
        removed = api_calls.removed_operators(torch, self._operators)
        self._removed = {id(function): text for function, text in removed.items()}
        self._modules = modules = api_modules.Modules()
        modules.walk("torch.utils.cpp_extension")  # before any other module imports it
        for package in filter(find_spec, PACKAGES):
            modules.walk(package)
        modules.add_loaded(PACKAGES)
        self._vocabulary = {name for m in modules.imported.values() for name in vars(m)}

    def survey(self) -> None:
        imported = self._modules.imported
        for name, module in sorted(imported.items(), key=lambda m: (m[1].__name__ != m[0], m[0])):
            self._conditional[name] = api_modules.conditional_names(api_modules.source_of(module))
            if id(module) in self._keys:
                self.namespaces[name] = {"": {"refers": self._keys[id(module)]}}
            else:
                self._enter(module, name)
        for name, refusal in self._modules.unread.items():
            self.namespaces[name] = {"": {"raises": refusal} if refusal else {"is_unknown": True}}
        for owner in self._pending:  # the list grows
            describe = self._class if isinstance(owner, type) else self._module
            self.namespaces[self._keys[id(owner)]] = describe(owner)

    def _enter(self, owner: Any, key: str) -> str:
        if id(owner) not in self._keys:
            while key in self.namespaces:
                key += "'"
            self._keys[id(owner)] = key
            self.namespaces[key] = {}
            self._pending.append(owner)
        return self._keys[id(owner)]

    def _class_key(self, cls: type) -> str:
        return self._enter(cls, f"{cls.__module__}:{cls.__qualname__}")

    def _bases(self, classes: list[type]) -> list[str]:
        return [self._class_key(cls) for cls in classes if cls not in (object, type)]

    def _module(self, module: Any) -> dict[str, Member]:
        bound = {**dict.fromkeys(dir(type(module))), **self._modules.bound_in(module)}
        has_hook = api_modules.has_hook(module)
        is_open = has_hook and not api_modules.refuses_unknown_names(module)
        if is_open and "__getattr__" not in vars(module):  # it holds what it has been asked for
            return {"": {"is_unknown": True}}
        served = {}
        if has_hook and not is_open:
            words = self._vocabulary.union(re.findall(r"\w+", api_modules.source_of(module)))
            words.update(dir(module))
            asked = sorted(filter(is_recorded, words.difference(bound)))
            served = api_modules.served_by_hook(module, asked)
            bound.update((name, value) for name, (value, _) in served.items())
        conditional = self._conditional.get(self._keys[id(module)], ())
        members: dict[str, Member] = {
            n: {"is_unknown": True} for n in filter(is_recorded, conditional)
        }
        for name in filter(is_recorded, bound):
            members[name] = member = dict(self._describe(bound[name], is_method=False))
            if name in served and served[name][1]:
                member["warns"] = served[name][1]
            if _is_borrowed(module, name, bound[name]):
                member["is_borrowed"] = True
        members[""] = {"is_unknown": True} if is_open else {}
        return members

    def _class(self, cls: Any) -> dict[str, Member]:
        if type(cls).__name__ == "tensortype":  # FloatTensor and its like copy Tensor's members
            return {"": {"bases": self._bases([*sys.modules["torch"].Tensor.__mro__, type(cls)])}}
        ours = is_ours(cls.__module__)
        own = dict(vars(cls))
        members: dict[str, Member] = {}
        if ours:
            members = {n: {"is_unknown": True} for n in filter(is_recorded, _set_by_init(cls))}
        if isinstance(cls, enum.EnumMeta):
            own.update(cls.__members__)
        for name in filter(is_recorded, own):
            value = own[name]
            if issubclass(type(value), (staticmethod, classmethod)):
                value = value.__get__(None, cls)
            members[name] = self._describe(value, is_method=True) if ours else {}
        itself: Member = {"bases": self._bases([*cls.__mro__[1:], *type(cls).__mro__])}
        if not api_modules.refuses_unknown_names(cls) or _has_own_hook(type(cls)):
            itself["is_unknown"] = True
        if ours:
            itself["parameters"] = api_signatures.of_class(cls)
            itself["warns"] = _deprecation(cls)
            if inspect.isfunction(own.get("__init__")):
                itself["raises"] = self._refusal(own["__init__"], is_method=True)
        members[""] = itself
        return members

    def _describe(self, value: Any, is_method: bool) -> Member:
        """isinstance would ask a proxy for its __class__, so only the real type is looked at."""
        kind = type(value)
        if issubclass(kind, types.ModuleType):
            name = vars(value).get("__name__", "")
            is_known = id(value) in self._keys or is_ours(name)
            return {"refers": self._enter(value, f"{name}:")} if is_known else {}
        if issubclass(kind, type):
            return {"refers": self._class_key(value)} if is_ours(value.__module__) else {}
        routines = (types.FunctionType, types.MethodType, types.BuiltinFunctionType)
        if not issubclass(kind, (*routines, types.MethodDescriptorType)):
            return {}
        if (id(value), is_method) not in self._functions:
            self._held.append(value)
            self._functions[id(value), is_method] = self._function(value, is_method)
        return self._functions[id(value), is_method]

    def _function(self, function: Any, is_method: bool) -> Member:
        member: Member = {"is_function": True, "raises": self._removed.get(id(function), "")}
        if not inspect.isfunction(getattr(function, "__func__", function)):
            member["parameters"] = self._operators.parameters(function)
        elif is_ours(function.__module__):
            member["parameters"] = api_signatures.of_function(function)
            member["raises"] = member["raises"] or self._refusal(function, is_method)
            member["warns"] = _deprecation(function)
        return member

    def _refusal(self, function: Any, is_method: bool) -> str:
        """A function that is defined under a condition may work on another machine."""
        outermost = function.__qualname__.partition(".")[0]
        is_conditional = outermost in self._conditional.get(function.__module__, ())
        if is_conditional or "<locals>" in function.__qualname__:
            return ""
        return str(api_calls.refusal_of(function, is_method))


def _has_own_hook(metaclass: type) -> bool:
    return hasattr(metaclass, "__getattr__") and not issubclass(metaclass, enum.EnumMeta)


def _deprecation(value: Any) -> str:
    message = getattr(value, "__dict__", {}).get("__deprecated__")
    return api_calls.message_of(message) if isinstance(message, str) else ""


def _set_by_init(cls: type) -> list[str]:
    """List the attributes that only a class's instances have."""
    code: Any = getattr(inspect.unwrap(vars(cls).get("__init__", None)), "__code__", None)
    pairs = zip(code.co_code[::2], code.co_code[1::2]) if code else ()
    stored = [code.co_names[index] for operation, index in pairs if operation == _STORE_ATTRIBUTE]
    annotated = vars(cls).get("__annotations__")
    return [*stored, *annotated] if isinstance(annotated, dict) else stored


def _is_borrowed(module: Any, name: str, value: Any) -> bool:
    """Whether a module has a name only for its own use. A package offers all of torch's."""
    if name in vars(module).get("__all__", ()):
        return False
    is_module = issubclass(type(value), types.ModuleType)
    if is_module:
        return bool(vars(value).get("__name__") != f"{module.__name__}.{name}")
    is_named = issubclass(type(value), (type, types.FunctionType, types.BuiltinFunctionType))
    home = (value if is_named else type(value)).__module__ or "torch"
    if not is_ours(home):
        return is_named or home in ("typing", "typing_extensions", "__future__", "logging")
    is_python = issubclass(type(value), (type, types.FunctionType))
    return is_python and "__path__" not in vars(module) and home != module.__name__


def main() -> None:
    gc.disable()  # nearly all that the imports make stays in use
    warnings.simplefilter("ignore")
    folder = os.getcwd()
    surveyor = Surveyor()
    surveyor.survey()
    namespaces = {
        key: {
            name: {k: v for k, v in member.items() if v or (k, v) == ("parameters", "")}
            for name, member in members.items()
        }
        for key, members in surveyor.namespaces.items()
    }
    version = getattr(sys.modules.get("torchvision"), "__version__", "").partition("+")[0]
    text = json.dumps({"torchvision": version, "namespaces": namespaces})
    with gzip.open(os.path.join(folder, "survey.json.gz"), "wb", compresslevel=3) as file:
        file.write(text.encode())


if __name__ == "__main__":
    main()
