"""Check the installed packages that a project imports. Nothing is imported or run."""

import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

from packaging.version import Version

from torch_repro._common.text import decode_loosely
from torch_repro._uses.losses import Scan, scan
from torch_repro._uses.project import Project, without_collecting

_SITE_FOLDERS = (
    "lib/python3*/site-packages",
    "local/lib/python3*/dist-packages",
    "lib/python3/dist-packages",
)


@without_collecting()
def lost_in_dependencies(
    root: Path,
    files: Iterable[Path],
    site: Sequence[Path],
    before: Version | None,
    after: Version,
) -> Scan:
    """Follow a project's imports into the folders of `site`, and check the code that they reach."""
    found = scan(Project(root, files, site), before, after, of_own=False)
    owners = _owners(site, {loss.file.as_posix() for loss in found.losses})
    losses = [
        replace(loss, package=owners.get(loss.file.as_posix(), loss.file.parts[0]))
        for loss in found.losses
    ]
    return replace(found, losses=losses)


def site_packages(root: Path) -> list[Path]:
    """List the packages' folders of the project's environment, the active one, or PATH's Python."""
    prefix = _prefix(root)
    if not prefix:
        return []
    folders = [folder for pattern in _SITE_FOLDERS for folder in sorted(prefix.glob(pattern))]
    # An editable install adds its folder with a line in a .pth file.
    for file in [file for folder in folders for file in folder.glob("*.pth") if file.is_file()]:
        added = (
            file.parent / line for line in decode_loosely(file.read_bytes()).split("\n") if line
        )
        folders += filter(os.path.isdir, added)
    return list(dict.fromkeys(folder.resolve() for folder in folders))


def _prefix(root: Path) -> Path | None:
    own = [file.parent for file in root.glob("*/pyvenv.cfg")]
    if own:
        return min(own, key=lambda folder: (folder.name not in (".venv", "venv"), folder))
    if active := os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        return Path(active)
    if not (python := shutil.which("python") or shutil.which("python3")):
        return None
    folder = Path(python).absolute().parent.parent
    return folder if (folder / "pyvenv.cfg").exists() else Path(python).resolve().parent.parent


def _owners(site: Sequence[Path], files: set[str]) -> dict[str, str]:
    """Return the name and version of the package that installed each file."""
    owners = {}
    for package in distributions(path=[str(folder) for folder in site]) if files else ():
        listed = {
            line.rsplit(",", 2)[0] for line in (package.read_text("RECORD") or "").split("\n")
        }
        for file in files & listed:
            owners[file] = f"{package.name} {package.version}"
    return owners
