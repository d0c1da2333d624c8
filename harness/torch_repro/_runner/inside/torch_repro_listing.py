"""Have Python list a script's folder only once.

The supervisor takes the first listing for Python's, and any other for a reading of the user's file
names. Importing torch would list it again, to look for plugins and after invalidate_caches().
"""

from __future__ import annotations

import os
import re
import sys
from importlib.machinery import PathFinder
from typing import Any


def list_once(folder: str) -> None:
    PathFinder.find_spec("-", [folder])
    finder: Any = sys.path_importer_cache[folder]
    listed_at, invalidate = finder._path_mtime, finder.invalidate_caches
    find_distributions: Any = getattr(PathFinder, "find_distributions", None)  # from Python 3.8

    def has_changed() -> bool:
        return not os.path.isdir(folder) or os.stat(folder).st_mtime != listed_at

    def find_elsewhere(context: Any = None) -> Any:
        if context is None:
            return find_distributions()
        if folder not in context.path or has_changed():
            return find_distributions(context)
        if context.name:  # so the tool notices if `pip install -e` adds this later
            os.path.exists(os.path.join(folder, re.sub(r"\W", "_", context.name) + ".egg-info"))
        others = [place for place in context.path if place != folder]
        return find_distributions(type(context)(**{**vars(context), "path": others}))

    finder.invalidate_caches = lambda: invalidate() if has_changed() else None
    if find_distributions and not any(name.endswith("-info") for name in finder._path_cache):
        PathFinder.find_distributions = staticmethod(find_elsewhere)  # type: ignore[method-assign]
