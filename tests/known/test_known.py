"""`known`, and the known rows that `run` and `bisect` point to."""

import json
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import pytest
from fake_results import (
    TIMED_OUT,
    cell,
    header,
    in_traceback,
    published,
    script_with,
    ways_to_ask,
)
from places import ROOT

import torch_repro
from torch_repro._known import matching
from torch_repro._known.known import Entry
from torch_repro._results.folder import ResultsFolder, shipped_results
from torch_repro._results.table import make_table
from torch_repro._script.repro import load_repro

BUG = "RuntimeError: expected kind Half but found Float"
HISTORIES = {
    "comes": ["passes", BUG],
    "goes": ["ValueError: see <address> about x.pt", "passes"],
    "stays": ["AssertionError: the sum is wrong"] * 2,
    "never": ["passes", "passes"],
    "new_api": [TIMED_OUT, "TypeError: Loading failed here.\nClass A is not allowed."],
    "old_api": ["TypeError: Loading failed here.\nClass B is not allowed.", TIMED_OUT],
    "crash": ["SIGSEGV", "RuntimeError: it is empty"],
}


@pytest.fixture
def folder(tmp_path):
    folder = ResultsFolder(tmp_path / "table")
    for name, results in HISTORIES.items():
        about = script_with(title=f"It {name}", workaround=f"Avoid [{name}].", **{"seen-on": "1.0"})
        if name in ("comes", "new_api"):
            about = about.replace('"1.0"', '"1.1"')
        cells = [cell(f"1.{minor}.0", result) for minor, result in enumerate(results)]
        folder.add_cells(name, header(about), cells)
    return folder


@pytest.fixture
def ask(folder):
    return lambda *error, **more: torch_repro.known(*error, results=folder.path, **more)


def names(repros):
    return [repro.name for repro in repros]


def test_the_published_upgrade(cli):
    answer = json.loads(cli("known", "--torch=2.5.1", "--upgrade-to=2.6", "--json").stdout)
    changes = {repro["name"]: repro["change"] for repro in answer["repros"]}
    assert changes["load_numpy_scalar_default"] == "appears"
    assert changes["autocast_encoder_eval"] == "fixed"


@pytest.mark.slow
def test_every_published_row_is_found_by_its_title_and_each_wording(monkeypatch):
    table = published()
    # Read and judged once, not for each of hundreds of queries.
    monkeypatch.setattr(ResultsFolder, "read_existing", lambda _: None)
    monkeypatch.setattr("torch_repro._known.known.make_table", lambda _: table)
    for row in table.rows:
        for query in [row.name, *ways_to_ask(row)]:
            found = torch_repro.known(query)
            assert (row.name in names(found.repros), found.similar) == (True, False), query


def test_an_upgrade_needs_evidence_on_both_sides(ask):
    found = ask(torch="1.0", upgrade_to="1.1")
    changes = [(repro.name, repro.change) for repro in found.repros]
    assert changes == [
        ("comes", "appears"),
        ("crash", "fixed"),
        ("goes", "fixed"),
        ("stays", "stays"),
    ]
    assert names(found.undecided) == ["new_api", "old_api"]
    assert "brings 1 known problem, fixes 2 and leaves 1. For 2 more" in found.summary


def test_a_pass_on_the_cpu_does_not_fix_a_bug_of_the_gpu(ask, folder):
    on_gpu = cell("1.0.0", BUG, device="cuda", cuda="11.8")
    folder.add_cells("never", folder.read().repros["never"].header, [on_gpu])
    assert "never" in names(ask(torch="1.0", upgrade_to="1.1").undecided)
    assert names(ask(torch="1.0", device="cuda").repros) == ["never"]
    assert "never" not in names(ask(torch="1.0", device="cpu").repros)
    assert ask(torch="1.0", upgrade_to="1.1", device="cuda").summary.startswith("Nothing is known")


@pytest.mark.parametrize(
    ("text", "found", "similar"),
    [
        (in_traceback(f"[rank0]: \x1b[31m{BUG}"), ["comes"], False),
        ("but found Float", ["comes"], False),
        ("FLOAT half", ["comes"], False),
        (BUG.replace("Half", "Long"), ["comes"], True),
        ("ValueError: see https://example.test/a about /home/ann/x.pt", ["goes"], False),
        ("TypeError: Loading failed here.\nClass B is not allowed.", ["old_api"], False),
        ("TypeError: Loading failed here.\nClass C is not.", ["new_api", "old_api"], False),
        ("Class A is not allowed", ["new_api"], False),
        ("Segmentation fault (core dumped)", ["crash"], False),
        (in_traceback("AssertionError"), [], False),
        ("12.5", [], False),
        ("giraffe", [], False),
    ],
)
def test_an_error_finds_its_rows(ask, text, found, similar):
    answer = ask(text)
    assert (names(answer.repros), answer.similar) == (found, similar)


