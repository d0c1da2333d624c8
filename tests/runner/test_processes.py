"""Watchers in a project's command, and in a script's child processes."""

import json

import pytest
from packaging.version import Version

from torch_repro._boundary.boundary import follow_one_test
from torch_repro._common.progress import Progress
from torch_repro._intake.opening import open_repro
from torch_repro._runner.processes import counterparts, processes
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._runner.watcher import Watcher
from torch_repro._script.options import Options

WATCHER = """
import traceback
from contextlib import contextmanager
@contextmanager
def watching(script, settings, note):
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        files = [settings["own_file"](frame.filename) for frame in frames]
        note({"error": str(error), "files": list(filter(None, files))})
        raise
    note({"error": None})
"""
PARENT = """
import multiprocessing, os, subprocess, sys, torch
if __name__ == "__main__":
    subprocess.run([sys.executable, "-c", "pass"], env={**os.environ, "RANK": "3"})
    child = multiprocessing.get_context(sys.argv[1]).Process(target=torch.op)
    child.start()
    child.join()
"""
GOOD, BAD = Version("1.1.1"), Version("1.2.0")


@pytest.fixture
def watched(script):
    def watched(in_children=False, **given):
        watcher = Watcher(script(WATCHER, "watcher/errors.py"), in_children=in_children)
        options, progress = Options(device="cpu", **given), Progress()
        with open_repro(options, progress) as intake, Session(options, progress) as session:
            repro = follow_one_test(session, intake.repro, BAD, GOOD)
            return [Runner.on(session, repro, r).run(watcher=watcher) for r in (GOOD, BAD)]

    return watched


def test_a_watchers_key_covers_what_it_imports_and_nothing_else(script):
    watcher = Watcher(script("from . import near", "one/inside/watcher.py"))
    script("from ...two.far import LIMIT", "one/inside/near.py")
    script("LIMIT = 1", "two/far.py")
    key = watcher.key
    script("", "one/inside/unused.py")
    assert watcher.key == key
    script("LIMIT = 2", "two/far.py")
    assert watcher.key != key


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_watcher_follows_a_script_into_its_children(releases, script, watched, method):
    given = {"arguments": (str(script(PARENT)),), "script_arguments": (method,)}
    good, bad = watched(in_children=True, **given)
    assert [process.rank for process in processes(bad)][-1] == 3
    passing, failing = counterparts(good, bad)[0]
    assert (passing.notes[0]["error"], failing.notes[0]["error"]) == (None, "op is broken")
    assert watched(**given)[1].watched == ({"error": None},)


@pytest.mark.slow
def test_a_watcher_gets_the_failure_of_the_one_test_that_is_followed(project, watched):
    good, bad = watched(project="lib", extras=("test",), arguments=("pytest",))
    assert list(good.tests) == list(bad.tests) == ["test_lib.py::test_op"]
    ((note,),) = [process.notes for process in processes(bad)]
    assert (note["error"], note["files"]) == ("op is broken", ["test_lib.py", "lib/__init__.py"])


@pytest.mark.slow
def test_a_test_that_needs_an_earlier_one_keeps_it(project, script, watched):
    tests = "import torch\nseen = []\ndef test_a(): seen.append(1); assert 0\n"
    script(tests + "def test_b(): seen and torch.op()", "lib/test_lib.py")
    _, bad = watched(project="lib", arguments=("pytest",))
    assert (len(bad.tests), bad.watched[0]["error"]) == (2, "op is broken")


@pytest.mark.slow
def test_explain_takes_a_project(cli, project):
    flags = ["--project=lib", "--extra=test", "--good=1.1.1", "--bad=1.2.0", "--device=cpu"]
    found = json.loads(cli("explain", *flags, "--json", "--", "pytest").stdout)
    assert (found["proven"], found["functions"][0]["name"]) == (True, "op")


@pytest.mark.slow
def test_compare_takes_the_memory_of_all_ranks(cli, releases, script):
    script("import torch\nheld = b'x' * 40_000_000\nprint(torch.__name__)", "app/train.py")
    script("RANK=0 python train.py && RANK=1 python train.py", "app/launch.sh")
    flags = ["--project=app", "1.1.0", "1.1.1", "--device=cpu", "--json"]
    found = json.loads(cli("compare", *flags, "--", "sh", "launch.sh").stdout)
    assert 70e6 < found["memory"]["before"] < 100e6
