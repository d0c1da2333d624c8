"""The parts of a module's outline: its scopes, bindings and sites, and the guards around them.

They refer to each other in circles, so they are compared by identity and have no long repr.
"""

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch_repro._script.syntax import Definition
from torch_repro._uses.sources import Source

Position = tuple[int, int]
"""A line and a column."""
END: Position = (1 << 60, 0)

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def start(node: ast.expr | ast.stmt) -> Position:
    return node.lineno, node.col_offset


def end(node: ast.expr | ast.stmt) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


@dataclass(eq=False, repr=False)
class Module:
    path: Path
    source: Source
    is_own: bool  # False for a file of an installed dependency
    sites: list["Site"] = field(default_factory=list)
    stores: list["Store"] = field(default_factory=list)
    # These strings could be names, and stand in these places.
    strings: dict[str, list["Place"]] = field(default_factory=lambda: defaultdict(list))
    scope: "Scope" = field(init=False)

    def __post_init__(self) -> None:
        self.scope = Scope(self, None, None)


@dataclass(eq=False, repr=False, slots=True)
class Scope:
    module: Module
    node: Definition | ast.Lambda | Comprehension | None  # None for the module's own
    outside: "Place | None"  # where it is defined
    bindings: dict[str, list["Binding"]] = field(default_factory=lambda: defaultdict(list))
    # These are made by inner functions, through `global` or `nonlocal`, at any time.
    rebindings: dict[str, list["Binding"]] = field(default_factory=lambda: defaultdict(list))
    # A class's methods assign these to `self`.
    fields: dict[str, list["Binding"]] = field(default_factory=lambda: defaultdict(list))
    stars: list["Imported"] = field(default_factory=list)
    returns: list["Binding"] = field(default_factory=list)
    end: "Place | None" = None  # after its last statement, unless it always leaves before

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)

    def and_outer(self) -> list["Scope"]:
        scopes = [self]
        while outside := scopes[-1].outside:
            scopes.append(outside.scope)
        return scopes


@dataclass(eq=False, repr=False, slots=True)
class Place:
    """Code runs in a place if its parent is reached and its guard lets it through."""

    scope: Scope
    parent: "Place | None" = None
    guard: "Guard | None" = None
    attempt: "Attempt | None" = None  # the innermost that would catch an error raised here

    def under(self, guard: "Guard") -> "Place":
        return Place(self.scope, self, guard, self.attempt)

    @property
    def on_import(self) -> bool:
        return not any(scope.is_function for scope in self.scope.and_outer())


class Imported(NamedTuple):
    """`from module import name`, or without a name the module itself."""

    module: str
    name: str = ""
    level: int = 0  # the dots before a relative import


class Parameter(NamedTuple):
    name: str
    annotation: ast.expr | None


@dataclass(eq=False, repr=False, slots=True)
class Binding:
    """A name gets a value. None stands for a value that is not followed."""

    value: ast.expr | Imported | Parameter | Scope | None
    place: Place
    at: Position
    until: Position  # code from `at` up to here runs only after the binding has
    loop_start: Position | None = None  # of the outermost loop around it


@dataclass(eq=False, repr=False, slots=True)
class Site:
    """An import, or a name with all the attributes that follow it."""

    what: ast.expr | Imported
    place: Place
    at: Position
    call: ast.Call | None = None


class Store(NamedTuple):
    """An assignment to an attribute or an item."""

    target: ast.Attribute | ast.Subscript
    value: ast.expr | None
    place: Place
    at: Position


@dataclass(eq=False, repr=False, slots=True)
class Attempt:
    """The body of a `try`, or of a `with` that swallows errors."""

    body: list[ast.stmt]
    handled: set[str]  # the names of the errors after which the program goes on
    outer: "Attempt | None"
    sites: list[Site] = field(default_factory=list)


class Test(NamedTuple):
    """The code runs if an expression, evaluated in `place`, is true or is false."""

    test: ast.expr
    is_true: bool
    place: Place
    else_fails: bool = False  # on the other outcome, the program ends with an error of its own


class Decorated(NamedTuple):
    """The code runs unless a decorator, such as a test's mark, skips it."""

    decorator: ast.expr
    place: Place
    is_test: bool


class Tried(NamedTuple):
    """The code runs if an attempt has failed, or has not, by a position."""

    attempt: Attempt
    has_failed: bool
    by: Position = END


class Either(NamedTuple):
    """The code follows a statement that can leave early, and runs if one of its ends is reached."""

    ends: list[Place]


Guard = Test | Decorated | Tried | Either
