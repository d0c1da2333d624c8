"""Which package a difference between two releases is due to."""

from dataclasses import asdict, dataclass, replace
from typing import Literal

from torch_repro._common.text import join_names
from torch_repro._verdict.privacy import LEFT_OUT

_PROPER_NAMES = {"python": "Python", "cuda": "CUDA", "gpu": "the GPU"}


@dataclass(frozen=True)
class Blame:
    package: str
    cause: Literal["package", "other", "both", "unseparated"]
    others: tuple[str, ...] = ()  # what was pinned, if the package is the cause; else the suspects
    reason: str = ""

    @property
    def without_quote(self) -> "Blame":
        """Its reason may be the error of a run that had the user's data."""
        return replace(self, reason=self.reason and LEFT_OUT)

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {"text": str(self)}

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
