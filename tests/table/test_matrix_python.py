"""`matrix --python`: cells from an interpreter as it is, with no index."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pretend_cuda import cuda_build

import torch_repro
from torch_repro._results.folder import ResultsFolder

HERE = ("--python", sys.executable)


@pytest.fixture
def install(script, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    def install(version, op="pass"):
        build = cuda_build("12.4")
        code = f"__version__ = {version!r}\ndef op(): {op}\n{build['code']}"
        script(code, "site/torch/__init__.py")
        script(build["files"]["torch/version.py"], "site/torch/version.py")

    return install


@pytest.mark.usefixtures("ada")
def test_cells_from_a_gpu_are_merged_and_published(cli, install, script):
    install("2.5.1+cu124", "raise RuntimeError('op is broken')")
    command = ("matrix", script(), *HERE, "--results=cells", "--json")
    assert json.loads(cli(*command).stdout)["written"] == 1
    assert json.loads(cli(*command).stdout)["written"] == 0
    cli("merge", "cells")
    (cell,) = ResultsFolder(Path("results")).read().repros["bug"].cells
    assert (cell.torch, cell.torch_version, cell.cuda) == ("2.5.1", "2.5.1+cu124", "12.4")
    assert (cell.device, cell.hardware, cell.driver) == ("cuda", "Pretend GPU", "570.86.15")
    cli("publish", "--out=site-out")
    assert "570.86.15" in Path("site-out/repros/bug.html").read_text()


def test_it_needs_neither_uv_rattler_nor_docker(install, script):
    install("2.5.1")
    without = "import sys; sys.modules.update(uv=None, rattler=None, docker=None, submitit=None)"
    program = f"{without}\nfrom torch_repro._cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "matrix", script(), *HERE], capture_output=True
    )
    assert done.stdout.startswith(b"Wrote 1 cells"), done.stderr


@pytest.mark.parametrize(("bad", "good"), [("2.5.0", "2.6.0"), ("9.1.0", "9.3.0")])
def test_far_releases_do_not_make_a_boundary(install, script, bad, good):
    for version, op in ((bad, "assert 0"), (good, "pass")):
        install(version, op)
        assert torch_repro.matrix(script(), python=sys.executable, device="cpu").written == 1
    (row,) = torch_repro.read_results()
    assert [(window.last_bad, window.fixed_in) for window in row.windows] == [(bad, None)]


def test_what_the_interpreter_lacks_is_no_cell(cli, install, script):
    install("2.5.1")
    for name in ("torchvision", "pandas"):
        script(f"import {name}", f"repros/needs_{name}.py")
    answer = cli.json("matrix", *HERE)
    assert answer["written"] == 0
    assert [gap["repro"] for gap in answer["gaps"]] == ["needs_pandas", "needs_torchvision"]


def test_bad_input(cli, install, script):
    def said(*flags):
        return cli("matrix", script(), *HERE, *flags, code=2).stderr

    assert "torch does not import" in said()
    for version in ("2.6.0a0+ecf3bae40a", "2.5.1+rocm6.2"):
        install(version)
        assert "is not an official release" in said()
    assert "takes no --from" in said("--from=2.0")
    assert "as it is" in said("--with=scipy")
    assert not Path("results").exists()


@pytest.mark.parametrize(("wanted", "written"), [("dep<2", 0), ("dep>=2", 1)])
def test_a_version_that_the_script_rules_out_gives_no_cell(install, script, wanted, written):
    install("2.5.1")
    script("Name: dep\nVersion: 2.0\n", "site/dep-2.0.dist-info/METADATA")
    bug = script(f"# /// script\n# dependencies = [{wanted!r}]\n# ///\nimport torch\ntorch.op()")
    done = torch_repro.matrix(bug, python=sys.executable, device="cpu")
    assert (done.written, len(done.gaps)) == (written, 1 - written)


def test_a_command_that_needs_what_the_portable_copy_lacks_says_so(releases):
    program = (
        "import sys; sys.modules['docker'] = None; from torch_repro._cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "doctor"], capture_output=True, text=True)
    assert done.returncode == 3
    assert "needs the package docker" in done.stderr
    assert "Traceback" not in done.stderr
