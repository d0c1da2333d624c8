"""List the uses of torch that no guard protects, on any release."""

import os
from collections.abc import Iterable
from pathlib import Path

from torch_repro._api.record import Record, shipped_record
from torch_repro._uses.conditions import Conditions
from torch_repro._uses.guards import Guards
from torch_repro._uses.names import Names
from torch_repro._uses.project import Project, without_collecting
from torch_repro._uses.sites import Use, find_uses
from torch_repro._uses.sources import Source, add_code

__all__ = ["Use", "uses_in", "uses_of"]


def uses_of(code: str, record: Record | None = None) -> list[Use]:
    """List a script's uses. There are none if it does not parse."""
    source = Source(Path("script.py"))
    add_code(source, code)
    project = Project(Path(os.devnull), [])  # nothing can be imported from there
    project.add(source)
    return _unguarded(project, record)


@without_collecting()
def uses_in(root: Path, files: Iterable[Path], record: Record | None = None) -> list[Use]:
    """List the uses in some files under `root`, and in the modules there that they import."""
    return _unguarded(Project(root, files), record)


def _unguarded(project: Project, record: Record | None) -> list[Use]:
    names = Names(project, record or shipped_record())
    uses = find_uses(names)
    guards = Guards(Conditions(names, None))
    return [use for use in uses if not guards.protect(use, use.errors)]
