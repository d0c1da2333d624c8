"""`reduce`, on tiny releases."""

import json
import os
import resource
import signal
from pathlib import Path

import pytest
from conftest import BACKENDS

from torch_repro import InputError, ReproError, reduce
from torch_repro._common.files import write_new
from torch_repro._reduce import reduce as api
from torch_repro._runner.walls import local_wall
from torch_repro._script.header import parse_header, split_header

TORCH = """
import random
def op():
    if __version__ == "1.1.0":
        raise RuntimeError("op is broken")
def total(numbers):
    return sum(numbers[:2] if __version__ == "1.1.0" else numbers)
def hooked(): pass
def sometimes(always=False):
    if always or random.random() < 0.6:
        op()
"""
PLUGIN = "import torch; torch.hooked = torch.op"
SCRIPT = "import os\nimport torch\nfolder = os.getcwd()\nfor _ in range(3):\n    torch.op()\n"
MINIMAL = "import torch\n\ntorch.op()\n"
BOTH = ["--bad", "1.1.0", "--good", "1.0.0"]


@pytest.fixture(autouse=True)
def _two_releases(index):
    for version in ("1.0.0", "1.1.0"):
        index.add("torch", version, code=TORCH, files={"torch/plugin.py": PLUGIN})


@pytest.fixture
def reduced(cli, script):
    def reduced(text, *flags):
        original = script(text)
        before = original.read_bytes()
        answer = cli.json("reduce", original, "--out", "small.py", *flags)
        assert original.read_bytes() == before
        assert answer["script"] == Path("small.py").read_text()
        Path("small.py").unlink()
        return split_header(answer["script"])[1], answer

    return reduced


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_the_result_is_a_repro_with_a_header(reduced, backend):
    code, answer = reduced(SCRIPT, *BOTH, *backend, "--expect", "broken")
    assert code == MINIMAL
    assert (answer["lines_before"], answer["lines_after"], answer["notes"]) == (5, 2, [])
    assert answer["runs"] < 70
    about = parse_header(answer["script"], "").tool.torch_repro
    assert (about.seen_on, about.expect) == ("1.1.0", "broken")


@pytest.mark.slow
def test_without_good_it_says_what_it_went_by(cli, reduced, script):
    _, alone = reduced(SCRIPT, "--bad", "1.1.0")
    assert alone["good"] is None
    assert "failure alone" in alone["notes"][0]
    cli.json("bisect", script(SCRIPT))
    _, stored = reduced(SCRIPT, "--bad", "1.1.0")
    assert stored["good"] == "1.0.0"
    assert "stored bisect" in stored["notes"][0]


def test_with_no_good_release_a_check_keeps_its_values(reduced):
    needed = "numbers = [1, 2]\nnumbers.append(30)\ngot = torch.total(numbers)\nassert got == 33\n"
    code, _ = reduced(f"import torch\nprint('start')\n{needed}", "--bad", "1.1.0")
    assert "torch.total(" in code
    assert code.endswith("assert got == 33\n")
    assert "start" not in code


def test_a_cut_that_holds_only_by_chance_is_taken_back(reduced):
    code, _ = reduced("import torch\nprint(1)\ntorch.sometimes(always=True)\n", "--bad", "1.1.0")
    assert code == "import torch\n\ntorch.sometimes(always=True)\n"


@pytest.mark.slow
def test_a_cut_that_holds_only_in_a_fork_is_taken_back(reduced):
    code, _ = reduced(
        "import torch\nimport torch.plugin\nprint(1)\ntorch.hooked()\n", "--bad", "1.1.0"
    )
    assert code.endswith("import torch.plugin\n\ntorch.hooked()\n")


def test_no_cut_deletes_the_users_files(reduced, script):
    if not local_wall():
        pytest.skip("this system cannot confine a run")
    kept = script("precious", "mine/kept.txt")
    text = f"""
        import shutil, torch
        folder = {str(kept.parent)!r}
        folder += "/checkpoints"
        shutil.rmtree(folder, ignore_errors=True)
        if "mine" in folder:
            torch.op()
    """
    assert reduced(text, "--bad", "1.1.0")[0] == MINIMAL
    assert kept.read_text() == "precious"


