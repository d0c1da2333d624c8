"""No value from the user's files gets into a comment to post, or into a reduced script."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from tiny_kernels import FUSED, TINY_TORCH

from torch_repro._reduce.inside import wording
from torch_repro._reduce.inside.values import Literals
from torch_repro._runner.inside.supervisor import elf
from torch_repro._script.header import About, split_header
from torch_repro._script.repro import Needs, Repro
from torch_repro._track.compare_answer import OperatorTime
from torch_repro._verdict.privacy import may_read_data

TORCH = """
def op(*inputs):
    if __version__ == "1.1.0":
        raise RuntimeError("op is broken")
def quote(value):
    if __version__ == "1.1.0":
        raise RuntimeError(f"cannot look up {value!r} in the table of {value.upper()}")
    if __version__ == "1.2.0":
        raise KeyError(value)
"""
PEOPLE = """
import torch
BONUS = 86421
def embed(name, salary):
    assert "Canary" in str(name) and salary > 50000
    torch.op()
"""
# No script with torch alone shows this, so the reduced one must keep its call of the module.
FAILS_BY_ITSELF = 'if torch.__version__ == "1.1.0": raise RuntimeError("op is broken")'
ROW = {"name": "Alice O'Canary", "salary": 73519, "height": 1.83}
BOTH = ["--bad=1.1.0", "--good=1.0.0"]
READ = "import json, torch\nrow = json.load(open('staff.json'))\n"


@pytest.fixture(autouse=True)
def staff(index, script, request):
    if "project" not in request.fixturenames:  # which brings releases of its own
        for version in ("1.0.0", "1.1.0", "1.2.0"):
            index.add("torch", version, code=TORCH)
    script(PEOPLE, "people.py")
    return script(json.dumps(ROW), "staff.json")


def assert_private(text):
    leaks = [value for value in ("canary", "73519", "1.83", "86421") if value in text.lower()]
    assert not leaks, text


@pytest.fixture
def comment(cli, script):
    def comment(code, *flags):
        words = ["reduce", script(code), *BOTH, "--out=small.py", "--device=cpu", "--markdown"]
        printed = cli(*words, *flags).stdout
        assert_private(printed + Path("small.py").read_text())
        return printed

    return comment


@pytest.mark.slow
def test_values_that_only_a_module_needs_are_left_behind(comment):
    code = f"{READ}import people\npeople.embed(row['name'], row['salary'])"
    assert "need only torch" in comment(code, "--data=staff.json")


def test_values_that_the_bug_needs_stay_in_the_data(comment):
    Path("people.py").write_text(PEOPLE.replace("torch.op()", FAILS_BY_ITSELF))
    code = f"{READ}import people\nname = row['name']\npay = row['salary']\npeople.embed(name, pay)"
    printed = comment(code, "--data=staff.json")
    assert "RuntimeError: op is broken" in printed
    assert "staff.json, which must be given with --data" in printed


@pytest.mark.parametrize(
    "reading",
    [
        "salary = json.load(open('staff.json'))['salary']",
        "salary = json.load(open({path!r}))['salary']",
        "salary = json.loads(subprocess.getoutput('cat {path}'))['salary']",
        "import people\nsalary = people.BONUS",
    ],
)
def test_a_number_from_any_file_is_not_written_out(comment, staff, reading):
    code = f"import json, subprocess, torch\n{reading.format(path=str(staff))}\n"
    flags = ["--data=staff.json"] if "'staff.json'" in reading else []
    comment(f"{code}if salary > 50000:\n    torch.op()\nelse:\n    exit()\n", *flags)


@pytest.mark.slow
def test_a_value_that_the_bug_does_not_need_is_made_up(comment):
    needs_a_number = f"import torch\ndef pay(value):\n    round(value)\n    {FAILS_BY_ITSELF}\n"
    Path("people.py").write_text(needs_a_number)
    comment(f"{READ}import people\npeople.pay(row['height'])\n", "--data=staff.json")
    assert split_header(Path("small.py").read_text())[1] == "import people\n\npeople.pay(1.0)\n"


def test_an_error_keeps_only_the_words_that_torch_spells_out(comment):
    printed = comment(f"{READ}torch.quote(row['name'])\n", "--data=staff.json")
    assert "RuntimeError: cannot look up … in the table of …\n" in printed


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["bisect", "--seen-on=1.1.0", "--exhaustive", "--reduce", "--explain"], 0),
        (["bisect", "--seen-on=1.1.0", "--expect=KeyError"], 0),
        (["run", "--torch=1.1.0", "--expect=KeyError"], 3),
        (["explain", *BOTH], 1),
    ],
)
def test_no_other_comment_quotes_the_data(cli, script, words, code):
    command, *flags = words
    bug = script(f"{READ}torch.quote(row['name'])\n")
    words = [command, bug, *flags, "--data=staff.json", "--device=cpu"]
    printed = cli(*words, "--markdown", code=code).stdout
    assert "RuntimeError" in printed
    assert_private(printed)
    assert "Canary" in cli(*words, code=code).stdout


def test_a_comment_on_saving_and_loading_does_not_quote_the_data(cli, script):
    save = script(f"{READ}open('saved', 'w').write(row['name'])\n", "save.py")
    load = script("import torch\ntorch.quote(open('saved').read())\n", "load.py")
    flags = ["--releases=1.0.0,1.1.0", "--data=staff.json", "--device=cpu", "--markdown"]
    printed = cli("cross", save, load, *flags, code=1).stdout
    assert "RuntimeError" in printed
    assert_private(printed)


@pytest.mark.parametrize(
    ("code", "flags", "status", "said"),
    [
        ("print(row, torch.__version__[2])", [], 0, "The output changed in 1.1.0"),
        ("print(row, torch.__version__)", [], 1, "apart from versions"),
        ("import random\nprint(row, random.random())", [], 3, "it varies from run to run"),
        (
            "print('pay', row['salary'] + int(torch.__version__[2]))",
            [r"--number=pay (\S+)"],
            0,
            "| 1.1.0 | output 2 |",
        ),
        (
            "print('took', row['salary'] * 10 ** int(torch.__version__[2]))",
            [r"--number=took (\S+)", "--track=time", "--to=1.1"],
            0,
            "rose to 10.0",
        ),
        (
            "assert torch.__version__ != '1.1.0', row\nprint(1)",
            [],
            1,
            "skipped | AssertionError: (left out",
        ),
    ],
)
@pytest.mark.slow
def test_a_comment_on_a_change_quotes_no_output(cli, script, code, flags, status, said):
    words = ["bisect", script(READ + code), "--track=output", "--data=staff.json", "--device=cpu"]
    printed = cli(*words, *flags, "--markdown", code=status).stdout
    assert said in printed
    assert_private(printed)
    assert "73519" in cli(*words, *flags, code=status).stdout


@pytest.mark.parametrize("noise", ["", "random.random()"])
@pytest.mark.slow
def test_a_comparison_quotes_no_output_and_no_tensor(cli, index, script, noise):
    index.add("torch", "2.0.0", code=TINY_TORCH)
    index.add("torch", "2.1.0", code=TINY_TORCH + FUSED)
    shown = noise or "y.tolist()"
    code = f"import random\ny = torch.decay(torch.Tensor([row['height']]))\nprint(row, {shown})"
    words = ["compare", script(READ + code), "2.0.0", "2.1.0", "--data=staff.json", "--device=cpu"]
    printed = cli(*words, "--markdown").stdout
    assert "is aten.decay.default, at line 4" in printed
    assert "values reach" not in printed
    assert_private(printed)
    assert "Canary" in cli(*words).stdout


def test_a_block_that_the_script_labelled_is_not_named():
    times = [OperatorTime(name, 1, 2).without_label for name in ("aten.mm", "row Canary")]
    assert [time.name for time in times] == ["aten.mm", "(outside aten)"]


def test_a_comment_does_not_quote_what_is_printed_in_place_of_a_report(cli, script):
    code = f"{READ}print('broken' if torch.__version__ == '1.1.0' else row['name'])"
    report = script(
        f"On torch 1.1.0:\n```python\n{code}\n```\nThis prints:\n```\nbroken\n```\n", "r.md"
    )
    words = ["bisect", report, "--data=staff.json", "--device=cpu", "--yes"]
    assert_private(cli(*words, "--markdown").stdout)
    assert "prints in its place: Alice O'Canary" in cli(*words).stdout


@pytest.mark.slow
def test_a_comment_does_not_quote_the_error_that_stopped_a_swap(cli, index, script):
    for number, day in ((1, "2021-01-01"), (2, "2022-01-01")):
        index.add("numpy", f"{number}.0.0", day, code=f"value = {number}")
        index.add("torch", f"2.{number}.0", day, code=f"value = {number}")
    code = f"{READ}import numpy\nif numpy.value != torch.value:\n    raise KeyError(row['name'])\n"
    changes = script(f"{code}print(torch.value)\n", "changes.py")
    fails = script(f"{code}assert torch.value == 1\n", "fails.py")
    for words, status in [
        (["bisect", changes, "--track=output", "--from=2.1"], 0),
        (["compare", changes, "2.1.0", "2.2.0"], 0),
        (["explain", fails, "--good=2.1.0", "--bad=2.2.0"], 0),
    ]:
        words += ["--data=staff.json", "--device=cpu"]
        printed = cli(*words, "--markdown", code=status).stdout
        assert "could not be separated from numpy" in printed
        assert_private(printed)
        assert "Canary" in cli(*words, code=status).stdout


STAFF_TESTS = """
import json, pytest, torch
row = json.load(open({path!r}))
@pytest.mark.parametrize("value", row.values())
def test_row(value):
    assert torch.__version__ != "1.2.0", value
