"""What --track, --number and --tolerance ask for."""

import math
import re
from dataclasses import dataclass
from typing import Literal, get_args

from torch_repro._common.errors import InputError

Quantity = Literal["output", "time", "memory"]


@dataclass(frozen=True)
class Request:
    quantity: Quantity
    number: re.Pattern[str] | None = None
    tolerance: float | None = None

    @property
    def flags(self) -> list[str]:
        pattern = self.number.pattern if self.number else None
        values = {"track": self.quantity, "number": pattern, "tolerance": self.tolerance}
        return [f"--{name}={value}" for name, value in values.items() if value is not None]


def parse_track(quantity: Quantity, number: str | None, tolerance: float | None) -> Request:
    if quantity not in get_args(Quantity):
        raise InputError(f"--track is {quantity!r}.", "Choose output, time or memory.")
    example = "Give a fraction, such as 0.1 for 10%."
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InputError(f"--tolerance is {tolerance}.", example)
    if tolerance == 0 and quantity != "output":
        raise InputError(f"--tolerance is 0, and no two runs take the same {quantity}.", example)
    return Request(quantity, None if number is None else _parse_number(number), tolerance)


def _parse_number(text: str) -> re.Pattern[str]:
    example = r"Put the figure in parentheses, as in 'took ([\d.]+)'."
    try:
        pattern = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise InputError(f"--number is not a regular expression: {error}.", example) from None
    if pattern.groups != 1:
        raise InputError(f"--number has {pattern.groups} groups, and needs one.", example)
    return pattern
