"""Reports that check nothing, crashes that became errors, and what a search did not look at."""

import re
from pathlib import Path

import pytest
from packaging.version import Version
from replay import REAL_RELEASES, outcome, search, windows
from reports import PASTES, about, fence, notebook, read

from torch_repro._answer.markdown import escape_note
from torch_repro._intake.facts import reported_error
from torch_repro._script.header import find_header
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.summary import notes, summarise, summarise_briefly

PRINTS = fence("import torch\nprint(torch.op(2))\n", "python")


def paste(name):
    return (PASTES / name).read_text()


@pytest.mark.parametrize(
    "code",
    [
        "assert torch.op() == 4\n",
        "assert torch.op() == 4\nprint('ok')\n",
        "def check():\n    assert torch.op() == 4\ncheck()\n",
    ],
)
def test_a_report_that_ends_in_a_check_is_judged_by_it(cli, index, script, code):
    index.add("torch", "1.0.0", code="def op(): return 4")
    report = script(fence(f"import torch\n{code}") + fence("ok\n"), "report.md")
    assert cli.probe(report, "--torch=1.0", code=1)["verdict"] == "passed"


def test_the_line_that_a_warning_quotes_is_not_code():
    report = read(PRINTS + '> UserWarning: op is old\n  warnings.warn(f"op is {age}")\n')
    assert "warnings.warn" not in report.script


def test_a_block_that_only_shows_the_version_is_no_second_script():
    assert (
        about(read(PRINTS + fence("import torch\ntorch.__version__ # 2.4.1\n"))).seen_on == "2.4.1"
    )


def test_new_says_what_a_pass_would_not_prove(cli, releases, script):
    slow = script("# op is slow\n" + PRINTS, "slow.md")
    done = cli("new", slow, "--out=slow.py")
    assert "about speed" in done.stderr
    assert "bisect slow.py --track time" in done.stdout
    cli("new", script(fence("import torch\ntorch.op()\n"), "quiet.md"), "--out=quiet.py")
    assert cli.probe("quiet.py", "--torch=2.0", code=3)["verdict"] == "cannot_run"


def test_a_report_that_checks_nothing_never_passes(cli, releases, script):
    quiet = script("It fails at times.\n" + fence("import torch\ntorch.op()\n"), "quiet.md")
    assert cli.probe(quiet, "--torch=2.0", code=3)["verdict"] == "cannot_run"
    answer = cli.json("bisect", quiet, "--from=1.3.1", code=3)
    assert answer["summary"].startswith("No answer: no run could be matched with the report")
    assert cli.json("bisect", quiet, "--from=1.3")["summary"] == (
        "A failure that the report does not quote appeared in 1.3.0 or earlier "
        "and was gone in 1.3.1."
    )
    assert cli.probe(quiet, "--torch=2.0", "--expect=op", code=1)["verdict"] == "passed"


def test_other_output_than_the_reported_is_not_called_a_fix(cli, index, script):
    for version, value in (("1.0.0", 3), ("1.1.0", 5)):
        index.add("torch", version, code=f"def op(_): return {value}")
    answer = cli.json("bisect", script(PRINTS + fence("3\n"), "report.md"))
    assert answer["summary"].startswith(
        "The reported output appeared in 1.0.0 or earlier and was g"
    )
    assert "Check what 1.1.0 prints in its place: 5" in answer["notes"]


