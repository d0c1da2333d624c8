"""Find the names that a script uses, the imports that they need, and the packages for those."""

import ast
import builtins
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name
from pyflakes.checker import Checker
from pyflakes.messages import UndefinedName

from torch_repro._common.errors import InputError
from torch_repro._script.header import parse_requirement
from torch_repro._script.repro import EXTRAS
from torch_repro._script.syntax import (
    Definition,
    Editor,
    Import,
    dotted_name,
    imported_name,
    used_names,
)

_COMMON_MODULES = (
    "torch torchvision numpy copy functools gc io itertools json math os pickle random re sys "
    "tempfile time timeit unittest warnings"
)
_COMMON_MEMBERS = {
    "torch": "nn optim Tensor",
    "torch.autograd": "Variable",
    "torch.nn": "Parameter",
    "torch.utils.data": "DataLoader Dataset TensorDataset",
    "torchvision": "transforms",
    "collections": "OrderedDict",
    "typing": "Any Callable Dict List Optional Tuple Union",
}
COMMON_IMPORTS = {
    **{module: f"import {module}" for module in _COMMON_MODULES.split()},
    **{
        name: f"from {module} import {name}"
        for module, members in _COMMON_MEMBERS.items()
        for name in members.split()
    },
    "F": "import torch.nn.functional as F",
    "display": "from builtins import print as display",
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "plt": "import matplotlib.pyplot as plt",
}
"""Reports often leave these names undefined, so their imports are added."""

_NAMED_LIKE_THEIR_MODULE = (
    "accelerate dill einops expecttest h5py hypothesis lightning matplotlib networkx numba onnx "
    "onnxruntime onnxscript packaging pandas psutil pytest requests safetensors scipy seaborn "
    "sympy tensorboard timm torchaudio torchmetrics tqdm transformers"
)
PACKAGES = {name: name for name in _NAMED_LIKE_THEIR_MODULE.split()} | {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "pytorch_lightning": "pytorch-lightning",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "typing_extensions": "typing-extensions",
    "yaml": "pyyaml",
}
"""Only these packages are installed unasked, since anyone can register a module's name."""

_INERT = {"matplotlib", "seaborn", "tqdm", "PIL", "yaml", "requests", "psutil", "pytest"}
"""These neither touch torch nor load a numerical library that could clash with its own."""
_TORCH_MODULES = {"torch", "torchgen", "torchvision", "functorch", "caffe2"}
_PROVIDED = {*_TORCH_MODULES, *EXTRAS, "numpy", "pkg_resources", "setuptools"}

_DYNAMIC_LOOKUPS = {"globals", "vars", "locals", "exec", "eval", "builtins"}
_ACTIVE_DECORATOR = re.compile(r"jit|script|library|custom_op|register|impl")
_ENTRY_POINT = re.compile(r"(?i:test|repro|reproduce|reproducer|reproduction)s?(?![a-z])|main$")
_TEST_RUNNER = re.compile(r"(unittest|pytest)\.main\(|run_tests\(")


def undefined_names(tree: ast.Module) -> list[str]:
    """List the names that pyflakes finds undefined. After a star import there are none."""
    try:
        messages = Checker(tree, withDoctest=False).messages
    except RecursionError:
        return []
    found = (message.message_args[0] for message in messages if isinstance(message, UndefinedName))
    return list(dict.fromkeys(found))


def unbound_names(tree: ast.Module) -> set[str]:
    """Return the names that are used but bound nowhere, regardless of scope and order."""
    bound = {"__file__", "__builtins__", "__annotations__", *vars(builtins)}
    for node in ast.walk(tree):
        match node:
            case ast.alias("*"):
                return set()
            case ast.alias():
                bound.add(imported_name(node))
            case ast.Name(name, ast.Store()) | ast.arg(name):
                bound.add(name)
            case _:  # this covers definitions, `except ... as` and patterns
                bound.add(getattr(node, "name", ""))
    return used_names(tree) - bound


