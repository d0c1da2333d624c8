"""List a user's project, build a copy of it, and read its requirements. It is never written to."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torch_repro._common.errors import InputError, TransientError, UnavailableError
from torch_repro._common.text import decode_loosely, format_size
from torch_repro._install.installer import Installer
from torch_repro._install.programs import run_uv
from torch_repro._install.sources import redact
from torch_repro._install.spec import Target
from torch_repro._script.header import parse_requirement

_SIZE_LIMIT = 500_000_000
_IGNORED = re.compile(r"\.(git|hg|tox|nox)|__pycache__|node_modules|.*\.egg-info|\..*_cache")
_EXTRA_MARKER = re.compile(r"""extra\s*==\s*['"]([^'"]+)['"]""")
_COMPILED = (
    "The project has compiled parts, which would have to be built again for each release.",
    "Copy the failing code into a script, and bisect that.",
)


def project_files(root: Path, without: Collection[Path]) -> list[Path]:
    """The files that git tracks or would add, or all without git, except venvs and caches."""
    if not root.is_dir():
        raise InputError(f"--project {root} is not a folder.", "Give the project's root.")
    root = root.resolve()
    left_out = [path.resolve() for path in without]
    found = {file for path in known_to_git(root) or [root] for file in _walk(path)}
    files = [file for file in found if not any(map(file.is_relative_to, left_out))]
    size = sum(file.stat().st_size for file in files)
    if size > _SIZE_LIMIT:
        raise InputError(
            f"{root} holds {format_size(size)}, too much to copy for each run.",
            "Pass its large files with --data, or have git ignore them.",
        )
    return sorted(file.relative_to(root) for file in files)


@contextmanager
def built_project(root: Path, files: list[Path], installer: Installer) -> Iterator[Path]:
    """Yield a folder named project-DIGEST, with a copy in source/ and an install in site/."""
    digest = _digest(root, files)

    def make(folder: Path) -> None:
        _copy(root, files, folder / "source")
        if _digest(folder / "source", files) != digest:
            raise InputError(f"{root} changed as it was read.", "Run the command again.")
        (folder / "site").mkdir()
        _install(folder, files, installer)

    with installer.cache.use(f"project-{digest}", make) as folder:
        yield folder


def project_needs(folder: Path, extras: Sequence[str]) -> tuple[list[str], str]:
    """Return a built project's requirements with some extras or groups, and requires-python."""
    name, python, by_extra = _metadata(folder)
    groups = _read_pyproject(folder).get("dependency-groups", {})
    requirements = []
    wanted = ["", *map(canonicalize_name, extras)]
    for extra in wanted:  # it grows when the project requires its own extras
        if extra in by_extra:
            texts = by_extra[extra]
        elif any(canonicalize_name(group) == extra for group in groups):
            try:
                texts = list(resolve_dependency_groups(groups, extra))
            except ExceptionGroup as errors:
                cause = f"The project's group {extra} is broken: {errors.exceptions[0]}"
                raise InputError(redact(cause), "Correct pyproject.toml.") from None
        else:
            known = ", ".join(sorted({*by_extra, *groups} - {""})) or "none"
            raise InputError(f"The project has no extra called {extra}.", f"It has: {known}.")
        for text in texts:
            requirement = parse_requirement(text, "A dependency of the project")
            if canonicalize_name(requirement.name) == canonicalize_name(name):
                wanted += set(map(canonicalize_name, requirement.extras)) - set(wanted)
            else:
                requirements.append(text)
    return requirements, python


def declared_torch(folder: Path, extras: Sequence[str]) -> SpecifierSet | None:
    """The releases that a built project asks for on this machine; None if it asks for no torch."""
    requirements = map(Requirement, project_needs(folder, extras)[0])
    own = [r for r in requirements if canonicalize_name(r.name) == "torch"]
    texts = [str(r.specifier) for r in own if not r.marker or r.marker.evaluate()]
    return SpecifierSet(re.sub(r"\+[\w.]+", "", ",".join(texts))) if texts else None


