"""`run --keep` and `cross`: files that outlive their run."""

import json
from pathlib import Path

import pytest

from torch_repro import cross
from torch_repro._common.errors import ReproError
from torch_repro._install.cache import Cache
from torch_repro._install.keys import Key
from torch_repro._runner.store import KeptFiles

_TORCH = """
def save(path): open(path, "w").write(str(FORMAT))
def load(path):
    if int(open(path).read()) > FORMAT: import torch.newer
"""


@pytest.fixture
def formats(index):
    """1.0.0 can neither save nor load, and 1.1.0 cannot load what 1.2.0 saves."""
    index.add("torch", "1.0.0")
    index.add("torch", "1.1.0", code=f"FORMAT = 1{_TORCH}")
    index.add("torch", "1.2.0", code=f"FORMAT = 2{_TORCH}")


@pytest.fixture
def save(script, formats):
    text = """
        import os, torch
        os.mkdir("out")
        torch.save("out/model.pt")
    """
    return script(text, "save.py")


def test_every_save_is_loaded_on_every_release(cli, save, script, tmp_path):
    load = script("import torch\ntorch.load('out/model.pt')", "load.py")
    found = cli.json("cross", save, load, "--from=1.0", code=1)
    assert found["grid"] == {
        "1.0.0": {"1.0.0": "cannot_run", "1.1.0": "cannot_run", "1.2.0": "cannot_run"},
        "1.1.0": {"1.0.0": "cannot_run", "1.1.0": "passed", "1.2.0": "passed"},
        "1.2.0": {"1.0.0": "cannot_run", "1.1.0": "reproduced", "1.2.0": "passed"},
    }

    command = ("cross", save, load, "--device=cpu")
    shown = cli(*command, "--releases=1.1.0,1.2.0", "--plot=grid.pdf", code=1).stdout
    assert "Saved on 1.2.0; loaded on 1.1.0\n  ModuleNotFoundError" in shown
    assert (tmp_path / "grid.pdf").read_bytes().startswith(b"%PDF")
    markdown = cli(*command, "--from=1.1", "--markdown", code=1).stdout
    assert "| 1.2.0 | ✗ fails | ✓ loads |" in markdown
    assert "torch-repro cross save.py load.py --from=1.1" in markdown
    assert "running save.py" not in cli(*command, "--releases=1.2.0").stderr
    assert cross(save, load, oldest="1.1", device="cpu").problems[0].loaded_on == ["1.1.0"]


@pytest.mark.usefixtures("formats")
def test_cross_needs_releases_and_files(cli, script):
    idle = script("import torch")
    assert "--releases" in cli("cross", idle, idle, code=2).stderr
    assert "relative path" in cli.json("cross", idle, idle, "--to=1.0", code=3)["next_step"]


def test_run_keeps_what_was_written_and_overwrites_nothing(cli, save, script, tmp_path):
    data = script("not the script's", "data.txt")
    command = ("run", save, "--data", data, "--keep")
    assert cli.json(*command, "a/b", "--torch=1.1", code=1)["kept"] == ["a/b/out/model.pt"]
    assert cli.probe(*command[1:], "a/b", "--torch=1.1", code=1)["cached"]
    assert "would overwrite" in cli.json(*command, "a/b", "--torch=1.2", code=2)["error"]
    assert Path("a/b/out/model.pt").read_text() == "1"
    assert "is not one" in cli.json(*command, data, "--torch=1.1", code=2)["error"]

    entries = json.loads(cli("cache", "info", "--json").stdout)["entries"]
    assert sum(entry["name"].startswith("kept-") for entry in entries) == 2
    cli("cache", "prune")
    assert not cli.probe(*command[1:], "again", "--torch=1.1", code=1)["cached"]
    assert Path("again/out/model.pt").read_text() == "1"


def test_kept_files_count_towards_the_cap(tmp_path):
    cache = Cache(tmp_path, cap=2_500_000)
    kept = KeptFiles(cache)
    for key in "abc":
        kept.put(Key(key), {"model.pt": key.encode() * 1_000_000})
    assert cache.size() <= cache.cap
    assert kept.get(Key("a")) is None
    assert kept.get(Key("c")) == {"model.pt": b"c" * 1_000_000}


def test_kept_files_are_whole_and_stay_in_their_folder(tmp_path):
    kept = KeptFiles(Cache(tmp_path, cap=10**9))
    kept.put(Key("job"), {"model.pt": b"weights"})
    next(tmp_path.rglob("model.pt")).write_bytes(b"damaged")
    assert kept.get(Key("job")) is None
    kept.put(Key("job"), {"model.pt": b"weights"})
    assert kept.get(Key("job")) == {"model.pt": b"weights"}
    with pytest.raises(ReproError, match="outside"):
        kept.put(Key("job"), {"../model.pt": b""})
