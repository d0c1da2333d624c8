"""No value from the user's files gets into a comment to post, or into a reduced script."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.backends.inside import wording
from harness.backends.inside.values import Literals
from harness.core.header import split_header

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
ROW = {"name": "Alice O'Canary", "salary": 73519, "height": 1.83}
BOTH = ["--bad=1.1.0", "--good=1.0.0"]
READ = "import json, torch\nrow = json.load(open('staff.json'))\n"


@pytest.fixture(autouse=True)
def staff(index, script):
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


def test_values_that_the_bug_needs_stay_in_the_data(comment):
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


def test_a_value_that_the_bug_does_not_need_is_made_up(comment):
    needs_a_number = "import torch\ndef pay(value):\n    round(value)\n    torch.op()\n"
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
    constants = wording.string_constants(program)
    assert b"command not found" in constants
    assert len(constants) < program.stat().st_size / 2