def refuse_undefined(tree: ast.Module, undefined: list[str], name: str, is_script: bool) -> None:
    """Refuse code that uses undefined names.

    A working script may hold some, so in a script only those that every run uses count.
    """
    if is_script:
        if used_names(tree) & _DYNAMIC_LOOKUPS:
            return
        unconditional = ast.Module(list(filter(_is_unconditional, tree.body)), [])
        undefined = sorted(used_names(unconditional).intersection(undefined))
    if undefined:
        listed = ", ".join(undefined[:8])
        if len(undefined) > 8:
            listed += " and more"
        raise InputError(
            f"The code in {name} uses {listed}, which it never defines.",
            "Add the missing definitions or imports, with small made-up data where it needs some.",
        )


def _is_unconditional(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign):
        return False
    nodes = ast.walk(statement)
    return not any(isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda) for node in nodes)


def refuse_placeholder(tree: ast.Module, name: str) -> None:
    for statement in tree.body:
        match statement:
            case ast.Assign([target, *_], ast.Constant(value)) if value is ...:
                cause = f"The code in {name} leaves {ast.unparse(target)} as `...`."
                raise InputError(cause, "Put a real value there.")


def refuse_uncalled(code: str, tree: ast.Module, name: str, is_script: bool) -> None:
    """Refuse a function that nothing calls, since a bug in it would pass on every release."""
    used = set()
    for statement in tree.body:
        own_name = {statement.name} if isinstance(statement, Definition) else set()
        used |= used_names(statement) - own_name
    if used & _DYNAMIC_LOOKUPS or _TEST_RUNNER.search(code):
        return
    allow_unused_helpers = is_script and any(map(_does_work, tree.body))
    for node in reversed(tree.body):
        if not isinstance(node, Definition) or node.name in used or not _needs_call(node):
            continue
        if _ENTRY_POINT.match(node.name) or not allow_unused_helpers:
            raise InputError(
                f"The code in {name} defines {node.name}, but nothing calls it.",
                f"Add the line that shows the bug, such as {node.name}(), or take {node.name} out.",
            )


def _needs_call(definition: Definition) -> bool:
    """Return False if the definition alone may show the bug, as it may under torch.jit.script."""
    for decorator in definition.decorator_list:
        if _ACTIVE_DECORATOR.search(ast.unparse(decorator).partition("(")[0]):
            return False
    if not isinstance(definition, ast.ClassDef):
        return True
    methods = (node.name for node in definition.body if isinstance(node, Definition))
    return any(method.startswith(("forward", "test")) for method in methods)


