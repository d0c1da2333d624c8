"""A run records these facts, and they are stored with its outcome. origin.py judges them."""

from typing import Literal

from msgspec import Struct

Raiser = Literal["", "check", "script", "library"]
"""A "check" is the user's assertion, `raise` or exit. "script" is Python, in the user's line."""


class Raised(Struct, omit_defaults=True):
    """These are the facts about an exception."""

    name: str = ""
    message: str = ""
    cause: "Raised | None" = None
    context: "Raised | None" = None  # the exception that was being handled
    # These are the user's files and lines, outermost first. The script's own file is "".
    places: tuple[tuple[str, int], ...] = ()
    in_script: bool = False  # this field and the next three are those of Outcome
    raised_in: str = ""
    raised_by: Raiser = "library"
    call: tuple[int, int] | None = None
    below: tuple[str, ...] = ()  # these modules ran below the last of the user's frames
    missing: str = ""  # this attribute or file was not found
    owners: tuple[str, ...] = ()  # this module lacks the attribute, or these classes do
    # These words and strings of the message are also in the user's code, or were passed by it.
    words: tuple[str, ...] = ()
    strings: tuple[str, ...] = ()
    rank: int | None = None  # it is set if a launcher started several processes

    @property
    def packages(self) -> set[str]:
        return {module.partition(".")[0] for module in self.below}


class Facts(Struct, omit_defaults=True):
    error: Raised | None = None  # it ended the run, or else it failed a test
    caught: tuple[Raised, ...] = ()  # the script's handlers took these
    checks: tuple[int, ...] = ()  # the checks on these lines were reached
    # Each test passed, failed or was skipped. This is None unless a test runner started.
    tests: dict[str, str] | None = None
    has_gpu: bool = False
    folder: str = ""  # the script lay here
