"""A user's project, built once from a copy, and what it asks to have installed."""

import re
import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from harness.core.errors import InputError, NetworkError
from harness.core.header import parse_requirement
from harness.packages.checkout import Checkout
from harness.packages.files import Target
from harness.packages.supply import Supply
from harness.packages.uv import UvError, index_options, run_uv

_EXTRA = re.compile(r"""extra\s*==\s*['"]([^'"]+)['"]""")
_COMPILED = (
    "The project has compiled parts, which would have to be built again for each release.",
    "Copy the failing code into a script, and bisect that.",
)


@dataclass(frozen=True)
class Project:
    folder: Path
    """It holds source/, a copy of the checkout, and site/, the project installed."""
    digest: str
    requirements: tuple[str, ...]
    requires_python: str


@contextmanager
def open_project(checkout: Checkout, extras: Sequence[str], supply: Supply) -> Iterator[Project]:
    digest = checkout.digest()

    def make(folder: Path) -> None:
        if (copy := checkout.copy_to(folder / "source")).digest() != digest:
            raise InputError(f"{checkout.root} changed as it was read.", "Run the command again.")
        (folder / "site").mkdir()
        _install(copy, folder / "site", supply)

    with supply.cache.use(f"project-{digest}", make) as folder:
        yield Project(folder, digest, *_needs(folder, extras))


def _install(source: Checkout, site: Path, supply: Supply) -> None:
    pyproject = _pyproject(source.root)
    is_package = "build-system" in pyproject or (source.root / "setup.py").exists()
    if not is_package and "project" not in pyproject:
        return
    tools = pyproject.get("build-system", {}).get("requires", [])
    if any(parse_requirement(tool, "A build requirement").name == "torch" for tool in tools):
        raise InputError(*_COMPILED)
    supply.progress.status("building the project")
    with supply.cache.scratch() as scratch:
        options = ["--wheel", "--no-sources", f"--python={sys.executable}", f"--out-dir={scratch}"]
        options += index_options(supply.sources)
        copy = source.copy_to(scratch / "source").root
        try:
            no_git = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0"}
            run_uv(supply.sources, scratch / "uv", "build", *options, copy, stdin="", **no_git)
        except NetworkError:
            raise
        except UvError as error:
            if not is_package:
                return  # an application, which only lists its dependencies
            raise InputError(
                f"The project does not build: {error}", "Check that `pip wheel .` works in it."
            ) from None
        if not (wheel := next(scratch.glob("*.whl"))).name.endswith("-none-any.whl"):
            raise InputError(*_COMPILED)
        supply.wheels.unpack(wheel, site, Target.this_machine(), Path(sys.executable))


def _pyproject(source: Path) -> dict[str, Any]:
    file = source / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file.exists() else {}
    except ValueError as error:
        raise InputError(
            f"The project's pyproject.toml is broken: {error}", "Correct it."
        ) from None


def _needs(folder: Path, extras: Sequence[str]) -> tuple[tuple[str, ...], str]:
    """The requirements, with those of some extras or dependency groups; and the Pythons."""
    name, python, groups = _declared(folder)
    wanted, pending, found = set[str](), ["", *map(canonicalize_name, extras)], list[str]()
    while pending:
        if (group := pending.pop()) not in groups:
            known = ", ".join(sorted(filter(None, groups))) or "none"
            raise InputError(f"The project has no extra called {group}.", f"It has: {known}.")
        if group not in wanted:
            wanted.add(group)
            for text in groups[group]:
                requirement = parse_requirement(text, "A dependency of the project")
                if canonicalize_name(requirement.name) == name:
                    pending += map(canonicalize_name, requirement.extras)
                else:
                    found.append(text)
    return tuple(found), python


def _declared(folder: Path) -> tuple[str, str, dict[str, list[str]]]:
    """Its name, its Pythons, and its requirements by extra; those of every install are under ""."""
    pyproject = _pyproject(folder / "source")
    table = pyproject.get("project", {})
    name, python = table.get("name", ""), table.get("requires-python", "")
    listed = pyproject.get("dependency-groups", {}) | table.get("optional-dependencies", {})
    groups: dict[str, list[str]] = {"": table.get("dependencies", [])}
    for group, items in listed.items():
        texts = (i if isinstance(i, str) else f"{name}[{i['include-group']}]" for i in items)
        groups[canonicalize_name(group)] = list(texts)

    if info := next((folder / "site").glob("*.dist-info"), None):
        built = Distribution.at(info)
        name, python = built.name, "".join(built.metadata.get_all("Requires-Python", []))
        groups |= {
            canonicalize_name(e): [] for e in ["", *built.metadata.get_all("Provides-Extra", [])]
        }
        for text in built.requires or []:
            always = _EXTRA.sub('python_version > "3"', text)
            for extra in _EXTRA.findall(text) or [""]:
                groups.setdefault(canonicalize_name(extra), []).append(always)
    elif not table and (file := folder / "source/requirements.txt").exists():
        groups[""] = list(_listed(file))
    return canonicalize_name(name), python, groups


def _listed(file: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The lines of a requirements.txt and of those that it includes, without pip's options."""
    for line in file.read_text("utf-8-sig").replace("\\\n", " ").splitlines():
        if included := re.match(r"\s*(?:-r|--requirement)[ =]*(\S+)", line):
            if (other := (file.parent / included[1]).resolve()) not in above:
                yield from _listed(other, (*above, other))
        elif requirement := re.sub(r"(^|\s)(#|-).*", "", line).strip():
            yield requirement
