"""An outcome records what happened when a script ran, whichever bug is looked for."""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

import msgspec

from torch_repro._common.text import join_nonempty, shorten
from torch_repro._verdict.crash import Crash
from torch_repro._verdict.facts import Facts, Raised, Raiser

Build = Literal["thin", "whole"]
Origin = Literal["", "api", "input", "torch"]
"""This says what caused an exception where its text does not. origin.py decides it.

The script may lack an "api" or an "input", or "torch" itself may have asked for a missing name.
"""

ALL_TESTS = "(all)"
"""An error that stops all of pytest, as in a conftest.py, is recorded under this test id."""
ENDING_FIELDS = ("ending", "name", "message", "cause", "in_script", "raised_by", "origin")
"""These fields of an outcome say how it ended."""
_ANSI_STYLE = re.compile(r"\x1b\[[\d;]*m")
_EXCEPTION_LINE = re.compile(r"[\w.]+(Error|Exception): ")
_PATH_OR_NUMBER = re.compile(r"(?<!\w)/\S+|0x[0-9a-f]+|-?\d[\d.]*(e[-+]?\d+)?")
_CUT = re.compile(r"^\[\d+ bytes left out\]$", re.MULTILINE)


class Ending(StrEnum):
    EXITED = "exited"
    RAISED = "raised"
    SIGNALLED = "signalled"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    SKIPPED = "skipped"  # a test or a command said that it could not run
    REFUSED = "refused"  # it met a limit of its confinement; this is never stored
    # The script did not start. These are never stored.
    NO_BUILD = "no_build"
    TRANSIENT_ERROR = "transient_error"
    NOT_STARTED = "not_started"
    # Only Bug.read gives these endings.
    PRINTED = "printed"
    HUNG = "hung"
    OVERFLOWED = "overflowed"


class Inconclusive(StrEnum):
    """These are the reasons for which a script can reach its end and still get no verdict."""

    NO_CHECK = "no_check"  # neither the report nor its code says what a right result is
    NO_HOST_ERROR = "no_host_error"  # an emulated GPU cannot show errors in kernels or values
    FAILED_TO_EXIT = "failed_to_exit"  # its process hung or crashed while Python was exiting


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


Count = tuple[int, int]
"""A count holds a statement's line, and how often the statement was started."""


