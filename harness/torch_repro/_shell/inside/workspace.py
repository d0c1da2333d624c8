"""Lay out a shell's scratch folder: its files, and a virtual environment that it may change."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

PIP = '#!/bin/sh\nexec python -m pip "$@"\n'
MINOR = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{MINOR}/site-packages"


def copy_into(source: Path, destination: Path) -> None:
    """Links are followed, so nothing in the copy leads back. What is there already stays."""
    for folder, _, names in os.walk(source):
        place = destination / os.path.relpath(folder, source)
        place.mkdir(parents=True, exist_ok=True)
        for file in (Path(folder, name) for name in names):
            if file.exists() and not os.path.lexists(place / file.name):
                shutil.copy2(file, place)


def link_entries(folder: str, work: Path) -> None:
    """Relative paths then lead to the user's files, and new files stay in the scratch folder."""
    for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
        if not os.path.lexists(work / name):
            (work / name).symlink_to(os.path.join(folder, name))


def make_layer(layer: Path, job: dict[str, Any]) -> None:
    """Make a virtual environment on top of the cached one. pip installs into it.

    Where no wall guards the cache, it gets a copy of all that it would read there.
    """
    cached, python = Path(sys.executable).parent.parent, Path(sys.executable).resolve()
    (layer / SITE).mkdir(parents=True)
    (layer / "bin").mkdir()
    if not job["wall"] and Path(job["shell"]["cache"]) in python.parents:
        copy_into(python.parent.parent, layer / "base")
        python = layer / "base/bin" / python.name
    (layer / "pyvenv.cfg").write_text(f"home = {python.parent}\n", "utf-8")
    for name in ("python", "python3", f"python{MINOR}"):
        (layer / "bin" / name).symlink_to(python)
    for name in ("pip", "pip3"):
        (layer / "bin" / name).write_text(PIP)
        (layer / "bin" / name).chmod(0o755)
    if job["command"]:
        copy_into(Path(job["script"], "site"), layer / SITE)
        copy_into(Path(job["script"], "site/bin"), layer / "bin")
    copy_into(cached / "bin", layer / "bin")
    lines = [f"import site; site.addsitedir({str(cached / SITE)!a})"] if job["wall"] else []
    if not job["wall"]:
        copy_into(cached / SITE, layer / SITE)
    lines += [f"import sys; sys.path.append({str(wheel)!a})" for wheel in bundled_pip()]
    (layer / SITE / "cached.pth").write_text("\n".join(lines) + "\n")


def bundled_pip() -> list[Path]:
    """pip runs from its wheel, which Python keeps for ensurepip. Debian moves that elsewhere."""
    folders = Path(os.__file__).parent / "ensurepip/_bundled", Path("/usr/share/python-wheels")
    return [wheel for folder in folders for wheel in folder.glob("pip-*.whl")][:1]


def write_prompt(home: Path, label: str) -> None:
    """The system's bashrc sets a prompt of its own, so a variable would not do."""
    (home / ".bashrc").write_text("PS1=" + shlex.quote(f"({label}) \\W \\$ ") + "\n")
