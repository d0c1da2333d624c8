"""Which runs of one script may go on at once."""

from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import wait_for
from packaging.version import Version

from torch_repro._common.progress import Progress
from torch_repro._common.threads import TaskGroup
from torch_repro._intake.opening import open_repro
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.walls import local_wall
from torch_repro._runner.watcher import Watcher
from torch_repro._script.options import Options

WAITS = """
import os, time
from contextlib import contextmanager
@contextmanager
def watching(script, settings, note):
    while not os.path.exists(settings["for"]):
        time.sleep(0.02)
    yield
"""


@contextmanager
def runner_of(path, **given):
    options, progress = Options(arguments=[str(path)], device="cpu", **given), Progress()
    with open_repro(options, progress) as intake, Session(options, progress) as session:
        yield Runner.on(session, intake.repro, Version("2.0.0"))


def is_running(path):
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if bytes(path) in file.read_bytes():
                return True
    return False


@pytest.mark.skipif(local_wall() != "namespaces", reason="needs namespaces")
def test_a_run_that_only_steers_a_search_waits_for_no_other(releases, script, tmp_path):
    path, go = script(), tmp_path / "go"
    held = Watcher(script(WAITS, "watcher/waits.py"), {"for": str(go)}, may_overlap=True)
    with runner_of(path) as runner, TaskGroup() as group:
        group.start("held", lambda: runner.run(watcher=held))
        wait_for(lambda: is_running(path))
        assert runner.run(watcher=replace(held, settings={"for": str(path)})).passed
        go.touch()
        assert group.next_result()[1].passed


@pytest.mark.parametrize(
    ("code", "given", "wall", "may_overlap"),
    [
        ("", {}, "namespaces", True),
        ("", {}, "container", True),
        ("", {}, "landlock", False),
        ("", {"network": True}, "namespaces", False),
        ("", {"unconfined": True}, "namespaces", False),
        ("import timeit", {}, "namespaces", False),
    ],
)
@pytest.mark.parametrize("environment", ["venv"], indirect=True)
def test_runs_that_could_disturb_each_other_take_turns(
    releases, script, environment, code, given, wall, may_overlap
):
    watcher = Watcher(script(WAITS, "watcher/waits.py"), may_overlap=True)
    walled = replace(environment, wall=wall)
    with runner_of(script(code or "import torch"), **given) as runner:
        assert walled.may_overlap(runner.job(watcher=watcher)) is may_overlap
        assert not walled.may_overlap(runner.job())
