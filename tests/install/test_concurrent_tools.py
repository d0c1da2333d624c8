"""conda and uv, when several threads call them at once."""

import subprocess
import sys

from tiny import conda_channel

from torch_repro._common.progress import Progress
from torch_repro._common.threads import in_parallel
from torch_repro._runner.session import open_installer
from torch_repro._script.options import Options


def test_the_conda_program_never_crashes_on_its_way_out(index, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CONDA_CHANNEL", conda_channel(tmp_path / "channel"))
    install = open_installer(Options(), Progress()).toolchains.install_conda
    in_parallel(lambda number: install(["tool"], tmp_path / f"conda-{number}"), range(24), 4)
    assert len(list(tmp_path.glob("conda-*/bin/tool"))) == 24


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
