"""A watcher for a script that reduce/probes.py has rewritten to pass its values through `saw`.

With the settings that `Literals` takes, it notes each expression's first value as code that makes
one like it. With none, it notes a digest of every value.
"""

from __future__ import annotations

import builtins
import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .kinds import is_a

MOST_ITEMS = 4
MADE_UP = {bool: True, int: 1, float: 1.0, str: "text"}


class Literals:
    """Writes values as code, and gives away no value that may come from the user's data.

    A string is written only if it is among the script's own `constants`, which are given as their
    reprs. If the script `has_data`, the same holds for numbers and sizes, and the rest are made up.
    """

    def __init__(self, constants: list[str], has_data: bool) -> None:
        self.constants, self.has_data = set(constants), has_data

    def of(self, value: Any) -> str:
        """A tensor keeps its shape, type and device, but not its numbers. Raises if none fits."""
        if value is None or type(value) in MADE_UP:
            return self.of_scalar(value)
        if type(value) in (tuple, list) and len(value) <= MOST_ITEMS:
            items = ", ".join(map(self.of, value))
            return f"[{items}]" if type(value) is list or len(value) == 1 else f"({items})"
        if is_a(value, "numpy", "generic"):
            return f"numpy.{type(value).__name__}({self.of(value.item())})"
        if is_a(value, "numpy", "ndarray"):
            return f"numpy.ones({self.shape(value)}, dtype=numpy.{value.dtype.name})"
        if is_a(value, "torch", "dtype"):
            return str(value)
        if is_a(value, "torch", "Tensor"):
            return self.of_tensor(value)
        raise ValueError("it has no literal")

    def of_scalar(self, value: Any) -> str:
        if value is None or repr(value) in self.constants:
            return repr(value)
        if self.has_data:
            return repr(MADE_UP[type(value)])
        if type(value) is str or (type(value) is float and not math.isfinite(value)):
            raise ValueError("it has no literal")  # a string may be a path, or a secret
        return repr(float(f"{value:.3g}") if type(value) is float else value)

    def of_tensor(self, tensor: Any) -> str:
        arguments = [str(size) for size in self.shape(tensor)] or ["()"]
        if str(tensor.dtype) != "torch.float32":
            arguments.append(f"dtype={tensor.dtype}")
        if tensor.device.type != "cpu":
            arguments.append(f"device={tensor.device.type!r}")
        if tensor.requires_grad:
            arguments.append("requires_grad=True")
        function = "ones" if tensor.is_floating_point() else "zeros"  # 0 is always a valid index
        return f"torch.{function}({', '.join(arguments)})"

    def shape(self, array: Any) -> tuple[int, ...]:
        """Sizes of 0 and 1 stay, since they behave like no other."""
        return tuple(
            min(size, 2) if self.has_data and str(size) not in self.constants else size
            for size in array.shape
        )


def contents(value: Any) -> object:
    """What does not change from run to run, as an address does."""
    if value is None or isinstance(value, (bool, int, float, complex, str, bytes)):
        return value
    if isinstance(value, dict):
        return contents(list(value.items()))
    if isinstance(value, (tuple, list)):
        return [contents(item) for item in value]
    if hasattr(value, "tolist"):
        with suppress(Exception):  # some layouts and devices have no list
            return str(value.dtype), value.tolist()
    return type(value).__name__


@contextmanager
def watching(
    script: str, settings: dict[str, Any], note: Callable[[dict[str, object]], None]
) -> Iterator[None]:
    noted: set[object] = set()
    wanted = "constants" in settings
    literals = Literals(settings["constants"], settings["has_data"]) if wanted else None

    def note_literal(expression: str, value: object) -> None:
        if literals and expression not in noted:
            noted.add(expression)
            with suppress(Exception):
                note({"expression": expression, "value": literals.of(value)})

    def note_digest(expression: str, value: object) -> None:
        digest = hashlib.sha256(ascii(contents(value)).encode()).hexdigest()[:16]
        if (expression, digest) not in noted:
            noted.add((expression, digest))
            note({"expression": expression, "value": digest})

    def saw(expression: str, value: object) -> object:
        (note_literal if literals else note_digest)(expression, value)
        return value

    vars(builtins)["_torch_repro_saw"] = saw
    yield