def test_a_report_that_cannot_fail_is_never_a_bare_pass(cli, releases, script):
    slow = script("# op is slow\n" + fence("import torch\ntorch.op()\n"), "slow.md")
    assert "bisect slow.md --track time" in cli("bisect", "slow.md", code=2).stderr
    assert not releases.downloads()
    done = cli("run", slow, "--torch=2.0", "--device=cpu", code=3)
    assert "--track time" in done.stdout
    assert done.stderr.index("--track time") < done.stderr.index("running")
    assert "--track time" in cli("bisect", PASTES / "only_slow.md", code=2).stderr
    leak = script("# Memory leak in op\n" + PRINTS, "leak.md")
    assert "--track memory" in cli("bisect", leak, code=2).stderr


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (paste("signal_in_file_name.md"), "SIGFPE"),
        ("$ python segfault.py\nAborted (core dumped)", "SIGABRT"),
        ("I expected a segfault, but:\nBus error (core dumped)", "SIGBUS"),
        ("See test_segfault.py and sigsegv/run.py.", ""),
        ("This segfaults.", "SIGSEGV"),
        ("# SEGV in op", "SIGSEGV"),
        ("==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x6020", "SIGSEGV"),
        ("AddressSanitizer: FPE on unknown address", "SIGFPE"),
        ("ASan reports nothing but AddressSanitizer: 40 byte(s) leaked. cc @asanakoy", ""),
    ],
)
def test_a_signal_is_not_read_from_a_name(text, error):
    assert reported_error(text) == error


def test_details_in_brackets_are_no_rewording():
    bug = Bug(reported="exc.Unsupported: call_function Class() [Constant(float)] {}")
    assert bug.accepts(outcome("Unsupported: call_function Class(<class 'A'>) [Constant(1.5)] {}"))
    assert not bug.accepts(outcome("Unsupported: call_method Tensor() [Constant(float)] {}"))


def test_a_reported_error_that_is_caught_and_printed_is_the_bug(cli, releases, script):
    code = "import torch\ntry:\n    torch.op()\nexcept RuntimeError as e:\n    print(e)\n"
    report = script(fence(code) + fence("RuntimeError: op is broken\n"), "report.md")
    assert cli.probe(report, "--torch=1.2")["verdict"] == "reproduced"


def test_a_notebooks_pictures_do_not_count():
    plot = {"output_type": "display_data", "data": {"image/png": "A" * 2_100_000}}
    assert "torch.op()" in read(notebook(("import torch\ntorch.op()", plot)), "a.ipynb").script


def test_new_keeps_one_header_below_a_docstring(cli, script):
    old = '"""Words."""\n# /// script\n# [tool.torch-repro]\n# title = "T"\n# ///\nprint(1)\n'
    cli("new", script(old), "--out=new.py", "--with=scipy")
    above, header, code = find_header(Path("new.py").read_text())
    assert (above, code) == ('"""Words."""\n', "print(1)\n")
    assert "scipy" in header
    assert 'title = "T"' in header


def truth(**spans):
    """Each outcome holds from its release, written like v2_1, up to the next."""
    starts = {Version(name[1:].replace("_", ".")): text for name, text in spans.items()}
    return {r: outcome(starts[max(s for s in starts if s <= r)]) for r in REAL_RELEASES}


@pytest.mark.parametrize(
    ("later", "fix"),
    [
        ("RuntimeError: it is empty", Version("2.7.0")),
        ("AssertionError: wrong value", None),
        ("AttributeError: module 'torch' has no attribute 'op'", None),
        ("SIGABRT", None),
    ],
)
def test_a_crash_that_becomes_an_exception_is_fixed(later, fix):
    history = search(truth(v1_0="passes", v2_1="SIGSEGV", v2_7=later), hint="2.5.1")
    assert windows(history) == [("2.0.1", "2.1.0", "2.6.0", None)]
    assert history.raises_from(history.windows[0]) == fix
    assert ("fixed in 2.7.0" in summarise(history, REAL_RELEASES[-1])) == bool(fix)
    assert ("fixed in 2.7.0" in summarise_briefly(history)) == bool(fix)
    if fix:
        assert not [note for note in notes(history) if "another way" in note]


def test_run_and_bisect_say_that_a_crash_is_gone(cli, index, script):
    index.add("torch", "1.0.0", code="import os\ndef op(): os.abort()")
    index.add("torch", "1.1.0", code="def op(): raise ValueError('it is empty')")
    report = script(fence("import torch\ntorch.op()\n") + "Aborted (core dumped)\n", "report.md")
    assert "The crash is gone" in " ".join(cli.json("run", report, "--torch=1.1", code=3)["notes"])
    (window,) = cli.json("bisect", report)["windows"]
    assert (window["raises_from"], window["raises"]) == ("1.1.0", "ValueError: it is empty")


