"""Which of a repro's cells on one platform can be set side by side; see packages/builds.py."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from torch_repro._results.cell import Cell


def uneven_cells(cells: Iterable[Cell]) -> list[Cell]:
    """The +cpu cells at which the result changes together with the kind of build."""
    on_cpu = sorted(filter(_is_compared, cells), key=lambda cell: cell.release)
    return [
        older if older.is_cpu_build else newer
        for older, newer in pairwise(on_cpu)
        if older.is_cpu_build != newer.is_cpu_build and _result(older) != _result(newer)
    ]


def comparable_cells(cells: Sequence[Cell]) -> list[Cell]:
    """While the build may be what changes the result, only the commoner kind of build counts."""
    if not uneven_cells(cells):
        return list(cells)
    keeps_cpu_builds = not are_mostly_default(cells)
    return [c for c in cells if not _is_compared(c) or c.is_cpu_build == keeps_cpu_builds]


def are_mostly_default(cells: Iterable[Cell]) -> bool:
    """Whether there are cells on the CPU, and at least half ran on the default index's builds."""
    kinds = [cell.is_cpu_build for cell in cells if _is_compared(cell)]
    return bool(kinds) and 2 * sum(kinds) <= len(kinds)


def _is_compared(cell: Cell) -> bool:
    return cell.device == "cpu" and not cell.workaround


def _result(cell: Cell) -> tuple[str, str]:
    return cell.ending, cell.outcome.wording
