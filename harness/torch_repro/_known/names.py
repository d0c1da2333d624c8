"""Look up a name or a keyword in the record of each release's API."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from torch_repro._api import wording
from torch_repro._api.lifetime import Lifetime, Status
from torch_repro._api.record import PACKAGES, Record, shipped_record
from torch_repro._api.store import FILE_NAME
from torch_repro._known.answer import KnownName

_NAME = re.compile(
    rf"[`'\"]?((?:{'|'.join(PACKAGES)})(?:\.\w+){{1,20}})(?:\( *(\w*) *(?:=[^,()]*)?\))?[`'\"]?"
)
_ON_A_RELEASE = {
    Status.PRESENT: "torch {} has it.",
    Status.RAISES: "On torch {} it only raises.",
    Status.ABSENT: "torch {} lacks it.",
    Status.UNKNOWN: "The record cannot tell for torch {}.",
}


@dataclass(frozen=True)
class Name:
    record: Record
    dotted: str
    keyword: str

    @property
    def life(self) -> Lifetime:
        return self.record.lifetime(self.dotted, self.keyword)

    @property
    def words(self) -> str:
        """The table's rows are searched for these."""
        return f"{self.dotted.rpartition('.')[2]} {self.keyword}" if self.keyword else self.dotted

    def summary(self, releases: list[Version]) -> str:
        life = self.life
        sentences = [f"{life.name} {wording.story(life)}"]
        if life.is_known:
            sentences += [_ON_A_RELEASE[life.at(r).status].format(r) for r in releases]
        elif meant := wording.likely_meant(self.record, self.dotted, self.keyword):
            sentences.append(f"Did you mean {meant}?")
        return " ".join(sentences)

    @property
    def notes(self) -> list[str]:
        life, notes = self.life, []
        if life.is_known and self.dotted.startswith("torchvision"):
            ends = filter(None, [life.added_in, life.removed_in])
            notes += [
                f"torch {r} goes with torchvision {self.record.torchvision(r)}." for r in ends
            ]
        if not life.is_known and life.having(Status.UNKNOWN):
            notes.append(
                "The record cannot see through **kwargs, into instances and dynamic namespaces "
                "such as torch.ops, or into modules that need another package. To find out, give a "
                "script that uses the name to `torch-repro bisect`."
            )
        return notes

    @property
    def answer(self) -> KnownName | None:
        life = self.life
        if not life.is_known:
            return None
        return KnownName(
            name=life.name,
            added_in=str(life.added_in) if life.added_in else None,
            removed_in=str(life.removed_in) if life.removed_in else None,
            releases=wording.ranges(life),
            advice=wording.latest_advice(life),
        )


def name_in(text: str, results: Path | None) -> Name | None:
    """Read a text that is only a name. A folder of results need not have a record of its own."""
    if not (match := _NAME.fullmatch(text.strip())):
        return None
    has_own = results and (results / FILE_NAME).exists()
    record = Record(results / FILE_NAME) if results and has_own else shipped_record()
    return Name(record, match[1], match[2] or "") if record.releases else None
