"""`explain --package`, on a tiny library."""

import pytest

import torch_repro

USES_IT = "import speedy.io\nspeedy.io.save()\n"


@pytest.fixture
def library(index):
    """The distribution speedy-lib installs the module speedy, whose save breaks in 1.1."""
    index.add("torch", "2.0.0")
    for version, body in (("1.0", "pass"), ("1.1", "1 / 0")):
        files = {"speedy/__init__.py": "", "speedy/io.py": f"def save(): {body}"}
        index.add("speedy_lib", version, files=files)


def test_a_function_of_another_package_is_proven(library, script):
    path = script(f'# /// script\n# dependencies = ["speedy-lib"]\n# ///\n{USES_IT}')
    found = torch_repro.explain(path, "1.0", "1.1", package="Speedy_Lib", torch="2.0", device="cpu")
    assert found.summary.startswith("The cause is the change to save in speedy/io.py: with 1.0's")
    assert (found.package, found.compare, found.functions[0].history) == ("speedy-lib", None, None)


def test_the_releases_are_those_of_the_package(library, cli, script):
    words = ["explain", script("pass"), "--good=1.0", "--bad=2.0.0"]
    assert "the releases run from 1.0 to 1.1" in cli(*words, "--package=speedy-lib", code=2).stderr
    assert "needs --package" in cli(*words, "--torch=2.0.0", code=2).stderr
