"""Decide whether two releases printed the same. Noise is what varies between one release's runs.

Every step takes time in proportion to the length of the output.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypedDict

from torch_repro._verdict.outcome import Outcome

TOLERANCE = 1e-5
"""The relative difference that counts. Reordering a float32 sum makes about a tenth of this."""
TRIALS = 3
"""A change needs this many runs of each release, unless --repeat asks for more."""
_FAR = 10
"""Two ranges of a varying number are far apart if this many of the wider one fit between them."""

_NUMBER = re.compile(
    r"([-+]?(?<![\w.])(?:(?:\d++(?:\.\d*+)?+|\.\d++)(?:e[-+]?\d++)?+(?!\.\d)|(?:nan|inf)\b))", re.I
)
# A path, a date, an address or a random name is one token, so that it varies as a whole.
_TOKEN = re.compile(r"(?<![\w.)\]/])/[\w.][^\s'\",:)]*+|[\w.+-]++|[^\w\s\x00-\x7f]++|\S")
_VERSION = re.compile(
    r"(?<![\d.])\d++(?:\.\d++){2,}+(?:\.?(?:a|b|rc|dev|post)\d++)*+(?:\+[\w.]++)?"
)
_PYTHON_BUILD = re.compile(
    r"(?:\| packaged by [^|\n]{1,40}\| )?\([^,\n]{1,60}, \w{3} {1,2}\d\d? \d{4}, [\d:]{8}\)"
    r"\s{1,2}\[(?:GCC|Clang) [^\]\n]{1,80}\]"
)
_INSTALLED = re.compile(r"/lib/python3\.\d")
_STYLE = re.compile(r"\x1b\[[\d;]*+m")
_SEEDS = {
    r"\btorch\b": "torch.manual_seed(0)",
    r"\bnumpy\.random\b": "numpy.random.seed(0)",
    r"(import|from) random\b": "random.seed(0)",
}

_Pairs = Iterator[tuple[int | None, int | None]]
"""Each pair has an index in both sequences, or None for the sequence that lacks the item."""


class ChangedLine(NamedTuple):
    """One line as two releases printed it. A side is None if that release lacks the line."""

    before: str | None
    after: str | None


class LineFields(TypedDict):
    """A ChangedLine as an answer holds it."""

    before: str | None
    after: str | None


class Why(IntEnum):
    """Why two lines differ. A line has the highest reason of its tokens."""

    SETUP = 1  # they name the environment's versions or folders
    VARIES = 2  # they differ between the runs of one release too
    UNCLEAR = 3  # a number varies, but that does not account for the difference
    CHANGED = 4


@dataclass(frozen=True)
class Setup:
    """The versions and paths that a script may print, whatever torch computes."""

    versions: Mapping[str, str] = field(default_factory=dict)  # by package
    folder: str = ""  # where environments are kept


@dataclass(frozen=True)
class _Line:
    text: str
    tokens: tuple[str, ...]

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(t for t in self.tokens if t.isidentifier() and not _NUMBER.fullmatch(t))


class Printed:
    """One release's first output, and the places where its later outputs differ from it."""

    def __init__(self, outputs: Sequence[str], tolerance: float | None = None) -> None:
        """Unless a tolerance is given, whole numbers must be equal."""
        self.tolerance = tolerance
        self.lines, *others = map(_lines, outputs)
        ordered = _sorted(self.lines)
        self.is_unordered = any(o != self.lines and _sorted(o) == ordered for o in others)
        self.outputs = outputs
        self.varying: dict[tuple[int, int], list[str]] = defaultdict(list)  # by line and token
        self.ragged: set[int] = set()  # the lines whose tokens come and go
        self.unsteady: set[tuple[str, ...]] = set()  # the words of the lines that come and go
        for other in others:
            self._learn(other)

    @property
    def varies(self) -> bool:
        return bool(self.varying or self.ragged or self.unsteady)

    @property
    def is_all_noise(self) -> bool:
        """Whether every line varies, and every number too."""
        if self.is_unordered:
            return self.in_order().is_all_noise
        noisy = {line for line, _ in self.varying}
        return len(noisy) == len(self.lines) > 0 and all(
            (number, place) in self.varying or not _NUMBER.fullmatch(token)
            for number, line in enumerate(self.lines)
            for place, token in enumerate(line.tokens)
        )

    def in_order(self) -> "Printed":
        """Sort the lines, for a script whose threads or processes print in any order."""
        outputs = ["\n".join(line.text for line in _sorted(_lines(o))) for o in self.outputs]
        return Printed(outputs, self.tolerance)

    def values_at(self, line: int, place: int) -> list[str]:
        return [self.lines[line].tokens[place], *self.varying.get((line, place), ())]

    def _learn(self, other: list[_Line]) -> None:
        for own, theirs in _paired_lines(self.lines, other):
            if own is None or theirs is None:
                line = self.lines[own] if own is not None else other[theirs or 0]
                self.unsteady.add(line.words)
                continue
            first, again = self.lines[own].tokens, other[theirs].tokens
            for i, j in _paired_tokens(first, again):
                if i is None or j is None:
                    self.ragged.add(own)
                elif not _agree(first[i], again[j], self.tolerance):
                    self.varying[own, i].append(again[j])


