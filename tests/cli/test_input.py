import json
import subprocess
import sys

import pytest

from torch_repro._common.errors import InputError
from torch_repro._common.text import parse_size
from torch_repro._script.repro import Needs, load_repro


def header(*lines):
    return "\n".join(["# /// script", *(f"# {line}" for line in lines), "# ///", "import torch"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("bisect absent.py", "Cannot read absent.py"),
        ("bisect .", "is not a file"),
        ("bisect bug.py --from 1.9", "Try 1.3.1 or 2.0.0"),
        ("bisect bug.py --to latest", "not a version"),
        ("bisect bug.py --from 2.0 --to 1.1", "--from 2.0 is after --to 1.1"),
        ("bisect bug.py --seen-on 1.0 --from 1.2", "lies outside the search"),
        ("bisect bug.py --expect (", "not a regular expression"),
        ("bisect bug.py --with =x", "not a requirement"),
        ("bisect bug.py --with scipi", "no package called scipi"),
        ("bisect bug.py --cuda 11", "not a CUDA version"),
        ("bisect bug.py --timeout 0", "--timeout is 0"),
        ("bisect bug.py --index-url nowhere", "neither an http(s) URL nor a folder"),
        ("run bug.py", "one of --torch and --python"),
        ("run bug.py --torch 1.2.7", "no such release"),
        ("run bug.py --python bug.py", "not a Python interpreter"),
    ],
)
def test_bad_input_is_refused_before_any_download(cli, releases, script, arguments, said):
    script()
    assert said in cli(*arguments.split(), code=2).stderr
    assert not [path for path, _ in releases.requests if path.endswith(".whl")]


def test_an_error_is_json_too(cli):
    assert "Cannot read" in cli.json("bisect", "absent.py", code=2)["error"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x = (", "line 1 has a syntax error"),
        ("pass\nreturn 1", "line 2 has a syntax error"),
        ("x = 1\0", "syntax error"),
        ('{"cells": []}', "holds no code"),
        ("# only a comment", "holds no code"),
        (header("dependencies = ["), "header of bug.py is broken"),
        (header("dependencies = 'scipy'"), r"\$.dependencies"),
        (header("dependencies = ['a b']"), "not a requirement"),
        (header("requires-python = 'new'"), "header of bug.py is broken"),
        (header("[tool.torch-repro]", "seen_on = '1.2'"), "unknown field `seen_on`"),
        (header("[tool.torch-repro]", "seen-on = 1.10"), "Expected `str"),
        (header("[tool.torch-repro]", "expect = '['"), "not a regular expression"),
        (header("[tool.torch-repro]", "devices = ['tpu']"), "tpu"),
        ("# /// script\nimport torch", "no closing"),
    ],
)
def test_broken_script(script, text, said):
    with pytest.raises(InputError, match=said):
        load_repro(script(text))


def test_a_file_that_would_hide_torch_is_refused(script):
    with pytest.raises(InputError, match="in place of the real torch"):
        load_repro(script(name="torch.py"))


def test_needs_come_from_the_header_the_flags_and_the_code(script):
    script("from torchvision import ops\n(x := 1)", "aid.py")
    text = header("dependencies = ['scipy', 'Torch==1.0']") + "\nimport aid, apex"
    assert load_repro(script(text), ["six"]).needs == Needs(
        ("scipy", "six"), True, ">=3.8", ("apex",)
    )


def test_a_file_saved_on_windows_is_read(tmp_path):
    text = header("[tool.torch-repro]", "seen-on = '1.2'").replace("\n", "\r\n")
    (path := tmp_path / "bug.py").write_bytes(text.encode("utf-8-sig"))
    assert load_repro(path).about.seen_on == "1.2"


def test_every_line_of_a_statement_is_that_statement(script):
    repro = load_repro(script("with a:\n    f(1,\n      2)\n    g()"))
    assert [repro.statement_at(line) for line in (1, 2, 3, 4)] == [1, 2, 2, 4]


def test_windows_is_pointed_to_wsl():
    """This is as near to Windows as a test here gets: its name, and the modules that it lacks."""

    def on_windows(code):
        lacking = "dict.fromkeys(['fcntl', 'pwd', 'grp', 'resource', 'termios'])"
        start = f"import sys, rich.live; sys.platform = 'win32'; sys.modules.update({lacking})"
        command = [sys.executable, "-c", f"{start}; {code}", "doctor", "--json"]
        return subprocess.run(command, capture_output=True, text=True)

    done = on_windows("import torch_repro.__main__")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "WSL" in json.loads(done.stdout)["next_step"]
    said = on_windows("from torch_repro import bisect").stderr.splitlines()[-1]
    assert said == "ImportError: Windows is not supported. Use Linux, or WSL on Windows."


def test_sizes():
    assert [parse_size(text, "") for text in ("20GB", "1.5 KiB", "7")] == [20 * 10**9, 1536, 7]
    with pytest.raises(InputError, match="not a size"):
        parse_size("-1GB", "The cap")


def test_a_closed_output_gives_no_traceback():
    command = ["sh", "-c", '"$0" -m torch_repro --version >&-', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_ctrl_c_during_the_imports_is_quiet(script):
    script("import os, signal\nos.kill(os.getpid(), signal.SIGINT)", "typer.py")
    done = subprocess.run([sys.executable, "-m", "torch_repro", "--version"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")
