"""`reduce` on a project or a library, down to a script that needs only a tiny torch."""

import ast
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from tiny import TinyIndex

from torch_repro._common.progress import Progress
from torch_repro._intake.opening import open_repro
from torch_repro._reduce.extract import Extractor
from torch_repro._reduce.inside import instrument
from torch_repro._reduce.inside.constants import Constants
from torch_repro._reduce.inside.spell import Speller
from torch_repro._reduce.reduce import run_original
from torch_repro._reduce.reducer import Budget
from torch_repro._runner.session import Session
from torch_repro._script.options import Options

TORCH = """
import os, pickle, warnings
BAD = __version__ == "3.1"
modes = []
class Tensor:
    layout, dtype, device = "torch.strided", "torch.float32", "cpu"
    requires_grad, _base = False, None
    def __init__(self, values): self.values, self.shape = values, (len(values),)
    def __add__(self, other): return Tensor([value + other for value in self.values])
    def is_contiguous(self): return True
    def tolist(self): return self.values
    def sum(self): return float(sum(self.values[:2] if BAD else self.values))
tensor = Tensor
def ones(size): return Tensor([1.0] * size)
def rand(size): return ones(size)
def fails(when, message="op is broken"):
    if BAD and when: raise RuntimeError(message)
def op(x): fails(len(x.values) > 2)
def negative(x): fails(min(x.values) < 0, "it is negative")
def in_mode(): fails(modes == ["on", "block"])
def set_mode(): modes.append("on")
def crash(): BAD and os.abort()
def warn(): BAD and warnings.warn("it is going away")
def validate(size):
    if not BAD: raise ValueError("too large")
def crash_or_raise():
    os.abort() if BAD else validate(0)
def is_old(): return not BAD
def compile(function): return lambda x: function(x) - BAD
def split(*keys): return {key: ones(3) for key in keys}
def save(value, path): open(path, "wb").write(pickle.dumps(value))
def load(path):
    content = open(path, "rb").read()
    fails(b"slice" in content or b"confidential" in content, "it is not allowed")
    return pickle.loads(content)
class block:
    def __enter__(self): modes.append("block")
    def __exit__(self, *_): modes.pop()
class Base:
    def __init__(self, *, size, **more):
        fails("verbose" in more, "unexpected verbose")
        self.size = size
    def __call__(self, x): return self.forward(x)
    def grow(self): self.size += 1
    def run(self): fails(self.size > 3 and self.hook() == 7, "the hook is wrong")
    def hook(self): return 7
    def ask(self): fails(self.hook() == 9, "the hook gave nine")
if not BAD:
    def old(): pass
"""
LIBRARY = """
import os, torch
class Net(torch.Base):
    def __init__(self, **more):
        self.step = 4
        super().__init__(size=3, **more)
    def forward(self, x): return x + self.step
class Hooked(Net):
    def hook(self): return plus_five(self.step)
def plus_five(n): return n + 5
def forward(x):
    torch.op(x + 1)
def load(name):
    return torch.load(os.path.join(os.path.dirname(__file__), name))
"""
BOTH = ["--bad=3.1", "--good=3.0"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    index = TinyIndex()
    for version in ("3.0", "3.1"):
        index.add("torch", version, code=TORCH)
    yield index.url, str(tmp_path_factory.mktemp("cache"))
    index.stop()


@pytest.fixture
def two_releases(shared, monkeypatch):
    """The tests that use this install each release only once."""
    monkeypatch.setenv("PIP_INDEX_URL", shared[0])
    monkeypatch.setenv("TORCH_REPRO_CACHE", shared[1])


@pytest.fixture
def extracted(script, two_releases):
    def extracted(main, **more):
        script(LIBRARY, "app/library.py")
        script(f"import library, torch\n{main}", "app/main.py")
        options = Options(project="app", arguments=("python", "main.py"), device="cpu", **more)
        with open_repro(options, Progress()) as intake, Session(options, Progress()) as session:
            original = run_original(session, intake.repro, Version("3.1"), Version("3.0"))
            extractor = Extractor(session, original, Budget(600))
            replay = extractor.extract()
        return replay.code if replay else extractor.how_far()

    return extracted


@pytest.mark.parametrize(
    ("main", "ending"),
    [
        ("library.forward(torch.ones(5) + 2)", "x = torch.ones(5)\ntorch.op(x)"),
        ("library.Net(verbose=True)", "\ntorch.Base(size=3, verbose=True)"),
        ("net = library.Net(); net.grow(); net.run()", "net.grow()\nnet.run()"),
        ("library.Hooked().ask()", "Hooked.step = 4\nhooked = Hooked(size=3)\nhooked.ask()"),
        ("torch.set_mode()\nwith torch.block(): torch.in_mode()", "    torch.in_mode()"),
        ("from torch import old", "from torch import old"),
        ("try: torch.old\nexcept Exception as e: raise OSError('wrapped') from e", "torch.old"),
        (
            "assert library.Net()(torch.ones(3)).sum() == 15",
            "x2 = x + 4\nvalue = x2.sum()\nassert value == 15",
        ),
        ("torch.crash()", "torch.crash()"),
        (
            "try: torch.crash_or_raise()\nexcept ValueError: pass",
            "try:\n    torch.crash_or_raise()\nexcept ValueError:\n    pass",
        ),
        ("got = torch.ones(3).sum(); torch.ones(9); assert got == 3", "assert value == 3"),
        (
            "import unittest; unittest.TestCase().assertAlmostEqual(torch.ones(3).sum(), 3)",
            "assert value == 3",
        ),
        (
            "import unittest\nwith unittest.TestCase().assertRaises(ValueError): torch.validate(4)",
            "raise AssertionError('ValueError was not raised')",
        ),
        (
            "import multiprocessing as mp\np = mp.Process(target=lambda: library.Net(verbose=1))"
            "\np.start(); p.join(); assert not p.exitcode",
            "torch.Base(size=3, verbose=1)",
        ),
    ],
)
def test_the_script_ends_where_the_releases_part(extracted, main, ending):
    code = extracted(main)
    assert code.endswith(ending + "\n"), code
    assert "library" not in code


def test_a_warning_is_found_by_its_pattern(extracted):
    code = extracted("torch.ones(2); torch.warn(); torch.ones(1)", expect_output="going away")
    assert code == "import torch\n\ntorch.warn()\n"


@pytest.mark.parametrize(
    "main",
    [
        "total = torch.ones(3).sum()\nif total == 3: pass\nassert torch.__version__ == '3.0'",
        "torch.is_old()\nassert torch.__version__.endswith('0')",
        "try: torch.validate(1)\nexcept ValueError: pass\n{'3.0': 1}[torch.__version__]",
    ],
)
def test_another_difference_between_the_releases_is_not_taken_for_the_bug(extracted, main):
    assert "no call into torch was seen to lead to the failure" in extracted(main)


def test_a_later_failure_that_only_the_recording_reaches_is_not_taken_for_the_bug(extracted):
    main = "assert torch.compile(lambda x: x.sum())(torch.ones(2)) == 2\nassert torch.is_old()"
    assert "torch.compile(" in (code := extracted(main))
    assert "is_old" not in code


def test_names_keys_and_tolerances_that_come_from_data_stay_out_of_the_script(extracted, script):
    script("ZZname 48213", "app/table.csv")
    main = """
name, number = open('table.csv').read().split()
class Approx: expected, rel, abs = 3, None, 1 / int(number)
Approx.__eq__ = lambda self, got: got == 3
net = library.Net(**{name: 1})
setattr(net, name, torch.split(int(number))[int(number)])
assert getattr(net, name).sum() == Approx()
"""
    code = extracted(main)
    assert "assert math.isclose(" in code
    assert not re.search("ZZname|48213|2.074", code), code


def test_with_data_a_library_file_makes_its_constants_public_only_by_using_torch():
    constants = Constants(has_data=True)
    constants.add_library_file("lib/ages.py", [47, "female"])
    assert [constants.code(47), constants.code("female")] == ["1", "'text'"]
    constants.reach("lib/ages.py:3:1")
    assert [constants.code(47), constants.code("female")] == ["47", "'female'"]


def test_with_data_a_list_of_labels_is_not_written():
    speller = Speller(lambda **_: 1, has_data=True, with_values=True)
    assert speller.code([0, 1, 1, 0, 1, 0, 0]) == "values['1']"
    assert speller.code([1, 1]) == "[1, 1]"


@pytest.mark.slow
def test_a_file_is_made_from_its_structure(cli, script, two_releases):
    script(LIBRARY, "library.py")
    Path("table.pt").write_bytes(pickle.dumps({"private": [slice(31337, 41414)], "other": 2.5}))
    main = script("import library\nlibrary.load('table.pt')")
    found = cli.json("reduce", main, *BOTH, "--out=small.py")
    assert "torch.save(slice(1), path)\ntorch.load(path)" in found["code"]
    assert (found["needs_only_torch"], found["files"]) == (True, {})


@pytest.mark.slow
def test_a_module_beside_a_script_counts_as_data(cli, script, two_releases):
    script("import torch\nAGES = [-48213]\ndef go(): torch.negative(torch.tensor(AGES))", "own.py")
    found = cli.json("reduce", script("import own\nown.go()"), *BOTH, "--out=small.py")
    assert "48213" not in found["script"]
    assert "-48213" in Path(*found["files"]).read_text()


def test_needed_values_go_in_a_new_file_and_not_in_the_comment(cli, script, two_releases):
    script("-271828", "app/numbers.csv")
    script(
        "import torch\ntorch.negative(torch.tensor([int(open('numbers.csv').read())]))", "app/a.py"
    )
    script("mine", "small_values.json")
    flags = ["--project=app", *BOTH, "--out=small.py", "--device=cpu", "--markdown"]
    comment = cli("reduce", *flags, "--", "python", "a.py").stdout
    assert "small2_values.json, which must lie beside it" in comment.replace("\\", "")
    assert "271828" not in comment + Path("small.py").read_text()
    assert list(json.loads(Path("small2_values.json").read_text()).values()) == [[-271828]]
    assert Path("small_values.json").read_text() == "mine"
    script(f"__version__ = '3.1'\n{TORCH}", "by_hand/torch.py")
    run = subprocess.run([sys.executable, "small.py"], env={"PYTHONPATH": "by_hand"}, stderr=-1)
    assert run.stderr.endswith(b"RuntimeError: it is negative\n")


@pytest.mark.slow
def test_a_bisect_goes_from_a_failing_test_to_the_script_and_the_function(cli, project):
    flags = ["--project=lib", "--extra=test", "--releases=1.1.1,1.2.0", "--device=cpu", "--json"]
    found = json.loads(cli("bisect", *flags, "--reduce", "--explain", "--", "pytest").stdout)
    assert found["reduction"]["code"] == "import torch\n\ntorch.op()\n"
    assert "torch.op at line 3 of lib/__init__.py" in found["reduction"]["notes"][0]
    assert found["explanation"]["proven"]


def test_a_failing_approx_becomes_a_check(cli, project, index, script):
    for version in ("3.0", "3.1"):
        index.add("torch", version, code=TORCH)
    test = "def test():\n assert (\n  torch.ones(3).sum() == pytest.approx(3, abs=0.5)\n )"
    script(f"import pytest, torch\n{test}", "app/test_sum.py")
    flags = ["--project=app", *BOTH, "--out=small.py", "--device=cpu"]
    cli("reduce", *flags, "--", "pytest")
    assert "assert math.isclose(value, 3, rel_tol=0, abs_tol=0.5)" in Path("small.py").read_text()


def test_a_project_without_such_a_script_is_told_how_far_it_got(cli, script, two_releases):
    script("import threading, torch\ntorch.fails(threading.Lock())", "app/a.py")
    flags = ["--project=app", *BOTH, "--out=small.py", "--device=cpu"]
    said = cli("reduce", *flags, "--", "python", "a.py", code=3).stderr
    assert "at line 2 of a.py, but that uses an object that cannot be made" in said
    assert not Path("small.py").exists()


@pytest.mark.parametrize("module", ["dataclasses", "enum", "typing", "asyncio.tasks"])
def test_any_syntax_can_be_instrumented(module):
    path = __import__(module, fromlist=["_"]).__file__
    tree = instrument.Instrument(module).visit(ast.parse(Path(path).read_bytes()))
    compile(ast.fix_missing_locations(tree), path, "exec")
    assert instrument.HOOK in ast.dump(tree)
