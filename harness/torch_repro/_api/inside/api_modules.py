"""Import every module of a package, and find the names that each one offers."""

from __future__ import annotations

import ast
import os
import re
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any
from unittest.mock import patch

from api_calls import message_of, raised_at  # type: ignore[import-not-found]

NO_SUCH_NAME = "torch_repro_has_no_such_name"
_NOT_IMPORTED = re.compile(
    r"\.(__main__|_vendor|testing\._internal|examples?|benchmarks|serialized_patterns"
    r"|vendored_templates|setup)(\.|$)"
)
"""These run a program, or are large and of no use to other code. Only their files are listed."""
_NOT_PYTHON = {f"torch.{name}" for name in ("bin", "include", "lib", "share", "test")}
_COMPOUND_STATEMENT = re.compile(
    r"^(?:if|try|with|for)\b.*\n(?:(?:[\s#)\]]|else\b|elif\b|except\b|finally\b).*\n|\n)*", re.M
)
_GLOBAL = re.compile(r"\n +global +([\w, ]+)")


class Modules:
    def __init__(self) -> None:
        self.imported: dict[str, Any] = {}
        self.unread: dict[str, str] = {}  # it holds the message of one whose import only raises
        self._first_bound: dict[int, dict[str, Any]] = {}

    def walk(self, name: str, folders: Iterable[str] = ()) -> None:
        """Import a module and all below it. `folders` hold those if it does not import."""
        if name not in _NOT_PYTHON and not _NOT_IMPORTED.search(name):
            self._import(name)
        if name in self.imported:
            module = self.imported[name]
            if module.__name__ != name:  # it has put another module in its place
                return
            folders = getattr(module, "__path__", ())
        else:
            self.unread.setdefault(name, "")
        for child, own_folders in sorted(_children(folders).items()):
            self.walk(f"{name}.{child}", [] if f"{name}.{child}" in _NOT_PYTHON else own_folders)

    def add_loaded(self, packages: Iterable[str]) -> None:
        """Add the modules that have no file, and those that others have imported."""
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in packages and isinstance(module, types.ModuleType):
                self.imported.setdefault(name, module)
                self.unread.pop(name, None)

    def bound_in(self, module: Any) -> dict[str, Any]:
        """Importing a submodule may have replaced a function of the same name since."""
        return {**vars(module), **self._first_bound.get(id(module), {})}

    def _import(self, name: str) -> None:
        try:
            module = (
                _import_by_path(name) if name.endswith(".cpp_extension") else import_module(name)
            )
        except BaseException as error:
            self.unread[name] = message_of(error) if _is_refusal(error, name) else ""
            return
        if isinstance(module, types.ModuleType):
            self.imported[name] = module
            self._first_bound.setdefault(id(module), dict(vars(module)))


def _import_by_path(name: str) -> Any:
    """Import cpp_extension so that a thin build fetches nothing, since nothing will be compiled.

    The usual import would fetch the headers, and its look for libtorch_cuda_cu.so the GPU code.
    """
    if name not in sys.modules:
        spec: Any = PathFinder.find_spec(name, sys.modules[name.rpartition(".")[0]].__path__)
        module = module_from_spec(spec)
        exists = os.path.exists
        with patch("os.path.exists", lambda path: str(path).endswith(".so") or exists(path)):
            spec.loader.exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


def _is_refusal(error: BaseException, name: str) -> bool:
    """Whether the module itself has a `raise` that depends on nothing."""
    code = raised_at(error)
    own_files = tuple(name.replace(".", os.sep) + end for end in (".py", "/__init__.py"))
    if not code or code.co_name != "<module>" or not code.co_filename.endswith(own_files):
        return False
    return any(isinstance(node, ast.Raise) for node in ast.parse(_read(code.co_filename)).body)


def _children(folders: Iterable[str]) -> dict[str, list[str]]:
    """List a package's modules, each with its own folder if it has one. It needs no __init__."""
    children: dict[str, list[str]] = {}
    for folder in filter(os.path.isdir, folders):
        for entry in os.scandir(folder):
            name = entry.name.partition(".")[0]
            if not name.isidentifier() or name in ("__init__", "__pycache__"):
                continue
            if entry.is_dir() and name == entry.name:
                children.setdefault(name, []).append(entry.path)
            elif entry.name.endswith((".py", ".so")):
                children.setdefault(name, [])
    return children


def _read(file: str) -> str:
    with open(file, encoding="utf-8", errors="replace") as stream:
        return stream.read()


def source_of(module: Any) -> str:
    spec = vars(module).get("__spec__")
    file = str(vars(module).get("__file__") or getattr(spec, "origin", ""))
    return _read(file) if file.endswith(".py") and os.path.isfile(file) else ""


def conditional_names(source: str) -> set[str]:
    """Find the names that a module may bind on another machine, or once a function has run.

    Only its top-level `if` and `try` statements are parsed, which saves a third of a survey.
    """
    names = set(re.findall(r"\w+", " ".join(_GLOBAL.findall(source))))
    for text in _COMPOUND_STATEMENT.findall(source):
        try:
            names.update(_bound_by(ast.parse(text)))
        except SyntaxError:  # a string's lines have cut it short
            names.update(re.findall(r"(?:def |class |import |as |\n +(?=\w+ = ))(\w+)", text))
    return names


def _bound_by(node: ast.AST) -> Iterator[str]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        yield node.name
        return
    if isinstance(node, ast.alias) and node.name != "*":
        yield (node.asname or node.name).partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.If) and _is_never_run(node.test):
        children = list(node.orelse)
    for child in children:
        yield from _bound_by(child)


def _is_never_run(test: ast.expr) -> bool:
    name = getattr(test, "id", None) or getattr(test, "attr", "")
    return name.endswith("TYPE_CHECKING") or "'__main__'" in ast.dump(test)


def has_hook(module: Any) -> bool:
    return "__getattr__" in vars(module) or hasattr(type(module), "__getattr__")


def refuses_unknown_names(owner: Any) -> bool:
    try:
        getattr(owner, NO_SUCH_NAME)
    except Exception as error:
        return isinstance(error, AttributeError)
    return False


def served_by_hook(module: Any, names: Iterable[str]) -> dict[str, tuple[Any, str]]:
    """Ask a module's __getattr__ for each name. Give what it returns, and what it warns of."""
    served = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name in names:
            caught.clear()
            with suppress(Exception):
                value = getattr(module, name)
                served[name] = value, message_of(caught[0].message) if caught else ""
    return served