class Emulation(msgspec.Struct, frozen=True, omit_defaults=True):
    """These facts were recorded on an emulated GPU. emulation.py draws the conclusions."""

    has_read: bool = False  # it read a value that no kernel computed
    has_polled: bool = False  # it waited for the GPU, or asked about its progress or its memory
    has_refused_launch: bool = False
    raised_in: str = ""  # it copies Outcome.raised_in, which results do not keep
    error: str = ""  # it is a hash of the error's wording
    # These say how the run ended when it was repeated and read other values.
    ends_alike: bool = False
    other_errors: tuple[str, ...] = ()
    # These say how far the run got.
    failed_at: tuple[Count, ...] = ()
    reached: tuple[Count, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """Outcomes are stored as JSON. Add fields with defaults, and never rename one."""

    ending: Ending
    name: str = ""  # it is the exception's type, or the signal's name
    message: str = ""
    # These are the script's lines in the traceback, outermost first.
    statements: tuple[int, ...] = ()
    status: int | None = None
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    day: str = ""
    setup: dict[str, str] = field(default_factory=dict)  # it holds the versions and the hardware
    next_step: str = ""  # it advises on a run that did not start, or was stopped
    cause: str = ""  # it is the text of the exception that this one was raised from
    in_script: bool = False  # the user's own statement raised it, not something that it called
    raised_in: str = ""  # it names a library's function, or is "raise" or "call" in the user's code
    raised_by: Raiser = ""  # outcomes that were stored without facts do not say
    call: tuple[int, int] | None = None  # these are the columns of the last statement's failed call
    caught: "Outcome | None" = None  # a run that passed printed this error, and went on
    facts: Facts | None = None
    crash: Crash | None = None  # the script's process crashed, or another did and the run failed
    rank: int | None = None  # the crash, or else the exception, was in this one of several ranks
    # These are the user's frames, as in Raised. They stay when a secret takes the facts away.
    places: tuple[tuple[str, int], ...] = ()
    is_in_module: bool = False  # the last of the user's frames is in a module, not the script
    origin: Origin = ""
    inconclusive: Inconclusive | None = None
    emulation: Emulation | None = None
    # `inputs` holds the state of other paths that the run used.
    inputs: dict[str, str] = field(default_factory=dict)
    # The run could not read the user's files. Only outcomes with a key of version 1 say so here.
    hidden_from_files: bool | None = None
    # An unconfined run changed these paths outside its scratch folder.
    changed: tuple[str, ...] = ()
    tests: dict[str, "Outcome"] = field(default_factory=dict)  # pytest's tests are listed by id
    test: str = ""  # for_test sets this to the id of the chosen test
    files: dict[str, bytes] = field(default_factory=dict)  # the job asked to keep these
    modes: dict[str, int] = field(default_factory=dict)  # these are the kept files' permissions
    watched: tuple[dict[str, Any], ...] = ()  # the job's watcher noted these, in order
    build: Build = "whole"
    thin_revision: int = 2  # thin outcomes that were stored without this field had revision 2
    thin_parts: tuple[str, ...] = ()  # its thin build had these parts too
    is_cpu_build: bool = False  # it ran on the +cpu variant of its release
    source: Literal["run", "store", "results"] = "run"

    @property
    def passed(self) -> bool:
        return self.ending is Ending.EXITED and self.status == 0

    @property
    def started(self) -> bool:
        return self.ending not in (Ending.NO_BUILD, Ending.TRANSIENT_ERROR, Ending.NOT_STARTED)

    @property
    def failed_check(self) -> bool:
        """Tell whether the failure is one of the script's own checks."""
        if self.raised_by or self.ending is not Ending.RAISED:
            return self.ending is Ending.RAISED and self.raised_by == "check"
        is_comparison = "are not close" in self.message or "are not equal" in self.message
        return is_comparison or (self.in_script and self.name in ("AssertionError", "SystemExit"))

    @property
    def printed_errors(self) -> list[Raised]:
        """List the exceptions that the script caught, and whose message it printed."""
        caught = self.facts.caught if self.facts else ()
        return [e for e in caught if e.message in self.stdout or e.message in self.stderr]

    @property
    def torch(self) -> str | None:
        """Return the release that the script ran on."""
        return self.setup.get("torch", "").partition("+")[0] or None

    @cached_property
    def text(self) -> str:
        """Return the text that a pattern is searched in: "Type: message", or a signal's name."""
        if self.ending is Ending.EXITED:
            return f"exit status {self.status}" if self.status else ""
        return join_nonempty(": ", self.name, without_colours(self.message))

    @cached_property
    def headline(self) -> str:
        """Put the text on one line. It keeps the last error, where workers put the real one."""
        lines = [line.strip() for line in self.text.splitlines() if line.strip()]
        if not lines:
            return ""
        if lines[0] == f"{self.name}:":  # TorchScript's compiler starts on a new line
            lines[:2] = [" ".join(lines[:2])]
        inner_errors = [line for line in lines[1:] if _EXCEPTION_LINE.match(line)]
        headline = " … ".join(shorten(line, 300) for line in [lines[0], *inner_errors[-1:]])
        return join_nonempty(": ", self.test, headline)

    @cached_property
    def wording(self) -> str:
        return normalise(self.headline)

    def for_test(self, test: str) -> "Outcome":
        """Return a pytest run with the ending of one test.

        A test in a file that was not collected gets that file's ending. `test` may also name a file
        or a folder, which passes if tests were collected from it.
        """
        if not self.tests:
            return self
        parents = (name for name in self.tests if holds_test(name, test))
        if recorded := test if test in self.tests else next(parents, None):
            own = self.tests[recorded]
        elif any(holds_test(test, name) and "::" in name for name in self.tests):
            own = PASS
        else:
            own = Outcome(Ending.SKIPPED, "did not run")
        ending = {
            name: getattr(own, name)
            for name in (*ENDING_FIELDS, "places", "status", "crash", "rank")
        }
        ending["emulation"] = own.emulation or self.emulation
        return replace(self, test=test, next_step=own.next_step or self.next_step, **ending)


PASS = Outcome(Ending.EXITED, status=0)


def holds_test(parent: str, test: str) -> bool:
    """Tell whether `parent` is the id of a class, a file or a folder that holds `test`."""
    return test.startswith((f"{parent}::", f"{parent}/")) or parent == ALL_TESTS != test


def without_colours(text: str) -> str:
    return _ANSI_STYLE.sub("", text)


def normalise(text: str) -> str:
    """Leave out what changes from run to run: paths, addresses and numbers."""
    return _PATH_OR_NUMBER.sub("#", text)


def is_cut_short(printed: str) -> bool:
    """Only the two ends of a long output are kept."""
    return bool(_CUT.search(printed))
