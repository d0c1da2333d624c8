"""The imports that a report lacks, those that it does not need, and the packages for the rest."""

import ast
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.core.header import parse_requirement
from harness.core.repro import EXTRAS
from harness.intake.names import used_names
from harness.intake.syntax import Editor, dotted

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
    "display": "from builtins import print as display",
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
_PRESENT |= {"torchvision", *EXTRAS}

_Import = ast.Import | ast.ImportFrom


class Supplies:
    """The modules that a script has without our help: built in, beside it, or asked for."""

    def __init__(self, requirements: Iterable[str], folder: Path | None) -> None:
        self._asked = {canonicalize_name(parse_requirement(r, "--with").name) for r in requirements}
        self._folder = folder

    def has(self, module: str) -> bool:
        package = PACKAGES.get(module, module)
        names = {canonicalize_name(n) for n in (module, package, package.removesuffix("-headless"))}
        is_there = module in sys.stdlib_module_names or module in _PRESENT
        return is_there or bool(names & self._asked or self.beside(module))

    def may_have(self, module: str) -> bool:
        """A package that we do not know may hold a module of any name."""
        unknown = self._asked - {*PACKAGES.values(), *_PRESENT}
        return self.has(module) or (bool(unknown) and module not in PACKAGES)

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
    for number, statement in enumerate(tree.body):
        is_docstring = number == 0 and ast.get_docstring(tree)
        if is_docstring or getattr(statement, "module", "") == "__future__":
            place = statement.end_lineno or place
    gap = [] if re.match(r"import |from |$", "".join(lines[place : place + 1])) else [""]
    return "\n".join([*lines[:place], *added, *gap, *lines[place:]])


def without_unused(
    code: str, tree: ast.Module, supplies: Supplies, error: str, is_script: bool, changes: list[str]
) -> str:
    """Drop the imports that would need a package for nothing. One that may be the bug stays."""
    work = [s.lineno for s in tree.body if not isinstance(s, _Import)]
    if not work or re.match("ImportError|ModuleNotFoundError", error):
        return code
    used, editor, lines = used_names(tree) | {"*"}, Editor(code), code.split("\n")

    def is_needed(module: str, alias: ast.alias) -> bool:
        by_effect = "torch" in module or module in error or f"ops.{module}" in code
        unknown = is_script and module not in PACKAGES
        bound = alias.asname or alias.name.partition(".")[0]
        return bound in used or by_effect or unknown or supplies.may_have(module)

    for statement in (s for s in tree.body if isinstance(s, _Import) and s.lineno < work[-1]):
        line = lines[(statement.end_lineno or 0) - 1]
        pairs = zip(_modules(statement), statement.names, strict=True)
        kept = [alias for module, alias in pairs if "noqa" in line or is_needed(module, alias)]
        if not kept or (isinstance(statement, ast.Import) and kept != statement.names):
            editor.replace(
                statement, ast.unparse(ast.Import(kept)) if kept else "pass" * (";" in line)
            )
            dropped = (
                ast.Import([a for a in statement.names if a not in kept]) if kept else statement
            )
            changes.append(f"Left out `{ast.unparse(dropped)}`, which nothing uses.")
    return editor.result()


def needed_modules(tree: ast.Module) -> list[str]:
    """The top-level modules that the code imports, but for those that it can do without."""
    found, pending = set[str](), list[ast.AST](tree.body)
    while pending:
        node = pending.pop()
        for_types = isinstance(node, ast.If) and dotted(node.test).endswith("TYPE_CHECKING")
        if isinstance(node, _Import):
            found.update(_modules(node))
        elif not (isinstance(node, ast.expr) or for_types or getattr(node, "handlers", None)):
            pending += ast.iter_child_nodes(node)
    return sorted(found - {""})


def _modules(statement: _Import) -> list[str]:
    """One for each name that it imports, and an empty one where the import is relative."""
    inner = isinstance(statement, ast.ImportFrom) and f"{'.' * statement.level}{statement.module}"
    return [(inner or alias.name).partition(".")[0] for alias in statement.names]


def packages_for(modules: Iterable[str], supplies: Supplies, notes: list[str]) -> list[str]:
    lacking = [module for module in modules if not supplies.has(module)]
    notes += [
        f"No package is installed for `import {module}`. Name the one that holds it with --with."
        for module in lacking
        if module not in PACKAGES and not supplies.may_have(module)
    ]
    return [PACKAGES[module] for module in lacking if module in PACKAGES]
