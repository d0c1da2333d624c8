"""The project as others get it: a wheel, a Python API, and a command that explains itself."""

import json
import os
import ssl
import subprocess
import sys
from importlib.metadata import version

import pytest
from places import ROOT

import torch_repro

USERS_SETTINGS = dict(os.environ)


def test_the_api(cli, releases, script):
    answer = torch_repro.bisect(script(), oldest="1.3", newest="1.3", device="cpu")
    assert answer.windows == [
        torch_repro.Window(last_good=None, first_bad="1.3.0", last_bad="1.3.0", fixed_in="1.3.1")
    ]
    probe = torch_repro.run("bug.py", "1.3.0", expect="other", device="cpu")
    assert (probe.verdict, probe.cached) == (torch_repro.Verdict.OTHER_FAILURE, True)
    cli.json("matrix", "bug.py", "--from=1.3", "--to=1.3")
    (row,) = torch_repro.read_results()
    assert (row.name, row.windows, row.verdicts["1.3.1"]) == ("bug", answer.windows, "passed")


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"jobs": 0}, {"requirements": "scipy"}])
def test_the_api_refuses_a_wrong_option(script, options):
    with pytest.raises(torch_repro.InputError, match=next(iter(options))):
        torch_repro.run(script(), "1.0", **options)


def test_the_api_reads_options_as_flags_do_and_leaves_ssl_alone(index, script):
    files = {"torch/version.py": "cuda = '11.8'"}
    index.add("torch", "2.1.0", code="from . import version", files=files)
    before = ssl.SSLContext
    probe = torch_repro.run(script("pass"), "2.1.0", cuda="cu118", device="cpu")
    assert (probe.verdict, probe.setup["cuda"]) == ("passed", "11.8")
    assert ssl.SSLContext is before
    assert before.__module__ == "ssl"


def test_version_help_and_verbose(cli, releases, script):
    assert cli("--version").stdout == f"torch-repro {version('torch-repro')}\n"
    assert "torch-repro bisect bug.py" in cli("--help").stdout
    assert "Installed 1 package" in cli("run", script(), "--torch=1.2", "--verbose").stderr


def test_completion():
    asking = {
        "_TORCH_REPRO_COMPLETE": "complete_bash",
        "COMP_WORDS": "torch-repro bis",
        "COMP_CWORD": "1",
    }
    said = subprocess.check_output([sys.executable, "-m", "torch_repro"], env=os.environ | asking)
    assert said.split() == [b"bisect"]


@pytest.mark.wheel
def test_a_wheel_works_away_from_the_checkout(releases, script, tmp_path):
    def call(*command, **more):
        return subprocess.run(command, check=True, capture_output=True, text=True, **more).stdout

    def files():
        return {path for path in tmp_path.glob("venv/**/*") if "__pycache__" not in path.parts}

    pip = (sys.executable, "-m", "pip")
    call(*pip, "wheel", "--no-deps", "--wheel-dir=dist", ROOT, env=USERS_SETTINGS)
    call(sys.executable, "-m", "venv", "--without-pip", "venv")
    call(*pip, "--python=venv/bin/python", "install", *tmp_path.glob("dist/*"), env=USERS_SETTINGS)
    installed, command = files(), tmp_path / "venv/bin/torch-repro"

    bounds = ("--from=1.3", "--to=1.3", "--device=cpu")
    assert "fixed in 1.3.1" in call(command, "bisect", script(), *bounds)
    call(command, "matrix", "bug.py", *bounds)
    call(command, "publish", "--out=site")
    assert "op is broken" in (tmp_path / "site/repros/bug.html").read_text()
    upgrade = json.loads(call(command, "known", "--torch=2.5.1", "--upgrade-to=2.6.0", "--json"))
    changes = {repro["name"]: repro["change"] for repro in upgrade["repros"]}
    assert changes["load_numpy_scalar_default"] == "appears"
    assert changes["autocast_encoder_eval"] == "fixed"
    assert "1.12.0" in call(command, "images", "list")
    assert {"py.typed", "Dockerfile", "LICENSE"} <= {path.name for path in installed}
    call("venv/bin/python", "-c", "import torch_repro")
    assert files() == installed
