"""The scheduled workflow's own steps, run here with a local index and a local remote."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from fake_results import cell, header
from places import ROOT
from tiny_record import add_surveyable, only_where_surveys_run, tiny_record

from torch_repro._api.record import Record
from torch_repro._results.folder import ResultsFolder

WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/table.yml").read_text())
JOBS = WORKFLOW["jobs"]
BASE_URL, SITE = "${{ steps.address.outputs.base_url }}", "https://owner.example.test/table"
README = "<!-- table: written by torch-repro publish -->\n<!-- end of table -->\n"


def git(*arguments):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.test")
    return subprocess.check_output(
        ["git", *identity, *arguments], text=True, stderr=subprocess.PIPE
    )


def run_job(name, root, shard=None, number=0):
    """Shell steps run as they are. Of the actions, those that move files are acted out."""
    folder, files, succeeded = root / f"{name}-{number}", root / "artifacts", True
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),  # the command may have been installed from another checkout
        "GITHUB_SERVER_URL": "https://example.test",
        "GITHUB_REPOSITORY": "owner/table",
        "GITHUB_OUTPUT": str(root / "output"),
        "GITHUB_STEP_SUMMARY": str(root / "summary"),
    }
    for step in JOBS[name]["steps"]:
        action, given = step.get("uses", "").partition("@")[0], step.get("with", {})
        if not succeeded and step.get("if") != "always()":
            continue
        if action == "actions/checkout":
            git("clone", root / "remote", folder)
        elif action in ("actions/upload-artifact", "actions/upload-pages-artifact"):
            title = given.get("name", "pages").replace("${{ strategy.job-index }}", str(number))
            source = folder / given["path"]
            (files / title).mkdir(parents=True)
            if source.is_file():
                shutil.copy(source, files / title)
            else:
                shutil.copytree(source, files / title, dirs_exist_ok=True)
        elif action == "actions/download-artifact":
            for artifact in (found := list(files.glob(given["pattern"]))):
                own_folder = artifact.name if found[1:] else ""  # a lone match is extracted flat
                shutil.copytree(artifact, folder / given["path"] / own_folder, dirs_exist_ok=True)
        elif "run" in step:
            own = {
                k: v.replace("${{ matrix.shard }}", str(shard)).replace(BASE_URL, SITE)
                for k, v in step.get("env", {}).items()
            }
            shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
            succeeded = not subprocess.call(shell, cwd=folder, env=os.environ | variables | own)
    return succeeded


def test_plan_two_shards_merge_and_publish(index, script, tmp_path):
    for minor in range(9):
        if minor in (0, 1, 2, 3):
            index.add("torch", f"1.{minor}.0", code=f"def op(): assert {minor} != 1, 'broken'")
        else:
            index.add("torch", f"1.{minor}.0", tag="cp311-cp311-win_amd64")
    script(name="project/repros/bug.py")
    script(README, "project/README.md")
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git("-C", "project", *step)
    git("clone", "--bare", "project", "remote")

    assert run_job("plan", tmp_path)
    planned = dict(line.split("=") for line in (tmp_path / "output").read_text().splitlines())
    assert json.loads(planned["cpu"]) == json.loads(planned["cuda"]) == ["1/2", "2/2"]
    assert json.loads(planned["emulated-cuda"]) == ["1/2", "2/2"]
    index.faults = {"torch-1.3.0": [403, 403]}
    shards = enumerate(json.loads(planned["cpu"]))
    assert [run_job("cpu", tmp_path, shard, number) for number, shard in shards] == [True, False]
    assert run_job("publish", tmp_path)

    assert "fails 1.1.0 · fixed in 1.2.0" in git("-C", "remote", "show", "HEAD:README.md")
    assert len(git("-C", "remote", "show", "HEAD:results/bug.jsonl").splitlines()) == 1 + 3
    assert "Newly fixed" in (tmp_path / "summary").read_text()
    page = (tmp_path / "artifacts/pages/index.html").read_text()
    assert "1.3.0: not run" in page
    assert 'href="https://example.test/owner/table"' in page
    assert f"{SITE}/repros/bug.html" in (tmp_path / "artifacts/pages/sitemap.xml").read_text()

    shutil.rmtree(tmp_path / "artifacts")  # a week in which no shard has work
    assert run_job("publish", tmp_path, number=1)
    assert len(git("-C", "remote", "log", "--oneline").splitlines()) == 2


@only_where_surveys_run
@pytest.mark.slow
def test_a_new_release_joins_the_record_and_the_site(index, script, tmp_path):
    add_surveyable(index, "1.0.0")
    add_surveyable(index, "1.1.0", "def fresh(): pass")
    results = tmp_path / "project/results"
    ResultsFolder(results).add_cells("bug", header(), [cell("1.0.0")])
    tiny_record(results, {"1.0.0": {}})
    script(README, "project/README.md")
    for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git("-C", "project", *step)
    git("clone", "--bare", "project", "remote")

    assert run_job("api", tmp_path)
    assert run_job("publish", tmp_path)
    git("-C", "project", "pull", tmp_path / "remote")
    assert str(Record(results / "api.zip").lifetime("torch.fresh").added_in) == "1.1.0"
    assert '"torch.fresh"' in (tmp_path / "artifacts/pages/catalogue.js").read_text()
    assert not any("1.0.0" in name for name in index.downloads())


def test_strangers_reach_no_gpu_and_scripts_hold_no_rights():
    assert set(WORKFLOW[True]) == {"schedule", "workflow_dispatch"}  # YAML reads `on` as true
    assert "vars.GPU_RUNNER != ''" in JOBS["gpu"]["if"]
    assert JOBS["gpu"]["permissions"] == JOBS["cpu"]["permissions"] == {"contents": "read"}
    assert "!cancelled()" in JOBS["publish"]["if"]


def test_the_emulated_lane_runs_on_ordinary_runners_and_is_merged():
    job = JOBS["emulated"]
    *_, matrix, upload = job["steps"]
    assert (job["runs-on"], job["permissions"]) == ("ubuntu-latest", {"contents": "read"})
    assert JOBS["plan"]["outputs"]["emulated"] == "${{ steps.plan.outputs.emulated-cuda }}"
    assert "needs.plan.outputs.emulated" in job["strategy"]["matrix"]["shard"]
    assert "--device emulated-cuda" in matrix["run"]
    assert upload["with"]["name"].startswith("results-emulated-")
    assert "emulated" in JOBS["publish"]["needs"]


def test_the_site_is_deployed_even_if_the_push_is_refused():
    *_, upload, push = JOBS["publish"]["steps"]
    assert "upload-pages" in upload["uses"]
    assert "git push" in push["run"]
    assert "needs.publish.outputs.site" in JOBS["deploy"]["if"]