def test_it_needs_a_yes_where_cuts_could_write_anywhere(script, monkeypatch):
    monkeypatch.setattr(api, "can_confine", lambda _: False)
    with pytest.raises(InputError, match="change or delete your files"):
        reduce(script(SCRIPT), "1.1.0", device="cpu")
    found = reduce(script(SCRIPT), "1.1.0", device="cpu", unconfined=True, budget=1e-9)
    assert (found.lines_after, found.complete) == (5, False)
    assert "budget ran out" in found.notes[-1]


def test_the_budget_ends_a_run_that_is_under_way(cli, script):
    source = """
        import os, time, torch
        if os.path.basename(os.path.dirname(__file__)) != "mine":  # a candidate runs as a copy
            time.sleep(3600)
        torch.op()
    """
    flags = [script(source, "mine/bug.py"), *BOTH, "--timeout=3600"]
    cli.json("bisect", flags[0], flags[-1])
    answer = cli.json("reduce", *flags, "--out=small.py", "--budget=4")
    assert (answer["lines_after"], answer["complete"], answer["confirmed"]) == (4, False, True)
    assert "budget ran out" in answer["notes"][-1]


def test_an_expression_too_deep_to_cut_is_bad_input(cli, script):
    deep = script(f"import torch\nx = {' + '.join('1' * 400)}\ntorch.op()\n")
    assert "too deeply" in cli.json("reduce", deep, *BOTH, "--out=small.py", code=2)["error"]


def test_ctrl_c_leaves_the_best_so_far(cli, script):
    slow = script("import time, torch\nidle = 1\ntime.sleep(0.3)\nprint(2)\ntorch.op()\n")
    process = cli.start("reduce", slow, "--bad=1.1.0", "--out=small.py", "--device=cpu", "--json")
    assert any("4 lines" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    answer = json.loads(process.communicate()[0])
    assert (process.returncode, answer["complete"]) == (130, False)
    assert "idle" not in Path("small.py").read_text()


def test_candidates_that_cannot_be_run_are_not_blamed_on_the_script(cli, script):
    source = """
        import os, torch
        if os.path.basename(os.path.dirname(__file__)) != "mine":  # a candidate runs as a copy
            os.remove("../report")
        torch.op()
    """
    bug = script(source, "mine/bug.py")
    error = cli.json("reduce", bug, *BOTH, "--out=small.py", code=3)["error"]
    assert "ended without a report" in error
    assert "op is broken" not in error


def test_bad_input(cli, script):
    bug = script(SCRIPT)
    for flags, cause in [
        (["--bad=1.1.0"], "needs --bad and --out"),
        (["--bad=1.1.0", "--out", bug], "exists already"),
        (["--bad=1.1.0", "--good=1.1.0", "--out=small.py"], "both 1.1.0"),
    ]:
        assert cause in cli.json("reduce", bug, *flags, code=2)["error"]
    assert bug.read_text() == SCRIPT
    assert not Path("small.py").exists()


@pytest.mark.parametrize(
    ("bad", "good", "cause"), [("1.0.0", "1.2.0", "passes"), ("1.1.0", "1.1.1", "op is broken")]
)
def test_a_release_that_is_not_as_said_gives_no_answer_as_in_explain(
    cli, index, script, bad, good, cause
):
    index.add("torch", "1.2.0", code=TORCH)
    index.add("torch", "1.1.1", code=TORCH.replace("1.1.0", "1.1.1"))
    words = [script(SCRIPT), "--bad", bad, "--good", good]
    assert cause in cli.json("reduce", *words, "--out=small.py", code=3)["error"]
    assert cause in cli.json("explain", *words, code=3)["error"]


def test_an_api_that_only_a_newer_release_has_can_be_reduced_to(index, reduced):
    index.add("torch", "1.2.0", code=f"{TORCH}def newer(): pass")
    code, _ = reduced("import torch\nprint(1)\ntorch.newer()\n", "--bad=1.0.0", "--good=1.2.0")
    assert code == "import torch\n\ntorch.newer()\n"


def test_a_script_that_is_made_meanwhile_stays_and_the_result_is_printed(cli, script):
    slow = script("import time, torch\ntime.sleep(0.3)\ntorch.op()\n")
    process = cli.start("reduce", slow, *BOTH, "--out=small.py", "--device=cpu", "--json")
    process.stderr.readline()  # the destination has been checked
    mine = script("mine = 1\n", "small.py")
    printed, said = process.communicate()
    answer = json.loads(printed)
    assert (process.returncode, answer["path"], mine.read_text()) == (3, None, "mine = 1\n")
    assert answer["script"].endswith(MINIMAL)
    assert "Cannot write small.py: File exists" in said


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="no device stands for a full disk")
def test_a_full_disk_does_not_lose_the_result(cli, script):
    Path("small.py").symlink_to("/dev/full")
    done = cli("reduce", script(SCRIPT), *BOTH, "--out=small.py", "--device=cpu", code=3)
    assert "\n\ntorch.op()\n" in done.stdout
    assert "Saved" not in done.stdout
    assert "No space left" in done.stderr
    assert f"# ///\n{MINIMAL}" in done.stderr
    with pytest.raises(ReproError, match="No space left") as raised:
        reduce("bug.py", "1.1.0", "1.0.0", out="small.py", device="cpu")
    assert raised.value.script.endswith(MINIMAL)


