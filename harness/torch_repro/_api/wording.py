"""Say when a name came and went, and what a misspelt one may have meant."""

from difflib import get_close_matches

from packaging.version import Version

from torch_repro._api.lifetime import Lifetime, Status
from torch_repro._api.record import Record
from torch_repro._common.versions import format_ranges

LABELS = {
    Status.PRESENT: "Present",
    Status.RAISES: "Only raises",
    Status.ABSENT: "Absent",
    Status.UNKNOWN: "Cannot tell",
}


def story(life: Lifetime) -> str:
    """Give the sentence that follows the name, such as "came in torch 2.0.0."."""
    releases, present = list(life.found), life.having(Status.PRESENT)
    span = f"of torch from {releases[0]} to {releases[-1]}"
    if len(present) == len(releases):
        return f"is in every release {span}."
    if not present:
        if raising := life.having(Status.RAISES):
            return f"only raises an error in torch {format_ranges(releases, raising)}."
        if life.having(Status.UNKNOWN):
            return "is not in the record, which cannot tell whether it exists."
        return f"is in no release {span}."

    def when(release: Version) -> str:
        before = releases[releases.index(release) - 1]
        return f"{'by' if life.at(before).status is Status.UNKNOWN else 'in'} torch {release}"

    clauses = [f"came {when(life.added_in)}"] if life.added_in else []
    if gaps := [release for release in life.lacking() if present[0] < release < present[-1]]:
        clauses.append(f"is missing in torch {format_ranges(releases, gaps)}")
    if lost := life.removed_in:
        clauses.append(f"was removed {when(lost)}")
        if life.at(releases[-1]).status is Status.RAISES:
            clauses[-1] += ": its name remains, but a call raises an error"
    text = ", and ".join(clauses) or f"is in torch {format_ranges(releases, present)}"
    if not lost and present[-1] != releases[-1]:
        return f"{text}. The record cannot tell whether {releases[-1]} has it."
    return f"{text}."


def ranges(life: Lifetime) -> dict[Status, str]:
    """Give the releases of each status that occurs."""
    having = {status: life.having(status) for status in Status}
    return {status: format_ranges(list(life.found), own) for status, own in having.items() if own}


def latest_advice(life: Lifetime) -> str:
    return next((found.advice for found in reversed(list(life.found.values())) if found.advice), "")


def likely_meant(record: Record, name: str, keyword: str = "") -> str:
    """Correct the first part of a name that no release has, or else its keyword. It may be ""."""
    life = record.lifetime(name)
    if life.is_known:
        known = {word for found in life.found.values() for word in found.parameters or ()}
        return next((f"{name}({word})" for word in get_close_matches(keyword, sorted(known))), "")
    parent, _, last = name.rpartition(".")
    while "." in parent and not record.lifetime(parent).is_known:
        parent, _, last = parent.rpartition(".")
    members = {word.lower(): word for word in sorted(record.members(parent))}
    rest = name.removeprefix(f"{parent}.{last}")
    close = get_close_matches(last.lower(), members, cutoff=0.75)
    candidates = (f"{parent}.{members[word]}{rest}" for word in close)
    return next((other for other in candidates if record.lifetime(other).is_known), "")
