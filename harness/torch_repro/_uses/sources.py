"""List a project's Python files and notebooks, and parse them."""

import ast
import json
import os
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

from torch_repro._common.text import decode_loosely, format_size
from torch_repro._install.project import known_to_git
from torch_repro._script.syntax import try_parse

SIZE_LIMITS = {".py": 10_000_000, ".ipynb": 50_000_000}
TOO_DEEP = "it is nested too deeply"

_NOT_SOURCE = re.compile(r"\..*|__pycache__|node_modules|site-packages|.*\.egg-info")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?(?P<is_key>\s*:)?')
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n|\Z)")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")
# This matches "%time ", "!ls", "files = !ls", "pip install timm" or "torch.add?".
_IPYTHON_LINE = re.compile(
    r"(?P<indent>\s*)(?:%time +(?P<code>.*)|(?:\w+ *= *)?[!%].*|pip .*|\?.*|[\w.]+\?+\s*)"
)


@dataclass(frozen=True)
class Unread:
    """A file, or a notebook's cell, that was not checked."""

    file: Path
    line: int | None
    cause: str
    may_use_torch: bool = True  # it is False if the code lacks that word


@dataclass
class Source:
    """The statements that could be read from a file."""

    file: Path
    body: list[ast.stmt] = field(default_factory=list)
    lines: int = 0
    unread: list[Unread] = field(default_factory=list)
    notebook_lines: list[int] = field(default_factory=list)  # in the file, for each line of code

    def line_in_file(self, line: int) -> int:
        lines = self.notebook_lines
        return lines[min(line, len(lines)) - 1] if lines else line

    def give_up(self, cause: str) -> None:
        self.body = []
        self.unread.append(Unread(self.file, None, cause))


def python_files(root: Path) -> list[Path]:
    """List a project's code, without environments, built copies, and what is hidden or ignored."""

    @cache
    def is_wanted(folder: Path) -> bool:
        return folder == root or (is_wanted(folder.parent) and _holds_source(folder))

    found = known_to_git(root) or [root]
    for top in [path for path in found if path == root or not path.is_symlink()]:
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [name for name in subfolders if is_wanted(Path(folder, name))]
            found += [Path(folder, name) for name in names]
    code = (file for file in found if file.suffix.lower() in SIZE_LIMITS and file.name[0] != ".")
    there = (file for file in code if os.path.lexists(file) and not file.is_dir())
    return sorted(file.relative_to(root) for file in there if is_wanted(file.parent))


def read_source(path: Path, name: Path) -> Source:
    """Parse a file. What cannot be read is listed in `unread`, under `name`."""
    source = Source(name)
    limit = SIZE_LIMITS.get(path.suffix.lower(), SIZE_LIMITS[".py"])
    try:
        if not path.is_file():
            source.give_up("it is missing, or is not a regular file")
        elif path.stat().st_size > limit:
            source.give_up(f"it is larger than {format_size(limit)}")
        elif path.suffix.lower() == ".ipynb":
            _add_notebook(source, decode_loosely(path.read_bytes()))
        else:
            add_code(source, path.read_bytes())
    except OSError as error:
        source.give_up(f"it cannot be opened: {error.strerror}")
    return source


def add_code(source: Source, code: str | bytes) -> None:
    """Parse some code, whose lines follow those that the source has."""
    tree = try_parse(code)
    if isinstance(tree, ast.Module):
        source.body += (ast.increment_lineno(tree, source.lines) if source.lines else tree).body
    else:
        text = code if isinstance(code, str) else decode_loosely(code)
        line = source.line_in_file(source.lines + tree.lineno) if tree.lineno else None
        source.unread.append(Unread(source.file, line, _cause(tree, code), "torch" in text))
    source.lines += code.count("\n") if isinstance(code, str) else code.count(b"\n")


def _cause(error: SyntaxError, code: str | bytes) -> str:
    if not error.lineno:
        return "it is not text in UTF-8" if isinstance(code, bytes) and b"\0" in code else error.msg
    problem = error.msg.partition(" on line ")[0].partition(" (detected")[0].rstrip("?")
    return f"it has a syntax error, as Python 3.{sys.version_info.minor} reads it: {problem}"


def _holds_source(folder: Path) -> bool:
    is_built_copy = folder.name.startswith(("lib", "bdist")) and folder.parent.name == "build"
    is_environment = any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)
    return not (_NOT_SOURCE.fullmatch(folder.name) or is_built_copy or is_environment)


def _add_notebook(source: Source, text: str) -> None:
    try:
        cells = _code_cells(text)
    except (ValueError, LookupError, TypeError, RecursionError):
        source.give_up("it is not a notebook in Jupyter's format 4")
        return
    for cell in cells:
        lines = [line for _, line in cell]
        if not lines or (
            lines[0].startswith("%%") and not lines[0].startswith(_PYTHON_CELL_MAGICS)
        ):
            continue
        code = "\n".join(lines) + "\n"
        if isinstance(try_parse(code), SyntaxError):
            code = "\n".join(map(_without_ipython, lines)) + "\n"
        source.notebook_lines += [number for number, _ in cell]
        add_code(source, code)


def _code_cells(text: str) -> list[list[tuple[int, str]]]:
    """Return each code cell's lines, with the line of the file on which each stands."""
    numbered = map(_number_strings, text.split("\n"), count(1))
    cells = []
    for cell in json.loads("\n".join(numbered))["cells"]:
        if cell["cell_type"]["text"] == "code":
            parts = cell["source"] if isinstance(cell["source"], list) else [cell["source"]]
            cells.append([(p["line"], line) for p in parts for line in _LINE.findall(p["text"])])
    return cells


def _number_strings(line: str, number: int) -> str:
    """Wrap each string value in an object that holds its line, which JSON parsers do not tell."""

    def wrap(match: re.Match[str]) -> str:
        return match[0] if match["is_key"] else f'{{"line": {number}, "text": {match[0]}}}'

    return _JSON_STRING.sub(wrap, line)


def _without_ipython(line: str) -> str:
    match = _IPYTHON_LINE.fullmatch(line)
    return match["indent"] + (match["code"] or "pass") if match else line
