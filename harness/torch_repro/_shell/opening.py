"""What `shell` and `export` share: a script, a project or neither, on one release."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import structs

from torch_repro._answer.keywords import AnyPath, Keywords, check
from torch_repro._common.errors import InputError
from torch_repro._common.versions import find_release, parse_version
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro


@contextmanager
def with_something_to_open(options: Options, command: Sequence[str] = ()) -> Iterator[Options]:
    """A project gets the command, and with no script there is one that only imports torch."""
    if options.torch is None:
        raise InputError("Name the release with --torch.", "For example: --torch 2.6.0")
    if len(options.arguments) > (options.project is None):
        cause = "Give one script or report, or --project, or neither."
        raise InputError(cause, "A command for `shell` goes after --.")
    if options.project is not None:
        yield structs.replace(options, arguments=tuple(command) or ("bash",))
    elif options.arguments and os.path.isdir(folder := options.arguments[0]):
        raise InputError(f"{folder} is a folder.", "Give a script, or name it with --project.")
    elif options.arguments:
        yield options
    else:
        with tempfile.TemporaryDirectory(prefix="torch-repro-") as folder:
            Path(folder, "script.py").write_text("import torch\n")
            yield structs.replace(options, arguments=(f"{folder}/script.py",))


def runner_for(session: Session, repro: Repro) -> Runner:
    assert session.options.torch
    return Runner.on(
        session, repro, find_release(session.releases, session.options.torch, "--torch")
    )


def checked(path: AnyPath | None, torch: str, keywords: Keywords, **more: object) -> Options:
    """Read the arguments of a Python call. A folder is a project."""
    is_project = path is not None and os.path.isdir(path)
    if isinstance(keywords.get("command"), str):
        raise InputError("command is a string.", "Give a list.")
    others = keywords.copy()
    others.pop("command", None)
    paths = [] if path is None or is_project else [path]
    project = os.fspath(path) if path is not None and is_project else None
    return check(paths, others, torch=parse_version(torch, "torch"), project=project, **more)
