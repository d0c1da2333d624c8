"""Record what a release stores and offers. Each recording is made once, and is never made again.

A later release that changes a format adds a recording of its own beside them. This file made the
second, with 45f877d installed and its harness/__main__.py copied into torch_repro/.
Usage: PYTHONPATH=tests python tests/golden/record.py
"""

import dataclasses
import json
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from golden import released

import torch_repro

RECORDING = released.SECOND
COMMANDS = [
    *("", "bisect", "run", "new", "known", "reduce", "explain", "compare", "cross", "support"),
    *("matrix", "plan", "merge", "publish", "doctor"),
    *("cache info", "cache prune", "images list", "images build"),
]


@contextmanager
def laid_out():
    with tempfile.TemporaryDirectory() as folder:
        RECORDING.lay_out(Path(folder))
        yield Path(folder)


def record_files():
    with laid_out() as folder, released.serving(released.INDEX_PORT) as index:
        for command in RECORDING.stored.values():
            released.call(command, folder, index)
        released.call("matrix plain.py --backend venv --cuda 11.8 --results new", folder, index)
        shutil.copytree(folder / "new", RECORDING.folder / "results")
        for pattern in ("records/*/*", "receipts/kept-*", "entries/kept-*/files/*"):
            for file in folder.glob(f"cache/torch-repro-v1/{pattern}"):
                private = f"{tempfile.gettempdir()}/|{sys.base_prefix}/|hunter2"
                assert not re.search(private.encode(), file.read_bytes()), file
                copy = RECORDING.folder / file.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)


def record_command(name, command):
    with laid_out() as folder, released.serving() as index:
        status, answer = released.call(command, folder, index if name in RECORDING.live else None)
        if (table := folder / "site/table.json").exists():
            shutil.copy(table, RECORDING.folder)
    recorded = {"status": status, "keys": sorted(released.key_paths(answer))}
    if name in RECORDING.stored:
        recorded["findings"] = released.findings(answer)
    if name not in RECORDING.others:
        recorded["conclusions"] = released.conclusions(answer)
    return recorded


def main():
    record_files()
    public = {name: getattr(torch_repro, name) for name in torch_repro.__all__}
    rows = torch_repro.read_results(RECORDING.folder / "results")
    expected = {
        "commands": {name: record_command(name, line) for name, line in RECORDING.commands.items()},
        "flags": {command: released.flags(command) for command in COMMANDS},
        "api": {name: released.interface(name) for name in public},
        "attributes": {
            name: list(released.attributes(kind))
            for name, kind in public.items()
            if dataclasses.is_dataclass(kind)
        },
        "rows": [dataclasses.asdict(row) for row in rows],
    }
    (RECORDING.folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
