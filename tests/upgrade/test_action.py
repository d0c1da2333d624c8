"""The action's own last step, run here on a local index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from places import ROOT

from torch_repro._answer.github import Annotation, add_annotations

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
VERBOSE = "import torch\ntorch.optim.lr_scheduler.ReduceLROnPlateau(0, verbose=True)\n"


@pytest.fixture
def run_action(tmp_path):
    """This environment stands for the one that the step before installs."""
    (tmp_path / ".git").mkdir()
    (tmp_path / "temp").mkdir()
    (tmp_path / "temp/torch-repro").symlink_to(sys.prefix)

    def run(**given):
        inputs = {
            name: about.get("default", "") for name, about in ACTION["inputs"].items()
        } | given
        step = ACTION["runs"]["steps"][-1]
        env = {
            name: inputs[text.strip("${ }").removeprefix("inputs.")]
            for name, text in step["env"].items()
        }
        env |= {
            "RUNNER_TEMP": str(tmp_path / "temp"),
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        }
        shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(shell, env=os.environ | env, capture_output=True, text=True)
        token = done.stdout.partition("\n")[0].removeprefix("::stop-commands::")
        return done.returncode, done.stdout.partition(f"\n::{token}::\n")[2].splitlines()

    return run


def test_upgrade_annotates_the_users_line(run_action, script, tmp_path):
    folder = "my app, $(touch ran)"
    script(VERBOSE, f"{folder}/train.py")
    status, (annotation,) = run_action(project=folder, **{"from": "2.5.1"})
    assert status == 1
    place = "file=my app%2C $(touch ran)/train.py,line=2"
    assert annotation.startswith(f"::error {place},title=torch%3A removed in 2.7.0::")
    assert "| train.py:2 | removed in 2.7.0 |" in (tmp_path / "summary").read_text()
    assert not Path("ran").exists()
    assert run_action(project=folder, to="2.6", flags="--from '2.5.1'") == (0, [])


def test_support_annotates_a_failure_without_the_users_data(run_action, project, script, tmp_path):
    backend = project / "backend.py"
    backend.write_text(backend.read_text().replace("torch==9.9", "torch>=1.1"))
    script("patient 17", "lib/cases.csv")
    script("import torch\ndef test_op():\n    torch.op()", "lib/test_lib.py")
    status, annotations = run_action(check="support", project="lib", flags="--releases 1.2.0")
    assert status == 1
    assert annotations[0].startswith("::error file=lib/test_lib.py,line=3,title=torch 1.2.0::")
    assert "op is broken" not in "".join(annotations) + (tmp_path / "summary").read_text()


def test_no_input_is_put_into_a_shell_script():
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


def test_a_message_cannot_start_another_command(tmp_path):
    annotation = Annotation(level="warning", title="a: b", message="100%\r\n::error::no")
    add_annotations(tmp_path / "out", [annotation], tmp_path)
    assert (tmp_path / "out").read_text() == "::warning title=a%3A b::100%25%0D%0A::error::no\n"
