"""What happened when a script ran, before any bug is looked for in it."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from harness.core.words import shortened

HUNG_ON_EXIT = "the script ended, but its process hung on the way out"


class Ending(StrEnum):
    EXITED = "exited"
    RAISED = "raised"
    SIGNALLED = "signalled"
    TIMED_OUT = "timed_out"
    OUT_OF_MEMORY = "out_of_memory"
    NOT_STARTED = "not_started"
    SKIPPED = "skipped"
    """A test or a command said that it could not run."""
    # These are how a signature reads an outcome; see sought.py.
    PRINTED = "printed"
    HUNG = "hung"
    OVERFLOWED = "overflowed"


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    name: str = ""
    """The exception's type, or the signal's name."""
    message: str = ""
    statements: tuple[int, ...] = ()
    """The first lines of the script's statements in the traceback, outermost first."""
    status: int | None = None
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    day: str = ""
    setup: dict[str, str] = field(default_factory=dict)
    """The versions of python, torch, torchvision, numpy and cuda, and the cpu and gpu."""
    next_step: str = ""
    """For a run that did not start or was stopped, what the user can do about it."""
    cause: str = ""
    """The text of the exception that this one was raised from."""
    in_script: bool = False
    """Whether the script's own statement raised it, as opposed to something that it called."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The files elsewhere that the script names, and the state that each was in."""
    tests: dict[str, "Outcome"] = field(default_factory=dict)
    """If pytest ran, each test's own outcome, by its id."""
    test: str = ""
    """The test that this outcome has been narrowed to; see suite.py."""

    @property
    def passed(self) -> bool:
        return self.ending is Ending.EXITED and self.status == 0

    @property
    def started(self) -> bool:
        return self.ending is not Ending.NOT_STARTED

    @cached_property
    def text(self) -> str:
        """What a pattern is searched in: "Type: whole message", or the signal's name."""
        if self.ending is Ending.EXITED:
            return f"exit status {self.status}" if self.status else ""
        unstyled = re.sub(r"\x1b\[[\d;]*m", "", self.message)  # torch puts some words in bold
        return ": ".join(filter(None, [self.name, unstyled]))

    @cached_property
    def headline(self) -> str:
        """The text on one line. TorchScript and workers put the real error last, so that stays."""
        first, *rest = [line.strip() for line in self.text.splitlines() if line.strip()] or [""]
        inner = [line for line in rest if re.match(r"[\w.]+(Error|Exception): ", line)]
        words = " … ".join(shortened(line, 300) for line in [first, *inner[-1:]])
        return f"{self.test}: {words}" if self.test and words else words

    @cached_property
    def wording(self) -> str:
        return without_figures(self.headline)

    @property
    def signature(self) -> tuple[str, tuple[int, ...], str]:
        """Equal for "the same failure": one exception type from one place, or one signal."""
        return self.name.rpartition(".")[2] or self.text, self.statements, self.test


PASS = Outcome(Ending.EXITED, status=0)


def without_figures(text: str) -> str:
    """Without what changes from run to run: paths, addresses and numbers."""
    return re.sub(r"(?<!\w)/\S+|0x[0-9a-f]+|-?\d[\d.]*(e[-+]?\d+)?", "#", text)
