"""A script, read and checked: its header, the files that it uses, and what it needs installed."""

import ast
import hashlib
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from harness.core.declared import Declared
from harness.core.errors import InputError
from harness.core.header import About, parse_header, parse_requirement, split_header
from harness.core.sought import Sought

OLDEST_PYTHON = 7  # 3.7, the oldest that uv and the programs in backends/inside work with
EXTRAS = ("apex",)
"""Packages that are built from source. The index has something else under their names."""
SHADOWED = ("torch", "torchvision", "numpy")
"""No file beside a script may have these names."""


@dataclass(frozen=True)
class Needs:
    """What a script asks of an environment, besides torch."""

    requirements: tuple[str, ...] = ()
    torchvision: bool = False
    requires_python: str = ""
    extras: tuple[str, ...] = ()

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
            requires_python=",".join(filter(None, [self.requires_python, python])),
        )


@dataclass(frozen=True)
class Repro:
    path: Path
    source: str
    about: About
    needs: Needs
    files: tuple[Path, ...]
    """The script, and the modules and data beside it that it names."""
    digest: str
    code_digest: str
    """The same without the data, which a script may write to."""
    from_report: bool = False
    """The code was found in a text, so its error and release are a reporter's word."""
    declared: Declared = field(default_factory=Declared)
    command: tuple[str, ...] = ()
    """For a project. Its `path` is then a folder, as packages/project.py makes it."""

    @property
    def name(self) -> str:
        return self.about.title if self.command else self.path.name

    @property
    def sought(self) -> Sought:
        return replace(Sought.of(self.about), declared=self.declared)

    @cached_property
    def _tree(self) -> ast.Module:
        return _parse(self.source, self.path)

    @cached_property
    def behaviour_hash(self) -> str:
        """A hash of all that decides what the script does, which its header's prose does not."""
        digest = hashlib.sha256(split_header(self.source)[1].encode())
        digest.update(f"{self.needs.requirements} {self.needs.requires_python}".encode())
        if (about := self.about).expect_output or about.expect_hang or about.repeat > 1:
            digest.update(f"{about.expect_output} {about.expect_hang} {about.repeat}".encode())
        if declared := self.declared:
            sizes = [(Path(name).name, size) for name, size, _ in declared.data_state()]
            digest.update(f"{declared.env_flags} {sizes} {declared.network}".encode())
        return _digest(self.files, digest.digest())[:16]

    def inputs(self) -> dict[str, str]:
        """The size and age of each file that the script names by its absolute path."""
        nodes = ast.walk(self._tree)
        texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
        paths = (text for text in texts if isinstance(text, str) and text.startswith("/"))
        return {path: _state(path) for path in paths if not path.startswith(("/proc/", "/sys/"))}

    def code_has_changed(self) -> bool:
        return not self.command and _digest(_code(self.files)) != self.code_digest

    def statement_at(self, line: int) -> int:
        """The first line of the statement that holds `line`.

        Pythons disagree on which line of a long statement a traceback names. Lines are counted
        from the header's end, so that results outlive a change to its prose.
        """
        starts = [
            node.lineno
            for node in ast.walk(self._tree)
            if isinstance(node, ast.stmt) and _top(node) <= line <= (node.end_lineno or line)
        ]
        return max(starts, default=line) - split_header(self.source)[0].count("\n")


def load_repro(path: Path, extra_requirements: Iterable[str] = ()) -> Repro:
    """Read a script, and refuse it if no release could make sense of it."""
    source = _read(path)
    tree = _parse(source, path)
    if all(
        isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant | ast.Dict) for s in tree.body
    ):
        raise InputError(
            f"{path} holds no code.", "Give a Python script that fails while the bug lasts."
        )
    header = parse_header(source, path.name)
    path = path.resolve()
    _refuse_shadows(path.parent)
    files, imports = _follow(path, tree)

    floor = ",".join(filter(None, [header.requires_python, _syntax_floor(_code(files))]))
    needs = needs_of([*extra_requirements, *header.dependencies], imports, floor)
    about = header.tool.torch_repro
    return Repro(path, source, about, needs, files, _digest(files), _digest(_code(files)))


def needs_of(texts: Iterable[str], imports: Collection[str] = (), python: str = "") -> Needs:
    """The release under test decides torch and its own libraries, whatever the requirements pin."""
    parsed = [parse_requirement(text, "--with") for text in texts]
    named = [(canonicalize_name(requirement.name), requirement) for requirement in parsed]
    wanted = {*imports, *(name for name, _ in named)}
    kept = ((name, r) for name, r in named if name not in ("torch", "torchvision", *EXTRAS))
    ordinary = {name if name == "torchaudio" else str(requirement) for name, requirement in kept}
    extras = tuple(name for name in EXTRAS if name in wanted)
    return Needs(tuple(sorted(ordinary)), "torchvision" in wanted, python, extras)


def _state(path: str) -> str:
    return f"{os.path.getsize(path)} {os.path.getmtime(path)}" if os.path.isfile(path) else ""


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
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(
            f"{path}{line} has a syntax error: {error.args[0]}.",
            f"Correct it, so that Python 3.{sys.version_info.minor} can read it.",
        ) from None


def _syntax_floor(files: Iterable[Path]) -> str:
    """A specifier for the Pythons that can parse every file; empty when all can."""

    def parses(file: Path, minor: int) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                return bool(ast.parse(file.read_bytes(), feature_version=(3, minor)))
        except (SyntaxError, ValueError):
            return False

    minors = range(OLDEST_PYTHON, sys.version_info.minor + 1)
    floor = max(next((m for m in minors if parses(file, m)), OLDEST_PYTHON) for file in files)
    return f">=3.{floor}" if floor > OLDEST_PYTHON else ""


def _top(statement: ast.stmt) -> int:
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


def _refuse_shadows(folder: Path) -> None:
    for name in SHADOWED:
        for shadow in (folder / f"{name}.py", folder / name / "__init__.py"):
            if shadow.exists():
                raise InputError(
                    f"{shadow} would be imported in place of the real {name}.",
                    "Rename it, or move the script to another folder.",
                )


def _follow(script: Path, tree: ast.Module) -> tuple[tuple[Path, ...], set[str]]:
    """The files beside a script that it leads to, and the top-level modules that they import."""
    found, imports, pending = {script}, set[str](), [(script, tree)]
    while pending:
        module, tree = pending.pop()
        names = set(_imported(tree))
        imports |= names
        files = {file for name in names for file in _module_files(script.parent, name)}
        for file in (files | set(_named_files(module, tree))) - found:
            found.add(file)
            if file.suffix == ".py":
                try:
                    pending.append((file, _parse(_read(file), file)))
                except InputError:
                    if file.parent == script.parent and file in files:
                        raise  # deeper in a package, the script may never import it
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
    nodes = list(ast.walk(tree))
    if not any(isinstance(node, ast.Name) and node.id == "__file__" for node in nodes):
        return
    beside = {path.name: path for path in module.parent.iterdir()}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if (twin := beside.get(module.stem + node.value)) and twin.is_file():
                yield twin
            path = beside.get(node.value.removeprefix("./").lstrip("/").partition("/")[0])
            if path:
                yield from filter(Path.is_file, [path, *path.rglob("*")])