def test_the_command(cli, folder):
    def known(*words, code=0):
        return cli("known", "--results", folder.path, *words, code=code).stdout

    assert known("found", "Float").startswith("This matches 1 known problem.\n")
    assert "Avoid [comes]." in known("--torch=1.0", "--upgrade-to=1.1")
    assert "This matches 1" in known(BUG, "--torch=1.0", code=1)
    listed = json.loads(known("--torch=1.1.0+cu118", "--json"))["repros"]
    assert {r["name"]: r["change"] for r in listed} == dict.fromkeys(["comes", "new_api", "stays"])
    command = [sys.executable, "-m", "torch_repro", "known", "-", "--results", folder.path]
    assert b"It comes" in subprocess.check_output(command, input=b"\xff\n" + BUG.encode())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--torch=one"], "not a version"),
        (["--torch=3.0"], "Try --torch 1.1.0."),
        (["--torch=1.0", "--upgrade-to=3"], "Try --upgrade-to 1.1.0."),
        (["--torch=1.1", "--upgrade-to=1.0"], "is not newer"),
        ([" "], "is empty"),
        (["--results=nowhere", "bug"], "holds no results"),
    ],
)
def test_bad_input(cli, folder, words, said):
    assert said in cli("known", "--results", folder.path, *words, code=2).stderr


def test_the_default_is_the_torch_of_the_active_environment(cli, folder, script, monkeypatch):
    venv.create("env")
    monkeypatch.setenv("PATH", str(Path("env/bin").resolve()))
    assert "No torch is installed" in cli("known", "--results", folder.path, code=2).stderr
    packages = next(Path("env").glob("lib/*/site-packages"))
    script("Name: torch\nVersion: 1.0.0+cpu\n", packages / "torch-1.0.0+cpu.dist-info/METADATA")
    script("raise SystemExit('imported')", packages / "torch.py")
    said = cli("known", "--results", folder.path, "--upgrade-to=1.1").stdout
    assert said.startswith("Upgrading torch from 1.0.0 to 1.1.0")
    assert "env/bin/python" in said


@pytest.mark.parametrize(
    ("runs", "found"),
    [
        ({"1.1.0": BUG}, ["comes"]),
        ({"1.0.0": "passes", "9.0.0": BUG}, ["comes"]),
        ({"1.0.0": BUG}, []),  # the row passes there
        ({"1.1.0": "passes", "9.0.0": BUG}, []),  # the row fails there
        ({"1.1.0": BUG.replace("Half", "Long")}, []),
        ({"1.0.0": "SIGSEGV"}, []),
        ({"1.1.0": "RuntimeError: it is empty"}, []),  # not that row's bug
    ],
)
def test_a_lookalike_has_the_same_error_and_no_other_history(folder, runs, found):
    outcomes = [cell(torch, result).outcome for torch, result in runs.items()]
    assert names(matching.lookalikes(make_table(folder.read()).rows, outcomes, "cpu")) == found


def test_a_scripts_own_index_error_is_not_that_of_a_row():
    (row,) = (row for row in published().rows if row.name == "plateau_added_group")
    in_torch = row.failures[0]
    assert matching.lookalikes([row], [in_torch], "cpu") == [row]
    assert matching.lookalikes([row], [replace(in_torch, in_script=True)], "cpu") == []


def test_the_row_that_shares_the_most_lines_comes_first():
    (row,) = (row for row in published().rows if row.name == "load_numpy_scalar_default")
    pasted = row.failures[0].text.replace("numpy._core.multiarray.scalar", "argparse.Namespace")
    answer = torch_repro.known(pasted)
    assert len(answer.repros) > 1
    assert answer.repros[0].name == row.name
    assert "another cause" in answer.notes[0]


def test_run_and_bisect_give_the_workaround_of_a_published_row(cli, index, script):
    (row,) = (row for row in published().rows if row.name == "cyclic_lr_checkpoint")
    raises = f"raise TypeError({row.failures[0].message!r})"
    for version, body in (("1.12.1", "pass"), ("1.13.0", raises)):
        index.add("torch", version, code=f"def op(): {body}")
    assert row.about.workaround in cli("bisect", script(), "--device=cpu").stdout
    answer = cli.json("run", "bug.py", "--torch=1.13.0")
    assert [repro["name"] for repro in answer["known"]] == [row.name]
    assert row.title in answer["notes"][-1]
    assert cli.json("run", "bug.py", "--torch=1.12.1", code=1)["known"] == []


def test_a_log_is_read_in_any_encoding_and_up_to_a_limit(folder, ask):
    command = [sys.executable, "-m", "torch_repro", "known", "-", "--results", folder.path]
    assert b"It comes" in subprocess.check_output(command, input=BUG.encode("utf-16"))
    with open("/dev/zero", "rb") as endless:
        done = subprocess.run(command, stdin=endless, capture_output=True, text=True)
    assert (done.returncode, "larger than 2 MB" in done.stderr) == (2, True)
    with pytest.raises(torch_repro.InputError, match="larger than 2 MB"):
        ask("step\n" * 500_000)


def test_a_script_of_the_table_is_not_told_that_its_cause_may_differ(script):
    own = load_repro(ROOT / "repros/jit_two_fc.py")
    (entry,) = map(Entry, make_table(shipped_results().read_script(own.behaviour_hash)).rows)
    assert entry.as_note(own).startswith("This script is in the table")
    assert "may have another cause" in entry.as_note(load_repro(script()))
    assert "may have another cause" in entry.as_note(replace(own, command=("pytest",)))
