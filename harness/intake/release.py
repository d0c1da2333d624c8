"""The release that a report was seen on, as opposed to those that it says work."""

import re
from collections.abc import Iterator
from itertools import islice

# These are searched in lower-case text.
_NUMBER = r"v?(?P<number>\d\.\d{1,2}(?:\.\d{1,2})?)(?!\.?\d)(?P<early>\.?dev|a\d|rc\d)?"
_NAMED = re.compile(
    r"torch(?:\.__version__\)?(?:[^\n]{0,40}\n){0,3}?(?:out ?\[\d+\]: )?|[ _]version)?"
    r"(?: \(e\.g\.,? 1\.0\))?(?: is| was)?[ \t\xa0:=*`'\"|(#-]{0,40}+" + _NUMBER
)
_BARE = re.compile(
    r"(?:\b(?:on|in|with|to|from|since|under|using|version|release|and|or|but|not)|;) `?"
    + _NUMBER.replace(r"\d\.", r"[12]\.", 1)
    + r"(?! ?(?:%|[gmk]i?b|m?s\b|sec|times))"
)
_CLAUSE = re.compile(r"[,;(]|\b(?=but\b|while\b|whereas\b|and\b|however\b)")
_FAILS = r"fail|br[eo]ak|broke|crash|error|rais|throw|regress|bug|happen|occur|repro|wrong|segf"
_WORKS = r"work|fine|\bok|pass|succe|fix|solv|good|correct|\bran\b|gone|goes away"
_NOT = r"(?:\bnot|n't|\bno|never|without|stopped|stops|cannot)\b(?: \w+){0,2} "
_MOST_MENTIONS, _REACH = 200, 200


def reported_release(text: str, error: str = "") -> str | None:
    """A plain X.Y.Z. A nightly stands for the release that it led to."""
    text = text.lower().replace("\u2019", "'")
    failure = text.find(error.lower().partition(": ")[0]) if error else -1
    ranked, working = [], set()
    for match, named in _mentions(text):
        release = match["number"] + ".0" * (match["number"].count(".") == 1)
        line_start = text[max(match.start() - _REACH, 0) : match.start()].rpartition("\n")[2]
        if re.search(r"^\W*[\w.]+error: |warning: |deprecated", line_start):
            continue  # torch's own messages name releases
        stated = match[0].startswith("torch version") and line_start.strip("-* >") == "py"
        fails = None if stated else _fails_at(text, match.start("number"), match.end())
        if fails is False:
            working.add(release)
        elif named or fails:
            # Of several sessions, the one that failed is the last to start before the error.
            place = match.start() if match.start() < failure else -match.start()
            ranked.append(((not match["early"], stated, bool(fails), place), release))
    hints = [(rank, release) for rank, release in ranked if rank[2] or release not in working]
    return max(hints)[1] if hints else None


def _mentions(text: str) -> Iterator[tuple[re.Match[str], bool]]:
    for match in islice(_NAMED.finditer(text), _MOST_MENTIONS):
        before = text[max(match.start() - 3, 0) : match.start()].removesuffix("py")
        if not re.search(r"[\w-]\Z", before):  # functorch and gpytorch have their own numbers
            yield match, True
    for match in islice(_BARE.finditer(text), _MOST_MENTIONS):
        before = text[max(match.start() - 20, 0) : match.start()]
        if not re.search(r"(numpy|vision|audio|python|cuda|triton|lightning)\W+(\S+ )?$", before):
            yield match, False


def _fails_at(text: str, start: int, end: int) -> bool | None:
    """Whether the sentence around a number says that it fails; None if it does not say."""
    before = re.split(r"\n|[.!?] ", text[max(start - _REACH, 0) : start])[-1]
    after = re.split(r"\n|[.!?] ", text[end : end + _REACH])[0]
    (*earlier, left), (right, *later) = _CLAUSE.split(before), _CLAUSE.split(after)
    lead = re.sub(r"(?:(?:py)?torch|version|[ v=`])*$", "", left[-40:])
    if re.search(r"up(grad|dat)", before):
        if lead.endswith("from") or re.search(r"fix|solv|works", left + right):
            return False
        if lead.endswith("to"):
            return True
    if re.search(r"downgrad|revert|back to", left):
        return lead.endswith("from")
    said = (_fails(clause) for clause in (left + right, *reversed(earlier), *later))
    own, other = next(said), next((fails for fails in said if fails is not None), None)
    if own is None and other is not None:
        own = other != bool(re.search(r"\bnot\b|n't|^but\b", left + right))
    if own is not None and re.search(r"(before|until|prior to)$", lead):
        return not own
    return own


def _fails(clause: str) -> bool | None:
    if re.search(f"{_NOT}(?:{_WORKS})", clause):
        return True
    if re.search(f"{_NOT}(?:{_FAILS}|problem|issue)|fixed|solved", clause):
        return False
    return True if re.search(_FAILS, clause) else False if re.search(_WORKS, clause) else None
