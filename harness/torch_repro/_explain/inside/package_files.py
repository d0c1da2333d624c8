"""Name a file of a watched package in the same way on every release."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection


def name_in(packages: Collection[str], module: object, path: str) -> str | None:
    """Such as torch/nn/init.py, for a file whose code runs in the module of that name."""
    package = str(module).partition(".")[0]
    if package not in packages or package not in sys.modules:
        return None
    top = vars(sys.modules[package]).get("__file__") or ""
    root = os.path.dirname(os.path.dirname(top) if top.endswith("__init__.py") else top)
    return path[len(root) + 1 :] if root and path.startswith(root + os.sep) else None
