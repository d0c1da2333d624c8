"""The half of `upgrade` that runs nothing: the code's uses of what the target has lost."""

from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from torch_repro._api.record import shipped_record
from torch_repro._common.errors import InputError
from torch_repro._common.text import join_names
from torch_repro._runner.places import Place
from torch_repro._upgrade.answer import count
from torch_repro._upgrade.ends import Ends
from torch_repro._uses.installed import lost_in_dependencies, site_packages
from torch_repro._uses.losses import Loss, Scan, lost_uses
from torch_repro._uses.sources import python_files


@dataclass(frozen=True)
class Reading:
    own: Scan
    losses: list[Loss]  # in the user's own code, and in its dependencies
    notes: list[str]

    @property
    def first_loss(self) -> Version | None:
        return min((loss.release for loss in self.losses), default=None)

    @property
    def unchecked(self) -> set[Path]:
        """These files could not be read, and may hide a loss."""
        own = self.own
        return {each.file for each in own.unread if each.may_use_torch or not own.files}

    def fails_from(self, place: Place) -> Version | None:
        """Guess from the record when a line began to fail. It only steers the runs."""
        own = (loss for loss in self.losses if loss.file == Path(place.file) and not loss.package)
        near = (loss for loss in own if loss.line <= place.line <= loss.last_line)
        return min((loss.release for loss in near), default=None)

    def warns_from(self, place: Place) -> Version | None:
        """Guess in the same way when it began to warn."""
        names = self.own.used.get((Path(place.file), place.line), ())
        found = (shipped_record().lifetime(name).found for name in names)
        return min((r for each in found for r, entry in each.items() if entry.advice), default=None)


def read_code(root: Path, script: Path | None, ends: Ends, dependencies: bool) -> Reading:
    """Read a project, or a script with the modules that it imports."""
    record, notes = shipped_record(), []
    files = [script.relative_to(root)] if script else python_files(root)
    if not files:
        raise InputError(f"{root} holds no Python file.", "Give the project's root to --project.")
    new = record.nearest(ends.after) or record.releases[0]
    if new != ends.after:
        notes.append(f"The record of the API lacks {ends.after}, so {new} stands in for reading.")
    # After an estimated start, a name may have come and gone again.
    old = record.nearest(ends.before) if ends.before and not ends.is_estimate else None

    def later(scan: Scan) -> list[Loss]:
        return [loss for loss in scan.losses if not ends.before or loss.release > ends.before]

    own = lost_uses(root, files, old, new)
    if not dependencies:
        return Reading(own, later(own), notes)
    if not (site := site_packages(root)):
        cause = "--dependencies reads installed packages, and no environment was found."
        raise InputError(cause, "Activate the project's environment.")
    theirs = lost_in_dependencies(root, files, site, old, new)
    notes.append(f"{count(theirs.files, 'file')} of installed dependencies could be read too.")
    if unread := [each.file.as_posix() for each in theirs.unread]:
        notes.append(f"These could not: {join_names(unread)}.")
    return Reading(own, later(own) + later(theirs), notes)
