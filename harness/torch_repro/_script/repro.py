"""A script, read and checked: its header, the files that it uses, and what it needs installed."""

import ast
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torch_repro._common.errors import InputError, syntax_error
from torch_repro._common.text import join_nonempty
from torch_repro._script.header import About, parse_header, parse_requirement, split_header
from torch_repro._script.options import DeclaredInputs
from torch_repro._script.syntax import first_line

Shown = Literal["failure", "output", "nothing"]
"""What a script or a report tells its bug by: an error or a check, its output, or nothing."""

OLDEST_PYTHON = 7  # 3.7, the oldest that uv and the programs in backends/inside work with
EXTRAS = ("apex",)
"""Packages that are built from source. The index has something else under their names."""
RESERVED_MODULES = ("torch", "torchvision", "numpy")
_NOT_DATA = {"", ".", "..", "proc", "sys", "dev"}
FOLDERS_ABOVE = 3
"""How far up from its own folder a script is expected to reach."""


@dataclass(frozen=True)
class Needs:
    """What a script asks of an environment, besides torch."""

    requirements: tuple[str, ...] = ()
    torchvision: bool = False
    requires_python: str = ""
    extras: tuple[str, ...] = ()

    @property
    def special(self) -> tuple[str, ...]:
        """The packages that follow torch's release, and so are not among the requirements."""
        return ("torchvision", *self.extras) if self.torchvision else self.extras

    def pinning(self, pins: Mapping[str, object], python: str) -> "Needs":
        """With some packages at exact versions, whatever was asked of them, and fewer Pythons."""
        asked = [Requirement(text) for text in self.requirements]
        for requirement in asked:
            if canonicalize_name(requirement.name) in pins:
                requirement.specifier = SpecifierSet()
        return replace(
            self,
            requirements=(*map(str, asked), *(f"{name}=={pin}" for name, pin in pins.items())),
            torchvision=self.torchvision or "torchvision" in pins,
            requires_python=join_nonempty(",", self.requires_python, python),
        )


