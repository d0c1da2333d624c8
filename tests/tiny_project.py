"""A tiny library with tests, and an index that has what it needs."""

import io
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
import tiny_wheel
from packaging.requirements import Requirement
from tiny import Upload

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
from pathlib import Path
from tiny_wheel import wheel
def build_wheel(folder, *_):
    requires = ["torch==9.9", "helper; extra == 'test'", "absent; extra == 'docs'"]
    code = Path("src/lib.py").read_text()
    name, content = wheel("lib", "1.0", code, requires, scripts="go=lib:go")
    Path(folder, name).write_bytes(content)
    Path("litter").touch()
    return name
"""
TESTS = """
import pytest, torch, lib, helper
def test_always(): assert 1 == 2
def test_op(): lib.go()
@pytest.mark.skip(reason="no | GPU")
def test_skipped(): pass
"""


@pytest.fixture
def project(script, releases, tmp_path):
    """Its index also has the pytest that is running, packed into wheels again."""
    pending = ["pytest"]
    while pending:
        found, content = distribution(pending.pop()), io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for file in found.files:
                if file.parts[0] != ".." and file.suffix != ".pyc":
                    archive.write(file.locate(), str(file))
        name = f"{found.name.lower()}-{found.version}-py3-none-any.whl"
        releases.uploads.append(Upload("simple", name, content.getvalue(), "2019-01-01", False))
        pending += [r.name for r in map(Requirement, found.requires or ()) if not r.marker]
    releases.add("helper", "1.0", "2019-01-01")
    script(PYPROJECT, "lib/pyproject.toml")
    script(BACKEND, "lib/backend.py")
    script(Path(tiny_wheel.__file__).read_text(), "lib/tiny_wheel.py")
    script("import torch\ndef go(): torch.op()", "lib/src/lib.py")
    script(TESTS, "lib/test_lib.py")
    return tmp_path / "lib"
