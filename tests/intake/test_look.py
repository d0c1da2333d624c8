"""A run decides what a report's bug is: its reading, its symptom, its release and its device."""

from pathlib import Path

import pytest
from conftest import WINDOW, ends
from reports import fence

CALLS = fence("import torch\ntorch.op()\n", "python")
PRINTS = fence("import torch\nprint(torch.op())\n", "python")


@pytest.fixture
def history(index):
    """Give each of the releases 1.0.0, 1.1.0 and so on its own body of torch.op."""

    def add(*bodies):
        for minor, body in enumerate(bodies):
            code = f"import os, warnings\ndef op(*_, **__): {body}"
            index.add("torch", f"1.{minor}.0", f"2020-{minor + 1:02}-01", code=code)

    return add


def window(answer):
    (found,) = ends(answer)
    return tuple(found.values())


def test_an_error_is_found_without_its_type(cli, history, script):
    history("pass", "raise ValueError('the mask has 3 rows')", "pass", "raise OSError('other')")
    answer = cli.json("bisect", script(CALLS + "It says: the mask has 12 rows\n", "report.md"))
    assert window(answer) == ("1.0.0", "1.1.0", "1.1.0", "1.2.0")
    assert answer["notes"][0].startswith("torch 1.1.0 gives the reported error: ValueError: the")


@pytest.mark.slow
def test_of_two_failures_that_are_not_quoted_the_newer_is_followed(cli, history, script):
    history("raise OSError('old')", "raise ValueError('new')", "pass", "pass", "pass")
    assert cli.json("bisect", script(f"It fails.\n{CALLS}", "report.md"))["reference"] == "1.1.0"


@pytest.mark.parametrize("words", ["The mask has no effect.", "This doesn't raise an error."])
def test_an_error_that_the_report_may_miss_is_not_its_bug(cli, history, script, words):
    history("raise ValueError('the mask has the wrong shape')", "pass")
    answer = cli.json("bisect", script(f"{words}\n{CALLS}", "report.md"), code=3)
    assert answer["summary"].endswith("changes from 1.0.0 to 1.1.0.")


def test_an_error_is_found_inside_another_wrapper(cli, history, script):
    history("raise OSError('failed to call op:\\nits data is not allocated yet')", "pass")
    error = "a.FailedError: backend='x' raised:\nRuntimeError: its data is not allocated yet\n"
    answer = cli.json("bisect", script(CALLS + fence(error), "report.md"))
    assert window(answer) == (None, "1.0.0", "1.0.0", "1.1.0")


def test_a_printed_error_in_other_words_makes_no_boundary(cli, history, script):
    history("raise OSError('modulo or division')", "raise OSError('modulo by zero')", "pass")
    code = "import torch\ntry:\n    torch.op()\nexcept Exception as e:\n    print('got', e)\n"
    report = script(fence(code) + fence("got modulo by zero\n") + "torch 1.1.0", "report.md")
    assert window(cli.json("bisect", report)) == (None, "1.1.0", "1.1.0", "1.2.0")


def test_a_failed_check_outranks_a_newer_failure(cli, history, script):
    history("return 3", "return 4", "raise OSError('other')")
    report = script(fence("import torch\nassert torch.op() == 4\nprint(1 + 1)\n"), "report.md")
    assert window(cli.json("bisect", report)) == (None, "1.0.0", "1.0.0", "1.1.0")


def test_a_nightly_is_looked_for_on_both_sides_and_in_other_words(cli, history, script):
    history("pass", "raise TypeError('add_(): value must be a number')", "pass")
    error = fence("TypeError: add_() received an invalid combination of arguments\n")
    report = script(f"{CALLS}{error}PyTorch version: 1.2.0.dev20200215+cpu\n", "report.md")
    answer = cli.json("bisect", report)
    assert window(answer) == ("1.0.0", "1.1.0", "1.1.0", "1.2.0")
    assert "another form of the reported error" in answer["notes"][0]
    assert not [note for note in answer["notes"] if "was said to have" in note]
    assert cli.probe(report, "--torch=1.2", code=1)["verdict"] == "passed"


def test_a_nightly_may_be_older_than_the_patch_that_fixed_it(cli, index, script):
    for version, body in {"1.0.0": "1 / 0", "1.0.1": "pass", "1.1.0": "pass"}.items():
        index.add("torch", version, code=f"def op(): {body}")
    report = script(f"{CALLS}PyTorch version: 1.1.0.dev20200215\n", "report.md")
    assert window(cli.json("bisect", report)) == (None, "1.0.0", "1.0.0", "1.0.1")


