"""What a bisect does so as to install less, and to wait less."""

import py_compile
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from py_compile import PycInvalidationMode

import pytest
from conftest import wait_for
from packaging.version import Version
from replay import windows
from tiny import conda_channel

from harness.backends.scouts import Scouts
from harness.core.progress import Progress
from harness.core.repro import load_repro
from harness.core.work import Crew, in_parallel, on_cancel, pause
from harness.jobs.bisect import Bisect, Question
from harness.jobs.finding import Source
from harness.jobs.settings import Settings
from harness.jobs.setup import open_supply
from harness.packages.conda import _LARGE_INSTALL

GOOD, BAD = "def op(): pass", "def op(): raise RuntimeError('op is broken')"
CPU = Settings("cpu", "venv")


def search(path, hint, settings=CPU, **question):
    question = Question(seen_on=Version(hint), **question)
    return Bisect(load_repro(path), question, settings, Progress()).search()


@pytest.mark.parametrize("honest", [True, False])
def test_scouts_steer_and_never_decide(index, script, tmp_path, monkeypatch, honest):
    codes = {f"1.{minor}.0": BAD if minor < 5 else GOOD for minor in range(8)}
    for version, code in codes.items():
        index.add("torch", version, code=code)
    index.claimed_size = 3 * 10**9
    monkeypatch.setattr("harness.packages.wheels.UNPACKED_RATIO", 0)
    scouts = codes if honest else dict.fromkeys(codes, GOOD)
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", conda_channel(tmp_path / "channel", scouts))

    finding = search(script(), "1.0.0", replace(CPU, jobs=1))
    assert windows(finding.history) == [(None, "1.0.0", "1.4.0", "1.5.0")]
    assert finding.scouted
    assert (len(index.downloads()) == 4) is honest


@pytest.mark.parametrize("emptied", ["bin/python", "lib/torch.py"])
def test_a_damaged_scout_is_fetched_again(index, script, tmp_path, monkeypatch, emptied):
    channel = conda_channel(tmp_path / "channel", {"1.0.0": GOOD})
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", channel)
    supply = open_supply(CPU, Progress())
    for _ in range(2):
        with Scouts(supply).prepare(Version("1.0.0")) as scout:
            assert scout.run(load_repro(script()), CPU.limits).passed
        next(supply.cache.root.glob(f"entries/scout-*/conda/{emptied}")).write_text("")


def test_only_large_conda_installs_wait_for_each_other(index, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", conda_channel(tmp_path / "channel", {}))
    conda = open_supply(CPU, Progress()).conda
    with Crew() as crew:
        with _LARGE_INSTALL:
            crew.start("large", lambda name: conda.install(["numpy"], tmp_path / name, large=True))
            crew.start("small", lambda name: conda.install(["numpy"], tmp_path / name))
            assert crew.next_done()[0] == "small"
            assert not (tmp_path / "large").exists()
        assert crew.next_done()[0] == "large"


def test_the_conda_program_never_crashes_on_its_way_out(index, tmp_path, monkeypatch):
    channel = conda_channel(tmp_path / "channel", {"1.0.0": GOOD})
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", channel)
    conda = open_supply(CPU, Progress()).conda
    found = in_parallel(lambda _: conda.builds_of("pytorch")[0].version, range(24), 4)
    assert set(found.values()) == {"1.0.0"}


@pytest.mark.parametrize(("source", "used"), [("x = 'source'", "packed"), ("x = 'new'", "new")])
def test_condas_bytecode_is_used_if_it_fits(index, tmp_path, monkeypatch, source, used):
    (module := tmp_path / "built.py").write_text("x = 'packed'")
    bytecode = Path(py_compile.compile(module, invalidation_mode=PycInvalidationMode.TIMESTAMP))
    files = {"lib/built.py": source, f"lib/__pycache__/{bytecode.name}": bytecode.read_bytes()}
    channel = conda_channel(tmp_path / "channel", {}, files | {"lib/__pycache__/stray": ""})
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", channel)
    open_supply(CPU, Progress()).conda.install(["numpy"], tmp_path / "conda")
    command = [sys.executable, "-c", "import built; print(built.x)"]
    assert subprocess.check_output(command, cwd=tmp_path / "conda/lib", text=True).strip() == used


def test_published_cells_stand_for_runs(cli, releases, script, tmp_path, monkeypatch):
    cli("matrix", script(), "--from", "1.3", "--to", "1.3", "--device", "cpu")
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    releases.requests.clear()
    bounds = {"low": Version("1.3"), "high": Version("1.3"), "results": tmp_path / "results"}

    finding = search(script(name="copy.py"), "1.3.0", **bounds)
    assert windows(finding.history) == [(None, "1.3.0", "1.3.0", "1.3.1")]
    assert set(finding.sources.values()) == {Source.RESULTS}
    assert "2 outcomes are published results" in finding.notes[-1]
    assert not releases.downloads()

    for path, settings in [
        (script("import torch\ntorch.op()  # edited\n", "edited.py"), CPU),
        (script(), replace(CPU, refresh=True)),
        (script(), replace(CPU, index_url=releases.url)),
    ]:
        assert Source.RESULTS not in search(path, "1.3.0", settings, **bounds).sources.values()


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
    with Crew() as crew:
        crew.start("search", lambda _: search(script(), "1.2.0"))
        wait_for(lambda: "torch-1.1.1-py3-none-any.whl" in releases.downloads())
        newest.set()
        _, finding = crew.next_done()
    assert windows(finding.history) == [("1.1.1", "1.2.0", "1.3.0", "1.3.1")]


def test_runs_of_one_script_take_turns(releases, script, tmp_path):
    jealous = script(f"""
        import os, time
        os.mkdir({str(tmp_path / "mine")!r})
        time.sleep(0.1)
        os.rmdir({str(tmp_path / "mine")!r})
    """)
    finding = search(jealous, "1.0.0", replace(CPU, jobs=4), high=Version("1.2"), exhaustive=True)
    assert len(finding.history.passes) == 4


def test_the_first_error_cancels_the_other_tasks():
    began, ended = threading.Barrier(3), []

    def task(name):
        began.wait()
        try:
            if name == "fails":
                raise ValueError(name)
            if name == "sleeps":
                pause(600)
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

from harness.core.work import in_parallel
from harness.packages.sources import Sources
from harness.packages.uv import run_uv

def ask(_, together=threading.Barrier(8)):
    together.wait()
    return run_uv(Sources(None), pathlib.Path("uv").absolute(), "--version")

print(*in_parallel(ask, range(8), 8).values())
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).count(b"uv ") == 8