def _does_work(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.Assign(value=ast.Constant()):
            return False
        case ast.Expr(ast.Call(ast.Attribute(attr="manual_seed"))):
            return False
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return bool(statement.decorator_list) and not _needs_call(statement)
    return not isinstance(statement, Import)


class AvailableModules:
    """A script can already import the modules that are built in, beside it, or requested."""

    def __init__(self, requirements: Iterable[str], folder: Path | None) -> None:
        parsed = (parse_requirement(text, "--with") for text in requirements)
        self._requested = {canonicalize_name(requirement.name) for requirement in parsed}
        self._folder = folder

    def may_include(self, module: str) -> bool:
        if module in sys.stdlib_module_names or module in _PROVIDED or self.local_files(module):
            return True
        package = PACKAGES.get(module, module)
        spellings = (module, package, package.removesuffix("-headless"))
        if any(canonicalize_name(name) in self._requested for name in spellings):
            return True
        # A requested package that is not well known may hold a module of any name.
        unknown = self._requested - {*PACKAGES.values(), *_PROVIDED}
        return bool(unknown) and module not in PACKAGES

    def local_files(self, module: str) -> list[Path]:
        if not self._folder:
            return []
        files = [*self._folder.glob(f"{module}.py"), *self._folder.glob(f"{module}.*so")]
        package = self._folder / module
        if package.is_dir() and any(package.rglob("*.py")):
            files.append(package)
        return files


def add_imports(code: str, tree: ast.Module, names: Collection[str], changes: list[str]) -> str:
    """Add the common import of each name, below the docstring and the __future__ imports."""
    added = [COMMON_IMPORTS[name] for name in names]
    added.sort(key=lambda line: (line.startswith("from "), line))
    changes += [f"Added `{line}`." for line in added]
    lines = code.split("\n")
    position = next(number for number, line in enumerate(lines) if not line.startswith("#"))
    for number, statement in enumerate(tree.body):
        is_docstring = number == 0 and ast.get_docstring(tree)
        is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
        if is_docstring or is_future:
            position = statement.end_lineno or position
    below = lines[position:]
    if below and not re.match(r"import |from |$", below[0]):
        added.append("")
    return "\n".join([*lines[:position], *added, *below])


def drop_unused_imports(
    code: str,
    tree: ast.Module,
    available: AvailableModules,
    error: str,
    changes: list[str],
) -> str:
    """Drop a report's unused imports of packages. An import that may have an effect stays."""
    if error.startswith(("ImportError", "ModuleNotFoundError")):
        return code
    last_code_line = max((s.lineno for s in tree.body if not isinstance(s, Import)), default=0)
    used = used_names(tree)
    lines = code.split("\n")
    editor = Editor(code)

    def is_needed(statement: Import, alias: ast.alias) -> bool:
        module = _top_module(statement, alias)
        if alias.name == "*" or imported_name(alias) in used or available.may_include(module):
            return True
        is_named = module in error or f"ops.{module}" in code
        return is_named or "torch" in module or (module in PACKAGES and module not in _INERT)

    for statement in tree.body:
        if not isinstance(statement, Import) or statement.lineno >= last_code_line:
            continue
        line = lines[(statement.end_lineno or 0) - 1]
        kept = [alias for alias in statement.names if "noqa" in line or is_needed(statement, alias)]
        unused = [alias for alias in statement.names if alias not in kept]
        if not kept:
            editor.replace(statement, "pass" if ";" in line else "")
            changes.append(f"Left out `{ast.unparse(statement)}`, which nothing uses.")
        elif unused and isinstance(statement, ast.Import):
            editor.replace(statement, ast.unparse(ast.Import(kept)))
            changes.append(f"Left out `{ast.unparse(ast.Import(unused))}`, which nothing uses.")
    return editor.result()


def required_modules(tree: ast.Module) -> list[str]:
    """List the top-level modules that the code imports, except in a `try` or for type checking."""
    modules: set[str] = set()
    stack: list[ast.AST] = [tree]
    while stack:
        node = stack.pop()
        is_optional = isinstance(node, ast.Try | ast.TryStar) and node.handlers
        is_for_types = isinstance(node, ast.If) and dotted_name(node.test).endswith("TYPE_CHECKING")
        if isinstance(node, Import):
            modules.update(_top_module(node, alias) for alias in node.names)
        elif not (is_optional or is_for_types or isinstance(node, ast.expr)):
            stack += ast.iter_child_nodes(node)
    return sorted(modules - {""})


def packages_for(modules: list[str], available: AvailableModules, notes: list[str]) -> list[str]:
    packages = []
    for module in modules:
        if available.may_include(module):
            continue
        if module in PACKAGES:
            packages.append(PACKAGES[module])
        else:
            notes.append(
                f"No package is installed for `import {module}`. "
                "Name the one that holds it with --with."
            )
    return packages


def _top_module(statement: Import, alias: ast.alias) -> str:
    """Return the top-level module that an import loads, or "" if the import is relative."""
    if isinstance(statement, ast.Import):
        return alias.name.partition(".")[0]
    if statement.level or not statement.module:
        return ""
    return statement.module.partition(".")[0]
