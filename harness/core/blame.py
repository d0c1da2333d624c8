"""Whether a boundary is really due to the package that was bisected."""

from dataclasses import dataclass
from enum import StrEnum

from harness.core.text import join_names


class Cause(StrEnum):
    PACKAGE = "package"
    OTHER = "other"
    BOTH = "both"
    UNSEPARATED = "unseparated"


@dataclass(frozen=True)
class Blame:
    package: str
    cause: Cause
    others: tuple[str, ...] = ()
    """What was held still, if the package is the cause; otherwise the other suspects."""
    reason: str = ""

    def __str__(self) -> str:
        others = join_names(["Python" if name == "python" else name for name in self.others])
        match self.cause:
            case Cause.PACKAGE if others:
                return f"{self.package} is the cause: the same happens with {others} held still"
            case Cause.PACKAGE:
                return f"{self.package} is the cause: no other package changed its version"
            case Cause.OTHER:
                return f"the cause is not {self.package}, but the change in {others}"
            case Cause.BOTH:
                return f"it takes the change in {self.package} together with that in {others}"
        return f"{self.package} could not be separated from {others}: {self.reason}"
