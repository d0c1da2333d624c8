"""Bugs that print, hang or come and go, and reports that name their error."""

import random
import re
import statistics
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from packaging.version import Version
from replay import REAL_RELEASES, outcome, search, windows

from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import PASS, Ending, Outcome
from torch_repro._verdict.summary import notes
from torch_repro._verdict.verdict import Verdict

BROKEN = outcome("RuntimeError: broken")
TRACEBACK = "Traceback (most recent call last):\n    print('nan')\n"
TIMED_OUT = Outcome(Ending.TIMED_OUT, message="stopped")
NAN = Bug(output=re.compile("nan", re.MULTILINE))


@pytest.mark.parametrize(
    ("bug", "run", "verdict"),
    [
        (NAN, replace(PASS, stdout="1\nloss nan\n"), "reproduced"),
        (NAN, replace(PASS, stderr="UserWarning: nan"), "reproduced"),
        (NAN, replace(PASS, stdout="loss 0.5"), "passed"),
        (NAN, replace(BROKEN, stdout="nan"), "reproduced"),
        (NAN, replace(BROKEN, stderr=TRACEBACK), "other_failure"),
        (NAN, replace(outcome("ImportError: cannot import name 'x'"), stdout="nan"), "cannot_run"),
        (NAN, replace(PASS, stdout="a\n[9 bytes left out]\nz"), "cannot_run"),
        (NAN, TIMED_OUT, "cannot_run"),
        (Bug(), TIMED_OUT, "cannot_run"),
        (Bug(hang=True), TIMED_OUT, "reproduced"),
        (Bug(hang=True), BROKEN, "other_failure"),
        (Bug(hang=True), Outcome(Ending.OUT_OF_MEMORY), "cannot_run"),
        (Bug(re.compile("Half")), outcome("RuntimeError: BFloat16"), "other_failure"),
        (
            Bug(re.compile("Half"), stand_in=True),
            outcome("RuntimeError: BFloat16"),
            "reproduced",
        ),
        (
            Bug(reported="RuntimeError: size 3 at /a/b"),
            outcome("RuntimeError: size 4 at /c"),
            "reproduced",
        ),
        (Bug(reported="RuntimeError: shapes differ"), BROKEN, "other_failure"),
        (Bug(reported="ValueError: broken"), BROKEN, "other_failure"),
    ],
)
def test_verdict(bug, run, verdict):
    assert bug.judge(bug.read(run)) is Verdict(verdict)


def test_the_reported_error_outranks_another_failure_on_the_reported_release():
    other, reworded = outcome("RuntimeError: no such thing", 2), outcome("RuntimeError: in pieces")
    truth = dict(zip(REAL_RELEASES, [other, PASS, BROKEN, reworded, PASS], strict=False))
    history = search(truth, "1.0.0", bug=Bug(reported="RuntimeError: broken"))
    assert windows(history) == [("1.0.1", "1.1.0", "1.2.0", "1.3.0")]
    assert "1.0.0 was said to have the bug" in notes(history)[0]


@pytest.mark.parametrize("repeat", [4, 10])
def test_the_stated_chance_of_luck_is_honest(repeat):
    """The bug fires in 30% of runs, in a window that lies anywhere."""
    dice, releases = random.Random(repeat), [Version(f"1.{minor}") for minor in range(7)]
    stated, lucky, rates = [], [], []
    for _ in range(80):
        first, last = sorted(dice.choices(range(len(releases)), k=2))
        bad = releases[first : last + 1]
        flaky = dict.fromkeys(bad, lambda _: BROKEN if dice.random() < 0.3 else PASS)
        truth = dict.fromkeys(releases, PASS) | flaky
        history = search(truth, dice.choice(bad), bug=Bug(repeat=repeat))
        for window in history.windows:
            failures, runs = history.failure_rate
            rates.append(failures / runs)
            for release, chance in history.false_pass_chances(window).items():
                assert len(history.trials[release]) == repeat
                stated.append(chance)
                lucky.append(release in bad)
    said, happened = statistics.mean(stated), statistics.mean(lucky)
    assert said == pytest.approx(happened, abs=0.06)
    assert statistics.mean(rates) == pytest.approx(0.3, abs=0.05)


def test_a_pasted_report_gives_an_answer_to_paste(cli, releases, script):
    report = script(
        """
        It fails on torch 1.2.0:
        ```python
        torch.op()  # ```` <b>
        ```
        ```
        RuntimeError: op is broken
        ```
        """,
        "issue.md",
    )
    done = cli("bisect", report, "--from=1.1.1", "--to=1.3", "--device=cpu", "--markdown")
    assert "Reported release: 1.2.0" in done.stderr
    assert done.stdout.startswith("**The bug appeared in 1.2.0 and was fixed in 1.3.1.**")
    code, _, command = (t.content for t in MarkdownIt().parse(done.stdout) if t.type == "fence")
    assert code.endswith("torch.op()  # ```` <b>\n")
    assert command == "torch-repro bisect report.py --from=1.1.1 --to=1.3 --device=cpu\n"


def test_a_cuda_script_is_answered_at_once_or_stood_in_for(cli, releases, script):
    cuda = script("import torch\ndevice = torch.device('cuda')\ntorch.ones(1).cuda()")
    answer = cli.json("bisect", cuda, code=3)
    assert [probe["verdict"] for probe in answer["probes"]] == ["cannot_run"]
    assert "--cuda-as-cpu" in answer["notes"][-1]
    assert not releases.downloads()
    answer = cli.json("run", cuda, "--cuda-as-cpu", "--torch=2.0", code=3)
    assert answer["stand_in"]
    assert "CPU stand-in" in answer["notes"][0]


def test_a_signature_in_the_header_serves_the_matrix(cli, releases, script, tmp_path):
    header = '# /// script\n# [tool.torch-repro]\n# expect-output = "^1.1.0"\n# repeat = 2\n# ///\n'
    printer = script(header + "import torch\nprint(torch.__version__)")
    cli.json("matrix", printer, "--from=1.1", "--to=1.1")
    cli("publish", "--out=site")
    assert "fails 1.1.0 · fixed in 1.1.1" in (tmp_path / "site/table.md").read_text()
