"""Record the golden files. They were made by the release e43fb00, and are never made again.

A later release that changes a format adds files of its own beside them.
Usage, with that release installed: PYTHONPATH=tests python tests/golden/record.py
"""

import dataclasses
import json
import re
import shutil
import tempfile
from pathlib import Path

from golden import released
from tiny import TinyIndex

import torch_repro

PRETEND_GPU = """
import sys
from . import version
sys.tracebacklimit = 0
class ones:
    def __init__(self, *_, **__): pass
    __add__ = sum = lambda self, *_: self
    item = lambda self: 4
class cuda:
    get_device_name = lambda _: "Pretend GPU"
"""


def serve():
    index = TinyIndex(port=released.INDEX_PORT)
    for month, version in enumerate(["1.1.0", "1.2.0", "1.3.0", "1.3.1"], 1):
        body = "raise RuntimeError('op is broken')" if version in ("1.2.0", "1.3.0") else "pass"
        code, day = f"{PRETEND_GPU}def op(): {body}", f"2020-{month * 2:02}-01"
        index.add("torch", version, day, code=code, files={"torch/version.py": "cuda = '11.8'"})
        index.add("torchvision", f"0.{month}", day, requires=[f"torch=={version}"])
    index.add("numpy", "1.0", "2019-01-01")
    index.add("numpy", "1.1", "2020-07-15")
    index.add("helper", "1.0", "2019-01-01")
    return index


def record_files(folder):
    released.lay_out(folder)
    for command in released.STORED.values():
        released.call(command, folder, offline=False)
    released.call("matrix bug.py --backend venv --cuda 11.8 --results new", folder, offline=False)
    shutil.copytree(folder / "new", released.GOLDEN / "results")
    records = "cache/torch-repro-v1/records"
    shutil.copytree(folder / records, released.GOLDEN / records)
    for file in (released.GOLDEN / records).glob("outcomes/*"):
        assert not re.search(rf"{tempfile.gettempdir()}|hunter2", file.read_text()), file


def record_command(command):
    with tempfile.TemporaryDirectory() as folder:
        released.lay_out(Path(folder))
        status, answer = released.call(command, Path(folder))
        table = Path(folder, "site/table.json")
        if table.exists():
            shutil.copy(table, released.GOLDEN)
    recorded = {"status": status, "keys": sorted(released.key_paths(answer))}
    if command in released.STORED.values():
        recorded["findings"] = released.findings(answer)
    return recorded


def main():
    index = serve()
    with tempfile.TemporaryDirectory() as folder:
        record_files(Path(folder))
    index.stop()
    commands = released.STORED | released.OTHERS
    rows = torch_repro.read_results(released.GOLDEN / "results")
    expected = {
        "commands": {name: record_command(command) for name, command in commands.items()},
        "flags": {command: released.flags(command) for command in released.COMMANDS},
        "api": {name: released.interface(name) for name in torch_repro.__all__},
        "rows": [dataclasses.asdict(row) for row in rows],
    }
    (released.GOLDEN / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
