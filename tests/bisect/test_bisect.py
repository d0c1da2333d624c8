import signal
import subprocess
import sys

from conftest import RELEASES, WINDOW, ends, wait_for
from places import ROOT

HEADER = '# /// script\n# [tool.torch-repro]\n# seen-on = "1.2.0"\n# ///\nimport torch\ntorch.op()'


def test_answer_is_found_stored_and_given_again_offline(cli, releases, script):
    first = cli.json("bisect", script(HEADER))
    assert (first["schema"], first["device"], first["backend"]) == (1, "cpu", "venv")
    assert ends(first) == [WINDOW]
    assert [probe["torch"] for probe in first["probes"]] == RELEASES[2:]
    assert first["probes"][1]["detail"] == "RuntimeError: op is broken"
    assert first["downloaded_bytes"] == sum(len(u.content) for u in releases.uploads[2:])
    assert not any(probe["cached"] for probe in first["probes"])

    releases.stop()
    cli("cache", "prune")
    again = cli.json("bisect", script(HEADER))
    assert (ends(again), again["downloaded_bytes"]) == ([WINDOW], 0)
    assert all(probe["cached"] for probe in again["probes"])


def test_text_answer(cli, releases, script):
    releases.add("numpy", "1.0", "2019-01-01")
    releases.add("numpy", "1.1", "2020-06-15")
    done = cli("bisect", script().name, "--device", "cpu")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[0] == "The bug appeared in 1.2.0 and was fixed in 1.3.1."
    assert "on the CPU (venv back end)" in lines[-1]
    assert "1.2.0 to 1.3.0 ✗ bug ran" in lines
    assert "also changed numpy 1.0 → 1.1" in lines
    assert "commits https://github.com/pytorch/pytorch/compare/v1.3.0...v1.3.1" in lines
    assert "torch 2.0.0: looking for a failure" in done.stderr


def test_listed_releases_are_not_taken_for_neighbours(cli, releases, script):
    answer = cli.json("bisect", script(), "--releases=1.1.1,1.2.0,2.0.0")
    assert answer["summary"] == (
        "The bug appeared in 1.2.0 and was fixed after 1.2.0, and by 2.0.0. "
        "This leaves out 1.3.0 to 1.3.1, which --releases does not list."
    )
    (window,) = answer["windows"]
    assert (window["last_good"], window["fixed_in"]) == ("1.1.1", None)
    assert window["no_fixed_in_because"] == "the search leaves out 1.3.0 to 1.3.1"
    assert (window["nearest_newer_pass"], window["boundaries"][1]["release_notes"]) == (
        "2.0.0",
        None,
    )


def test_progress_does_not_call_the_sought_output_a_pass(cli, releases, script):
    flags = ("--expect-output=wrong", "--releases=1.1.0", "--device=cpu")
    said = cli("bisect", script("print('wrong')"), *flags).stderr
    assert "torch 1.1.0: printed: wrong" in said


def test_bounds_hold_and_a_header_hint_outside_them_is_ignored(cli, releases, script):
    answer = cli.json("bisect", script(HEADER), "--from", "1.3", "--to", "1.3")
    assert [probe["torch"] for probe in answer["probes"]] == ["1.3.0", "1.3.1"]
    assert ends(answer) == [WINDOW | {"last_good": None, "first_bad": "1.3.0"}]
    assert "oldest release in the search" in answer["windows"][0]["no_last_good_because"]


def test_exit_codes_without_the_bug(cli, releases, script):
    assert cli.json("bisect", script(), "--to", "1.1", code=1)["windows"] == []
    (probe,) = cli.json("bisect", script(), "--to", "1.0", code=3)["probes"]
    assert probe["verdict"] == "cannot_run"
    assert (
        cli.probe(script(), "--torch", "1.2", "--expect", "x", code=3)["verdict"] == "other_failure"
    )


def test_a_release_that_does_not_import_is_stepped_around(cli, releases, script):
    releases.add("torch", "1.2.1", code="raise OSError('libtorch.so is missing')")
    answer = cli.json("bisect", script(), "--exhaustive", "--from", "1.1.1", "--to", "1.3")
    assert ends(answer) == [WINDOW]
    broken = answer["probes"][2]
    assert (broken["torch"], broken["verdict"]) == ("1.2.1", "cannot_run")
    assert broken["detail"] == "torch does not import: OSError: libtorch.so is missing"


def test_a_new_release_needs_no_change(cli, releases, script):
    cli.json("bisect", script(), "--from", "2", code=1)
    releases.add("torch", "3.0.0", code="def op(): raise RuntimeError('again')")
    releases.add("torch", "3.1.0rc1")
    answer = cli.json("bisect", script(), "--from", "2")
    assert answer["summary"].endswith("3.0.0, the newest release.")


def test_ctrl_c_prints_what_is_known(cli, releases, script, tmp_path):
    marker = tmp_path / "waiting"
    slow = script(f"""
        import pathlib, time, torch
        torch.op()
        pathlib.Path({str(marker)!r}).touch()
        time.sleep(600)
    """)
    process = cli.start(
        "bisect", slow, "--seen-on=1.3.0", "--device=cpu", "--jobs=1", "--unconfined"
    )
    wait_for(marker.exists)
    process.send_signal(signal.SIGINT)
    stdout, _ = process.communicate()
    assert process.returncode == 130
    assert "1.3.1 was not tried" in stdout
    assert "fixed" not in stdout


def test_nox_passes_arguments_and_relative_paths_through(releases, script):
    script(name="a folder/bug.py")
    noxfile = ROOT / "noxfile.py"
    nox = [sys.executable, "-m", "nox", "-f", noxfile, "--no-venv", "-s", "bisect", "--"]
    arguments = ["a folder/bug.py", "--from", "1.3", "--to", "1.3"]
    done = subprocess.run([*nox, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "was fixed in 1.3.1" in done.stdout
