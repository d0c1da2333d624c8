"""`upgrade` with something to run, on tiny real releases."""

import json
import os
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from tiny_upgrade import add_releases, found, shared, torches  # noqa: F401 - fixtures

import torch_repro
from torch_repro._common.progress import Progress
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Needs
from torch_repro._upgrade.packages import Packages

APP = """\
import torch
import helper
helper.shrink()
torch.reworded()
torch.optim.lr_scheduler.ReduceLROnPlateau(
    None,
    verbose=True,
)
torch.load()
"""
HELPER = "import torch\ndef shrink():\n    print('int8', torch.quantize())\n"
MENDED = """\
import random, time, warnings, torch, helper
print("torch", torch.__version__)
print("at", time.perf_counter())
with warnings.catch_warnings(record=True) as seen:
    helper.shrink()
assert not seen
"""


@pytest.fixture
def app(script, torches):  # noqa: F811
    script("torch==2.5.1+cpu\nnvidia-cublas-cu12==12.4\n", "app/requirements.txt")
    script(HELPER, "app/helper.py")
    return lambda text: script(text, "app/main.py")


def test_both_errors_and_a_hidden_warning_have_their_lines_and_releases(cli, app):
    answer = cli.json("upgrade", app(APP), code=1)
    assert found(answer) == [
        ("error", "main.py", 5, "2.7.0"),  # the record knows this one too
        ("error", "main.py", 9, "2.6.0"),
        ("warning", "helper.py", 3, "2.8.0"),
    ]
    _, hidden, warning = answer["findings"]
    assert "The run on 2.9.0 stops before this" in hidden["message"]
    assert hidden["next_step"] == "Please pass trusted=True instead."
    assert (warning["last_without"], warning["next_step"]) == ("2.7.1", "Use shrink instead.")
    assert (answer["before"], answer["after"]) == ("2.5.1", "2.9.0")
    assert answer["newest_working"] == "2.5.1"

    comment = cli("upgrade", "app/main.py", "--markdown", code=1).stdout
    assert "main.py:9" in comment
    assert "refused" not in comment  # a module beside the script may hold data


def test_changed_output_is_placed_and_noise_is_not(app):
    answer = torch_repro.upgrade(app(MENDED), "2.7.1")
    assert [(f.kind, f.file, f.line, f.release) for f in answer.findings] == [
        ("warning", "helper.py", 3, "2.8.0"),
        ("output", "helper.py", 3, "2.9.0"),
    ]
    assert "It prints 'int8 0.25', where it printed 'int8 0.5'." in answer.findings[1].message
    assert ".py 2.8.0 2.9.0` seeks the operator" in answer.findings[1].next_step
    assert (answer.breaks, answer.complete, answer.newest_working) == (False, True, "2.9.0")


def test_an_error_that_the_target_gets_past_is_no_finding(cli, app):
    plateau = "torch.optim.lr_scheduler.ReduceLROnPlateau(0, verbose=True)"
    main = app(f"import torch\ntorch.briefly_broken()\n{plateau}")
    answer = cli.json("upgrade", main, "--to=2.7.0", code=1)
    assert found(answer) == [("error", "main.py", 3, "2.7.0")]
    assert "It came after 2.5.1" in answer["findings"][0]["message"]
    assert any(note.startswith("Avoid 2.6.0: main.py:2") for note in answer["notes"])


def test_a_crash_has_its_line_and_secrets_are_not_stored(cli, app):
    main = app(
        "import os, warnings, torch\n"
        "if torch.MINOR > 7: warnings.warn(os.environ['TOKEN'])\n"
        "torch.crash()\n"
    )
    done = cli.json("upgrade", main, "--from=2.7.1", "--to=2.8", "--env=TOKEN=hunter22", code=1)
    assert found(done) == [("error", "main.py", 3, "2.8.0"), ("warning", "main.py", 2, "2.8.0")]
    assert done["findings"][1]["message"] == "UserWarning: <TOKEN>"
    files = Path(os.environ["TORCH_REPRO_CACHE"]).glob("*/records/**/*")
    records = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"<TOKEN>" in records
    assert b"hunter22" not in records


