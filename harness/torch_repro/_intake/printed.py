"""Find what a run printed among a report's quotes, and make a pattern that finds it again."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from torch_repro._intake.checks import ends_in_difference, printed_comparisons
from torch_repro._intake.facts import mentions
from torch_repro._intake.quotes import without_wishes
from torch_repro._script.flow import is_main_guard
from torch_repro._script.repro import Repro
from torch_repro._verdict.outcome import Outcome

_NUMBER = re.compile(r"-?\d[\d.]*(?:e[-+]?\d+)?")
# This matches a value in lower-case text, but not the digits of a name or of a version.
_VALUE = re.compile(
    r"(?<![\w.])(-?inf|nan|true|false|none|-?\d++\.?+\d*+(?:e[-+]?\d+)?)[sj]?(?!\w|\.\d)"
)
# This matches what differs between devices or releases, while the value is the same.
_INCIDENTAL = re.compile(r",?\s*+(?:device='\w+(?::\d+)?'|grad_fn=<[\w:]+>)")
_GAP = r"[ \t\r]*+"
_NAN = r"(?<![\w.])nanj?\b"
_LARGE_GAP = 0.01
_NO_ROUNDING = r"-?(?!0\.000)[\d.]*[1-9][\d.]*+(?:e\+\d+)?"  # this matches 0.001 and more
_NOT_FINITE = {"nan", "inf", "-inf"}
_PRINTERS = ("print(", "displayhook(")
_TRUTHS = {"true", "false"}
_TELLING_LENGTH = 8
"""A shorter line, such as "1", may stand in a sentence by chance."""
_TELLING_DIGITS = 5
"""So may a value of fewer digits."""
_SHORT_REMARK = 3
"""A remark of so few words, such as "prints 1", is no such sentence."""

_Result = tuple[str | float, ...]


class Output(NamedTuple):
    pattern: str  # it is used as --expect-output
    quote: str
    is_contested: bool = False  # the report may give this as the right output, or as the input


def find_output(repro: Repro, run: Outcome, quotes: Sequence[str]) -> Output | None:
    """Return the run's output if the report has all of it, in order."""
    lines, quoted = _own_lines(repro, run), _quoted_lines(quotes)
    if lines and _in_order(lines, quoted, _is_same):
        is_contested = _contradicts(_phrases(quoted), lines, lines)
        return Output(_pattern(lines), " / ".join(lines), is_contested)
    # Numbers from random inputs differ. A nan or a comparison's result comes again all the same.
    verdicts = [line for line in lines if is_random(repro) and _is_verdict(line)]
    if verdicts and (alike := _in_order(lines, quoted, _differs_in_numbers)):
        return Output(_pattern(verdicts, _NUMBER.pattern), " / ".join(filter(_is_verdict, alike)))
    return None


def find_part(repro: Repro, run: Outcome, quotes: Sequence[str]) -> Output | None:
    """Return the lines whose values the report has.

    Reports also show their inputs and the right result, so other runs must bear this out.
    """
    lines, quoted = _own_lines(repro, run), _quoted_lines(quotes)
    if repro.about.stand_in:
        return None
    code = (line.partition("#") for line in repro.source.split("\n"))
    remarks = {without_wishes(c.strip("# ")) for line, _, c in code if mentions(line, *_PRINTERS)}
    unused = {result for quote in quoted for result in _said(quote, quote in remarks)}
    found: list[str] = []
    rest: list[str] = []
    for line in lines:
        value = line.rpartition(": ")[2]
        said = unused & {_tensors(value), tuple(_values(value))} or _rounded_to(value, unused)
        unused -= said
        (found if said else rest).append(line)
    # If a line comes twice and is quoted once, the reporter got something else the other time.
    is_refuted = not {*map(_unspaced, found)}.isdisjoint(map(_unspaced, rest))
    if found and not is_refuted and not _contradicts(quoted, rest, lines):
        is_contested = bool(rest) or _contradicts(_phrases(quoted), lines, lines)
        return Output(_pattern(found), " / ".join(found), is_contested)
    return None


