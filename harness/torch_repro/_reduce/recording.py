"""What one process did with torch, as inside/record.py noted it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec

REFERENCE = re.compile(r"«(\d+)»")
"""In a step's code, this stands for the result of the step with that number."""

Kind = Literal[
    "call",  # of a function, a method or an operator
    "forward",  # a call of a library's own module
    "read",  # of an attribute or an item
    "write",
    "state",  # a write of an attribute that only the library uses
    "enter",  # a `with` block
    "exit",
    "import",
    "made",  # a value that no step made, written from its structure
    "input",  # a file that no step wrote
    "value",  # one of the user's own values, in `content`
    "definition",  # a library's function or class
]


class Function(msgspec.Struct, frozen=True):
    file: str
    line: int
    name: str
    names: dict[str, str]  # code for the globals that it uses
    defaults: dict[str, str]
    alias: str = ""  # a method's name in its class


class Definition(msgspec.Struct, frozen=True):
    """A class has its members here. A function is its one "method", and has no `bases`."""

    methods: list[Function]
    bases: list[str] | None = None
    attributes: dict[str, str] = {}


class Step(msgspec.Struct, frozen=True):
    """One use of torch, as a line of code, and what came of it."""

    number: int = msgspec.field(name="step")
    kind: Kind
    code: str | None = None  # None if an argument cannot be written
    site: str = ""  # file:line:count in the library
    within: int | None = None  # torch called the library back during this step
    is_running: bool = False  # the process crashed or hung in it
    # These describe the result.
    name: str = "value"  # a name for its variable
    sort: Literal["plain", "tensor", "graph", "object"] = "plain"  # a "graph" requires a gradient
    like: str | None = None  # code for a stand-in, such as a tensor of the same shape
    same: int | None = None  # it is this earlier step's result; an exit names its `enter`
    is_view: bool = False
    shown: str | None = None  # its repr, if it is a constant such as True
    # These describe its exception or warning.
    error: str = ""
    error_class: str = ""  # the nearest class that needs no library
    message: str = ""
    is_warning: bool = False
    is_library_error: bool = False  # it came from code that torch called back
    warning: str = ""
    # Only some steps have these.
    operands: dict[int, list[str]] = {}  # the numbers that a function of NumPy was given
    content: Any = None
    definition: Definition | None = None

    @property
    def uses(self) -> list[int]:
        return references(self.code or "")

    @property
    def place(self) -> tuple[str, int]:
        file, line, _ = self.site.rsplit(":", 2)
        return file, int(line)


def references(code: str) -> list[int]:
    return [int(number) for number in REFERENCE.findall(code)]


@dataclass
class Recording:
    steps: dict[int, Step] = field(default_factory=dict)
    has_failed: bool = False
    raised: list[int] = field(default_factory=list)  # the failure came out of these steps
    checked_after: int = 0  # the failing functions made their last check after this step
    sources: dict[str, str] = field(default_factory=dict)  # the files of its definitions
    samples: dict[str, str] = field(default_factory=dict)  # what torch.load gave, by its site
    needs_import: set[str] = field(default_factory=set)  # `import torch` leaves these out

    @classmethod
    def read(cls, notes: Iterable[Mapping[str, Any]]) -> "Recording":
        found, loaded = cls(), set()
        fields: dict[int, dict[str, Any]] = {}
        for note in notes:
            match note:
                case {"step": number}:
                    fields.setdefault(number, {}).update(note)
                case {"failure": numbers, "checked_after": step}:
                    found.has_failed, found.raised, found.checked_after = True, numbers, step
                case {"file": file, "text": text}:
                    found.sources[file] = text
                case {"loaded": site, "sample": sample}:
                    found.samples[site] = sample
                case {"module": name}:
                    found.needs_import.add(name)
                case {"loaded_with_torch": names}:
                    loaded.update(names)
        found.needs_import -= loaded
        whole = {number: step for number, step in sorted(fields.items()) if "kind" in step}
        found.steps = msgspec.convert(whole, dict[int, Step], strict=False)
        found.raised = [number for number in found.raised if number in found.steps]
        return found

    @cached_property
    def turns(self) -> dict[int, tuple[str, int]]:
        """Give each step's site, and how many steps that site had made by then."""
        seen: Counter[str] = Counter()
        turns = {}
        for step in self.steps.values():
            if step.site:
                seen[step.site] += 1
                turns[step.number] = step.site, seen[step.site]
        return turns

    @cached_property
    def by_turn(self) -> dict[tuple[str, int], Step]:
        return {turn: self.steps[number] for number, turn in self.turns.items()}

    def twin(self, step: Step, other: "Recording") -> Step | None:
        """Find the step that another release's run made in place of one of these."""
        return other.by_turn.get(self.turns.get(step.number, ("", 0)))

    def enclosing(self, step: Step) -> Iterator[Step]:
        """Yield the steps that were under way during this one, the innermost first."""
        while step.within in self.steps:
            step = self.steps[step.within]
            yield step