def test_an_error_that_comes_and_goes_blames_no_release(cli, app, tmp_path):
    mark = tmp_path / "failed once"
    main = app(
        f"import os, torch\nif torch.MINOR == 9 and not os.path.exists({str(mark)!r}):\n"
        f"    open({str(mark)!r}, 'w')\n    assert False\n"
    )
    answer = cli.json("upgrade", main, "--from=2.8", "--unconfined", code=3)
    assert answer["summary"].startswith("No answer: main.py fails only now and then")
    assert (answer["findings"], answer["newest_working"]) == ([], "2.8.0")


@pytest.mark.parametrize(
    ("code", "said", "working"),
    [
        ("import torch\n1 / 0", "No answer: main.py already fails on torch 2.8.0: ZeroDiv", None),
        ("import torch, absent", "main.py could not run on torch 2.8.0: ModuleNotFound", None),
        ("import torch\nif torch.MINOR == 9: open('data.csv')", "not run on torch 2.9.0", "2.8.0"),
        ("def main(): import torch", "No answer: main.py was not seen to import torch", None),
    ],
)
def test_what_could_not_run_is_no_pass(cli, app, code, said, working):
    answer = cli.json("upgrade", app(code), "--from=2.8", code=3)
    assert said in answer["summary"]
    assert (answer["complete"], answer["newest_working"]) == (False, working)


def test_a_release_does_not_work_if_it_lacks_what_the_run_left_out(cli, app):
    main = app("import torch\ndef f(): torch.optim.lr_scheduler.StepLR(0, 1, verbose=True)")
    answer = cli.json("upgrade", main, "--from=2.6", "--to=2.7.0", code=1)
    assert found(answer) == [("removed", "main.py", 2, "2.7.0")]
    assert "The run passes on 2.7.0 all the same" in answer["summary"]
    assert answer["newest_working"] == "2.6.0"


def test_a_dependency_that_breaks_gets_a_pair_that_passed(cli, app, script, torches):  # noqa: F811
    torches.add("models", "1.0", "2024-01-01", code="import torch\ndef go(): torch.private()")
    torches.add("models", "2.0", "2025-05-01", code="def go(): pass")
    script("torch==2.7.1\nmodels\n", "app/requirements.txt")
    answer = cli.json("upgrade", app("import models\nmodels.go()"), "--to=2.8", code=1)
    assert found(answer) == [("error", "main.py", 2, "2.8.0")]
    assert "models 2.0 passes with torch 2.8.0" in answer["findings"][0]["next_step"]


def test_a_pin_that_does_not_install_beside_the_target(cli, app, script, torches):  # noqa: F811
    torches.add("kernels", "1.0", "2024-01-01", requires=["torch<2.8"])
    torches.add("kernels", "2.0", "2025-05-01", requires=["torch>=2.8"])
    script("torch==2.7.0\n\nkernels==1.0\n", "app/requirements.txt")
    answer = cli.json("upgrade", app("import kernels"), "--to=2.8", code=1)
    assert found(answer) == [("error", "requirements.txt", 3, "2.8.0")]
    assert answer["findings"][0]["message"].endswith("beside torch 2.8.0: it requires torch<2.8.")
    assert "kernels 2.0 passes with torch 2.8.0" in answer["findings"][0]["next_step"]
    assert answer["newest_working"] == "2.7.1"


def test_a_pin_with_no_wheel_for_the_targets_python(index):
    own = f"cp3{sys.version_info.minor}"
    index.add("torch", "2.1.0", tag=f"{own}-none-any")
    index.add("torch", "2.2.0", tag="cp399-none-any")
    index.add("kernels", "1.0", tag=f"{own}-none-any")
    with Session(Options(), Progress()) as session:
        packages = Packages(session, Needs(("kernels==1.0",)), {}, Version("2.1.0"))
        assert packages.choose(Version("2.2.0")).blockers == {
            "kernels": "has no wheel for Python 3.99"
        }


