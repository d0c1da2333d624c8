"""`shell` with pipes: its status and streams, its limits, and the cache that it cannot alter."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BACKENDS
from places import TESTS
from tiny_wheel import wheel

import torch_repro
from torch_repro._runner.walls import try_wall

SHELL = ["shell", "--torch", "1.2.0", "--device", "cpu"]
COMMAND = [sys.executable, "-m", "torch_repro", *SHELL]
needs_walls = pytest.mark.skipif(
    not all(try_wall(wall) == (True, "observed") for wall in ("namespaces", "landlock")),
    reason="it needs namespaces and Landlock",
)
VANDAL = """
init=$(python -c 'import torch; print(torch.__file__)')
echo 'edited = 1' >> "$init"; sed -i s/op/oops/ "$init"; chmod 000 "$init"; touch "$init"
ln "$init" linked && echo 'edited = 2' >> linked
INSTALL
python -c 'import torch; print("now", torch.__version__)'
rm -rf "$(dirname "$init")"
"""
WITH_PIP = "pip install -q --no-index --disable-pip-version-check torch-*.whl"
WITH_ZIPFILE = "python -m zipfile -e torch-*.whl $VIRTUAL_ENV/lib/*/site-packages"  # pip is slow


def state_of(cache):
    """Every file's mode, time and content. Receipts and locks note each use of an entry."""
    files = [p for p in Path(cache).glob("*/entries/**/*") if p.is_file() and not p.is_symlink()]
    return {p: (p.stat()[0], p.stat()[8], hashlib.md5(p.read_bytes()).digest()) for p in files}


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_a_command_has_its_streams_and_the_scripts_packages(cli, releases, script, backend):
    releases.add("helper", "1.0", "2019-01-01")
    script("words = 'beside'", "deep/other.py")
    text = "# /// script\n# dependencies = ['helper']\n# ///\nimport helper, other, torch\n"
    path = script(
        text + "open('new', 'w'); print(other.words, torch.__version__)", "deep/my bug.py"
    )
    answer = json.loads(cli(*SHELL, path, *backend, "--json", "--", "python", path).stdout)
    assert (answer["status"], answer["stdout"]) == (0, "beside 1.2.0\n")
    assert answer["notes"] == ["Its scratch folder was deleted, with new."]

    data, name = bytes(range(256)) * 4000, "deep/my bug.py"
    words = [name, *backend, "--", "sh", "-c", 'python "$0" >&2; cat; exit 7', name]
    done = subprocess.run([*COMMAND, *words], input=data, capture_output=True)
    assert (done.returncode, done.stdout == data) == (7, True)
    assert b"beside 1.2.0\n" in done.stderr
    assert not Path("new").exists()


def test_a_project_is_installed_and_its_files_are_a_copy(project):
    command = ["sh", "-c", "go && rm test_lib.py && python -c 'import helper'"]
    found = torch_repro.shell(project, "1.1.0", command=command, extras=["test"], device="cpu")
    assert (found.status, found.stderr) == (0, "")
    assert (project / "test_lib.py").exists()


def test_other_endings(releases):
    def shell(*command, **options):
        return torch_repro.shell(None, "1.2.0", command=command, device="cpu", **options)

    assert shell("sh", "-c", "kill -SEGV $$").status == 139
    assert shell("absent").stderr == "absent: command not found\n"
    secret = shell("sh", "-c", "echo $TOKEN; cat", env=["TOKEN=hunter2"])
    assert (secret.status, secret.stdout) == (0, "<TOKEN>\n")
    hungry = shell(
        "python", "-c", "import time; x = b'x' * 10**8; time.sleep(99)", memory=5 * 10**7
    )
    assert hungry.status == 137
    assert "memory limit" in hungry.notes[0]


def test_a_signal_and_a_closed_pipe_reach_the_command(releases):
    text = "trap 'exit 5' INT; yes; echo gone >&2; while :; do sleep 0.05; done"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "--", "sh", "-c", text], **pipes) as process:
        assert process.stdout.read(2) == b"y\n"
        process.stdout.close()
        assert b"gone\n" in iter(process.stderr.readline, b"")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 5


@needs_walls
@pytest.mark.parametrize(
    ("system", "flags", "install"),
    [
        ("", ["--unconfined"], WITH_PIP),
        ("no-namespaces", ["--unconfined"], WITH_ZIPFILE),
        ("no-namespaces,no-landlock", [], WITH_PIP),
    ],
    ids=["namespaces", "landlock", "copy"],
)
def test_nothing_alters_the_cache(cli, releases, system, flags, install):
    name, content = wheel("torch", "9.0")
    Path(name).write_bytes(content)
    cli(*SHELL, "--", "true")
    before = state_of(os.environ["TORCH_REPRO_CACHE"])
    text = VANDAL.replace("INSTALL", install)
    text += 'rm -rf cache/*/entries; mv cache moved; echo "kept" > $0' if flags else ""
    Path("notes.txt").touch()
    words = [sys.executable, TESTS / "other_system.py", system, *SHELL, *flags]
    done = subprocess.run([*words, "--", "sh", "-c", text, "notes.txt"], capture_output=True)
    assert b"now 9.0" in done.stdout, done.stderr.decode()
    assert state_of(os.environ["TORCH_REPRO_CACHE"]) == before != {}
    assert Path("notes.txt").read_text() == ("kept\n" if flags else "")


@needs_walls
def test_a_report_keeps_its_limits(releases, script):
    secret = script("hunter2", "secret.txt")
    report = script("```python\nimport torch\nprint('ran')\n```", "issue.md")
    command = ["sh", "-c", f"python $0; ls; cat {secret}", str(report)]
    found = torch_repro.shell(report, "1.2.0", command=command, device="cpu")
    assert (found.status, found.stdout) == (1, "ran\nreport.py\n")
    assert found.notes == [f"A shell may not read {secret}. Allow that with --data {secret}."]


@needs_walls
def test_the_users_files_can_be_read_but_not_changed(releases, script):
    notes = script("mine", "notes.txt")
    command = ["sh", "-c", "cat notes.txt; echo lost > notes.txt"]
    found = torch_repro.shell(None, "1.2.0", command=command, device="cpu")
    assert (found.stdout, notes.read_text()) == ("mine", "mine")
    assert "--unconfined" in found.notes[0]


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["shell"], 2, "Name the release with --torch"),
        ([*SHELL, "python", "bug.py"], 2, "goes after --"),
        ([*SHELL, "absent.py"], 2, "Cannot read absent.py"),
        ([*SHELL, "."], 2, "--project"),
        (["export", "--torch=1.2.0", "--", "pytest"], 2, "runs no command"),
        ([*SHELL, "--json"], 2, "needs a command"),
        (["shell", "--torch", "1.9"], 2, "no such release"),
        ([*SHELL, "--with", "torchvision", "--", "true"], 3, "cannot run here"),
    ],
)
def test_bad_input(cli, releases, words, code, said):
    assert said in cli(*words, code=code).stderr
