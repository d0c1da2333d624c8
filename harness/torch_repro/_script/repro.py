"""Load a script, and find its header, the files that it uses and the packages that it needs."""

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

Shown = Literal[
    "failure",
    "error",
    "unquoted",
    "output",
    "warning",
    "mismatch",
    "assertion",
    "elusive",
    "unmatched",
    "nothing",
    "gpu",
]
"""This says how a script shows its bug. Only a report can give another value than "failure".

It is "error" where that may not be the whole bug, and "elusive" for a bad access to memory that did
not crash the reported release. If no run agreed with the report, it is "unmatched" where a pass
still means something, "gpu" where that takes one, and else "nothing".
"""
NO_SYMPTOM = ("unmatched", "nothing", "gpu")

OLDEST_PYTHON = 7  # uv and the programs in _runner/inside need Python 3.7
EXTRAS = ("apex",)
"""These packages are built from source, because the index has other projects under their names."""
RESERVED_MODULES = ("torch", "torchvision", "numpy")
_NOT_DATA = {"", ".", "..", "proc", "sys", "dev"}
FOLDERS_ABOVE = 3
"""A script is expected to use files at most this many folders above its own."""


@dataclass(frozen=True)
class Needs:
    """A script needs these things in its environment, besides torch."""

    requirements: tuple[str, ...] = ()
    torchvision: bool = False
    requires_python: str = ""
    extras: tuple[str, ...] = ()

    @property
    def special(self) -> tuple[str, ...]:
        """List the packages whose version follows torch's. They are not in `requirements`."""
        return ("torchvision", *self.extras) if self.torchvision else self.extras

    def pinning(self, pins: Mapping[str, object], python: str) -> "Needs":
        """Pin some packages, whatever version the script asked for, and add a limit on Python."""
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
    """A repro is a script, or a command to run in a project that _install/project.py has built."""

    path: Path
    about: About
    needs: Needs
    digest: str
    source: str = ""
    files: tuple[Path, ...] = ()  # the script comes first, then the files beside it that it names
    code_digest: str = ""  # it leaves out data files, which a script may write to
    from_report: bool = False  # then its error and release are only the reporter's claims
    shown: Shown = "failure"
    match: str = ""  # this sentence says which run agreed with the report, and in what
    advice: str = ""  # it follows that sentence at the terminal, but not in a comment
    declared: DeclaredInputs = field(default_factory=DeclaredInputs)
    command: tuple[str, ...] = ()
    test: str = ""  # the id of the command's test that is followed
    runs_test_alone: bool = False  # pytest leaves out the other tests
    arguments: tuple[str, ...] = ()  # they are passed to the script
    # `original` is set if `path` is an edited copy, which lies in a mirror of its folders.
    original: Path | None = None

    @property
    def name(self) -> str:
        return self.about.title if self.command else self.path.name

    @property
    def is_hidden_from_files(self) -> bool:
        return self.about.untrusted and not self.declared.unconfined

    @property
    def given_files(self) -> tuple[Path, ...]:
        """List the files that a run may read. A report gets no data file just by naming it."""
        if not self.is_hidden_from_files:
            return self.files
        data = [path.resolve() for path in self.declared.data.values()]
        code = _code(self.files)
        return tuple(
            f for f in self.files if f in code or any(map(f.resolve().is_relative_to, data))
        )

    def following(self, test: str, alone: bool) -> "Repro":
        digest = hashlib.sha256(f"{self.digest} {alone} {test}".encode()).hexdigest()
        return replace(self, test=test, runs_test_alone=alone, digest=digest)

    def users_path(self, path: str) -> str:
        """Turn a path near an edited copy into the same path near the user's original."""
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
        """Hash everything that decides what the script does. The header's prose is left out."""
        about, declared = self.about, self.declared
        text = split_header(self.source)[1]
        text += f"{self.needs.requirements} {self.needs.requires_python}"
        if about.expect_output or about.expect_hang or about.repeat > 1:
            text += f"{about.expect_output} {about.expect_hang} {about.repeat}"
        if unnamed := [name for name in self.needs.special if name not in self.code_text]:
            text += str(unnamed)
        if self.arguments:
            text += str(self.arguments)
        if declared:
            sizes = [(Path(name).name, size) for name, size, _ in declared.data_state()]
            text += f"{declared.env_flags} {sizes} {declared.network}"
        return _digest(self.files, hashlib.sha256(text.encode()).digest())[:16]

    def outside_files(self) -> dict[str, str]:
        """Return the state of each file that the script names in full, or in a folder above."""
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
        """Return the first line of the statement that holds `line`.

        Pythons disagree on which line of a long statement a traceback names. Lines are counted from
        the header's end, so that results outlive a change to its prose.
        """
        starts = [
            node.lineno
            for node in ast.walk(self.tree)
            if isinstance(node, ast.stmt) and first_line(node) <= line <= (node.end_lineno or line)
        ]
        header, _ = split_header(self.source)
        return max(starts, default=line) - header.count("\n")

    @cached_property
    def code_text(self) -> str:
        return " ".join(file.read_text("latin-1") for file in _code(self.files))

    @cached_property
    def tree(self) -> ast.Module:
        return _parse(self.source, self.path)


def load_repro(path: Path, extra_requirements: Iterable[str] = ()) -> Repro:
    """Read a script, and raise InputError if no release could run it."""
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
    """Collect a script's needs.

    Pins of torch and its own libraries are dropped, because the release under test decides their
    versions.
    """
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
    """Return a file's size and time as _runner/inside/launch.py writes them, or "" if absent."""
    return f"{os.path.getsize(path)} {os.path.getmtime(path)}" if os.path.isfile(path) else ""


def _files_along(folder: Path, names: set[str]) -> Iterator[Path]:
    """Yield each file below `folder` whose path consists only of these names."""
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
    """Hash a script's text, and the names and contents of the files beside it."""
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
            compile(source, path, "exec", dont_inherit=True)  # it finds more errors than the parser
            return ast.parse(source)
    except SyntaxError as error:
        raise syntax_error(error, str(path)) from None
    except ValueError as error:  # before Python 3.11.4, a zero byte raises this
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
    """Find the files beside a script that it uses, and the top-level modules that they import."""
    found = {script}
    imports: set[str] = set()
    pending = [(script, tree)]
    while pending:
        module, tree = pending.pop()
        names = set(imported_modules(tree))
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


def imported_modules(tree: ast.Module) -> Iterator[str]:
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
    """Yield the files beside a module that it names in strings.

    Runs start in another folder, so only a module that uses __file__ can reach them.
    """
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
