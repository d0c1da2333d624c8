"""Whether two runs printed the same. Numbers are numbers; versions, paths and times are noise."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import NamedTuple

from harness.core.outcome import Outcome

TOLERANCE = 1e-5
"""Relative. Sums of float32 in another order agree to about a tenth of this."""

_DIGITS = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"[-+]?(?:{_DIGITS}|nan|inf)", re.IGNORECASE)
_NOISE = rf"""
    # Versions, and Python's account of its build
      (?<![\d.]) [v-]?\d+\.\d+\.\d+ [\w.+-]* (?:\ [(|].*,\ \w{{3}}\ +\d+\ \d{{4}}.*)?
    | \[(?:GCC|Clang)\ .*\]
    | (?:\b|\w*_) version_* [\s:='"]* \d[\w.+-]*
    # Paths and addresses
    | (?<![\w.)\]/]) /[\w.-]+ / [^\s'",:)]*
    | \b0x[0-9a-f]{{6,}}
    # Dates, clocks, durations and rates
    | \d{{4}}-\d\d-\d\d (?:T[\d:.]+)?
    | \b\d+:\d\d:\d\d (?:[.,]\d+)?
    | {_DIGITS} \ ? (?:[mnuµμ]?s|(?:milli|micro|m)?sec(?:ond)?s?|mins|minutes?) \b (?!\ ?[:=])
    | {_DIGITS} \ ? \w* \ ?(?:/|per\ ) (?:s|sec|second) \b
    | (?:\b|\w+_) (?:(?:run|wall)?time|elapsed|took|duration|latency|throughput|seconds|ms)
      (?:\ taken|\ used|\ per\ \w+|_m?s|\ ?\(\w+\))?
      [\s:='"]+ {_DIGITS} (?:\ ?(?:[mnuµμ]?s|sec\w*)\b)?
"""
_TOKEN = re.compile(
    rf"(?P<noise>{_NOISE}) | [-+]?(?:{_DIGITS}|(?:nan|inf)\b) | \w+ | \S", re.VERBOSE | re.I
)
_STYLE = re.compile(r"\x1b\[[\d;]*m")
_WARNING = re.compile(r"\w+Warning: |^\W*(?:WARN(?:ING)?\b|[Ww]arning:)")
_CUT = re.compile(r"^\[\d+ bytes left out\]$", re.MULTILINE)
_SEEDS = {
    r"\btorch\b": "torch.manual_seed(0)",
    r"\bnumpy\.random\b": "numpy.random.seed(0)",
    r"(import|from) random\b": "random.seed(0)",
}


class ChangedLine(NamedTuple):
    """A side is None if the line is only on the other."""

    before: str | None
    after: str | None


@dataclass(frozen=True)
class _Line:
    text: str
    tokens: tuple[str, ...]

    @property
    def words(self) -> tuple[str, ...]:
        return tuple("0" if _NUMBER.fullmatch(token) else token for token in self.tokens)


def changed_lines(
    before: Outcome, after: Outcome, tolerance: float | None = None
) -> list[ChangedLine]:
    """Of standard output. Unless a tolerance is given, whole numbers must be equal."""
    versions = {(version, after.setup.get(name)) for name, version in before.setup.items()}
    return [
        ChangedLine(old.text if old else None, new.text if new else None)
        for old, new in _side_by_side(_lines(before.stdout), _lines(after.stdout))
        if not (old and new and _agree(old, new, tolerance, versions))
    ]


def same_number(one: str, other: str, tolerance: float | None = None) -> bool:
    if tolerance is None and one.lstrip("+-").isdigit() and other.lstrip("+-").isdigit():
        return one == other
    a, b = float(one), float(other)
    is_close = math.isclose(a, b, rel_tol=TOLERANCE if tolerance is None else tolerance)
    return is_close or (math.isnan(a) and math.isnan(b))


def printed_number(outcome: Outcome, pattern: re.Pattern[str]) -> str | None:
    """The last that the pattern's group picks, from standard output or else standard error."""
    for stream in (outcome.stdout, outcome.stderr):
        picked = (match[1] or "" for match in pattern.finditer(_STYLE.sub("", stream)))
        if numbers := [text for text in map(str.strip, picked) if _NUMBER.fullmatch(text)]:
            return numbers[-1]
    return None


def is_cut_short(outcome: Outcome) -> bool:
    """Only the two ends of a long output are kept."""
    return bool(_CUT.search(outcome.stdout))


def how_to_steady(source: str) -> str:
    """The next step for a script whose output varies from run to run."""
    source = source.replace("np.random", "numpy.random")
    used = (seed for sign, seed in _SEEDS.items() if re.search(sign, source))
    if missing := [seed for seed in used if seed.removesuffix("0)") not in source]:
        step = f"Seed it: call {' and '.join(missing)} before anything random."
    else:
        step = (
            "Seed each generator that it uses, add --env PYTHONHASHSEED=0 if it orders a set, "
            "and on a GPU call torch.use_deterministic_algorithms(True)."
        )
    return f"{step} If it is a time that varies, print its unit. Or pick one figure with --number."


def _lines(output: str) -> list[_Line]:
    lines = []
    for text in _STYLE.sub("", output).splitlines():
        tokens = tuple(match[0] for match in _TOKEN.finditer(text) if not match["noise"])
        if tokens and not _WARNING.search(text):
            lines.append(_Line(text.strip(), tokens))
    return lines


def _side_by_side(
    before: list[_Line], after: list[_Line]
) -> Iterator[tuple[_Line | None, _Line | None]]:
    """Lines are matched by their words, so that one more line does not shift all that follow."""
    if len(before) == len(after):
        yield from zip(before, after, strict=True)
        return
    matcher = SequenceMatcher(None, [line.words for line in before], [line.words for line in after])
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield from zip_longest(before[old_start:old_end], after[new_start:new_end])


def _agree(
    old: _Line, new: _Line, tolerance: float | None, versions: Collection[tuple[str, str | None]]
) -> bool:
    """A pair of `versions`, such as CUDA's 12.1 and 12.4, looks like any other pair of numbers."""
    return old.words == new.words and all(
        a == b or (a, b) in versions or same_number(a, b, tolerance)
        for a, b in zip(old.tokens, new.tokens, strict=True)
    )