def test_a_check_before_the_wrong_output_makes_no_pass(cli, history, script):
    history("return 3")
    code = "import torch\ndef test_op():\n    assert torch.op()\n    print(torch.op())\n"
    assert cli.probe(script(fence(code), "a.md"), "--torch=1.0", code=3)["verdict"] == "cannot_run"


def test_another_error_on_the_reported_release_is_not_the_bug(cli, history, script):
    history("pass", "raise RuntimeError('no such layout')")
    report = script(f"{CALLS}RuntimeError: the mask is too long\n\ntorch 1.1.0\n", "report.md")
    answer = cli.json("bisect", report, code=3)
    assert answer["summary"].startswith("No answer: the reported error shows on no release")
    assert [output["error"] for output in answer["outputs"]] == ["", "RuntimeError: no such layout"]


@pytest.mark.slow
def test_the_date_of_an_issue_picks_its_release(cli, releases, site):
    site.put("/repos/o/r/issues/7", {"body": CALLS, "created_at": "2020-04-15T10:00:00Z"})
    answer = cli.json("bisect", "https://github.com/o/r/issues/7")
    assert (ends(answer), answer["reference"]) == ([WINDOW], "1.2.0")


@pytest.mark.slow
def test_the_reported_release_tells_which_of_two_outputs_is_wrong(cli, history, script):
    history("return 4", "return 3", "return 4")
    outputs = "One machine:\n" + fence("4\n") + "Mine, on torch 1.1.0:\n" + fence("3\n")
    report = script(PRINTS + outputs, "report.md")
    assert window(cli.json("bisect", report)) == ("1.0.0", "1.1.0", "1.1.0", "1.2.0")
    cli("new", report, "--out=saved.py")
    assert "no error, signature or last check" in cli("matrix", "saved.py", code=2).stderr
    assert window(cli.json("bisect", "saved.py")) == ("1.0.0", "1.1.0", "1.1.0", "1.2.0")


def test_each_of_two_symptoms_is_followed(cli, history, script):
    history("return 'wrong'", "return 'right'")
    code = fence("import torch\nprint('value', torch.op())\nint('x')\n")
    error = fence("ValueError: invalid literal for int() with base 10: 'x'\n")
    answer = cli.json("bisect", script(error + fence("value wrong\n") + code + "torch 1.0", "a.md"))
    assert answer["summary"] == (
        "The reported output appeared in 1.0.0 or earlier and was gone in 1.1.0. "
        "The reported error shows on every release from 1.0.0 to 1.1.0."
    )


def test_without_a_match_the_output_is_grouped_by_release(cli, history, script):
    history("return 3", "return 3", "return 3", "return 4", "return 4", "return 4")
    report = script(f"On torch 1.1.0 this is odd.\n{PRINTS}", "report.md")
    answer = cli.json("bisect", report, code=3)
    assert answer["summary"].endswith("What the script does changes from 1.2.0 to 1.3.0.")
    assert [output["printed"] for output in answer["outputs"]] == ["3", "4"]
    assert {probe["verdict"] for probe in answer["probes"]} == {"cannot_run"}
    for form in ([], ["--markdown"]):
        shown = cli("bisect", report, *form, code=3).stdout
        assert "On 1.0.0, 1.1.0, 1.2.0" in shown
        assert "pass" not in shown
        assert "reproduce" not in shown


def test_random_numbers_are_no_change(cli, history, script):
    history(*["return int.from_bytes(os.urandom(8), 'big')"] * 6)
    answer = cli.json("bisect", script(f"torch 1.1.0\n{PRINTS}", "report.md"), code=3)
    assert [output["releases"] for output in answer["outputs"]] == [["1.0.0", "1.1.0", "1.5.0"]]


def test_the_reading_that_shows_the_error_is_kept(cli, index, script):
    index.add("torch", "1.0.0", code="def op(n): assert n == 1, 'two is too many'")
    index.add("torch", "1.1.0", code="def op(n): pass")
    one, two = (fence(f"import torch\ntorch.op({n})\n") for n in (1, 2))
    report = script(f"{one}And:\n{two}AssertionError: two is too many\n", "report.md")
    assert window(cli.json("bisect", report)) == (None, "1.0.0", "1.0.0", "1.1.0")


def test_an_internal_assertion_that_became_a_refusal_is_not_still_there(cli, history, script):
    history("raise RuntimeError('n > 0 INTERNAL ASSERT FAILED')", "raise RuntimeError('n is 0')")
    report = script(f"{CALLS}RuntimeError: n > 0 INTERNAL ASSERT FAILED\n", "report.md")
    (found,) = cli.json("bisect", report)["windows"]
    assert (found["last_bad"], found["fixed_in"], found["raises_from"]) == ("1.0.0", None, "1.1.0")


