"""The site's list of public names and keywords, which names.js searches."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from torch_repro._api import wording
from torch_repro._api.lifetime import Lifetime, Status
from torch_repro._api.record import PACKAGES, Record, kind_of
from torch_repro._api.store import Member, Members

_LETTERS = {Status.PRESENT: "p", Status.RAISES: "r", Status.ABSENT: "a", Status.UNKNOWN: "?"}


class _Pattern(msgspec.Struct):
    """Most names share their history with many others."""

    statuses: str  # a letter for each release
    story: str
    ranges: dict[str, str]


class _Entry(msgspec.Struct, array_like=True, omit_defaults=True):
    pattern: int
    keywords: dict[int, str] = {}  # the keywords of each pattern, with spaces between
    advice: str = ""


def catalogue_script(record: Record) -> bytes:
    """It is a script, since a page that is opened from a folder may not fetch JSON.

    A name that a package above it also offers is given as that shorter name. A class's members
    are listed only in the package that defines it.
    """
    patterns: dict[str, tuple[int, _Pattern]] = {}

    def number(life: Lifetime) -> int:
        statuses = "".join(_LETTERS[found.status] for found in life.found.values())
        if statuses not in patterns:
            ranges = {wording.LABELS[status]: span for status, span in wording.ranges(life).items()}
            pattern = _Pattern(statuses, wording.story(life), ranges)
            patterns[statuses] = len(patterns), pattern
        return patterns[statuses][0]

    def entry(name: str) -> _Entry:
        life, keywords = record.lifetime(name), defaultdict(list)
        own = number(life)
        signatures = {f.parameters or () for f in life.found.values() if f.status is Status.PRESENT}
        for word in sorted({word for words in signatures for word in words} - {"self"}):
            is_lifelong = all(word in words for words in signatures)
            keywords[own if is_lifelong else number(record.lifetime(name, word))].append(word)
        joined = {pattern: " ".join(words) for pattern, words in keywords.items()}
        return _Entry(own, joined, wording.latest_advice(life))

    names: dict[str, _Entry | str] = {}
    offered: dict[str, Members] = {}
    for module in sorted(filter(_is_public, record.store.keys())):
        names.setdefault(module, entry(module))
        offered[module] = _public(record.members(module))
        for last, member in offered[module].items():
            name = f"{module}.{last}"
            names[name] = own = entry(name)
            for shorter in _offered_above(module, last, member, offered):
                if names[shorter] == own:
                    names[name] = shorter
            is_at_home = member.refers.startswith((f"{module}.", f"{module}:"))
            if names[name] is own and kind_of(member) == "class" and is_at_home:
                members = record.members(name, inherits=_is_hidden_base)
                names |= {f"{name}.{part}": entry(f"{name}.{part}") for part in _public(members)}
    content = {
        "releases": list(map(str, record.releases)),
        "patterns": [pattern for _, pattern in patterns.values()],
        "names": names,
    }
    return b"receiveNames(" + msgspec.json.encode(content) + b");\n"


def _is_public(key: str) -> bool:
    return ":" not in key and "._" not in key and key.partition(".")[0] in PACKAGES


def _public(members: Members) -> Members:
    return {n: m for n, m in sorted(members.items()) if n[0] != "_" and not m.is_borrowed}


def _is_hidden_base(key: str) -> bool:
    """Nobody would look for Tensor's methods under torch._C.TensorBase."""
    return key.startswith("torch") and ("._" in key or ":_" in key)


def _offered_above(
    module: str, last: str, member: Member, offered: dict[str, Members]
) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        if kind_of(member) != "value" and offered.get(module, {}).get(last) == member:
            yield f"{module}.{last}"
