"""The values of a guard's test, and the operations on version numbers that such tests use."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

Unknown = Enum("Unknown", "UNKNOWN")
UNKNOWN = Unknown.UNKNOWN


class Value(NamedTuple):
    known: Any  # or UNKNOWN
    by_release: bool  # it could be different on another release


FREE = Value(UNKNOWN, False)
"""The release has no say in it, so a test of it can go either way."""
HIDDEN = Value(UNKNOWN, True)
"""The release decides it, in a way that was not worked out. What it guards is left alone."""


class ReleaseString(str):
    """This is `torch.__version__`: a string that compares as a version."""


_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
SIGNS = {"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE}
CONVERSIONS: dict[str, Callable[..., object]] = {
    **{f"builtins.{kind.__name__}": kind for kind in (bool, float, int, tuple)},
    "builtins.str": lambda value: str(value) if isinstance(value, str | int | Version) else UNKNOWN,
    "builtins.list": tuple,
    "builtins.len": len,
}
_STRING_METHODS = {"endswith", "partition", "rsplit", "split", "startswith", "strip"}
_VERSION_PARTS = {"base_version", "major", "micro", "minor", "public", "release"}
_NUMBERS = re.compile(r"\d+(\.\d+)*")


def is_open(value: Value) -> bool:
    """Tell whether a test with this value can let code run."""
    return not value.by_release or (value.known is not UNKNOWN and bool(value.known))


def unknown(values: Iterable[Value]) -> Value:
    """Return the result of some operation on the values."""
    return Value(UNKNOWN, any(value.by_release for value in values))


def apply(function: Callable[..., object], *values: Value) -> Value:
    result = unknown(values)
    if any(value.known is UNKNOWN for value in values):
        return result
    try:
        return result._replace(known=function(*(value.known for value in values)))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return result


def negated(value: Value) -> Value:
    return apply(operator.not_, value)


def all_of(values: Sequence[Value]) -> Value:
    return negated(any_of([negated(value) for value in values]))


def any_of(values: Sequence[Value]) -> Value:
    known = [value for value in values if value.known is not UNKNOWN]
    true = [value for value in known if value.known]
    if sure := [value for value in true if value.by_release]:
        return sure[0]
    if HIDDEN in values:
        return HIDDEN
    if true or len(known) < len(values):
        return true[0] if true else FREE
    return Value(False, any(value.by_release for value in values))


def compare(sign: type[ast.cmpop], left: object, right: object) -> object:
    is_version = any(isinstance(side, ReleaseString | Version) for side in (left, right))
    if is_version and sign in SIGNS.values():
        try:
            left, right = as_version(left), as_version(right)
        except InvalidVersion:
            left, right = str(left), str(right)
    return _COMPARISONS[sign](left, right)


def as_version(value: object) -> Version:
    if not isinstance(value, str | tuple | Version):
        raise TypeError(value)
    text = ".".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return Version(text)


def is_version(value: object) -> bool:
    return isinstance(value, Version) or (isinstance(value, str) and bool(_NUMBERS.match(value)))


def meets(requirement: str, version: str) -> bool:
    return Requirement(requirement).specifier.contains(version)


def item(container: Any, index: Any) -> object:
    return (container.release if isinstance(container, Version) else container)[index]


def attribute(owner: object, name: str) -> object:
    """Return a part of a version, or a string's method."""
    if name not in (_VERSION_PARTS if isinstance(owner, Version) else _STRING_METHODS):
        raise AttributeError(name)
    return getattr(owner, name)


def call_method(method: Callable[..., object], *arguments: object) -> object:
    """Call a string's method. A list becomes a tuple, so that every value can be hashed."""
    result = method(*arguments)
    return tuple(result) if isinstance(result, list) else result


def integers(texts: Iterable[str]) -> tuple[int, ...]:
    return tuple(map(int, texts))
