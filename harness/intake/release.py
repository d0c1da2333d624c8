"""The release that a report was seen on, as opposed to those that it says work."""

import re
from itertools import islice

# These are searched in lower-case text.
_NUMBER = r"v?(\d\.\d{1,2}(?:\.\d{1,2})?)(?!\.?\d| ?(?:%|[gmk]i?b|m?s\b|sec|times))(\.?dev|a\d|rc)?"
_NAMED = re.compile(
    r"torch(?<![\w-]torch(?<!pytorch))(?<![\w-]pytorch)"  # gpytorch has its own numbers
    r"(?:\.__version__\)?(?:[^\n]{0,40}\n){0,3}?(?:out ?\[\d+\]: )?|[ _]version)?"
    r"(?: \(e\.g\.,? 1\.0\))?(?: is| was)?[ \t\xa0:=*`'\"|(#-]{0,40}+" + _NUMBER
)
_BARE = re.compile(r"(?:\b(?:on|in|with|to|since|using|and|but|not)|;) `?(?=v?[12])" + _NUMBER)
_CLAUSE = re.compile(r"\n|[.!?] |[;(]|, (?!it|this)|\b(?:but|while|whereas|however)\b")
_FAILS = r"fail|br[eo]ak|broke|crash|error|rais|throw|regress|bug|happen|occur|repro|wrong|segf"
_WORKS = r"work|fine|\bok|pass|succe|good|\bcorrect|\bran\b|gone|goes away"
_NOT = r"(?:\bnot|n't|\bno|never|without|stopped|stops|cannot)\b"


def reported_release(text: str, error: str = "") -> str | None:
    """A plain X.Y.Z. A nightly stands for the release that it led to."""
    text = text.lower().replace("\u2019", "'")
    failure = text.find(error.lower().partition(": ")[0]) if error else -1
    ranked, working = [], set()
    for match in [*islice(_NAMED.finditer(text), 200), *islice(_BARE.finditer(text), 200)]:
        release, start = match[1] + ".0" * (match[1].count(".") == 1), match.start(1)
        line = text[max(start - 200, 0) : start].rpartition("\n")[2]
        if re.search(r"^\W*[\w.]+error: |warning: |deprecated|(numpy|python|cuda) \w+ $", line):
            continue  # torch's own messages name releases
        stated = bool(re.match(r"\W*pytorch version", line))  # as collect_env puts it
        before, after = _CLAUSE.split(line)[-1], _CLAUSE.split(text[start : start + 200])[0]
        fails = None if stated else _fails(before, after, line)
        if fails is False:
            working.add(release)
        elif fails or match.re is _NAMED:
            # Of several sessions, the one that failed is the last to start before the error.
            place = start if start < failure else -start
            ranked.append(((not match[2], stated, bool(fails), place), release))
    hints = [(rank, release) for rank, release in ranked if rank[2] or release not in working]
    return max(hints)[1] if hints else None


def _fails(before: str, after: str, line: str) -> bool | None:
    """Whether the clause around a number says that it fails; None if it does not say."""
    lead, clause = re.sub(r"(py)?torch|version|[ v=`]", "", before), before + after
    if re.search(r"fixe[ds]|solve[ds]", clause) and not re.search(_NOT, clause):
        return False
    if re.search("up(grad|dat)|downgrad|revert|back to", line) and lead.endswith(("from", "to")):
        return bool(re.search("up(grad|dat)", line)) == lead.endswith("to")
    turned = bool(re.search(rf"{_NOT}( \w+){{0,2}} ?({_FAILS}|{_WORKS}|\W*$|v?\d)", clause))
    turned ^= lead.endswith(("before", "until", "priorto"))
    for words in (clause, line if turned else ""):  # "but not on 1.12" turns what came before
        if (fails := re.search(_FAILS, words)) or re.search(_WORKS, words):
            return bool(fails) != turned
    return True if turned else None
