"""How the table's scripts ended on an emulated GPU and on a real one, to set them side by side."""

from torch_repro._verdict.outcome import normalise


def emulated_endings(rows):
    """Only of the runs that have a verdict."""
    cells = _cells(rows, "emulated-cuda")
    return {key: _ending(own.cell) for key, own in cells if own.verdict != "cannot_run"}


def real_endings(rows):
    return {key: _ending(own.cell) for key, own in _cells(rows, "cuda")}


def _cells(rows, device):
    for row in rows:
        for own in [*row.on(device).cells, *row.on(device).workaround_cells]:
            yield (row.name, own.cell.release, own.cell.workaround), own


def _ending(cell):
    return cell.ending, cell.name, normalise(cell.message), cell.statements
