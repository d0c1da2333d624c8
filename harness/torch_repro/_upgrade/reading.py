"""The half of `upgrade` that runs nothing: the code's uses of what the target has lost."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from torch_repro._api.record import shipped_record
from torch_repro._common.errors import InputError
from torch_repro._runner.places import Place
from torch_repro._uses.installed import lost_in_dependencies, site_packages
from torch_repro._uses.losses import Loss, Scan, lost_uses
from torch_repro._uses.sources import python_files
from torch_repro._uses.uses import uses_in


@dataclass(frozen=True)
class Reading:
    root: Path
    own: Scan
    of_dependencies: list[Loss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def losses(self) -> list[Loss]:
        return [*self.own.losses, *self.of_dependencies]

    def hint(self, place: Place, is_error: bool) -> Version | None:
        """Guess from the record when a line began to fail or to warn. It only steers the runs."""
        file = Path(place.file)
        if is_error:
            near = (
                o for o in self.own.losses if o.file == file and o.line <= place.line <= o.last_line
            )
            return min((loss.release for loss in near), default=None)
        uses = [u for u in uses_in(self.root, [file]) if (u.file, u.line) == (file, place.line)]
        found = (shipped_record().lifetime(use.name).found for use in uses)
        return min((r for each in found for r, entry in each.items() if entry.advice), default=None)


def read_code(
    root: Path, script: Path | None, before: Version | None, after: Version, dependencies: bool
) -> Reading:
    """Read a project, or a script with the modules that it imports."""
    record, notes = shipped_record(), []
    files = [script.relative_to(root)] if script else python_files(root)
    if not files:
        raise InputError(f"{root} holds no Python file.", "Give the project's root to --project.")
    old, new = before and record.nearest(before), record.nearest(after) or record.releases[0]
    if new != after:
        notes.append(f"The record of the API lacks {after}, so the code was read against {new}.")
    own = lost_uses(root, files, old, new)
    if not dependencies:
        return Reading(root, own, notes=notes)
    if not (site := site_packages(root)):
        cause = "--dependencies reads installed packages, and no environment was found."
        raise InputError(cause, "Activate the project's environment.")
    theirs = lost_in_dependencies(root, files, site, old, new)
    notes.append(f"Files of installed dependencies that were read too: {theirs.files}.")
    return Reading(root, own, theirs.losses, notes)