def test_locked_versions_are_used_and_torch_overrules_its_own(cli, script, index):
    for version in ("1.0", "2.0"):
        index.add("sympy", version)
        index.add("models", version)
        index.add("torch", f"2.{version[0]}.0", requires=[f"sympy=={version}"])
    script('[project]\ndependencies = ["torch", "models", "sympy==1.0"]', "pyproject.toml")
    locked = {"torch": "2.1.0", "models": "1.0", "unused": "9"}
    lock = (f'[[package]]\nname = "{name}"\nversion = "{v}"\n' for name, v in locked.items())
    script("".join(lock), "uv.lock")
    answer = cli.json("upgrade", script("import torch, models\nassert models.__version__ == '1.0'"))
    assert answer["summary"] == "bug.py passes on torch 2.2.0, as on 2.1.0."
    assert "torch 2.2.0 rules out your pin of sympy" in answer["notes"][0]


TESTS = """\
import pytest, torch, lib
def test_never(): assert False
@pytest.mark.parametrize("size", [1, 2])
def test_load(size): lib.go()
def test_quantize(): torch.quantize()
@pytest.mark.skipif(torch.MINOR < 8, reason="too old")
def test_new(): lib.go()
"""


def test_each_failing_test_of_a_project_is_placed_in_its_source(cli, project, index, script):
    add_releases(index)
    script("# the version\nimport torch\ndef go(): torch.private()", "lib/src/lib/__init__.py")
    script(TESTS, "lib/test_lib.py")
    backend = project / "backend.py"  # the wheel puts its own first line in place of that comment
    reads = 'lib/__init__.py").read_text().partition("\\n")[2]'
    backend.write_text(backend.read_text().replace('lib.py").read_text()', reads))
    flags = ("--project", project, "--from=2.7.1", "--to=2.8.0", "--json", "--", "pytest")
    answer = json.loads(cli("upgrade", *flags, code=1).stdout)
    assert found(answer) == [
        ("error", "src/lib/__init__.py", 3, "2.8.0"),
        ("warning", "test_lib.py", 5, "2.8.0"),
    ]
    assert answer["findings"][0]["tests"] == [
        f"test_lib.py::test_{name}" for name in ("load[1]", "load[2]", "new")
    ]
    assert "Left out, since they already fail on 2.7.1: test_lib.py::test_never." in answer["notes"]


@pytest.mark.slow
def test_memory_is_compared_on_request(cli, app):
    main = app("import time, torch\nkept = torch.hoard(), time.sleep(0.05)")
    answer = cli.json("upgrade", main, "--from=2.8", "--track=memory")
    assert found(answer) == [("memory", "main.py", 2, "2.9.0")]


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        ("import torch\ndef (", [], "line 2 has a syntax error"),
        ("import torch", ["--from=2.8", "--to=2.6"], "From torch 2.8 to 2.6.0 is a downgrade"),
        ("import torch", ["--from=2.4.7"], "--from is 2.4.7, and the index has no such release"),
        ("import torch", ["--device=emulated-cuda"], "upgrade cannot run on an emulated GPU"),
    ],
)
def test_bad_input(cli, app, text, flags, said):
    assert said in cli("upgrade", app(text), *flags, code=2).stderr


def test_without_a_pin_a_script_is_only_read(cli, script, torches, monkeypatch):  # noqa: F811
    monkeypatch.setenv("VIRTUAL_ENV", "nowhere")
    assert "Name it, as in --from" in cli.json("upgrade", script(), code=3)["summary"]
    script(HELPER, "helper.py")
    answer = cli.json("upgrade", script(APP), code=1)
    assert [(f["kind"], f["release"]) for f in answer["findings"]] == [("removed", "2.7.0")]
