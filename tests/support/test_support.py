"""`support`: is the torch that a project declares the torch that it works on?"""

import json
import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import RELEASES
from hypothesis import given
from hypothesis import strategies as st
from replay import REAL_RELEASES, outcome
from tiny_record import tiny_record

import torch_repro
from torch_repro._install.project import declared_torch
from torch_repro._support.search import is_allowed, next_releases, release_verdict
from torch_repro._verdict.outcome import PASS, Ending, Outcome
from torch_repro._verdict.verdict import Verdict

TESTS = "import torch\ndef test_op(): torch.op()\ndef test_fine(): pass\n"


@pytest.fixture
def library(project, script):
    def declare(requirement, more=""):
        script(requirement, "app/requirements.txt")
        script(TESTS + more, "app/test_app.py")

    return declare


def command(*flags, name="support"):
    return (name, "--project=app", "--device=cpu", *flags, "--", "pytest")


def test_a_false_claim_fails_and_names_the_test(cli, library, monkeypatch):
    library("torch>=1.1")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    found = json.loads(cli(*command("--json", "--badge=b.svg"), code=1).stdout)
    assert (found["declared"], found["oldest_supported"]) == (">=1.1", "1.1.0")
    assert found["broken"] == ["1.2.0", "1.3.0"]
    assert "1.0.0" in found["failing"]
    assert (
        r"test\_app.py::test\_op | 1.2.0 to 1.3.0 | RuntimeError" in Path("summary.md").read_text()
    )
    assert "fails on 1.3.0" in "".join(ElementTree.parse("b.svg").getroot().itertext())

    said = cli(*command(), code=1).stdout
    assert "that is not true: its tests fail on 1.2.0 to 1.3.0." in said
    assert "test_app.py::test_op\n" in said
    assert "that is true" in cli(*command("--allow-failing=test_op")).stdout

    apart = cli(*command("--releases=1.1.0,1.3.1")).stdout
    assert "ran: on 2 of those 6 releases" in apart
    assert "1.1.0, 1.3.1" in apart
    assert "Declared, but outside the range: 1.1.1 to 1.3.0, 2.0.0." in apart
    assert "1.3.0 was not run" in cli(*command("--releases=1.2.0,1.3.1"), code=1).stdout
    assert "Declare torch>=1.3.1" in cli(*command("--from=1.2"), code=1).stdout

    library("torch>=1.3.1")
    answer = torch_repro.support("app", device="cpu")
    assert (answer.holds, answer.oldest_supported, answer.broken) == (True, "1.3.1", [])


def test_a_test_that_always_fails_is_never_support(cli, library):
    library("", "def test_always(): assert False")
    for name in ("support", "matrix"):
        found = json.loads(cli(*command("--json", "--releases=1.3.1", name=name), code=1).stdout)
        assert (found["supported"], found["declared"]) == ([], None)
    said = cli(*command("--releases=1.3.1", name="matrix"), code=1).stdout
    assert said.startswith("No release is supported")
    assert "--allow-failing" in said


IMPORTS = "import mini\n"
FINE = "def test_fine(): pass\n"


@pytest.mark.parametrize(
    "files",
    [
        {"tests/conftest.py": IMPORTS},
        {"tests/deep/conftest.py": IMPORTS, "tests/deep/test_b.py": FINE},
        {"tests/test_b.py": IMPORTS + FINE + "def test_always(): assert 0"},
        {"conftest.py": "def pytest_configure(): import mini"},
        {"conftest.py": "pytest_plugins = ['mini']"},
    ],
    ids=lambda files: " ".join(next(iter(files.items()))),
)
def test_a_library_that_cannot_be_imported_fails(cli, project, script, files):
    mini = "import torch\ntorch.op()"
    files |= {"requirements.txt": "torch>=1.1", "mini.py": mini, "tests/test_a.py": FINE}
    for name, text in files.items():
        script(text, f"app/{name}")

    def answer(*words, code):
        flags = ("--project=app", "--device=cpu", "--releases=1.1.1,1.2.0", "--json")
        return json.loads(cli(*words, *flags, "--", "python", "-m", "pytest", code=code).stdout)

    found = answer("support", "--allow-failing=test_always", code=1)
    assert (found["supported"], found["broken"]) == (["1.1.1"], ["1.2.0"])
    for flags in ([], ["--expect=op is broken"]):
        found = answer("bisect", *flags, code=0)
        assert found["summary"].startswith("The bug appeared in 1.2.0")
        assert found["probes"][1]["detail"] == "RuntimeError: op is broken"