@pytest.mark.parametrize("value", [row["name"]])
def test_never(value):
    raise KeyError(value)
def test_skips():
    pytest.skip(row["name"])
"""


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("way", ["--data", "its path", "in the project"])
def test_a_comment_on_tests_quotes_no_error_and_no_parameter(cli, script, staff, way):
    script(
        STAFF_TESTS.format(path=str(staff) if way == "its path" else staff.name), "app/test_a.py"
    )
    if way == "in the project":
        shutil.copy(staff, "app")
    flags = ["--project=app", "--releases=1.1.1,1.2.0", "--device=cpu"]
    flags += ["--data=staff.json"] * (way == "--data")
    for command, status in (("support", 1), ("matrix", 1), ("bisect", 0)):
        printed = cli(command, *flags, "--markdown", "--", "pytest", code=status).stdout
        assert r"test\_row\[case 1\]" in printed
        assert "AssertionError: (left out" in printed
        assert_private(printed)
    assert "test_row[Alice O'Canary]" in cli("support", *flags, "--", "pytest", code=1).stdout


@pytest.mark.parametrize(
    ("name", "is_data"),
    [
        *((name, True) for name in ("staff.csv", "docs/staff.json", "tests/face.png", ".env")),
        *((name, False) for name in ("LICENSE", "docs/logo.png", ".flake8", "a/py.typed", "a.md")),
    ],
)
def test_only_a_projects_data_counts_as_data(script, tmp_path, name, is_data):
    script("import torch  # see https://example.org/home, and /usr/bin/env", "copy/source/lib.py")
    script("", f"copy/source/{name}")
    repro = Repro(tmp_path / "copy", About(), Needs(), "", command=("pytest",))
    assert may_read_data(repro, []) is is_data


@pytest.mark.slow
def test_the_next_command_gives_the_result_its_data(cli, script):
    bug = script(f"{READ}torch.quote(row['name'])\n")
    printed = cli(
        "reduce", bug, *BOTH, "--data=staff.json", "--out=small.py", "--device=cpu"
    ).stdout
    words = shlex.split(printed.partition("Next: torch-repro ")[2])
    assert cli.json(*words)["windows"][0]["first_bad"] == "1.1.0"


def test_a_script_that_reads_nothing_keeps_its_message(cli, script):
    bug = script("import torch\ntorch.quote('/no/such/file'[1:3])\n")
    printed = cli("run", bug, "--torch=1.1.0", "--device=cpu", "--markdown").stdout
    assert "in the table of NO" in printed


def test_pythons_own_searches_of_the_scripts_folder_are_no_reading(cli, script):
    def comment(path):
        return cli("run", path, "--torch=1.1.0", "--device=cpu", "--markdown").stdout

    searches = """
        import importlib.metadata, os, sys
        importlib.metadata.entry_points(group="torch.backends")
        importlib.invalidate_caches()
        import colorsys
    """
    bug = script(searches + "    assert 0, importlib.metadata.version('my-lib')", "own/bug.py")
    assert "No package metadata was found" in comment(bug)
    script("Name: my-lib\nVersion: 7.5\n", "own/my_lib.egg-info/PKG-INFO")
    assert cli.probe(bug, "--torch=1.1.0")["detail"] == "AssertionError: 7.5"
    assert "staff" not in comment(script(searches + "    assert 0, os.listdir(sys.path[0])"))


def test_only_the_scripts_own_constants_are_written_if_it_has_data():
    literals = Literals(["16", "'fast'"], has_data=True)
    assert literals.of([16, "fast", 17, "fas"]) == "[16, 'fast', 1, 'text']"
    assert literals.shape(SimpleNamespace(shape=(73519, 16, 1))) == (2, 16, 1)
    with pytest.raises(ValueError, match="no literal"):
        literals.of(b"Alice")
    without_data = Literals([], has_data=False)
    assert without_data.of((17, 0.12345)) == "(17, 0.123)"
    with pytest.raises(ValueError, match="no literal"):
        without_data.of("O'Canary")


def test_a_number_or_a_short_message_is_left_out_even_if_torch_has_it():
    texts = [b"index 5 is out of bounds", b"'Alice'"]
    assert wording.public_part("index 5 is out of bounds", iter(texts)).startswith("index … is")
    assert wording.public_part("'Alice'", iter(texts)) == "…"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not use ELF")
def test_the_messages_of_compiled_code_are_found():
    program = Path(shutil.which("bash"))
    constants = elf.section(str(program), ".rodata")
    assert b"command not found" in constants
    assert len(constants) < program.stat().st_size / 2
