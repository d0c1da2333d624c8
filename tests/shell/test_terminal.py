"""`shell` on a real terminal: job control, Ctrl-C, pdb and gdb."""

import fcntl
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from conftest import wait_for
from places import TESTS

PROMPT = r"\(torch 1\.2\.0\) work [#$] "


class Terminal:
    def __init__(self, *words, system=""):
        program = [TESTS / "other_system.py", system] if system else ["-m", "torch_repro"]
        self.ours, self.device = os.openpty()
        termios.tcsetwinsize(self.device, (30, 100))
        self.settings, self._unread = termios.tcgetattr(self.device), ""
        self.process = subprocess.Popen(
            [sys.executable, *program, "shell", "--torch=1.2.0", "--device=cpu", *words],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            env=os.environ | {"TERM": "dumb"},
        )

    def type(self, keys, then):
        os.write(self.ours, keys.encode())
        while not (match := re.search(then, self._unread)):
            assert select.select([self.ours], [], [], 60)[0], f"no {then!r} in {self._unread!r}"
            self._unread += os.read(self.ours, 4096).decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match

    def status(self):
        status = self.process.wait(60)
        assert termios.tcgetattr(self.device) == self.settings
        return status


@pytest.fixture
def terminal(releases):
    opened = []

    def open_one(*words, **options):
        opened.append(Terminal(*words, **options))
        return opened[-1]

    yield open_one
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.ours)
        os.close(each.device)


@pytest.mark.parametrize(
    ("backend", "system"),
    [("venv", ""), ("venv", "no-namespaces"), pytest.param("docker", "", marks=pytest.mark.docker)],
    indirect=["backend"],
)
def test_a_prompt(terminal, script, backend, system):
    report = script("```python\nimport torch\ntorch.op()\n```", "issue.md")
    shell = terminal(report, "--yes", *backend, system=system)
    shell.type("", then=rf"(?s)torch 1.2.0 with Python.*The script is report.py.*{PROMPT}")
    shell.type("stty size\n", then="30 100")
    termios.tcsetwinsize(shell.ours, (40, 120))
    shell.type("until stty size | grep 40; do sleep 0.1; done\n", then="40 120")

    shell.type("sh -c 'echo $((6 * 7)); exec sleep 999'\n", then="42")
    shell.type("\x1a", then=rf"(?s)Stopped.*{PROMPT}")
    shell.type("bg; jobs\n", then=rf"(?s)Running.*{PROMPT}")
    shell.type("kill %1; wait; python -c 'print(6 * 7); input()'\n", then="42")
    shell.type("\x03", then=rf"(?s)KeyboardInterrupt.*{PROMPT}")

    shell.type("python -m pdb report.py\n", then=r"\(Pdb\) ")
    shell.type("continue\n", then=r"(?s)op is broken.*\(Pdb\) ")
    shell.type("p __version__\n", then="'1.2.0'")
    shell.type("import os; os._exit(9)\n", then=PROMPT)
    shell.type("exit\n", then="exit")
    assert shell.status() == 9


@pytest.mark.skipif(not shutil.which("gdb"), reason="it needs gdb")
def test_gdb_stops_at_a_crash(terminal, script):
    path = script("import ctypes\nctypes.string_at(1)\n")
    gdb = terminal(path, "--", "gdb", "-q", "--readnever", "--args", "python", path)
    gdb.type("", then=r"\(gdb\) ")
    gdb.type("run\n", then=r"(?s)received signal SIGSEGV.*\(gdb\) ")
    gdb.type("bt 2\n", then=r"(?s)string_at.*\(gdb\) ")
    gdb.type("quit 4\n", then=r"y or n")
    gdb.type("y\n", then="y")
    assert gdb.status() == 4


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_tool(terminal, number):
    shell = terminal()
    shell.type("", then=PROMPT)
    job, folder = shell.type("sleep 999 & echo =$! $PWD=\n", then=r"=(\d+) (/\S+)=").groups()
    shell.process.send_signal(number)
    wait_for(lambda: not Path(f"/proc/{job}").exists() and not Path(folder).exists())
    if number == signal.SIGTERM:
        assert shell.status() == 129
