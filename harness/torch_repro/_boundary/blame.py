"""A blame names the package that causes a difference between two releases."""

from dataclasses import dataclass, field, replace
from typing import Literal

from torch_repro._common.text import join_names
from torch_repro._verdict.privacy import LEFT_OUT

_PROPER_NAMES = {"python": "Python", "cuda": "CUDA", "gpu": "the GPU"}


@dataclass(frozen=True)
class Blame:
    package: str
    cause: Literal["package", "other", "both", "unseparated"]
    others: tuple[str, ...] = ()  # the packages that were ruled out, or else those under suspicion
    reason: str = ""  # why the packages could not be separated
    text: str = field(default="", init=False, compare=False)  # the same finding as a sentence

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", str(self))

    @property
    def other_package(self) -> str | None:
        """The package that is the cause instead. Python, CUDA and the GPU do not count."""
        is_package = self.cause == "other" and self.others[0] not in _PROPER_NAMES
        return self.others[0] if is_package else None

    @property
    def without_quote(self) -> "Blame":
        """Leave out the reason, which may quote a run that read the user's data."""
        return replace(self, reason=self.reason and LEFT_OUT)

    def __str__(self) -> str:
        others = join_names([_PROPER_NAMES.get(name, name) for name in self.others])
        match self.cause:
            case "package" if others:
                return f"{self.package} is the cause, not {others}: changing it alone does the same"
            case "package":
                return f"{self.package} is the cause: no other package changed its version"
            case "other":
                return f"the cause is not {self.package}, but the change in {others}"
            case "both":
                return f"it takes the change in {self.package} together with that in {others}"
        return f"{self.package} could not be separated from {others}: {self.reason}"