def test_a_crash_with_another_signal_is_the_same_bug(cli, history, script):
    history("os.abort()", "os.kill(os.getpid(), 11)", "pass")
    report = script(f"{CALLS}Segmentation fault\n\ntorch 1.1.0\n", "report.md")
    assert window(cli.json("bisect", report)) == (None, "1.0.0", "1.1.0", "1.2.0")


@pytest.mark.parametrize("named", ["", "PyTorch version: 1.2.0.dev20200215"])
def test_neither_of_two_outputs_is_followed_if_either_may_be_right(cli, history, script, named):
    history("return 4", "return 3", "return 4")
    outputs = "Once:\n" + fence("4\n") + "And once:\n" + fence("3\n")
    report = script(PRINTS + outputs + named, "report.md")
    answer = cli.json("bisect", report, code=3)
    assert [output["printed"] for output in answer["outputs"]] == ["4", "3", "4"]


TWO_VALUES = fence("import torch\nprint('ours:', torch.op())\nprint('by hand:', 12.375)\n")


@pytest.mark.parametrize(("quoted", "code"), [("41.625", 0), ("12.375", 3)])
def test_a_quoted_part_counts_only_if_it_is_what_changes(cli, history, script, quoted, code):
    history("return 41.625", "return 12.375")
    report = script(f"On torch 1.0.0 I see {quoted} there.\n{TWO_VALUES}", "report.md")
    windows = cli.json("bisect", report, code=code)["windows"]
    assert [found["fixed_in"] for found in windows] == ([] if code else ["1.1.0"])


def test_a_quoted_part_beside_random_numbers_does_not_count(cli, history, script):
    history("return int.from_bytes(os.urandom(8), 'big')", "return 0")
    report = script(f"On torch 1.0.0 I see 12.375 there.\n{TWO_VALUES}", "report.md")
    assert not cli.json("bisect", report, code=3)["windows"]


def test_a_printed_comparison_is_followed_and_called_a_mismatch(cli, history, script):
    history("return 4", "return 3", "return 4")
    code = fence("import torch\nprint(torch.op() == 2 + 2)\n")
    assert cli.json("bisect", script(f"{code}torch 1.1.0", "report.md"))["summary"] == (
        "The mismatch that the script prints appeared in 1.1.0 and was gone in 1.2.0."
    )


def test_a_nan_on_the_cpu_is_followed_against_a_gpus_value(cli, history, script):
    history("return 1e999 * 0", "return 1e999 * 0")
    code = "import torch\nprint('cpu', torch.op())\nprint('gpu', torch.op(device='cuda'))\n"
    on_cpu = script(fence(code) + fence("cpu nan\ngpu 0.0\n") + "torch 1.0.0", "cpu.md")
    assert window(cli.json("bisect", on_cpu)) == (None, "1.0.0", "1.1.0", None)
    on_gpu = script(fence(code) + fence("cpu 0.0\ngpu nan\n") + "torch 1.0.0", "gpu.md")
    assert cli.json("bisect", on_gpu, code=3)["summary"].endswith("so it needs a real GPU.")


@pytest.mark.parametrize("command", [["bisect"], ["run", "--torch=1.0"]])
def test_the_run_that_matched_is_not_repeated(cli, history, script, tmp_path, command):
    history(f"print(1, file=open('{tmp_path}/runs', 'a')); raise ValueError('the mask is empty')")
    report = script(f"{CALLS}ValueError: the mask is empty\n", "report.md")
    cli(*command, report, "--refresh", "--unconfined")
    assert (tmp_path / "runs").read_text() == "1\n"


def test_a_crash_that_is_gone_everywhere_offers_no_pattern(cli, history, script):
    history("raise ValueError('it is empty')", "raise ValueError('it is empty')")
    report = script(f"{CALLS}Segmentation fault\n\ntorch 1.1.0.dev20200115\n", "report.md")
    answer = cli.json("bisect", report, code=3)
    assert answer["summary"].endswith(
        "raises ValueError in its place. It may be fixed, or need another build or machine."
    )
    assert "--expect" not in " ".join(answer["notes"])


def test_a_stand_in_is_tried_unasked_and_named(cli, releases, script):
    code = fence("import torch\ndevice = 'cuda'\ntorch.op()\ndict(device='cuda')\n")
    answer = cli.json("bisect", script(f"{code}RuntimeError: op is broken\n", "report.md"))
    assert answer["summary"].startswith("As run on a CPU stand-in, the bug appeared in 1.2.0")
    assert (ends(answer), answer["stand_in"]) == ([WINDOW], True)


