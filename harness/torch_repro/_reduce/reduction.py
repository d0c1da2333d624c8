"""The answer of `reduce`, and the file that it is saved in."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs
from packaging.version import Version

from torch_repro._common.errors import InputError, NotSavedError
from torch_repro._common.files import write_new
from torch_repro._common.text import escape_controls, join_names, shorten
from torch_repro._intake.report import with_header
from torch_repro._reduce.layout import count_lines
from torch_repro._runner.session import Session
from torch_repro._script.header import EMULATED, parse_header, split_header
from torch_repro._script.repro import Repro
from torch_repro._verdict.emulation import ON_EMULATED_GPU
from torch_repro._verdict.outcome import Outcome
from torch_repro._verdict.privacy import may_read_data, quotes_the_run, without_message


@dataclass
class Reduction:
    session: Session
    repro: Repro
    bad: Version
    good: Version | None  # None if only the failure was kept
    good_is_stored: bool  # it was not given, and comes from an earlier bisect
    failure: Outcome  # the original's
    code: str  # the smallest so far, without a header
    other_ends: list[Version] = field(default_factory=list)  # of a stored bisect's window
    is_confirmed: bool = True  # in new processes, as the original was
    is_minimal: bool = False  # no cut is left to try
    is_flaky: bool = False
    interrupted: bool = False
    obstacle: str = ""  # an error that ended the search early, such as a full disk
    public_wording: str = ""  # of a private error's message, with gaps where data may stand
    runs: int = 0
    seconds: float = 0

    @property
    def error_is_private(self) -> bool:
        return quotes_the_run(self.failure) and may_read_data(self.repro, [self.failure])

    @property
    def public_error(self) -> str:
        """The failure on one line, as it may be posted."""
        if not self.error_is_private:
            return self.failure.headline
        if self.public_wording.strip("… "):
            return f"{self.failure.name}: {self.public_wording}"
        return without_message(self.failure)

    @property
    def text(self) -> str:
        """The reduced script, under its header."""
        repro = self.repro
        header = parse_header(repro.source, repro.name)
        wanted = dict.fromkeys(
            [*header.dependencies, *repro.needs.requirements, *repro.needs.extras]
        )
        title = repro.about.title or shorten(escape_controls(self.public_error), 72)
        about = structs.replace(repro.about, title=title, seen_on=str(self.bad))
        return with_header(self.code, structs.replace(header, dependencies=tuple(wanted)), about)

    @property
    def lines_before(self) -> int:
        return count_lines(split_header(self.repro.source)[1])

    @property
    def lines_after(self) -> int:
        return count_lines(self.code)

    @property
    def summary(self) -> str:
        size = f"Reduced from {self.lines_before} lines to {self.lines_after}"
        if self.lines_after >= self.lines_before:
            size = f"Still {self.lines_after} lines"
        passes = f", and passes on {self.good}" if self.good else ""
        where = f", {ON_EMULATED_GPU}" if self.session.device == EMULATED else ""
        return f"{size}{where}: it fails in the same way on torch {self.bad}{passes}."

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.good_is_stored:
            notes.append(f"{self.good} is the nearest release that a stored bisect saw pass.")
        if self.other_ends:
            ends = join_names(list(map(str, self.other_ends)))
            notes.append(f"It keeps the window: on {ends} too, it ends as the original does.")
        if not self.good:
            notes.append(
                "No release is known to pass, so the cuts went by the failure alone, and may have "
                "lost what makes it a bug. Read the result; or give --good, which also cuts more."
            )
        if self.is_flaky:
            notes.append("The script does not end alike on every run. Seed it, or give --repeat.")
        if not self.is_confirmed:
            notes.append("The result has not been confirmed in a new process, so run it first.")
        if not self.is_minimal and not self.is_flaky:
            cause = "It was interrupted" if self.interrupted else "The time budget ran out"
            cause = "An error ended the search" if self.obstacle else cause
            notes.append(f"{cause}. Reduce the result to go on from there.")
        beside = [file.name for file in self.repro.files[1:] if file.stem in self.code]
        if beside:
            notes.append(f"It uses {', '.join(beside)}, which must lie beside it.")
        if data := [place.name for place in self.repro.declared.data if place.name in self.code]:
            notes.append(f"It reads {join_names(data)}, which must be given with --data.")
        return notes

    def as_json(self) -> dict[str, object]:
        return self.session.as_json() | {
            "summary": self.summary,
            "lines_before": self.lines_before,
            "lines_after": self.lines_after,
            "runs": self.runs,
            "seconds": round(self.seconds, 1),
            "bad": self.bad,
            "good": self.good,
            "error": self.failure.headline,
            "confirmed": self.is_confirmed,
            "complete": self.is_minimal,
            "stopped_by": self.obstacle or None,
            "script": self.text,
            "notes": self.notes,
        }


def check_destination(out: Path) -> None:
    """Refuse now what `save` would refuse after the work. The input is never a destination."""
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    if out.is_dir() or (out.exists() and out.stat().st_size):
        raise InputError(f"--out {out} exists already.", "Name a new file, or remove that one.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {out} in {folder}.", "Name another with --out.")


def save(reduction: Reduction, out: Path) -> None:
    """Raises NotSavedError, which holds the script, if the file is taken or cannot be written."""
    try:
        write_new(out, reduction.text.encode(), may_be_empty=True)
    except OSError as error:
        raise NotSavedError(f"Cannot write {out}: {error.strerror}.", reduction.text) from None
