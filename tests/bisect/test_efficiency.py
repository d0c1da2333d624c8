"""What a bisect does so as to install less, and to wait less."""

import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from conftest import wait_for
from packaging.version import Version
from replay import windows
from tiny import conda_channel

from torch_repro._bisect.bisect import find_bug
from torch_repro._common.progress import Progress
from torch_repro._common.threads import TaskGroup, cancellable_sleep, in_parallel, on_cancel
from torch_repro._runner.session import open_installer
from torch_repro._script.options import Options, declare
from torch_repro._script.repro import load_repro


def search(path, hint, results=None, **more):
    options = Options(device="cpu", backend="venv", seen_on=Version(hint), **more)
    repro = replace(load_repro(path), declared=declare(unconfined=options.unconfined))
    return find_bug(repro, options, Progress(), results)


def sources(found):
    return set(map(found.source, found.history.trials))


def test_the_conda_program_never_crashes_on_its_way_out(index, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", conda_channel(tmp_path / "channel"))
    install = open_installer(Options(), Progress()).toolchains.install_conda
    in_parallel(lambda number: install(["tool"], tmp_path / f"conda-{number}"), range(24), 4)
    assert len(list(tmp_path.glob("conda-*/bin/tool"))) == 24


def test_published_cells_stand_for_runs(cli, releases, script, tmp_path, monkeypatch):
    cli("matrix", script(), "--from", "1.3", "--to", "1.3", "--device", "cpu")
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    releases.requests.clear()
    bounds = {"oldest": Version("1.3"), "newest": Version("1.3"), "results": tmp_path / "results"}

    found = search(script(name="copy.py"), "1.3.0", **bounds)
    assert windows(found.history) == [(None, "1.3.0", "1.3.0", "1.3.1")]
    assert sources(found) == {"results"}
    assert "2 outcomes are published results" in found.notes[-1]
    assert not releases.downloads()

    for path, options in [
        (script("import torch\ntorch.op()  # edited\n", "edited.py"), {}),
        (script(), {"refresh": True}),
        (script(), {"index_url": releases.url}),
    ]:
        assert "results" not in sources(search(path, "1.3.0", **options, **bounds))


@pytest.mark.parametrize("command", ["bisect", "matrix"])
def test_a_dry_run_only_says_the_cost(cli, releases, script, tmp_path, command):
    releases.claimed_size = 4 * 10**9
    bounds = ("--to", "1.1", *["--exhaustive"] * (command == "bisect"))
    assert cli.json(command, script(), "--dry-run", *bounds)["estimate"] == {
        "releases": 3,
        "download_bytes": 12 * 10**9,
        "disk_bytes": 26_400_000_000,
        "cap_bytes": 20 * 10**9,
        "fits_cache": False,
    }
    assert not [path for path, _ in releases.requests if path.endswith(".whl")]
    assert not (tmp_path / "results").exists()


def test_a_slow_download_holds_up_no_other_release(releases, script):
    releases.held["torch-2.0.0"] = newest = threading.Event()
    with TaskGroup() as group:
        group.start("search", lambda: search(script(), "1.2.0"))
        wait_for(lambda: "torch-1.1.1-py3-none-any.whl" in releases.downloads())
        newest.set()
        _, found = group.next_result()
    assert windows(found.history) == [("1.1.1", "1.2.0", "1.3.0", "1.3.1")]


def test_runs_of_one_script_take_turns(releases, script, tmp_path):
    jealous = script(f"""
        import os, time
        os.mkdir({str(tmp_path / "mine")!r})
        time.sleep(0.1)
        os.rmdir({str(tmp_path / "mine")!r})
    """)
    found = search(
        jealous, "1.0.0", unconfined=True, jobs=4, newest=Version("1.2"), exhaustive=True
    )
    assert len(found.history.passes) == 4


def test_the_first_error_cancels_the_other_tasks():
    began, ended = threading.Barrier(3), []

    def task(name):
        began.wait()
        try:
            if name == "fails":
                raise ValueError(name)
            if name == "sleeps":
                cancellable_sleep(600)
            with on_cancel((blocked := threading.Event()).set):
                blocked.wait()
        finally:
            ended.append(name)

    with pytest.raises(ValueError, match="fails"):
        in_parallel(task, ["fails", "sleeps", "blocks", "never starts"], 3)
    assert sorted(ended) == ["blocks", "fails", "sleeps"]


def test_the_first_calls_of_uv_may_come_at_once(tmp_path):
    program = """
import pathlib, sysconfig, threading, time
fill = sysconfig._init_posix
sysconfig._init_posix = lambda table: (time.sleep(0.2), fill(table))

from torch_repro._common.threads import in_parallel
from torch_repro._install.sources import Sources
from torch_repro._install.programs import run_uv

def ask(_, together=threading.Barrier(8)):
    together.wait()
    return run_uv(Sources(None), pathlib.Path.cwd(), "--version")

print(*in_parallel(ask, range(8), 8).values())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).count(b"uv ") == 8
