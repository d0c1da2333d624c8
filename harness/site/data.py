"""The table as JSON, with its verdicts. Fields may be added here, and never renamed or removed."""

import msgspec

from harness.results.folder import SCHEMA
from harness.results.table import Run, Strip, Table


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
    def judged(runs: list[Run]) -> list[dict[str, object]]:
        return [{"verdict": run.verdict, **msgspec.to_builtins(run.cell)} for run in runs]

    return {
        "summary": strip.summary,
        "windows": strip.history.windows,
        "variants": strip.variants,
        "cells": judged(strip.runs),
        "workaround_cells": judged(strip.workaround_runs),
    }