@dataclass(frozen=True)
class Repro:
    """A script; or with a `command`, a project's folder as packages/project.py makes it."""

    path: Path
    about: About
    needs: Needs
    digest: str
    source: str = ""
    files: tuple[Path, ...] = ()  # the script, and the modules and data beside it that it names
    code_digest: str = ""  # without the data, which a script may write to
    from_report: bool = False  # so its error and release are only a reporter's word
    shown: Shown = "failure"
    caveat: str = ""  # for a report that quotes no error: what a pass does not prove
    # A report about time or memory never fails. This is the cause and next step that say so.
    why_no_failure: tuple[str, str] | None = None
    declared: DeclaredInputs = field(default_factory=DeclaredInputs)
    command: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # the script's own
    original: Path | None = None  # if `path` is an edited copy, in a mirror of its folders

    @property
    def name(self) -> str:
        return self.about.title if self.command else self.path.name

    @property
    def is_hidden_from_files(self) -> bool:
        return self.about.untrusted and not self.declared.unconfined

    @property
    def given_files(self) -> tuple[Path, ...]:
        """Those of `files` that a run gets. A report cannot ask for data by naming it."""
        if not self.is_hidden_from_files:
            return self.files
        data = [path.resolve() for path in self.declared.data.values()]
        code = _code(self.files)
        return tuple(
            f for f in self.files if f in code or any(map(f.resolve().is_relative_to, data))
        )

    def users_path(self, path: str) -> str:
        """Turn a path in the mirror into the one that it stands for."""
        if self.original:
            mirrors = [self.path, *self.path.parents[: 1 + FOLDERS_ABOVE]]
            for mirror, place in zip(
                mirrors, [self.original, *self.original.parents], strict=False
            ):
                if Path(path).is_relative_to(mirror):
                    return str(place / Path(path).relative_to(mirror))
        return path

    @cached_property
    def behaviour_hash(self) -> str:
        """A hash of all that decides what the script does, which its header's prose does not."""
        about, declared = self.about, self.declared
        text = split_header(self.source)[1]
        text += f"{self.needs.requirements} {self.needs.requires_python}"
        if about.expect_output or about.expect_hang or about.repeat > 1:
            text += f"{about.expect_output} {about.expect_hang} {about.repeat}"
        if unnamed := [name for name in self.needs.special if name not in self._code_text]:
            text += str(unnamed)
        if self.arguments:
            text += str(self.arguments)
        if declared:
            sizes = [(Path(name).name, size) for name, size, _ in declared.data_state()]
            text += f"{declared.env_flags} {sizes} {declared.network}"
        return _digest(self.files, hashlib.sha256(text.encode()).digest())[:16]

    def outside_files(self) -> dict[str, str]:
        """The state of each file that the script names in full, or in the folders above its own."""
        strings = _strings(self.tree)
        paths = [text for text in strings if re.match("/(?!proc/|sys/)", text)]
        if "__file__" in self.source:
            names = {part for text in strings for part in text.split("/")} - _NOT_DATA
            above = self.path.parents[1 : 1 + FOLDERS_ABOVE]
            found = {file.resolve() for folder in above for file in _files_along(folder, names)}
            paths += map(str, found - {file.resolve() for file in self.files})
        return {path: file_state(path) for path in paths}

    def code_has_changed(self) -> bool:
        return not self.command and _digest(_code(self.files)) != self.code_digest

    def statement_at(self, line: int) -> int:
        """The first line of the statement that holds `line`.

        Pythons disagree on which line of a long statement a traceback names. Lines are counted
        from the header's end, so that results outlive a change to its prose.
        """
        starts = [
            node.lineno
            for node in ast.walk(self.tree)
            if isinstance(node, ast.stmt) and first_line(node) <= line <= (node.end_lineno or line)
        ]
        header, _ = split_header(self.source)
        return max(starts, default=line) - header.count("\n")

    @cached_property
    def _code_text(self) -> str:
        return " ".join(file.read_text("latin-1") for file in _code(self.files))

    @cached_property
    def tree(self) -> ast.Module:
        return _parse(self.source, self.path)


def load_repro(path: Path, extra_requirements: Iterable[str] = ()) -> Repro:
    """Read a script, and refuse it if no release could make sense of it."""
    source = _read(path)
    tree = _parse(source, path)
    values = [node.value if isinstance(node, ast.Expr) else node for node in tree.body]
    if all(isinstance(value, ast.Constant | ast.Dict) for value in values):
        raise InputError(f"{path} holds no code.", "Give a script that fails while the bug lasts.")
    header = parse_header(source, path.name)
    path = path.resolve()
    _refuse_shadowing(path.parent)
    files, imports = _follow_imports(path, tree)
    oldest = max(map(_oldest_python, _code(files)))
    for_syntax = f">=3.{oldest}" if oldest > OLDEST_PYTHON else ""
    python = join_nonempty(",", header.requires_python, for_syntax)
    return Repro(
        path=path,
        about=header.tool.torch_repro,
        needs=needs_of([*extra_requirements, *header.dependencies], imports, python),
        digest=_digest(files),
        source=source,
        files=files,
        code_digest=_digest(_code(files)),
    )


def needs_of(texts: Iterable[str], imports: Collection[str] = (), python: str = "") -> Needs:
    """The release under test decides torch and its own libraries, whatever the requirements pin."""
    names = set(imports)
    requirements = set()
    for text in texts:
        requirement = parse_requirement(text, "--with")
        name = canonicalize_name(requirement.name)
        names.add(name)
        if name not in ("torch", "torchvision", *EXTRAS):
            requirements.add(name if name == "torchaudio" else str(requirement))
    extras = tuple(name for name in EXTRAS if name in names)
    return Needs(tuple(sorted(requirements)), "torchvision" in names, python, extras)


def file_state(path: str) -> str:
    """Its size and time, as backends/inside/launch.py writes them too; empty if there is none."""
    return f"{os.path.getsize(path)} {os.path.getmtime(path)}" if os.path.isfile(path) else ""