def test_a_stored_run_that_hides_why_pytest_stopped_is_done_again(cli, library, tmp_path):
    library("torch>=1.1")
    cli(*command("--releases=1.2.0"), code=1)
    (record,) = tmp_path.glob("cache/*/records/outcomes/*.json")
    bare = {"ending": "skipped", "message": "pytest left with status 4. E RuntimeError: no"}
    record.write_text(json.dumps(bare))
    assert "op is broken" in cli(*command("--releases=1.2.0"), code=1).stdout


@pytest.mark.parametrize(
    ("on_newest", "code"), [("import absent", 3), ("pytest.importorskip('absent')", 0)]
)
def test_a_declared_release_that_is_stopped_leaves_the_claim_open(cli, library, on_newest, code):
    library("torch>=1.3.1", f"import pytest\nif torch.__version__ == '2.0.0': {on_newest}")
    said = cli(*command("--from=1.3.1"), code=code).stdout
    assert ("could not be checked: its tests could not run on 2.0.0" in said) == bool(code)


@pytest.mark.slow
def test_listed_releases_run_whatever_is_declared(cli, library):
    library("torch==1.1.1")
    found = json.loads(cli(*command("--json", "--releases=1.1.1,1.2.0,2.0.0")).stdout)
    assert (found["supported"], found["failing"]) == (["1.1.1", "2.0.0"], ["1.2.0"])
    assert "Its tests fail on 1.2.0, which it does not declare." in found["notes"]
    assert "2.0.0  ✓ supported" in cli(*command("--releases=2.0.0"), code=3).stdout


@pytest.mark.slow
def test_a_badge_spans_no_failure_and_marks_a_sample(cli, library):
    def badge(*flags):
        cli(*command("--badge=b.svg", *flags))
        return "".join(ElementTree.parse("b.svg").getroot().itertext()).split("\n")[-4].strip()

    library("torch>=1.1,!=1.2.0,!=1.3.0")
    assert badge("--exhaustive") == "1.1.0 to 1.1.1, 1.3.1 to 2.0.0"
    assert badge("--releases=1.1.0,2.0.0") == "1.1.0 to 2.0.0 (sampled)"
    assert badge("--releases=1.1.0,1.2.0,2.0.0") == "1.1.0, 2.0.0"


@pytest.mark.parametrize("text", ["# Mine", "<svg></svg>\n# Mine", "<html/>", "\0"])
def test_a_badge_replaces_no_other_kind_of_file(cli, script, text):
    kept = script(text, "kept.svg")
    assert "is not replaced" in cli(*command(f"--badge={kept}"), code=2).stderr
    assert kept.read_text() == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_requirements_are_read_in_any_encoding(tmp_path, encoding):
    (tmp_path / "source").mkdir()
    texts = {"requirements": "torch>=1.1 \\\r\n  --hash=x  # für\r\n-r b.txt", "b": "torch<2 # é"}
    for name, text in texts.items():
        (tmp_path / f"source/{name}.txt").write_bytes(text.encode(encoding))
    assert declared_torch(tmp_path, []) == ">=1.1,<2"


def test_bad_input(cli, library):
    library("torch>=9")
    assert "no release in the range" in cli(*command(), code=2).stderr
    library("-r absent.txt")
    assert "includes absent.txt, which is not among" in cli(*command(), code=2).stderr
    assert "needs a project" in cli("support", code=2).stderr


FAILED = outcome("AssertionError: no")
SKIPPED = Outcome(Ending.SKIPPED, "skipped")
STATUS_1 = Outcome(Ending.SKIPPED, message="pytest left with status 1.")