def find_nan(repro: Repro, run: Outcome, quotes: Sequence[str]) -> Output | None:
    """Return a nan that the report speaks of, if its code does not put one in."""
    lines, quoted = _own_lines(repro, run), _quoted_lines(quotes)
    if repro.about.stand_in:
        return _not_finite_on_cpu(repro, lines, quoted)
    with_nan = [line for line in lines if "nan" in line and "nan" in _values(line)]
    if not with_nan or "nan" in _values(ast.unparse(repro.tree)):
        return None
    if not is_random(repro) and _contradicts(quoted, with_nan, lines):
        return None
    if not any("nan" in _values(without_wishes(quote)) for quote in quoted):
        return None
    return Output(_NAN, "nan", is_contested="nan" not in _values(without_wishes(repro.about.title)))


def _not_finite_on_cpu(repro: Repro, lines: list[str], quoted: list[str]) -> Output | None:
    """A stand-in prints the CPU's values in the GPU's lines too, so only some lines can agree."""
    by_shape = {_shape(quote): quote for quote in quoted}
    for line in lines:
        if _NOT_FINITE & {*_values(line)} and (quote := by_shape.get(_shape(line))):
            # If the input has a nan or an inf, the GPU's finite value may be the wrong one.
            is_given = bool(_NOT_FINITE & {*_values(ast.unparse(repro.tree))})
            is_contested = is_given or mentions(quote.lower(), "cuda", "gpu")
            return Output(_pattern([line], _NUMBER.pattern), quote, is_contested)
    return None


def find_mismatch(repro: Repro, run: Outcome, quotes: Sequence[str]) -> Output | None:
    """Return the comparisons that print False, or else a large difference that is printed last."""
    lines = _own_lines(repro, run)
    truths = [line for line in lines if _TRUTHS & {*_values(line)}]
    failed = [line for line in truths if "false" in _values(line)]
    if not lines:
        return None
    if failed and len(truths) == printed_comparisons(repro.tree):  # no other print gave one
        is_contested = _contradicts(_phrases(_quoted_lines(quotes)), failed, lines)
        return Output(_pattern(failed, _NUMBER.pattern), " / ".join(failed), is_contested)
    # In 16 bits, rounding alone makes a large difference.
    if ends_in_difference(repro.tree) and not mentions(repro.source, "float16", "half", "autocast"):
        match _values(lines[-1]):
            case [float(gap)] if abs(gap) >= _LARGE_GAP:
                pattern = _pattern(lines[-1:], _NO_ROUNDING)
                return Output(rf"{pattern}\s*+\Z", lines[-1], is_contested=True)
    return None


def printed_lines(run: Outcome) -> list[str]:
    """Return the lines of standard output, except blank ones and those that give a version."""
    versions = [
        value for value in (run.torch, *run.setup.values()) if value and value.count(".") > 1
    ]
    lines = (line.strip() for line in run.stdout.split("\n"))
    return [line for line in lines if line and not mentions(line, *versions)]


def without_numbers(text: str) -> str:
    return _NUMBER.sub("#", "".join(text.split()))


def _own_lines(repro: Repro, run: Outcome) -> list[str]:
    fixed = set(_always_printed(repro.tree))
    return _unwrapped("\n".join(line for line in printed_lines(run) if line not in fixed))


def _quoted_lines(quotes: Sequence[str]) -> list[str]:
    return [line for quote in quotes for line in _unwrapped(quote)]


def _phrases(quoted: list[str]) -> list[str]:
    """Take the code in backticks out of its sentences."""
    return [part for line in quoted for part in without_wishes(line).split("`")]


def _unwrapped(text: str) -> list[str]:
    """Split a text into lines, with each tensor on one."""
    return [line for line in text.replace(",\n", ", ").split("\n") if line]


def _always_printed(node: ast.AST) -> Iterator[str]:
    """Yield the fixed texts that the code prints under no condition. They tell nothing."""
    match node:
        case ast.Call(ast.Name("print"), [ast.Constant(str(text))]):
            yield from (line.strip() for line in text.split("\n"))
        case ast.If() | ast.Try() | ast.expr() if not is_main_guard(node):
            return
    for child in ast.iter_child_nodes(node):
        yield from _always_printed(child)


def _in_order(
    lines: list[str], quoted: list[str], agree: Callable[[str, str], bool]
) -> list[str] | None:
    """Return a quoted line for each line, each further down than the last."""
    remaining = iter(quoted)
    found = [next((quote for quote in remaining if agree(line, quote)), "") for line in lines]
    return found if all(found) else None


