"""This runs on a real release, and prints what happens to a library's imports and to some names.

It knows nothing of the record or of the static reader. It runs on Python 3.7.
"""

from __future__ import annotations
import __future__

import ast
import importlib
import json
import os
import re
import sys
import traceback
import warnings
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

FOLDER = Path(sys.argv[1])
TORCH = ("torch", "torchvision", "functorch")
failures: dict[str, str] = {}
imports: dict[str, str] = {}


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def run_past_errors(self: SourceFileLoader, module: ModuleType) -> None:
    """Run each of the library's statements alone, so that one failure does not hide the next."""
    if FOLDER not in Path(self.path).parents:
        return run_normally(self, module)
    flags = 0
    for statement in ast.parse(Path(self.path).read_bytes()).body:
        if getattr(statement, "module", "") == "__future__":
            flags |= __future__.annotations.compiler_flag * ("annotations" in ast.dump(statement))
        code = compile(ast.Module([statement], []), self.path, "exec", flags, dont_inherit=True)
        try:
            exec(code, vars(module))
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if FOLDER in Path(frame.filename).parents][-1]
            failures[f"{Path(last.filename).relative_to(FOLDER)}:{last.lineno}"] = described(error)
            for name in bound_names(statement):
                stand_in = type(name, (), {}) if name[0].isupper() else MagicMock()
                vars(module).setdefault(name, stand_in)
    return None


def bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [(alias.asname or alias.name).split(".")[0] for alias in statement.names]
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return [statement.name]
    return [node.id for node in getattr(statement, "targets", []) if isinstance(node, ast.Name)]


def import_everything() -> None:
    for file in sorted(FOLDER.glob("*/**/*.py")):
        name = file.relative_to(FOLDER).with_suffix("")
        if (FOLDER / name.parts[0] / "__init__.py").exists() and name.name != "__main__":
            outcome(importlib.import_module, ".".join(name.parts).replace(".__init__", ""))


def try_import_statements() -> None:
    """Run every import from torch alone, also those in functions and under guards."""
    for file in sorted(FOLDER.rglob("*.py")):
        text = file.read_bytes()
        for node in ast.walk(ast.parse(text)) if b"torch" in text else []:
            if isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0):
                module = getattr(node, "module", node.names[0].name)
                if module.split(".")[0] in TORCH:
                    code = compile(ast.Module([node], []), "import", "exec")
                    imports[f"{file.relative_to(FOLDER)}:{node.lineno}"] = outcome(exec, code, {})


def fetch(name: str) -> Any:
    first, *rest = name.split(".")
    thing = importlib.import_module(first)
    for part in rest:
        if isinstance(thing, ModuleType) and not hasattr(thing, part):
            importlib.import_module(f"{thing.__name__}.{part}")
        thing = getattr(thing, part)
    return thing


def try_finding(name: str, only_raises: bool) -> str:
    """Return the error that shows the loss, or "" if the use works as far as that goes."""
    name, _, keyword = name.rstrip(")").partition("(")
    error = outcome(fetch, name)
    if error:
        return error
    if keyword:
        error = outcome(lambda: fetch(name)(**{keyword: None}))
        return error if re.search("unexpected keyword|takes no|takes exactly one", error) else ""
    if only_raises:
        matrix = fetch("torch.eye")(2)
        errors = [outcome(fetch(name), *[matrix] * count) for count in (0, 1, 2)]
        return "" if "" in errors else next((e for e in errors if "TypeError" not in e), "")
    return ""


def outcome(function: Any, *arguments: object) -> str:
    try:
        function(*arguments)
    except BaseException as error:
        return described(error)
    return ""


warnings.simplefilter("ignore")
findings = {name: try_finding(name, raises) for name, raises in json.loads(sys.argv[2])}
try_import_statements()
run_normally = SourceFileLoader.exec_module
SourceFileLoader.exec_module = run_past_errors  # type: ignore[method-assign, assignment]
sys.path.insert(0, str(FOLDER))
sys.dont_write_bytecode = True
del sys.argv[1:]
import_everything()
Path("seen.json").write_text(
    json.dumps({"findings": findings, "imports": imports, "failures": failures})
)
os._exit(0)  # a library may have left threads behind
