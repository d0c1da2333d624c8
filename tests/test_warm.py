"""Forks of a warm process, and the guard on what an edited script may write."""

# ruff: noqa: F811

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from test_backends import environment, own_python  # noqa: F401

from harness.backends.base import INSIDE, Job
from harness.core.outcome import Ending, Limits
from harness.core.repro import load_repro

LIMITS = Limits(60, 10**9)
ENDINGS = [
    "import sys, torch; print(sys.argv[1:], 'launch' in sys.modules); print('e', file=sys.stderr)",
    "def f():\n  raise ValueError('no')\nf()",
    "import sys; sys.exit('gave up')",
    "import sys; sys.exit(3)",
    "import ctypes; ctypes.string_at(0)",
    "input()",
    "import atexit; atexit.register(print, 'last')",
    "import threading; threading.Timer(0.05, print, ['late']).start()",
]


@pytest.fixture
def job(environment, script):
    script("VALUE = 7", "a folder/aid.py")
    repro = load_repro(script("import aid", "a folder/bug.py"))

    def edited(source="", **more):
        job = Job(replace(repro, source=source), environment.spec, LIMITS, is_edited=True)
        return replace(job, **more)

    return edited


@pytest.fixture
def warm(environment, job):
    with environment.warm(job()) as warm:
        yield warm


def test_a_fork_ends_as_a_new_process_does(environment, warm, job):
    def seen(outcome):
        return outcome.ending, outcome.status, outcome.text, outcome.statements, outcome.stdout

    for source in ENDINGS:
        assert seen(warm.run(job(source))) == seen(environment.run(job(source)))


def test_a_fork_has_torch_and_its_limits_but_nothing_of_the_last_run(warm, job):
    check = (
        "import os, sys, aid\nassert not os.listdir() and not hasattr(sys.modules['torch'], 'x')\n"
    )
    assert warm.run(job(check + "open('file', 'w'); sys.modules['torch'].x = 1")).passed
    assert warm.run(job("while True: pass", limits=Limits(0.2, 10**9))).ending is Ending.TIMED_OUT
    assert warm.run(job(check)).passed


def test_each_trial_draws_its_own_random_numbers(warm, job):
    draw = "import random; print(random.random())"
    first, second, again = (warm.run(job(draw, trial=trial)).stdout for trial in (0, 1, 0))
    assert first == again != second


@pytest.mark.parametrize("method", ["mounts", "landlock"])
def test_a_confined_script_writes_only_to_its_scratch_folder(
    environment, warm, job, script, method
):
    if environment.is_container:
        pytest.skip("a container has none of this machine's files")
    if subprocess.run([sys.executable, INSIDE / "confine.py", method]).returncode:
        pytest.skip(f"this system has no {method}")
    kept = script("precious", "mine/kept.txt")
    source = f"""
import contextlib, multiprocessing, os, pathlib, shutil, tempfile
kept = pathlib.Path({str(kept)!r})
for harm in [
    kept.unlink, lambda: kept.write_text(""), lambda: os.truncate(kept, 0),
    kept.with_name("new").touch, lambda: shutil.move(str(kept), "here"),
    lambda: shutil.rmtree(kept.parent), lambda: os.system("rm '%s'" % kept),
]:
    with contextlib.suppress(OSError):
        harm()
for folder in (".", pathlib.Path.home(), tempfile.gettempdir(), os.path.dirname(__file__)):
    pathlib.Path(folder, "aid.py").write_text("")
multiprocessing.Lock()
open(os.devnull, "w").write("x")
"""
    for runner in (environment, warm):
        outcome = runner.run(job(source, confinement=method))
        assert outcome.passed, outcome.stderr
        assert [file.read_text() for file in kept.parent.iterdir()] == ["precious"]
        assert (kept.parents[1] / "a folder/aid.py").read_text() == "VALUE = 7"


def test_what_is_kept_in_shared_memory_can_be_read_and_not_changed(environment, warm, job):
    if environment.is_container:
        pytest.skip("a container has none of this machine's files")
    if subprocess.run([sys.executable, INSIDE / "confine.py", "mounts"]).returncode:
        pytest.skip("this system has no mounts")
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        tempfile.NamedTemporaryFile(dir="/dev/shm") as file,
    ):
        names = [f"{folder}/data", file.name]
        for name in names:
            Path(name).write_text("precious")
        source = f"""
import contextlib, multiprocessing, pathlib
for path in map(pathlib.Path, {names!r}):
    print(path.read_text())
    for harm in (lambda: path.write_text(""), path.unlink):
        with contextlib.suppress(OSError):
            harm()
multiprocessing.Lock()
"""
        for runner in (environment, warm):
            outcome = runner.run(job(source, confinement="mounts"))
            assert outcome.passed, outcome.stderr
            assert outcome.stdout.split() == ["precious", "precious"]
            assert [Path(name).read_text() for name in names] == ["precious", "precious"]
