"""The manual's commands run, its links lead somewhere, and its reference is the code's."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import ROOT
from typer.main import get_command

from torch_repro._cli.app import Topic, with_all_commands
from torch_repro._cli.flags import Group

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"(?m)(?:^(?:\$ )?|^\|.*\| `|run: )torch-repro ([^`\n]+)")
USERS_OWN_FILES = ("tests/test_layer.py", "tests/test_ops.py")

# Enough of torch for examples/issue.md: whatever it asks for is there, and does nothing.
TORCH = """
from .io import save
class Anything:
    __getattr__ = __call__ = lambda self, *_, **__: self
    __iter__ = lambda self: iter(())
def __getattr__(name):
    if name.startswith("_") or name in ("cuda", "version"):
        raise AttributeError(name)
    return Anything()
"""
BROKEN = "raise TypeError(\"cannot pickle 'WeakMethod' object\")"
SAVES = "import torch\ntorch.save()\n"


def commands(page):
    return [shlex.split(line, comments=True) for line in COMMAND.findall(page.read_text())]


def add_releases(index, **bodies):
    for name, body in bodies.items():
        files = {"torch/io.py": f"def save(*_):\n    {body}\n"}
        index.add("torch", name[1:].replace("_", "."), code=TORCH, files=files)


def test_the_reference_is_that_of_the_code():
    written = subprocess.check_output([sys.executable, ROOT / ".ci/reference.py"], text=True)
    assert (ROOT / "docs/reference.md").read_text() == written, "run `nox -s reference`"


def test_the_help_and_the_reference_name_every_flag_of_a_command(cli):
    flags = {flag.opts[0] for flag in get_command(with_all_commands()).commands["bisect"].params}
    section = (ROOT / "docs/reference.md").read_text().split("\n## ")[1]
    text = cli("bisect", "--help").stdout
    assert set(re.findall(r"`(--[\w-]+)", section)) == flags - {"arguments"}
    assert set(re.findall(r"(?m)^  (--[\w-]+)", text)) == flags - {"arguments"} | {"--help"}
    assert re.findall(r"(?m)^(\w.*):$", text) == ["For bisect", *Group]


def test_every_command_is_listed_under_a_topic(cli):
    assert re.findall(r"(?m)^(\w.*):$", cli("--help").stdout) == ["Options", *Topic]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for words in commands(page):
        command = get_command(with_all_commands())
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("torch-repro", words)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_path_into_the_source_exists(page):
    text = page.read_text()
    for path in re.findall(r"(?m)(?:`|^  )(_[a-z]+/[\w/.]*)", text):
        assert (ROOT / "harness/torch_repro" / path).exists(), path
    for path in re.findall(r"[` ]((?:harness|tests|images|examples)/[\w/.]*\w)", text):
        assert (ROOT / path).exists() or path in USERS_OWN_FILES, path


def test_the_design_shows_every_package():
    shown = re.findall(r"(?m)^  (_[a-z]+)/", (ROOT / "docs/design.md").read_text())
    packages = ROOT.glob("harness/torch_repro/*/__init__.py")
    assert set(shown) == {file.parent.name for file in packages}


@pytest.mark.slow
def test_the_tutorial_runs(cli, index):
    add_releases(index, v1_12_1="pass", v1_13_0=BROKEN, v2_0_0="pass")
    shutil.copytree(ROOT / "examples", "examples")
    # With no batches there is no loss, and the report prints one.
    report = Path("examples/issue.md")
    report.write_text(re.sub(r" *print.*\n", "", report.read_text()))
    *_, comment = [cli(*words).stdout for words in commands(ROOT / "docs/tutorial.md")]
    assert "The bug appeared in 1.13.0 and was fixed in 2.0.0." in comment
    assert "The cause is the change to save" in comment


@pytest.mark.slow
def test_the_how_to_runs(cli, project, releases, script, monkeypatch):
    add_releases(releases, v2_5_1="pass", v2_6_0=BROKEN)
    monkeypatch.chdir(project)
    for name, text in {
        "issue.md": f"On torch 2.6.0:\n```python\n{SAVES}```\n",
        "bug.py": SAVES,
        "examples/train.py": f"{SAVES}print('saved')\n",
        "model.py": "import time, torch\nminor = int(torch.__version__[2])\n"
        "time.sleep(0.06 if minor == 5 else 0.24)\nprint('loss', minor)\n",
        "save.py": "open('weights', 'w').write('1')",
        "load.py": "assert open('weights').read() == '1'",
    }.items():
        script(text, f"lib/{name}")
    backend = project / "backend.py"
    backend.write_text(backend.read_text().replace("torch==9.9", "torch>=1.0"))
    found = commands(ROOT / "docs/how-to.md")
    assert len(found) > 10
    for words in found:
        body = "import torch; torch.save()" if "--reduce" in words else "import lib"
        script(f"def test_lib(): {body}", "lib/test_lib.py")
        cli(*words)
