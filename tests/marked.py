"""Check source in which each line that must be reported ends in "# lost"."""

import textwrap
from pathlib import Path

from packaging.version import Version

from torch_repro._uses.losses import lost_uses
from torch_repro._uses.sources import python_files

OLD, NEW = Version("1.12.1"), Version("2.16.0")


def write(root, files):
    for name, code in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(code).lstrip("\n"))


def marks(root):
    return {
        (file.relative_to(root), number)
        for file in root.rglob("*.py")
        for number, line in enumerate(file.read_text().splitlines(), start=1)
        if line.endswith("# lost")
    }


def scan(root, before=OLD, after=NEW):
    return lost_uses(root, python_files(root), before, after)


def check(root, files, before=OLD, after=NEW):
    if isinstance(files, str):
        files = {"main.py": "import torch\n" + textwrap.dedent(files)}
    write(root, files)
    found = scan(root, before, after)
    assert found.unread == []
    assert {(loss.file, loss.line) for loss in found.losses} == marks(Path(root))
    return found.losses
