"""`matrix --slurm`, on a real one-node cluster: nox -s slurm"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import wait_for
from one_node import one_node
from pretend_cuda import cuda_build

from torch_repro._results.folder import ResultsFolder
from torch_repro._runner.session import cache_location
from torch_repro._table.cluster import holding_probe, remove_probe, safe_cache

TWO_SHARDS = ("matrix", "--slurm", "--from=1.3", "--to=1.3", "--device=cpu", "--json")
UNCONFINED = (*TWO_SHARDS, "--unconfined")  # since the script below writes outside its folder
WAITS = """
import os, time, torch
if torch.__version__ == "1.3.1":
    open({started!r}, "a").write("x")
    while not os.path.exists({go!r}): time.sleep(0.05)
"""


@pytest.fixture(scope="session")
def conf(tmp_path_factory):
    with one_node(tmp_path_factory.mktemp("slurm")) as conf:
        yield conf


@pytest.fixture
def cluster(conf, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(conf))


@pytest.fixture
def midway(cli, cluster, releases, script, tmp_path):
    """The command, and the job of its second shard, which has one cell and waits in the next."""
    script(name="repros/a.py")
    script(WAITS.format(started=str(tmp_path / "started"), go=str(tmp_path / "go")), "repros/b.py")
    command = cli.start(*UNCONFINED)
    wait_for(Path("started").exists)
    wait_for(lambda: ("b", "1.3.0") in cells())
    return command, json.loads(Path("results/.slurm/shards/1.3.1/job.json").read_text())


def cells():
    files = ResultsFolder(Path("results")).read().repros
    return {(name, cell.torch): cell.ending for name in files for cell in files[name].cells}


WHOLE = {("a", "1.3.0"): "raised", ("a", "1.3.1"): "exited"}
WHOLE |= {("b", "1.3.0"): "exited", ("b", "1.3.1"): "exited"}


@pytest.mark.slurm
def test_the_same_command_completes_after_a_cancelled_shard(cli, midway):
    command, job = midway
    subprocess.run(["scancel", job], check=True)
    answer = json.loads(command.communicate()[0])
    assert (command.returncode, answer["written"]) == (3, 3)
    assert f"job {job} was cancelled" in answer["gaps"][0]["detail"]
    Path("go").touch()
    assert json.loads(cli(*UNCONFINED).stdout)["written"] == 1
    assert cells() == WHOLE
    assert not Path("results/.slurm").exists()


@pytest.mark.slurm
def test_a_requeued_shard_goes_on(midway):
    command, job = midway
    subprocess.run(["scontrol", "requeue", job], check=True)
    time.sleep(3)  # Slurm refuses to start a job in the second in which it was killed

    def has_started_again():
        update = ["scontrol", "update", f"job={job}", "StartTime=now"]  # or else it waits minutes
        subprocess.run(update, capture_output=True)
        return Path("started").read_text() == "xx"

    wait_for(has_started_again, 200)
    Path("go").touch()
    assert json.loads(command.communicate()[0])["gaps"] == []
    assert cells() == WHOLE


@pytest.mark.slurm
@pytest.mark.parametrize(("number", "runs"), [(signal.SIGKILL, "x"), (signal.SIGINT, "xx")])
def test_a_later_command_takes_over(cli, midway, number, runs):
    command, _ = midway
    assert "Another" in cli(*UNCONFINED, code=2).stderr
    command.send_signal(number)
    command.communicate()
    Path("go").touch()
    cli(*UNCONFINED)
    assert (cells(), Path("started").read_text()) == (WHOLE, runs)


@pytest.mark.slurm
def test_shards_that_see_no_lock_leave_the_cache_alone(cli, cluster, releases, script):
    script(name="repros/a.py")
    command = cli.start(*TWO_SHARDS, "--slurm-option=begin=now+1hour")
    records = [Path(f"results/.slurm/shards/{release}/job.json") for release in ("1.3.0", "1.3.1")]
    wait_for(lambda: all(map(Path.exists, records)))
    command.kill()
    command.communicate()
    for job in (json.loads(record.read_text()) for record in records):
        subprocess.run(["scontrol", "update", f"job={job}", "StartTime=now"], check=True)
    assert json.loads(cli(*TWO_SHARDS).stdout)["written"] == 2
    assert not list(cache_location().glob("*/entries/venv-*"))
    assert not list(cache_location().glob("*/locks/shard-*"))
    assert not Path("results/.slurm").exists()


@pytest.mark.slurm
def test_a_refused_partition(cli, cluster, releases, script):
    script(name="repros/a.py")
    said = cli(*TWO_SHARDS, "--slurm-option=partition=nowhere", code=2).stderr
    assert "Slurm refused the job" in said
    assert "nowhere" in said
    assert json.loads(cli(*TWO_SHARDS, "--slurm-option=time=0:30:00").stdout)["written"] == 2
    assert list(cache_location().glob("*/entries/venv-*"))


@pytest.mark.slurm
@pytest.mark.usefixtures("ada")
def test_runs_use_the_gpu_that_slurm_gave(cli, cluster, index, script, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    index.add("torch", "3.0.0", **cuda_build("12.4"))
    bug = script("import os\nraise ValueError(os.environ['CUDA_VISIBLE_DEVICES'])")
    srun = ["srun", "--gres=gpu:1"]
    with subprocess.Popen([*srun, "sh", "-c", "touch taken; cat"], stdin=subprocess.PIPE):
        wait_for(Path("taken").exists)
        bisect = [sys.executable, "-m", "torch_repro", "bisect", bug, "--json"]
        done = subprocess.run([*srun, *bisect], capture_output=True, text=True)
        assert json.loads(cli("matrix", bug, "--slurm", "--json").stdout)["device"] == "cuda"
    assert "RTX 5880" in done.stderr
    assert json.loads(done.stdout)["probes"][0]["detail"] == "ValueError: 1"
    assert ResultsFolder(Path("results")).read().repros["bug"].cells[0].message == "1"


@pytest.mark.slurm
@pytest.mark.usefixtures("ada")
def test_a_release_is_done_when_each_pinned_build_is(cli, cluster, index, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{index.root}/whl")
    index.add("torch", "2.1.0", **cuda_build("12.1"))
    index.add("torch", "2.1.0+cu118", folder="whl/cu118", **cuda_build("11.8"))
    cli("matrix", script("pass"), "--cuda=12.1")
    srun = ["srun", "--gres=gpu:1", "sh", "-c", "touch taken; cat"]  # the shard gets the second
    with subprocess.Popen(srun, stdin=subprocess.PIPE):
        wait_for(Path("taken").exists)
        assert json.loads(cli("matrix", script("pass"), "--slurm", "--json").stdout)["written"] == 1
    assert "not a Python" in cli("matrix", script(), "--slurm", "--python=/nope", code=2).stderr


@pytest.mark.slurm
def test_the_users_variables_neither_override_nor_hide(cli, cluster, releases, script, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "nowhere")
    monkeypatch.setenv("SBATCH_ARRAY_INX", "7")
    monkeypatch.setenv("SQUEUE_NAMES", "another")
    script(name="repros/a.py")
    assert "nowhere" in cli(*TWO_SHARDS, code=2).stderr
    assert json.loads(cli(*TWO_SHARDS, "--slurm-option=partition=all").stdout)["written"] == 2


@pytest.fixture
def recorded(script, monkeypatch, tmp_path):
    """Slurm's programs, as scripts that only save the variables which they were given."""
    for name in ("sbatch", "scancel", "sinfo", "squeue", "srun"):
        said = "echo Submitted batch job 7" if name == "sbatch" else ""
        script(f"#!/bin/sh\nenv > {tmp_path}/{name}.env\n{said}\n", f"bin/{name}").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
    return lambda name: {line.partition("=")[0] for line in Path(f"{name}.env").read_text().split()}


