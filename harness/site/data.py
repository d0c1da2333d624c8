"""The table as JSON, with its verdicts. Fields may be added here, and never renamed or removed."""

import msgspec

from harness.core.verdict import Verdict
from harness.results.cell import Cell
from harness.results.folder import SCHEMA
from harness.results.table import Strip, Table


def as_json(table: Table) -> bytes:
    repros = [
        {
            "name": row.name,
            **msgspec.structs.asdict(row.about),
            "script": row.script,
            "lanes": {lane: _strip(strip) for lane, strip in row.strips.items()},
        }
        for row in table.rows
    ]
    content = {"schema": SCHEMA, "releases": table.releases, "repros": repros}
    return msgspec.json.encode(content, enc_hook=str)


def _strip(strip: Strip) -> dict[str, object]:
    def judged(cell: Cell, verdict: Verdict) -> dict[str, object]:
        return {"verdict": verdict, **msgspec.to_builtins(cell)}

    return {
        "summary": strip.summary,
        "windows": strip.history.windows,
        "cells": [judged(strip.cells[r], verdict) for r, verdict in strip.history.verdicts.items()],
        "workaround_cells": [
            judged(strip.workaround_cells[r], v) for r, v in strip.workaround_verdicts.items()
        ],
    }
