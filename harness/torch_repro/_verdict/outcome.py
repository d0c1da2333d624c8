"""What happened when a script ran, before any bug is looked for in it."""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

import msgspec

from torch_repro._common.text import join_nonempty, shorten

Build = Literal["thin", "whole"]
Origin = Literal["", "api", "input", "torch"]
"""What an exception's text alone does not tell; see origin.py."""

ALL_TESTS = "(all)"
"""The id under which an error is recorded that stops pytest as a whole, as in a conftest.py."""
ENDING_FIELDS = ("ending", "status", "name", "message", "cause", "in_script", "origin", "emulation")
"""The fields of an outcome that say how it ended."""
_ANSI_STYLE = re.compile(r"\x1b\[[\d;]*m")
_EXCEPTION_LINE = re.compile(r"[\w.]+(Error|Exception): ")
_PATH_OR_NUMBER = re.compile(r"(?<!\w)/\S+|0x[0-9a-f]+|-?\d[\d.]*(e[-+]?\d+)?")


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
    # Bug.read gives these.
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
"""A statement of the script, and how often it was started."""


class Emulation(msgspec.Struct, frozen=True, omit_defaults=True):
    """What was seen of a run on an emulated GPU. core/emulation.py draws the conclusions."""

    has_read: bool = False  # a value that no kernel computed
    has_polled: bool = False  # it waited for the GPU, or asked about its progress or its memory
    has_refused_launch: bool = False
    raised_in: str = ""  # as in Outcome, whose own is not published
    error: str = ""  # a hash of its wording
    # How it ended when it was run again, and read other values.
    ends_alike: bool = False
    other_errors: tuple[str, ...] = ()
    # How far it got.
    failed_at: tuple[Count, ...] = ()
    reached: tuple[Count, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """It is stored as JSON, so its fields may be added to, with defaults, but never renamed."""

    ending: Ending
    name: str = ""  # the exception's type, or the signal's name
    message: str = ""
    statements: tuple[int, ...] = ()  # the script's lines in the traceback, outermost first
    status: int | None = None
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    day: str = ""
    setup: dict[str, str] = field(default_factory=dict)  # the versions and the hardware
    next_step: str = ""  # for a run that did not start, or was stopped
    cause: str = ""  # the text of the exception that this one was raised from
    in_script: bool = False  # the user's own statement raised it, not something that it called
    raised_in: str = ""  # a library's function; or else "raise" or "call", in the user's code
    is_in_module: bool = False  # the innermost of the user's frames lies beside the script
    origin: Origin = ""
    inconclusive: Inconclusive | None = None
    emulation: Emulation | None = None
    inputs: dict[str, str] = field(default_factory=dict)  # the state of other paths that it used
    hidden_from_files: bool | None = None  # as a report is; None if that was not recorded
    changed: tuple[str, ...] = ()  # outside its scratch folder, if it was not confined
    tests: dict[str, "Outcome"] = field(default_factory=dict)  # by id, if pytest ran
    test: str = ""  # see for_test
    measurements: dict[str, float] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # those that the job asked to keep
    modes: dict[str, int] = field(default_factory=dict)  # of those files
    watched: tuple[dict[str, Any], ...] = ()  # what the job's watcher noted, in order
    build: Build = "whole"
    thin_revision: int = 2  # if the build is thin; outcomes that do not say were made with this one
    is_cpu_build: bool = False  # it ran on the +cpu variant of its release
    source: Literal["run", "store", "results"] = "run"

    @property
    def passed(self) -> bool:
        return self.ending is Ending.EXITED and self.status == 0

    @property
    def started(self) -> bool:
        return self.ending not in (Ending.NO_BUILD, Ending.TRANSIENT_ERROR, Ending.NOT_STARTED)

    @property
    def torch(self) -> str | None:
        """The release that it ran on."""
        return self.setup.get("torch", "").partition("+")[0] or None

    @cached_property
    def text(self) -> str:
        """What a pattern is searched in: "Type: whole message", or the signal's name."""
        if self.ending is Ending.EXITED:
            return f"exit status {self.status}" if self.status else ""
        return join_nonempty(": ", self.name, without_colours(self.message))

    @cached_property
    def headline(self) -> str:
        """The text on one line. TorchScript and workers put the real error last, so that stays."""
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
        """A pytest run as one test saw it. A file that was not collected stands for its tests.

        A file or a folder counts as a test too, which passes if tests were collected from it.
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
        ending = {name: getattr(own, name) for name in ENDING_FIELDS}
        ending["emulation"] = own.emulation or self.emulation
        return replace(self, test=test, next_step=own.next_step or self.next_step, **ending)


PASS = Outcome(Ending.EXITED, status=0)


def holds_test(parent: str, test: str) -> bool:
    """Whether one id is that of a class, a file or a folder in which the other lies."""
    return test.startswith((f"{parent}::", f"{parent}/")) or parent == ALL_TESTS != test


def without_colours(text: str) -> str:
    return _ANSI_STYLE.sub("", text)


def normalise(text: str) -> str:
    """Leave out what changes from run to run: paths, addresses and numbers."""
    return _PATH_OR_NUMBER.sub("#", text)
