"""--python-version chooses the Python of every environment."""

import sys

import pytest
from packaging.version import Version

import torch_repro
from torch_repro._common.progress import Progress
from torch_repro._install.resolver import find_candidates
from torch_repro._runner.session import Session
from torch_repro._script.options import make_options
from torch_repro._script.repro import Needs

MINOR = sys.version_info.minor
OURS, NEXT = f"3.{MINOR}", f"3.{MINOR + 1}"


@pytest.fixture
def wheels(index):
    for version, minors in {"1.0.0": (7, 8), "2.1.0": (MINOR, MINOR + 1)}.items():
        for minor in minors:
            index.add("torch", version, code="def op(): 1 / 0", tag=f"cp3{minor}-none-any")


@pytest.mark.parametrize("text", ["3.12", " 3.12", "312", "py312", "cp312", "Python 3.12"])
def test_it_is_read_as_people_write_it(text):
    assert make_options({"python_version": text}).python_version == "3.12"


def test_it_chooses_the_wheel(wheels):
    with Session(make_options({"python_version": NEXT}), Progress(), ["cpu"]) as session:
        spec = session.spec(Version("2.1.0"), Needs(requires_python=">=3.8"))
        found = list(find_candidates(session.installer.index, spec))
        assert session.spec(spec.torch, spec.needs) == spec
    assert [(c.python, f"cp3{MINOR + 1}" in c.torch.filename) for c in found] == [(MINOR + 1, True)]


def test_a_release_without_a_wheel_for_it_cannot_run(cli, wheels, script):
    answer = cli.json("bisect", script(), "--python-version", OURS, "--exhaustive")
    old, new = answer["probes"]
    assert (old["verdict"], new["verdict"]) == ("cannot_run", "reproduced")
    assert old["detail"] == (
        f"There is no wheel of torch 1.0.0 for Python {OURS}: it has wheels for 3.7 to 3.8."
    )
    assert answer["windows"][0]["last_good"] is None
    comment = cli("run", script(), "--torch", "2.1", "--python-version", OURS, "--markdown").stdout
    assert f"--python-version={OURS}" in comment
    # The outcome that was just stored does not answer for another Python.
    other = torch_repro.run(script(), "2.1", python_version="3.8")
    assert (other.verdict, other.cached) == ("cannot_run", False)


def test_a_matrix_does_not_take_one_pythons_cell_for_anothers(cli, wheels, script):
    words = ["matrix", script(), "--releases=2.1.0", "--python-version"]
    assert [cli.json(*words, OURS)["written"] for _ in range(2)] == [1, 0]
    assert "a folder of its own" in cli(*words, NEXT, code=2).stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--torch", "2.1", "--python-version", "3.12.4"], "Give a minor version"),
        (["--torch", "2.1", "--python-version", "3.6"], "from 3.7 on"),
        (["--torch", "2.1", "--python-version", "3.7"], "bug.py needs Python >=3.8"),
        (["--python", sys.executable, "--python-version", OURS], "Choose one"),
        (["--python", "3.12"], "use --python-version"),
    ],
)
def test_bad_input(cli, wheels, script, flags, said):
    assert said in cli("run", script("print(x := 1)"), *flags, code=2).stderr