def test_a_stand_in_that_passes_proves_nothing(cli, history, script):
    history("return 4", "return 4")
    code = fence("import torch\nassert torch.op(device='cuda') == 4\n")
    report = script(f"{code}torch 1.0.0\n", "report.md")
    assert cli.json("bisect", report, code=3)["summary"].endswith("so it needs a real GPU.")
    assert cli.probe(report, "--torch=1.1", code=3)["verdict"] == "cannot_run"


def test_a_comment_has_the_reporters_error_and_no_advice(cli, history, script):
    history("pass", "raise ValueError('the mask is empty')", "raise OSError('other')")
    report = script(f"{CALLS}ValueError: the mask is empty\n", "report.md")
    assert "--expect" in cli("bisect", report).stdout
    for command in (["bisect"], ["run", "--torch=1.1"]):
        answer = cli(*command, report, "--markdown").stdout.partition("<details>")[0]
        assert "gives the reported error: ValueError: the mask is empty" in answer
        assert " --" not in answer.replace("| ---", "")


def test_a_comments_script_repeats_its_answer(cli, history, script):
    history("return 3", "return 4")
    report = script(PRINTS + fence("3\n") + "torch 1.0.0\n", "issue.md")
    comment = cli("bisect", report, "--markdown").stdout
    Path("report.py").write_text(comment.partition("```python\n")[2].partition("```")[0])
    assert window(cli.json("bisect", "report.py")) == (None, "1.0.0", "1.0.0", "1.1.0")


CATCHES = fence("import torch\ntry:\n    torch.op()\nexcept Exception as e:\n    print(e)\n")


@pytest.mark.parametrize("flags", [[], ["--seen-on=1.0"]])
def test_a_printed_error_that_changes_its_words_is_not_called_fixed(cli, history, script, flags):
    history("raise ValueError('the mask is empty')", "raise ValueError('no mask')")
    report = script(f"{CATCHES}ValueError: the mask is empty\n", "report.md")
    answer = cli.json("bisect", report, *flags)
    assert answer["summary"].startswith("The reported error appeared in 1.0.0 or earlier and was g")
    assert "Check what 1.1.0 prints in its place: no mask" in answer["notes"]


def test_an_error_that_the_reported_release_lacks_may_be_the_fix(cli, history, script):
    history("pass", "raise ValueError('the mask is empty')")
    wish = "It should say\n" + fence("ValueError: the mask is empty\n")
    answer = cli.json("bisect", script(f"{CALLS}{wish}torch 1.0.0\n", "report.md"))
    assert answer["summary"].startswith("The reported error appeared in 1.1.0")
    assert answer["notes"][0].endswith("It does not show on 1.0.0.")


def test_an_answer_says_that_the_bug_lay_outside_its_range(cli, history, script):
    history("raise ValueError('the mask is empty')", "pass", "pass")
    report = script(f"{CALLS}ValueError: the mask is empty\n\ntorch 1.0.0\n", "report.md")
    summary = cli.json("bisect", report, "--from=1.1", code=1)["summary"]
    assert summary.startswith("As run from 1.1.0 to 1.2.0, the bug did not reproduce")


@pytest.mark.parametrize(("line", "flag"), [("import rare", "--with"), ("open('x.pt')", "--data")])
def test_a_missing_input_is_not_a_missing_gpu(cli, history, script, line, flag):
    history("pass")
    code = fence(f"import torch\n{line}  # noqa\ntorch.op(device='cuda')\n")
    answer = cli.json("bisect", script(f"{code}ValueError: no\n", "report.md"), code=3)
    assert "real GPU" not in answer["summary"]
    assert any(flag in note for note in answer["notes"])


def test_a_reported_error_that_is_a_missing_api_is_said_to_show(cli, index, script):
    index.add("torch", "1.0.0", code="")
    index.add("torch", "1.1.0", code="def op(): pass")
    error = "AttributeError: module 'torch' has no attribute 'op'\n\ntorch 1.0.0\n"
    answer = cli.json("bisect", script(CALLS + error, "report.md"), code=1)
    assert answer["summary"] == (
        "1.0.0 gives the reported error, as it lacks an API that the script uses. "
        "1.1.0 has it, and passes."
    )
    assert not any("does not show" in note for note in answer["notes"])