def _files_along(folder: Path, names: set[str]) -> Iterator[Path]:
    """The files that a path made of these names leads to."""
    for name in names:
        if os.path.isfile(folder / name):
            yield folder / name
        elif os.path.isdir(folder / name):
            yield from _files_along(folder / name, names - {name})


def _strings(tree: ast.Module) -> set[str]:
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def _code(files: tuple[Path, ...]) -> tuple[Path, ...]:
    return (files[0], *(file for file in files[1:] if file.suffix == ".py"))


def _digest(files: tuple[Path, ...], text: bytes | None = None) -> str:
    """A hash of a script's text, and of the names and contents of the files beside it."""
    script, *others = files
    digest = hashlib.sha256(text or script.read_bytes())
    for file in others:
        with file.open("rb") as stream:
            digest.update(b"\0" + bytes(file.relative_to(script.parent)) + b"\0")
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _read(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file.", "Give the path of a Python script.")
    try:
        return decode_source(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None


def _parse(source: str, path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, path, "exec", dont_inherit=True)  # finds more than the parser does
            return ast.parse(source)
    except SyntaxError as error:
        raise syntax_error(error, str(path)) from None
    except ValueError as error:  # a zero byte, before Python 3.11.4
        raise syntax_error(SyntaxError(str(error)), str(path)) from None


def _oldest_python(file: Path) -> int:
    for minor in range(OLDEST_PYTHON, sys.version_info.minor + 1):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            ast.parse(file.read_bytes(), feature_version=(3, minor))
            return minor
    return OLDEST_PYTHON


def _refuse_shadowing(folder: Path) -> None:
    for name in RESERVED_MODULES:
        for shadow in (folder / f"{name}.py", folder / name / "__init__.py"):
            if shadow.exists():
                raise InputError(
                    f"{shadow} would be imported in place of the real {name}.",
                    "Rename it, or move the script to another folder.",
                )


def _follow_imports(script: Path, tree: ast.Module) -> tuple[tuple[Path, ...], set[str]]:
    """The files beside a script that it leads to, and the top-level modules that they import."""
    found = {script}
    imports: set[str] = set()
    pending = [(script, tree)]
    while pending:
        module, tree = pending.pop()
        names = set(_imported(tree))
        imports |= names
        modules = {file for name in names for file in _module_files(script.parent, name)}
        for file in (modules | set(_named_files(module, tree))) - found:
            found.add(file)
            if file.suffix == ".py":
                try:
                    pending.append((file, _parse(_read(file), file)))
                except InputError:
                    # A broken file deeper in a package may never be imported.
                    if file.parent == script.parent and file in modules:
                        raise
    return (script, *sorted(found - {script})), imports


def _imported(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name.partition(".")[0] for alias in aliases)
            case ast.ImportFrom(module=str(name), level=0):
                yield name.partition(".")[0]
            case ast.Call(
                func=ast.Name("__import__" | "import_module") | ast.Attribute(_, "import_module"),
                args=[ast.Constant(str(name)), *_],
            ):
                yield name.partition(".")[0]


def _module_files(folder: Path, name: str) -> Iterator[Path]:
    if name.isidentifier():
        candidates = [folder / f"{name}.py", *(folder / name).rglob("*.py")]
        yield from filter(Path.is_file, candidates)


def _named_files(module: Path, tree: ast.Module) -> Iterator[Path]:
    """Files that a module names in strings. Runs start elsewhere, so it needs __file__."""
    if not any(isinstance(node, ast.Name) and node.id == "__file__" for node in ast.walk(tree)):
        return
    beside = {path.name: path for path in module.parent.iterdir()}
    for text in _strings(tree):
        with_suffix = beside.get(module.stem + text)  # as in Path(__file__).with_suffix(".pt")
        if with_suffix and with_suffix.is_file():
            yield with_suffix
        first_part = text.removeprefix("./").lstrip("/").partition("/")[0]
        if path := beside.get(first_part):
            yield from filter(Path.is_file, [path, *path.rglob("*")])
