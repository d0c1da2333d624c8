"""The imports that a report lacks, those that it does not need, and the packages for the rest."""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.core.header import parse_requirement
from harness.core.repro import EXTRAS
from harness.intake.names import used_names
from harness.intake.syntax import Editor

_NAMES_IN = {
    "": "torch torchvision numpy copy functools gc io itertools json math os pickle random re sys "
    "tempfile time timeit unittest warnings",
    "torch": "nn optim Tensor",
    "torch.autograd": "Variable",
    "torch.nn": "Parameter",
    "torch.utils.data": "DataLoader Dataset TensorDataset",
    "torchvision": "transforms",
    "collections": "OrderedDict",
    "typing": "Any Callable Dict List Optional Tuple Union",
}
USUAL = {
    name: f"from {module} import {name}" if module else f"import {name}"
    for module, names in _NAMES_IN.items()
    for name in names.split()
} | {
    "F": "import torch.nn.functional as F",
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "plt": "import matplotlib.pyplot as plt",
}

_OWN_NAME = (
    "accelerate dill einops expecttest h5py hypothesis lightning matplotlib networkx numba onnx "
    "onnxruntime onnxscript packaging pandas psutil pytest requests safetensors scipy seaborn "
    "sympy tensorboard timm torchaudio torchmetrics tqdm transformers"
)
PACKAGES = {name: name for name in _OWN_NAME.split()} | {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "pytorch_lightning": "pytorch-lightning",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "typing_extensions": "typing-extensions",
    "yaml": "pyyaml",
}
"""The only packages that are installed unasked. Anyone can register a module's name."""

_PRESENT = {"torch", "torchgen", "functorch", "caffe2", "numpy", "pkg_resources", "setuptools"}
_SUPPLIED = {"torchvision", *EXTRAS}

_Import = ast.Import | ast.ImportFrom


class Supplies:
    """The modules that a script has without our help: built in, beside it, or asked for."""

    def __init__(self, requirements: Iterable[str], folder: Path | None, is_script: bool) -> None:
        self._asked = {canonicalize_name(parse_requirement(r, "--with").name) for r in requirements}
        self._folder, self._is_script = folder, is_script

    def has(self, module: str) -> bool:
        package = PACKAGES.get(module, module)
        names = {canonicalize_name(n) for n in (module, package, package.removesuffix("-headless"))}
        return (
            module in sys.stdlib_module_names
            or module in _PRESENT
            or (module in _SUPPLIED and self._is_script)
            or bool(names & self._asked)
            or bool(self.beside(module))
        )

    def may_have(self, module: str) -> bool:
        """A package that we do not know may hold a module of any name."""
        unknown = self._asked - {*PACKAGES.values(), *_PRESENT, *_SUPPLIED}
        return self.has(module) or (bool(unknown) and module not in {*PACKAGES, *_SUPPLIED})

    def beside(self, module: str) -> list[Path]:
        if not self._folder:
            return []
        package = self._folder / module
        files = [*self._folder.glob(f"{module}.py"), *self._folder.glob(f"{module}.*so")]
        return files + [package] * (package.is_dir() and any(package.rglob("*.py")))


def with_missing(code: str, tree: ast.Module, names: Collection[str], changes: list[str]) -> str:
    """The code with the usual import of each name, below its docstring and __future__ imports."""
    added = sorted((USUAL[name] for name in names), key=lambda line: (line[0] == "f", line))
    changes += [f"Added `{line}`." for line in added]
    lines, place = code.split("\n"), 0
    while lines[place].startswith("#"):
        place += 1
    for statement in tree.body:
        match statement:
            case ast.ImportFrom("__future__") | ast.Expr(ast.Constant(str())):
                place = statement.end_lineno or place
            case _:
                break
    gap = [] if re.match(r"import |from |$", "".join(lines[place : place + 1])) else [""]
    return "\n".join([*lines[:place], *added, *gap, *lines[place:]])


def without_unused(
    code: str, tree: ast.Module, supplies: Supplies, error: str, changes: list[str]
) -> str:
    """Drop the imports that would need a package for nothing. One that may be the bug stays."""
    work = [s for s in tree.body if not isinstance(s, _Import)]
    if not work or re.match("ImportError|ModuleNotFoundError", error):
        return code
    doubtful = [
        s
        for s in tree.body
        if isinstance(s, _Import) and s.lineno < work[-1].lineno
        if not all(map(supplies.may_have, _modules(s)))
    ]
    if not doubtful:
        return code
    used, editor, lines = used_names(tree) | {"*"}, Editor(code), code.split("\n")

    def is_needed(module: str, alias: ast.alias) -> bool:
        bound = alias.asname or alias.name.partition(".")[0]
        by_effect = module in error or f"ops.{module}" in code
        return bound in used or by_effect or supplies.may_have(module)

    for statement in doubtful:
        line = lines[(statement.end_lineno or 0) - 1]
        pairs = list(zip(_modules(statement), statement.names, strict=True))
        kept = [alias for module, alias in pairs if is_needed(module, alias)]
        if "noqa" not in line and not kept:
            editor.replace(statement, "pass" if ";" in line else "")
            changes.append(f"Left out `{ast.unparse(statement)}`, which nothing uses.")
        elif "noqa" not in line and isinstance(statement, ast.Import) and kept != statement.names:
            editor.replace(statement, ast.unparse(ast.Import(kept)))
            dropped = ast.Import([alias for alias in statement.names if alias not in kept])
            changes.append(f"Left out `{ast.unparse(dropped)}`, which nothing uses.")
    return editor.result()


def needed_modules(tree: ast.Module) -> list[str]:
    """The top-level modules that the code imports, but for those that it can do without."""
    found, pending = set[str](), list[ast.AST](tree.body)
    while pending:
        node = pending.pop()
        if isinstance(node, _Import):
            found.update(_modules(node))
        elif not isinstance(node, ast.expr) and not _is_optional(node):
            pending += ast.iter_child_nodes(node)
    return sorted(found - {""})


def _is_optional(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return "TYPE_CHECKING" in ast.unparse(node.test)
    return isinstance(node, ast.Try) and bool(node.handlers)


def _modules(statement: _Import) -> Iterator[str]:
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            yield alias.name.partition(".")[0]
        else:
            yield "" if statement.level else (statement.module or "").partition(".")[0]


def packages_for(modules: Iterable[str], supplies: Supplies, notes: list[str]) -> list[str]:
    lacking = [module for module in modules if module not in _SUPPLIED and not supplies.has(module)]
    notes += [
        f"No package is installed for `import {module}`. Name the one that holds it with --with."
        for module in lacking
        if module not in PACKAGES and not supplies.may_have(module)
    ]
    return [PACKAGES[module] for module in lacking if module in PACKAGES]
