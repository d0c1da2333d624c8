"""Small pieces of sentences."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 4) -> str:
    """Such as "a, b and c", or "a, b, c and 7 more"."""
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if names[most:] else [*names]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shortened(line: str, width: int) -> str:
    return line if len(line) <= width else line[: width - 1] + "…"


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]
