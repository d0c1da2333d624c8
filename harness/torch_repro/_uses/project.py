"""A project's modules, which are found as Python's imports would find them, and read on demand."""

import gc
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from torch_repro._api.record import PACKAGES
from torch_repro._uses.model import Imported, Module
from torch_repro._uses.outline import outline
from torch_repro._uses.sources import SIZE_LIMITS, Source, read_source

_IMPORTS_TORCH = re.compile(
    rb"^[ \t]*(?:import +(?:[\w. ]+, *+)*|from +)(?:func)?torch(?:vision)?\b", re.MULTILINE
)


class Project:
    def __init__(self, root: Path, files: Iterable[Path], site: Sequence[Path] = ()) -> None:
        """`site` lists the folders with installed packages. Without it, imports end at `root`."""
        self.modules: dict[Path, Module] = {}
        self._root = root = Path(os.path.abspath(root))
        self._site = site
        self._found: dict[tuple[Path, str], Module | None] = {}
        files = list(files)
        for file in files:
            if file.suffix.lower() in SIZE_LIMITS or len(files) == 1:  # a script may have any name
                self._load(root / file, root)
        packages = (path for path in self.modules if path.name == "__init__.py")
        self._roots = list(dict.fromkeys([root, root / "src", *map(self._import_root, packages)]))

    def add(self, source: Source) -> Module:
        return self._add(self._root / source.file, source, is_own=True)

    def follow_imports(self) -> Iterator[Module]:
        """Yield every module, and those that it imports or that the caller has loaded meanwhile."""
        done = 0
        while pending := list(self.modules.values())[done:]:
            done += len(pending)
            for module in pending:
                for site in module.sites:
                    if isinstance(site.what, Imported):
                        self.run_by(site.what, module)
                yield module

    def run_by(self, imported: Imported, importer: Module) -> list[Module]:
        """List the modules that an import runs, the outermost package first."""
        parts = [*filter(None, [*imported.module.split("."), imported.name])]
        modules = [self._start(imported, importer)]
        for part in parts if imported.level else parts[1:]:
            modules.append(modules[-1] and self.submodule(modules[-1], part))
        return [module for module in modules if module]

    def find(self, imported: Imported, importer: Module) -> Module | None:
        """Return the module that an import names, or takes a name from."""
        parts = [*filter(None, imported.module.split("."))]
        module = self._start(imported, importer)
        for part in parts if imported.level else parts[1:]:
            module = module and self.submodule(module, part)
        return module

    def submodule(self, package: Module, name: str) -> Module | None:
        if package.path.name != "__init__.py":
            return None
        key = package.path, name
        if key not in self._found:
            path = _locate([package.path.parent], name)
            self._found[key] = self._load(path, self._base(package)) if path else None
        return self._found[key]

    def _start(self, imported: Imported, importer: Module) -> Module | None:
        if imported.level:
            if imported.level > len(importer.source.file.parts):
                return None
            package = importer.path.parents[imported.level - 1] / "__init__.py"
            return self.modules.get(package) or self._load(package, self._base(importer))
        name = imported.module.partition(".")[0]
        key = importer.path.parent if importer.is_own else Path(), name
        if key not in self._found:
            self._found[key] = None if name in PACKAGES else self._top_level(name, importer)
        return self._found[key]

    def _top_level(self, name: str, importer: Module) -> Module | None:
        own = [self._import_root(importer.path), *self._roots] if importer.is_own else []
        if path := _locate(own, name):
            return self._load(path, self._root)
        if (path := _locate(self._site, name)) and _imports_torch(path):
            return self._load(path, (path.parent if path.name == "__init__.py" else path).parent)
        return None

    def _import_root(self, path: Path) -> Path:
        """Return the folder that must be on Python's path for a file to be imported."""
        folder = path.parent
        while folder != self._root and os.path.isfile(folder / "__init__.py"):
            folder = folder.parent
        return folder

    def _base(self, module: Module) -> Path:
        return module.path.parents[len(module.source.file.parts) - 1]

    def _load(self, path: Path, base: Path) -> Module:
        if path in self.modules:
            return self.modules[path]
        name = path.relative_to(base)
        is_namespace = path.name == "__init__.py" and not os.path.lexists(path)
        source = Source(name) if is_namespace else read_source(path, name)
        return self._add(path, source, is_own=base == self._root)

    def _add(self, path: Path, source: Source, is_own: bool) -> Module:
        module = self.modules[path] = Module(path, source, is_own)
        outline(module)
        return module


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector. Syntax trees stay in use, and it would take 40% of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _locate(folders: Sequence[Path], name: str) -> Path | None:
    """Return a module's file. A namespace package gets an `__init__.py` that does not exist."""
    for folder in folders:
        for path in (folder / name / "__init__.py", folder / f"{name}.py"):
            if os.path.isfile(path):
                return path
    namespaces = (folder / name for folder in folders if os.path.isdir(folder / name))
    return next((folder / "__init__.py" for folder in namespaces), None)


def _imports_torch(path: Path) -> bool:
    """Tell whether an installed package is worth parsing."""
    for file in path.parent.rglob("*.py") if path.name == "__init__.py" else [path]:
        with suppress(OSError):
            if (
                file.is_file()
                and b"torch" in (text := file.read_bytes())
                and _IMPORTS_TORCH.search(text)
            ):
                return True
    return False