def test_only_the_variables_that_conflict_are_dropped(cli, recorded, releases, script, monkeypatch):
    conflicting = {"SBATCH_TIMELIMIT", "SBATCH_MEM_PER_CPU", "SBATCH_OUTPUT", "SBATCH_WAIT"}
    for name in {*conflicting, "SBATCH_ACCOUNT", "SQUEUE_STATES"}:
        monkeypatch.setenv(name, "1")
    script(name="repros/a.py")
    cli(*TWO_SHARDS, "--slurm-option=time=5", "--slurm-option=mem=1G", code=3)
    assert recorded("sbatch") & {*conflicting, "SBATCH_ACCOUNT"} == {"SBATCH_ACCOUNT"}
    assert "SQUEUE_STATES" not in recorded("squeue")


@pytest.mark.usefixtures("recorded", "releases")
def test_a_folder_of_the_users_own_is_not_deleted(cli, script):
    script(name="repros/a.py")
    own = script("account=lab", "results/.slurm/defaults")
    assert "did not write" in cli(*TWO_SHARDS, code=2).stderr
    assert list(own.parent.iterdir()) == [own]


def test_bad_input(cli, script, monkeypatch, tmp_path):
    def said(*flags):
        return cli("matrix", script(), *flags, code=2).stderr

    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs sbatch" in said("--slurm")
    assert "needs --slurm" in said("--slurm-option=time=5")
    assert "like partition=gpu" in said("--slurm", "--slurm-option=comment=a\nrm x")
    assert "like partition=gpu" in said("--slurm", "--slurm-option=parsable")
    assert "cannot set array" in said("--slurm", "--slurm-option=array=1-5")
    assert not Path("results").exists()


def test_a_shard_shares_the_cache_only_if_it_sees_the_locks_there(tmp_path):
    shard, users = tmp_path / "shard", cache_location()

    def used():
        with safe_cache(shard):
            return cache_location()

    with holding_probe(shard):
        assert used() == users
    assert used() == shard / "cache"
    remove_probe(shard)  # as if each node had the folder on its own disk
    assert used() == users