@pytest.mark.slow
def test_a_crash_that_spares_the_reported_release_has_no_start(cli, history, script):
    history("pass", "pass", "os.kill(os.getpid(), 11)", "raise ValueError('out of range')")
    answer = cli.json("bisect", script(f"{CALLS}Segmentation fault\n\ntorch 1.1.0\n", "report.md"))
    assert answer["summary"].startswith("The reported error appeared in 1.2.0 or earlier")
    assert "passed" not in {probe["verdict"] for probe in answer["probes"]}


def test_the_last_variable_is_printed_if_the_text_gives_its_value(cli, history, script):
    history("return 'tensor(inf)'", "return 'tensor(2.)'")
    code = fence("import torch\nx = 'tensor(1.)'\ny = torch.op(x)\n")
    text = "With `x = tensor(1.)` I get `y = tensor(inf)`, on torch 1.0.0."
    answer = cli.json("bisect", script(code + text, "report.md"))
    assert window(answer) == (None, "1.0.0", "1.0.0", "1.1.0")


def test_seen_on_makes_a_removed_api_the_bug(cli, index, script):
    index.add("torch", "1.0.0", code="def op(): pass")
    index.add("torch", "1.1.0", code="")
    answer = cli.json("bisect", script(CALLS, "report.md"), "--seen-on=1.1")
    assert window(answer) == ("1.0.0", "1.1.0", "1.1.0", None)


def test_a_comment_on_a_report_about_speed_has_no_command(cli, history, script):
    history("pass")
    report = script(f"# op is slow\n{CALLS}", "slow.md")
    comment = cli("run", report, "--torch=1.0", "--markdown", code=3).stdout
    assert "about speed" in comment
    assert "--track" not in comment


def test_the_plan_for_a_cuda_report_is_that_of_its_stand_in(cli, history, script):
    history("pass")
    report = script(fence("import torch\ntorch.op(device='cuda')\n"), "report.md")
    done = cli("bisect", report, "--dry-run")
    assert "Nothing needs" not in done.stdout + done.stderr


@pytest.mark.parametrize("named", ["torch 1.1.0", "PyTorch version: 1.1.0.dev20200115"])
def test_an_error_is_not_the_bug_of_a_report_about_what_is_printed(cli, history, script, named):
    history("return 'wide'", "raise ValueError('the kinds differ')")
    code = fence("import torch\nprint(torch.op())  # narrow\n")
    assert not cli.json("bisect", script(f"An odd kind.\n{code}{named}", "a.md"), code=3)["windows"]
    answer = cli.json("bisect", script(f"It throws.\n{PRINTS}{named}", "b.md"))
    assert window(answer) == ("1.0.0", "1.1.0", "1.1.0", None)


def test_a_printed_error_that_is_only_reworded_is_not_gone(cli, history, script):
    history("raise OSError('op takes no masks')", "raise OSError('op takes no 2-D mask')", "pass")
    answer = cli.json("bisect", script(f"{CATCHES}Exception: op takes no masks\n", "report.md"))
    assert window(answer) == (None, "1.0.0", "1.0.0", None)
    assert answer["windows"][0]["no_fixed_in_because"].endswith("same bug: op takes no 2-D mask")


@pytest.mark.parametrize(
    ("sets", "first", "last", "code"),
    [
        ("box.tag = 1", "works", "fails", 0),
        ("box.other = 1", "works", "fails", 3),
        ("box.tag = 1", "wrong", "fails", 3),
        ("box.tag = 1", "works", "should fail", 3),
        ("box.tag = 1", "works", "wrong, fails", 3),
    ],
)
def test_a_line_marked_as_failing_may_miss_an_attribute(
    cli, index, script, sets, first, last, code
):
    index.add("torch", "1.0.0", code="class Box: pass\ndef copy(box): return Box()")
    lines = f"{sets}\nprint(len([box]))  # {first}\nprint(torch.copy(box).tag)  # {last}\n"
    report = script(fence(f"import torch\nbox = torch.Box()\n{lines}"), "report.md")
    windows = cli.json("bisect", report, code=code)["windows"]
    assert [found["first_bad"] for found in windows] == ([] if code else ["1.0.0"])


def test_a_bare_value_is_shown_after_a_star_import(cli, history, script):
    history("return 1e999 * 0", "return 0.0")
    report = script(fence("from torch import *\nop()  # nan\n") + "torch 1.0.0", "report.md")
    assert window(cli.json("bisect", report)) == (None, "1.0.0", "1.0.0", "1.1.0")


def test_a_crash_that_does_not_show_needs_no_assert(cli, history, script):
    history("return 3")
    answer = cli.json("bisect", script(f"{PRINTS}Segmentation fault\n", "report.md"), code=3)
    assert answer["notes"] == ["The report's error is: SIGSEGV"]