def test_an_api_that_came_and_went_is_found():
    missing = "AttributeError: module 'torch' has no attribute 'op'"
    releases = truth(v1_0=missing, v1_10="RuntimeError: no", v1_10_2="passes", v1_11=missing)
    assert windows(search(releases)) == [("1.10.2", "1.11.0", "2.16.0", None)]
    history = search(releases, pattern=re.compile("RuntimeError"))
    assert windows(history) == [(None, "1.10.0", "1.10.1", "1.10.2")]


def test_two_errors_of_the_script_compiler_are_two_bugs():
    one, other = "RuntimeError: \nUnknown type name", "RuntimeError: \nArguments are not valid"
    history = search(truth(v1_0=one, v1_1="passes", v2_0=other, v2_1="passes"), exhaustive=True)
    assert windows(history) == [("1.13.1", "2.0.0", "2.0.1", "2.1.0")]


def test_the_answer_names_what_could_still_hide_a_window(cli, index, script):
    for minor in range(12):
        body = "1 / 0" if minor == 10 else "pass"
        index.add("torch", f"1.{minor}.0", code=f"def op(): {body}")
    answer = cli.json("bisect", script(), "--seen-on=1.10.0")
    assert answer["unexplored"] == [f"1.{minor}.0" for minor in range(9)]
    assert (
        "1.0.0 to 1.8.0, could still hide the bug. --exhaustive would run 9" in answer["notes"][-1]
    )
    assert answer["exhaustive_estimate"]["releases"] == 9


def test_what_the_author_expected_and_their_versions_are_not_the_bug():
    wanted = "## Expected behavior\n" + fence("ValueError: it is empty\n")
    assert about(read(f"{PRINTS}A segment fault.\n{wanted}")).error == "SIGSEGV"
    assert about(read(PRINTS + wanted)).error == "ValueError: it is empty"


@pytest.mark.parametrize(
    ("code", "needs_cuda"),
    [
        ("if torch.cuda.is_available():\n  torch.op()\nelse:\n  print('no GPU')", True),
        (
            "def main():\n  if not torch.cuda.is_available():\n    return\n  torch.op()\n"
            "if __name__ == '__main__':\n  main()",
            True,
        ),
        ("torch.op()\nif torch.cuda.is_available():\n  torch.op()", False),
        ("if torch.cuda.is_available():\n  torch.op()\nelse:\n  print(torch.op())", False),
        ("def again():\n  again()\nagain()", False),
    ],
)
def test_a_script_that_idles_without_a_gpu_needs_one(code, needs_cuda):
    assert read(f"import torch\n{code}\n", "bug.py").needs_cuda == needs_cuda


def test_an_error_is_not_the_bug_of_a_report_about_speed(cli, releases, script):
    slow = script("# op is slow\n" + fence("import torch\ntorch.op()\n"), "slow.md")
    assert cli.probe(slow, "--torch=1.2", code=3)["verdict"] == "other_failure"


def test_a_reported_error_that_is_a_missing_api_is_explained(cli, releases, script):
    error = "AttributeError: module 'torch' has no attribute 'op'\n"
    report = script(fence("import torch\ntorch.op()\n") + fence(error), "report.md")
    assert (
        "This is the reported error" in cli.json("run", report, "--torch=1.0", code=3)["notes"][-1]
    )
    notes = cli.json("bisect", report, "--to=1.1.0", code=1)["notes"]
    assert any("1.0.0 gives the reported error" in note for note in notes)


def test_only_our_commands_are_code_in_a_note():
    note = "Run `torch-repro known a_b`, not `<b>` or ``bisect`` @me"
    assert escape_note(note) == r"Run `torch-repro known a_b`, not \`\<b\>\` or \`\`bisect\`\` \@me"