@pytest.mark.parametrize(
    ("process", "tests", "wanted"),
    [
        (PASS, {"a": PASS, "b": SKIPPED}, Verdict.PASSED),
        (PASS, {"b": SKIPPED}, Verdict.CANNOT_RUN),
        (STATUS_1, {"a": PASS, "b": FAILED}, Verdict.REPRODUCED),
        (STATUS_1, {"a": PASS, "flaky": FAILED}, Verdict.PASSED),
        (STATUS_1, {"flaky": FAILED}, Verdict.CANNOT_RUN),
        (STATUS_1, {"a": PASS}, Verdict.CANNOT_RUN),
        (
            STATUS_1,
            {"a": outcome("AttributeError: module 'torch' has no attribute 'x'")},
            Verdict.REPRODUCED,
        ),
        (
            STATUS_1,
            {"a": PASS, "b": outcome("ModuleNotFoundError: No module named 'x'")},
            Verdict.CANNOT_RUN,
        ),
        (outcome("SIGSEGV"), {"a": PASS, "flaky": FAILED}, Verdict.REPRODUCED),
        (outcome("no wheel"), {}, Verdict.CANNOT_RUN),
    ],
)
def test_a_releases_verdict(process, tests, wanted):
    assert release_verdict(replace(process, tests=tests), ["flaky"]) == wanted


def test_a_test_is_excused_by_whole_parts_of_its_id():
    test = "tests/test_a.py::TestOp::test_half[cpu]"
    for name in (test, "test_half", "test_half[cpu]", "TestOp", "tests/test_a.py", "test_a.py"):
        assert is_allowed(test, [name])
    assert not is_allowed(test, ["half", "test_h", "test_half[cuda]", ""])


def search_for(bound, floor, likely):
    known, declared = {}, [r for r in REAL_RELEASES if floor and r >= floor]
    while wanted := next_releases(REAL_RELEASES, declared, known, likely):
        known |= {r: Verdict.PASSED if r >= bound else Verdict.REPRODUCED for r in wanted}
    return known


A_RELEASE = st.sampled_from(REAL_RELEASES)


@given(bound=A_RELEASE, floor=st.none() | A_RELEASE)
def test_a_right_guess_costs_no_other_run_below_the_bound(bound, floor):
    below = {release for release in search_for(bound, floor, likely=bound) if release < bound}
    assert below <= {floor, *[r for r in REAL_RELEASES if r < bound][-1:]}


def test_a_guess_does_not_hide_a_project_that_only_works_on_old_releases():
    known, last = {}, REAL_RELEASES[10]
    while wanted := next_releases(REAL_RELEASES, [], known, likely=REAL_RELEASES[30]):
        known |= {r: Verdict.PASSED if r <= last else Verdict.REPRODUCED for r in wanted}
    assert max(r for r in known if known[r] is Verdict.PASSED) == last


@pytest.mark.slow
def test_the_search_starts_where_the_record_has_all_that_is_used(
    releases, library, tmp_path, monkeypatch
):
    has_op = {r: {"torch.op": ""} if r >= "1.3.1" else {} for r in RELEASES}
    record = tiny_record(tmp_path, has_op)
    monkeypatch.setattr("torch_repro._support.support.shipped_record", lambda: record)
    library("")
    answer = torch_repro.support("app", device="cpu")
    assert (answer.releases, answer.oldest_supported) == (RELEASES[-3:], "1.3.1")


@given(bound=A_RELEASE, floor=st.none() | A_RELEASE, likely=st.none() | A_RELEASE)
def test_the_search_finds_the_bound_in_few_runs_whatever_the_guess(bound, floor, likely):
    known = search_for(bound, floor, likely)
    assert min(r for r in known if known[r] is Verdict.PASSED) == bound
    assert set([r for r in REAL_RELEASES if r < bound][-1:]) <= known.keys()
    assert not floor or floor in known
    assert len(known) <= 3 * math.log2(len(REAL_RELEASES)) + 2