def differences(
    before: Printed, after: Printed, setups: tuple[Setup, Setup] | None = None
) -> list[tuple[ChangedLine, Why]]:
    """Return each line that differs, and why."""
    if before.is_unordered or after.is_unordered:
        before, after = before.in_order(), after.in_order()
    unsteady, found = before.unsteady | after.unsteady, []
    for i, j in _paired_lines(before.lines, after.lines):
        old = None if i is None else before.lines[i]
        new = None if j is None else after.lines[j]
        if i is not None and j is not None:
            why = max(_reasons(before, i, after, j, setups or (Setup(), Setup())), default=None)
        else:
            comes_and_goes = any(line and line.words in unsteady for line in (old, new))
            why = Why.VARIES if comes_and_goes else Why.CHANGED
        if why:
            found.append((ChangedLine(old.text if old else None, new.text if new else None), why))
    return found


def as_fields(lines: Sequence[ChangedLine]) -> list[LineFields]:
    return [LineFields(before=before, after=after) for before, after in lines]


def printed_number(outcome: Outcome, pattern: re.Pattern[str]) -> str | None:
    """Return the last number that the pattern picks from standard output, or else from stderr."""
    for stream in (outcome.stdout, outcome.stderr):
        picked = (match[1] or "" for match in pattern.finditer(_STYLE.sub("", stream)))
        if numbers := [text for text in map(str.strip, picked) if _NUMBER.fullmatch(text)]:
            return numbers[-1]
    return None


def how_to_steady(source: str) -> str:
    """Return advice for a script whose output varies from run to run."""
    source = source.replace("np.random", "numpy.random")
    used = (seed for sign, seed in _SEEDS.items() if re.search(sign, source))
    if missing := [seed for seed in used if seed.removesuffix("0)") not in source]:
        step = f"Seed it: call {' and '.join(missing)} before anything random."
    else:
        step = (
            "Seed each generator that it uses, add --env PYTHONHASHSEED=0 if it orders a set, "
            "and on a GPU call torch.use_deterministic_algorithms(True)."
        )
    return f"{step} Or pick one steady figure with --number."


def _lines(output: str) -> list[_Line]:
    texts = _PYTHON_BUILD.sub("", _STYLE.sub("", output)).splitlines()
    return [_Line(text.strip(), tuple(_TOKEN.findall(text))) for text in texts if text.strip()]


def _sorted(lines: list[_Line]) -> list[_Line]:
    return sorted(lines, key=lambda line: line.tokens)


def _paired_lines(one: Sequence[_Line], other: Sequence[_Line]) -> _Pairs:
    return _paired([line.words for line in one], [line.words for line in other])


def _paired_tokens(one: Sequence[str], other: Sequence[str]) -> _Pairs:
    return _paired(*([_NUMBER.sub("0", token) for token in side] for side in (one, other)))