def known_to_git(root: Path) -> list[Path]:
    """List the files and submodules that git tracks or would add. Without git, there are none."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    with suppress(OSError, subprocess.CalledProcessError):
        output = subprocess.check_output(command, cwd=root, stderr=subprocess.DEVNULL)
        paths = [Path(os.fsdecode(name)) for name in output.split(b"\0") if name]
        venvs = {path.parent for path in paths if path.name == "pyvenv.cfg"}
        kept = [path for path in paths if not any(map(_IGNORED.fullmatch, path.parts))]
        return [root / path for path in kept if venvs.isdisjoint(path.parents)]
    return []


def _walk(path: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, but not in circles."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in parents and not (path / "pyvenv.cfg").exists():
        for child in path.iterdir():
            if not _IGNORED.fullmatch(child.name):
                yield from _walk(child, (*parents, path.resolve()))


def _digest(root: Path, files: list[Path]) -> str:
    digest = hashlib.sha256()
    for name in files:
        with (root / name).open("rb") as stream:
            executable_bit = os.fstat(stream.fileno()).st_mode & 0o100
            digest.update(bytes(name) + bytes([0, executable_bit]))
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:24]


def _copy(root: Path, files: list[Path], folder: Path) -> None:
    folder.mkdir()
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(root / name, folder / name)
        (folder / name).chmod((root / name).stat().st_mode | 0o600)


def _install(folder: Path, files: list[Path], installer: Installer) -> None:
    pyproject = _read_pyproject(folder)
    is_package = "build-system" in pyproject or Path("setup.py") in files
    if not is_package and "project" not in pyproject:
        return
    tools = pyproject.get("build-system", {}).get("requires", [])
    if any(parse_requirement(tool, "A build requirement").name == "torch" for tool in tools):
        raise InputError(*_COMPILED)
    installer.progress.status("building the project")
    with installer.cache.scratch() as scratch:
        _copy(folder / "source", files, scratch / "source")
        build = ["build", "--wheel", "--no-sources", f"--python={sys.executable}"]
        build += [f"--out-dir={scratch}", str(scratch / "source")]
        try:
            run_uv(installer.index.sources, scratch, *build, SETUPTOOLS_SCM_PRETEND_VERSION="0")
        except TransientError:
            raise
        except UnavailableError as error:
            if not is_package:
                return  # an application, which only lists its dependencies
            step = "Check that `pip wheel .` works in it."
            raise InputError(f"The project does not build: {error}", step) from None
        wheel = next(scratch.glob("*.whl"))
        if not wheel.name.endswith("-none-any.whl"):
            raise InputError(*_COMPILED)
        installer.unpack(wheel, folder / "site", Target.this_machine(), Path(sys.executable))


def _read_pyproject(folder: Path) -> dict[str, Any]:
    file = folder / "source/pyproject.toml"
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file.exists() else {}
    except ValueError as error:
        raise InputError(f"The project's pyproject.toml is broken: {error}", "Fix it.") from None


def _metadata(folder: Path) -> tuple[str, str, dict[str, list[str]]]:
    """Return the name, requires-python, and requirements by extra. The key "" has the base ones."""
    if dist_info := next(folder.glob("site/*.dist-info"), None):
        built = Distribution.at(dist_info)
        extras = ["", *built.metadata.get_all("Provides-Extra", [])]
        by_extra: dict[str, list[str]] = {canonicalize_name(extra): [] for extra in extras}
        for text in built.requires or []:
            unconditional = _EXTRA_MARKER.sub('python_version > "3"', text)
            for extra in _EXTRA_MARKER.findall(text) or [""]:
                by_extra.setdefault(canonicalize_name(extra), []).append(unconditional)
        return built.name, "".join(built.metadata.get_all("Requires-Python", [])), by_extra

    table = _read_pyproject(folder).get("project", {})
    by_extra = {"": table.get("dependencies", [])}
    for extra, texts in table.get("optional-dependencies", {}).items():
        by_extra[canonicalize_name(extra)] = texts
    if not table and (folder / "source/requirements.txt").exists():
        by_extra[""] = list(read_requirements(folder / "source/requirements.txt"))
    return table.get("name", ""), table.get("requires-python", ""), by_extra


def read_requirements(file: Path, parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """The lines of a requirements.txt and of those that it includes, without pip's options."""
    for line in re.sub(r"\\\r?\n", " ", decode_loosely(file.read_bytes())).splitlines():
        if include := re.match(r"\s*(?:-r|--requirement)[ =]*(\S+)", line):
            other = (file.parent / include[1]).resolve()
            if not other.is_file():
                cause = (
                    f"{file.name} includes {include[1]}, which is not among the project's files."
                )
                raise InputError(redact(cause), "Add that file, or name its packages with --with.")
            if other not in parents:
                yield from read_requirements(other, (*parents, other))
        elif requirement := re.sub(r"(^|\s)(#|-).*", "", line).strip():
            yield requirement