def test_an_error_after_some_cuts_leaves_the_best_so_far(cli, script):
    slow = script("import time, torch\nidle = 1\ntime.sleep(0.3)\nprint(2)\ntorch.op()\n")
    process = cli.start("reduce", slow, *BOTH, "--out=small.py", "--device=cpu", "--json")
    assert any(" lines after" in line for line in process.stderr)
    slow.write_text("import torch\n")
    answer = json.loads(process.communicate()[0])
    assert (process.returncode, answer["confirmed"]) == (0, False)
    assert "changed while it was being run" in answer["stopped_by"]
    assert Path("small.py").read_text().endswith(MINIMAL)


def test_a_write_that_fails_leaves_no_part_of_a_script(tmp_path):
    (tmp_path / "empty.py").touch()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5, limits[1]))
    try:
        for name in ("new.py", "empty.py"):
            with pytest.raises(OSError, match="too large"):
                write_new(tmp_path / name, MINIMAL.encode(), may_be_empty=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file.name: file.read_text() for file in tmp_path.glob("*.py")} == {"empty.py": ""}


def test_one_command_gives_the_window_the_minimal_script_and_the_suspect(cli, index, script):
    for version, body in [("2.0.0", "pass"), ("2.1.0", "raise RuntimeError('no')")]:
        index.add("torch", version, files={"torch/io.py": f"def save():\n    {body}\n"})
    code = "import os, torch.io\nfolder = os.getcwd()\ntorch.io.save()\n"
    report = script(f"```python\n{code}```\n```\nRuntimeError: no\n```\n", "report.md")
    words = ["bisect", report, "--from=2.0", "--reduce", "--explain", "--device=cpu"]
    comment = cli(*words, "--markdown").stdout
    parts = [
        "appeared in 2.1.0",
        "```python\nimport torch.io\n\ntorch.io.save()\n```",
        "change to save",
    ]
    assert sorted(parts, key=comment.index) == parts
    answer = cli.json(*words[:-1])
    assert answer["reduction"]["lines_after"] == 2
    assert answer["explanation"]["functions"][0]["cures"]


def test_a_step_that_cannot_be_done_leaves_the_window(cli, script):
    answer = cli.json("bisect", script(SCRIPT), "--from=1.1", "--explain")
    assert answer["windows"][0]["first_bad"] == "1.1.0"
    assert answer["triage_notes"] == ["No suspect: no release next to the bug passes."]


@pytest.mark.slow
def test_the_result_keeps_the_fix_of_a_stored_bisect(cli, index, reduced, script):
    for version, broken in [("2.0.0", "False"), ("2.1.0", "True"), ("2.2.0", "not safely")]:
        index.add("torch", version, code=f"def save(safely=False): assert not ({broken})")
    text = "import torch\nprint(1)\ntorch.save(safely=True)\n"
    cli.json("bisect", script(text), "--from=2.0")
    code, answer = reduced(text, "--bad=2.1.0", "--good=2.0.0")
    assert code == "import torch\n\ntorch.save(safely=True)\n"
    assert "2.2.0" in answer["notes"][0]
