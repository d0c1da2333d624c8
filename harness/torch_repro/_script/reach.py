"""Whether code could get at the user's files, as far as its text shows.

Not every system lets a run record what compiled code reads, such as h5py or cat.
"""

import ast
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from torch_repro._script.repro import Repro

_ABSOLUTE_PATH = re.compile(r"(?<![\w.])/(?!(?:dev|proc|sys|usr|bin|lib|lib64)\b)[^\s'\"]+")
_EVERYONES = (Path("/"), Path("/tmp"))
_DEEPEST_OF_EVERYONES = max(len(path.parts) for path in _EVERYONES)
_CODE = (".py", ".sh", ".toml", ".cfg", ".ini", ".yaml", ".yml")
"""The files of a project, its settings included, that can say what else it reads."""
_NOT_DATA = re.compile(
    r"""\.git.*/.* | docs?/.*\.(png|jpe?g|gif|ico|css|js|html|bat)
    | .*\.(pyi|typed|lock|in|md|rst|svg)
    | (.*/)?( \.(?!env)[^/]* | (requirements|constraints)[^/]*\.txt | makefile | dockerfile
    | (licen[cs]e|readme|notice|version)(\.txt)? )""",
    re.IGNORECASE | re.VERBOSE,
)


def script_can_name_a_file(repro: Repro) -> bool:
    """It starts in an empty folder, so a path must come from its text, arguments or variables."""
    texts = [*repro.arguments, *repro.declared.env.values()]
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(repro.source)
    for node in ast.walk(tree):
        match node:
            case ast.Name("__file__"):
                return True
            case ast.Constant(str(text)):
                texts.append(text)
    return _name_a_users_folder(texts)


def project_can_reach_data(repro: Repro) -> bool:
    """Whether it names a file outside itself, or holds one that is no code, setting or manual.

    Its code is what a comment is about, and so is no data.
    """
    source = repro.path / "source"
    files = [path for path in source.rglob("*") if path.is_file()]
    others = (file.relative_to(source).as_posix() for file in files if file.suffix not in _CODE)
    try:
        code = [file.read_text("utf-8", "replace") for file in files if file.suffix in _CODE]
        source.stat()
    except OSError:  # the copy has been evicted, so nothing can be ruled out
        return True
    texts = [*code, *repro.command, *repro.declared.env.values()]
    return not all(map(_NOT_DATA.fullmatch, others)) or _name_a_users_folder(texts)


def _name_a_users_folder(texts: Iterable[str]) -> bool:
    named = {path for text in texts for path in _ABSOLUTE_PATH.findall(text)}
    paths = (Path("/", path.lstrip("/")) for path in named)
    tops = (Path(*path.parts[: _DEEPEST_OF_EVERYONES + 1]) for path in paths)
    places = (place for top in tops for place in [top, *top.parents])
    return any(place not in _EVERYONES and os.path.exists(place) for place in places)
