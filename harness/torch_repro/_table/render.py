"""What `matrix` did, for a terminal."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from torch_repro._common.text import format_size

if TYPE_CHECKING:
    from torch_repro._table.matrix import Matrix
from torch_repro._answer.wording import ON_DEVICE
from torch_repro._cli.text import Lines


def of_matrix(done: Matrix, results: Path) -> Lines:
    place = f"{ON_DEVICE[done.device]} ({done.backend} back end)"
    size = format_size(done.downloaded_bytes)
    yield f"Wrote {done.written} cells to {results}, {place}, and downloaded {size}."
    yield from dict.fromkeys(f"Not run on {gap.torch}: {gap.detail}" for gap in done.gaps)