def _is_same(line: str, quote: str) -> bool:
    if _unspaced(line) == _unspaced(quote):
        return True
    if len(_unspaced(line)) > len(f"tensor({quote})"):
        return False
    ours, theirs = _words(line), _words(without_wishes(quote))
    is_remark = len(_words(quote)) <= _SHORT_REMARK and not quote.startswith(("tensor(", "["))
    if is_remark and line.removeprefix("tensor(").removesuffix(")") in theirs:
        return True
    may_be_part = len(line) >= _TELLING_LENGTH or is_remark
    return may_be_part and f" {' '.join(ours)} " in f" {' '.join(theirs)} "


def _differs_in_numbers(line: str, quote: str) -> bool:
    return _shape(line) == _shape(quote)


def _said(quote: str, is_remark: bool) -> list[_Result]:
    """List the tensors in a quote, or else its values if they are unlikely to be chance."""
    claim = without_wishes(quote)
    if "tensor(" in claim:  # a pasted tensor must have the same type too
        return [(tensor,) for tensor in _tensors(claim)]
    values = tuple(_values(claim.rpartition(": ")[2]))
    return [values] if values and (_is_telling(values) or is_remark) else []


def _is_telling(values: _Result) -> bool:
    digits = "".join(f"{value:g}" for value in values if isinstance(value, float))
    return sum(map(str.isdigit, digits)) >= _TELLING_DIGITS


def _rounded_to(line: str, said: set[_Result]) -> set[_Result]:
    """Return the one result that a printed tensor rounds. Of two, either may be the right one."""

    def rounded(result: _Result) -> _Result:
        style = ".4e" if "e-" in line or "e+" in line else ".4f"
        return tuple(float(format(x, style)) if isinstance(x, float) else x for x in result)

    printed = tuple(_values(line))
    found = {result for result in said if rounded(result) == printed}
    return found if "tensor(" in line and _is_telling(printed) and len(found) == 1 else set()


def _tensors(text: str) -> tuple[str, ...]:
    return tuple(f"({part.partition(')')[0]})" for part in _unspaced(text).split("tensor(")[1:])


def _contradicts(quoted: list[str], lines: list[str], printed: list[str]) -> bool:
    """Tell whether the report has one of the lines with values that the run never printed."""
    frames, seen = set(map(_frame, lines)), set(map(_unspaced, printed))
    return any(_frame(quote) in frames and _unspaced(quote) not in seen for quote in quoted)


def _values(text: str) -> list[str | float]:
    found = _VALUE.findall(_INCIDENTAL.sub("", text).lower())
    return [value if value.lstrip("-").isalpha() else float(value) for value in found]


def _frame(line: str) -> str:
    return "".join(_VALUE.sub("#", " ".join(_words(line)).lower()).split())


@lru_cache(maxsize=2)  # one long line is compared with every line of a long log
def _shape(line: str) -> str:
    return without_numbers(_unspaced(line))


@lru_cache(maxsize=2)
def _unspaced(line: str) -> str:
    return "".join(_words(line))


def _words(line: str) -> list[str]:
    return _INCIDENTAL.sub("", line).replace("`", " ").replace("**", "").split()


def is_random(repro: Repro) -> bool:
    return mentions(repro.source, "rand", "normal", "uniform", "nn.")


def _is_verdict(line: str) -> bool:
    is_truth = line.endswith(("True", "False", "True)", "False)"))
    return is_truth or bool(_NOT_FINITE & {*_values(line)})


def _pattern(lines: list[str], number: str = "") -> str:
    """Match these lines in order, with any `number` for each. Atomic groups keep that linear."""

    def word(text: str) -> str:
        if text.startswith("grad_fn=<"):  # releases rename these functions
            return "grad_fn=<[^>]*+>" + re.escape(text.partition(">")[2])
        numbers = f"{_GAP}{number}{_GAP}"
        parts = map(re.escape, _NUMBER.split(text) if number else [text])
        return numbers.join(parts).replace(",", r",\s*+").replace("\\[", f"\\[{_GAP}")

    def one(line: str) -> str:
        return f"^{_GAP}{_GAP.join(map(word, line.split()))}{_GAP}$"

    first, *rest = map(one, lines)
    return first + "".join(rf"(?>[\s\S]*?{pattern})" for pattern in rest)
