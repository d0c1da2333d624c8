"""A watcher for a script that reduce/probes.py has rewritten to pass its values through `saw`.

With the setting `literals`, it notes each expression's first value as code that makes one like it.
Otherwise it notes a digest of every value.
"""

from __future__ import annotations

import builtins
import hashlib
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

MOST_ITEMS = 4


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def literal(value: Any) -> str:
    """A tensor keeps its shape, type and device, but not its numbers. Raises if there is none."""
    if type(value) is float and math.isfinite(value):
        return repr(float(f"{value:.3g}"))
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if type(value) in (tuple, list) and len(value) <= MOST_ITEMS:
        items = ", ".join(map(literal, value))
        return f"[{items}]" if type(value) is list or len(value) == 1 else f"({items})"
    if is_a(value, "numpy", "generic"):
        return f"numpy.{type(value).__name__}({literal(value.item())})"
    if is_a(value, "numpy", "ndarray"):
        return f"numpy.ones({value.shape}, dtype=numpy.{value.dtype.name})"
    if is_a(value, "torch", "dtype"):
        return str(value)
    if is_a(value, "torch", "Tensor"):
        return tensor_literal(value)
    raise ValueError("it has no literal")


def tensor_literal(tensor: Any) -> str:
    arguments = [str(size) for size in tensor.shape] or ["()"]
    if str(tensor.dtype) != "torch.float32":
        arguments.append(f"dtype={tensor.dtype}")
    if tensor.device.type != "cpu":
        arguments.append(f"device={tensor.device.type!r}")
    if tensor.requires_grad:
        arguments.append("requires_grad=True")
    function = "ones" if tensor.is_floating_point() else "zeros"  # 0 is always a valid index
    return f"torch.{function}({', '.join(arguments)})"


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
    script: str, settings: dict[str, object], note: Callable[[dict[str, object]], None]
) -> Iterator[None]:
    noted: set[object] = set()

    def note_literal(expression: str, value: object) -> None:
        if expression not in noted:
            noted.add(expression)
            with suppress(Exception):
                note({"expression": expression, "value": literal(value)})

    def note_digest(expression: str, value: object) -> None:
        digest = hashlib.sha256(ascii(contents(value)).encode()).hexdigest()[:16]
        if (expression, digest) not in noted:
            noted.add((expression, digest))
            note({"expression": expression, "value": digest})

    def saw(expression: str, value: object) -> object:
        (note_literal if settings["literals"] else note_digest)(expression, value)
        return value

    vars(builtins)["_torch_repro_saw"] = saw
    yield
