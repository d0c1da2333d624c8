"""The source of an extra, such as apex: a commit of a git repository, or a local folder."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from harness.backends.docker.pins import Extra
from harness.core.errors import InputError, UnavailableError
from harness.core.text import last_line
from harness.packages.sources import redact

BUILD_TOOLS = ("pip", "wheel")


def identify(name: str, extra: Extra) -> str:
    """The commit, or a hash of the folder's files."""
    if not extra.path:
        return extra.commit
    folder = Path(extra.path)
    if not any((folder / file).is_file() for file in ("setup.py", "pyproject.toml")):
        raise InputError(
            f"{folder} has no setup.py or pyproject.toml.", f"Give a checkout of {name}."
        )
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and ".git" not in (relative := path.relative_to(folder)).parts:
            digest.update(bytes(relative) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def fetch(name: str, extra: Extra, destination: Path) -> None:
    """Copy the source without its .git, whose remotes may hold a login."""
    if extra.path:
        shutil.copytree(
            extra.path, destination, symlinks=True, ignore=shutil.ignore_patterns(".git")
        )
        return
    destination.mkdir(parents=True)
    steps = (
        ["init"],
        ["fetch", "--depth=1", "--", extra.git, extra.commit],
        ["checkout", extra.commit],
    )
    try:
        for step in steps:
            subprocess.run(
                ["git", "-C", destination, *step],
                env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
                capture_output=True,
                text=True,
                check=True,
                timeout=600,
            )
    except (OSError, subprocess.SubprocessError) as error:
        said = last_line(str(getattr(error, "stderr", None) or error))
        raise UnavailableError(
            f"git could not fetch {name}: {redact(said)}",
            f"Set TORCH_REPRO_{name.upper()}_SOURCE to a checkout of commit {extra.commit}.",
        ) from None
    shutil.rmtree(destination / ".git")