def _reasons(
    before: Printed, old: int, after: Printed, new: int, setups: tuple[Setup, Setup]
) -> Iterator[Why]:
    """Yield a reason for each token that differs between two lines."""
    for i, j in _paired_tokens(before.lines[old].tokens, after.lines[new].tokens):
        if i is None or j is None:
            yield Why.VARIES if old in before.ragged or new in after.ragged else Why.CHANGED
            continue
        ones, others = before.values_at(old, i), after.values_at(new, j)
        if _agree(ones[0], others[0], before.tolerance):
            continue
        if len(ones) > 1 or len(others) > 1:
            runs = min(len(before.outputs), len(after.outputs))
            yield Why.UNCLEAR if _is_more_than_noise(ones, others, runs) else Why.VARIES
        else:
            yield Why.SETUP if _name_setups(ones[0], others[0], *setups) else Why.CHANGED


def _agree(one: str, other: str, tolerance: float | None) -> bool:
    if one == other:
        return True
    ones, others = _NUMBER.split(one), _NUMBER.split(other)  # words and numbers in turn
    return ones[::2] == others[::2] and all(
        _same_number(a, b, tolerance) for a, b in zip(ones[1::2], others[1::2], strict=True)
    )


def _same_number(one: str, other: str, tolerance: float | None) -> bool:
    a, b = float(one), float(other)
    if math.isnan(a) and math.isnan(b):
        return True
    are_whole = one.lstrip("+-").isdigit() and other.lstrip("+-").isdigit()
    if (are_whole and tolerance is None) or math.isinf(a):  # a long number overflows
        return one.lower().lstrip("+") == other.lower().lstrip("+")
    return math.isclose(a, b, rel_tol=TOLERANCE if tolerance is None else tolerance)


def _is_more_than_noise(ones: list[str], others: list[str], runs: int) -> bool:
    """Whether a varying number lies far apart on two releases, or may vary on only one of them.

    Whole numbers are never judged so, since process ids and a clock's fields come in clusters.
    """
    tokens = [*ones, *others]
    if not all(map(_NUMBER.fullmatch, tokens)) or all(token.isdigit() for token in tokens):
        return False
    a, b = list(map(float, ones)), list(map(float, others))
    if not all(map(math.isfinite, a + b)):
        return all(map(math.isfinite, a)) or all(map(math.isfinite, b))
    # A rounded time may take a few values on one release, and always the same on the other.
    if min(len(a), len(b)) == 1 and (runs < TRIALS or len(set(a + b)) > TRIALS):
        return True
    gap = max(min(a) - max(b), min(b) - max(a))
    return gap > _FAR * max(max(a) - min(a), max(b) - min(b))


def _name_setups(one: str, other: str, before: Setup, after: Setup) -> bool:
    """Whether two tokens differ only in the version of one package, or are installed paths."""

    def is_installed(token: str, setup: Setup) -> bool:
        is_ours = bool(setup.folder) and token.startswith(setup.folder)
        return token.startswith("/") and (is_ours or bool(_INSTALLED.search(token)))

    def packages_in(token: str, setup: Setup) -> set[str]:
        named = {version.partition("+")[0] for version in [token, *_VERSION.findall(token)]}
        return {name for name, v in setup.versions.items() if v.partition("+")[0] in named}

    if is_installed(one, before) and is_installed(other, after):
        return True
    shared = packages_in(one, before) & packages_in(other, after)
    is_whole = any((before.versions[n], after.versions[n]) == (one, other) for n in shared)
    return is_whole or (bool(shared) and _VERSION.sub("", one) == _VERSION.sub("", other))


def _paired(one: Sequence[Hashable], other: Sequence[Hashable]) -> _Pairs:
    """Line up two sequences in linear time, so that an extra item does not shift the rest.

    difflib takes cubic time at worst. Here an item is extra if the rest of its own side has more
    like it than the rest of the other side, and the item opposite it is not extra too.
    """
    surplus = Counter(one)
    surplus.subtract(other)
    i = j = 0
    while i < len(one) and j < len(other):
        is_extra, faces_extra = surplus[one[i]] > 0, surplus[other[j]] < 0
        is_pair = one[i] == other[j] or is_extra == faces_extra or len(one) == len(other)
        yield (i if is_pair or is_extra else None), (j if is_pair or faces_extra else None)
        if is_pair or is_extra:
            surplus[one[i]] -= 1
            i += 1
        if is_pair or faces_extra:
            surplus[other[j]] += 1
            j += 1
    yield from ((place, None) for place in range(i, len(one)))
    yield from ((None, place) for place in range(j, len(other)))
