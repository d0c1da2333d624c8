"""A run that never reached the bug is no evidence, and one that did is not explained away."""

import json
import os
import pickle
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from conftest import WINDOW, ends
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from torch_repro._common.errors import InputError
from torch_repro._common.progress import Progress
from torch_repro._intake.opening import open_repro
from torch_repro._run.run import run_repro
from torch_repro._runner.base import Environment
from torch_repro._script.options import make_options
from torch_repro._verdict.bug import Bug

TORCH = """
__version__ = "1.2.0"
class Tensor: pass
class device:
    def __init__(self, name): pass
class cuda:
    is_available = staticmethod(lambda: False)
xpu = cuda
class _Flags:
    def __setattr__(self, name, value): raise AssertionError("Unknown attribute " + name)
flags = _Flags()
def op(): raise RuntimeError("op is broken")
def _inner(): pass
def forwards(**named): _inner(**named)
def passes_its_own(): _inner(factory_kwargs=None)
def looks_up_its_own(): __import__("torch").lost_helper
def picks_a_device(): raise AssertionError("Invalid device id")
def fails(error): raise error
def connects(): __import__("socket").socket(1).connect("gone")
def loads_by_default(name="kernel"):
    path = "/nowhere/model.bin"
    __import__("os").path.getsize(path)
class Vector(list): pass
def looks_up(): {}["state"]
def load(path): open(path)
def loads_its_own(): open("/nowhere/kernel_cache.bin")
def starts_a_compiler(): __import__("subprocess").run(["no-such-compiler"])
def script(name): raise RuntimeError(f"\\n'Tensor' object has no attribute or method '{name}'.:")
def scripts_its_own(): script("internal")
"""
CASE = "import unittest\nclass Test(unittest.TestCase):\n"
SKIPPED = "    @unittest.skip('no GPU')\n    def test_a(self): 1 / 0\n"
PYTEST = """import pytest
def test_a(): {}
if __name__ == '__main__': {}(pytest.main([__file__, '-pno:cacheprovider']))
"""
IN_A_CHILD = "import subprocess\nsubprocess.run([sys.executable, '-c', {!r}], check=True)"
PICKS_DEVICE = "where = 'cuda' if torch.cuda.is_available() else 'cpu'\n"
CATCHES = "import traceback\ntry:\n    {}\nexcept Exception as error:\n    {}"


@pytest.fixture
def tried(script, monkeypatch, tmp_path):
    """Run some code below `import os, sys, torch`, in an interpreter that has the torch above."""
    script(TORCH, "site-packages/torch/__init__.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    monkeypatch.setattr(Environment, "smoke_test", lambda _: {"torch": "1.2.0"})

    def tried(code, name="bug.py", **flags):
        path = script(f"import os, sys, torch\n{code}\n", name)
        flags |= {"arguments": [str(path)], "python": sys.executable, "device": "cpu"}
        options = make_options(flags)
        with open_repro(options, Progress()) as intake:
            return run_repro(intake.repro, options, Progress())

    return tried


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (CASE + SKIPPED + "unittest.main()", "every test was skipped"),
        (IN_A_CHILD.format(CASE + SKIPPED + "unittest.main()"), "every test was skipped"),
        ("import unittest\nunittest.main()", "no test ran"),
        ("import unittest\nraise unittest.SkipTest('no GPU')", "no GPU"),
        (PYTEST.format("pytest.skip('no GPU')", "sys.exit"), "every test was skipped"),
        (PYTEST.format("torch.new()", "sys.exit"), "lacks something"),
        (PYTEST.format("torch.op()", "print"), "went on: RuntimeError: op is broken"),
        (CASE + "    def test_a(self): torch.op()\nunittest.main(exit=False)", "went on: Runtime"),
        ("import threading\nthreading.Thread(target=lambda: torch.op()).start()", "went on"),
        ("if not torch.cuda.is_available():\n    sys.exit(0)\ntorch.op()", "is_available"),
        ("if not torch.cuda.is_available():\n    sys.exit('no GPU')", "needs CUDA"),
        ("if not torch.xpu.is_available():\n    sys.exit('no GPU')", "is_available"),
        ("if not hasattr(torch, 'compile'):\n    sys.exit()", "lacks something"),
        (
            "try:\n    from torch import new\nexcept ImportError:\n    sys.exit(0)",
            "lacks something",
        ),
        ("if not torch.xpu.is_available():\n    raise RuntimeError('no GPU')", "is_available"),
        ("assert hasattr(torch, 'compile'), 'too old'", "lacks something"),
        ("assert torch.__version__.startswith('2.')", "lacks something"),
        (CATCHES.format("torch.op()", "traceback.print_exc()"), "--expect-output"),
        (CATCHES.format("torch.new()", "print(error)"), "has no attribute 'new'"),
        # Missing APIs
        ("import aid\naid.use(torch.Tensor())", "lacks something"),
        ("new = getattr(torch, 'new', None)\nnew()", "lacks something"),
        ("try:\n    from torch import new\nexcept ImportError:\n    new = None\nnew()", "lacks"),
        ("with torch.device('cpu'):\n    pass", "lacks something"),
        ("torch.flags.allow_more = True", "lacks something"),
        ("torch.script('nonzero_static')", "lacks something"),
        ("torch.forwards(bias=False)", "lacks something"),
        ("torch.op('cpu')", "lacks something"),
        # Missing inputs
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('n')\np.parse_args()",
            "d: n",
        ),
        ("print(sys.argv[1])", "after --"),
        ("words = sys.argv[1:]\nprint(words[0])", "after --"),
        ("_, size = sys.argv", "after --"),
        ("if len(sys.argv) < 2:\n    sys.exit(1)", "after --"),
        ("os.environ['LOCAL_RANK']", "torchrun"),
        ("seed = os.getenv('SEED')\nint(seed)", "--env SEED="),
        ("assert len(sys.argv) == 2", "after --"),
        ("assert 'DATA' in os.environ", "--env DATA="),
        ("path = os.getenv('CKPT')\nif path is None:\n    raise ValueError('no')", "--env CKPT="),
        ("torch.load(os.environ.get('CKPT'))", "--env CKPT="),
        ("import json\njson.load(sys.stdin)", "standard input"),
        ("input()", "typed input"),
        ("assert os.path.exists('weights.pt'), 'no weights'", "--data"),
        (
            "from pathlib import Path\np = Path('w.pt')\nif not p.is_file():\n    sys.exit()",
            "--data",
        ),
        ("torch.load('weights.pt')", "--data"),
        ("torch.load(os.path.join(os.getcwd(), 'w' + str(1)))", "--data"),
        ("name = 'values.csv'\ntorch.fails(OSError(name + ' not found.'))", "--data"),
        ("torch.fails(AssertionError('Torch not compiled with XPU enabled'))", "kind of device"),
        (
            "torch.fails(RuntimeError('PyTorch is not linked with support for mps devices'))",
            "of device",
        ),
        ("torch.fails(ValueError('ProcessGroupNCCL is only supported with GPUs'))", "needs a GPU"),
        (
            "torch.fails(AttributeError(\"The underlying op of 'add' has no overload name 'x'\"))",
            "lacks",
        ),
        ("torch.starts_a_compiler()", "no-such-compiler"),
        ("torch.fails(RuntimeError('CUDA out of memory.'))", "GPU's memory"),
        (CATCHES.format("torch.picks_a_device()", "assert 0, 'it failed'"), "GPU that is not here"),
        (CATCHES.format("torch.new()", "raise AssertionError('wrong')"), "lacks something"),
        (CATCHES.format("sys.argv[1]", "sys.exit('give a size')"), "after --"),
        ("raise FileNotFoundError('fetch the weights first')", "--data"),
        ("if not torch.cuda.is_available() or torch.Tensor():\n    sys.exit(1)", "is_available"),
        ("assert hasattr(torch, 'op') and hasattr(torch, 'new')", "lacks something"),
        ("torch.fails(RuntimeError('CUDA error: invalid device ordinal'))", "GPU that is not here"),
        ("torch.picks_a_device()", "GPU that is not here"),
        (
            "torch.fails(RuntimeError('Attempting to deserialize object on a CUDA device'))",
            "map_location",
        ),
        (
            "torch.fails(RuntimeError('Attempting to deserialize object on CUDA device 1'))",
            "map_location",
        ),
    ],
)
def test_a_script_that_never_reached_its_check_cannot_run(tried, script, code, said):
    script("def use(tensor): tensor.untyped_storage()", "aid.py")
    done = tried(code)
    assert done.verdict == "cannot_run"
    assert said in " ".join([done.outcome.text, *done.notes()])


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("torch.passes_its_own()  # no factory_kwargs here", "TypeError"),
        ("torch.looks_up_its_own()", "AttributeError"),
        ("torch.looks_up()", "KeyError"),
        ("torch.loads_its_own()", "FileNotFoundError"),
        ("torch.scripts_its_own()", "RuntimeError: 'Tensor' object has no"),
        ("print('factory_kwargs')\ntorch.passes_its_own()", "TypeError"),
        ("torch.connects()", "FileNotFoundError"),
        ("model = 1\ntorch.loads_by_default()", "FileNotFoundError"),
        ("x = torch.Vector()\nx[0]", "IndexError"),
        ("assert 0, 'the worker said: RuntimeError: CUDA out of memory.'", "AssertionError"),
        ("assert 0, 'Torch not compiled with CUDA enabled'", "AssertionError"),
        ("if torch.Tensor():\n    raise RuntimeError('busy or unavailable')", "RuntimeError"),
        (CATCHES.format("assert 0, 'CUDA out of memory'", "sys.exit(1)"), "SystemExit"),
        (
            "x = torch.Tensor()\nif not hasattr(torch, 'op') or x != 1:\n    sys.exit(1)",
            "SystemExit",
        ),
        ("if hasattr(torch, 'op'):\n    raise AssertionError('still there')", "AssertionError"),
        (PYTEST.format("torch.op()", "sys.exit"), "RuntimeError"),
        ("torch.device('out.pt')\nassert os.path.exists('out.pt')", "AssertionError"),
        ("assert not os.path.exists('.')", "AssertionError"),
        ("print('100 steps in 3.20s')\nsys.exit(1)", "SystemExit: 1"),
        ("if torch.Tensor():\n    sys.exit(1)", "SystemExit: 1"),
        (PICKS_DEVICE + "if not torch.device(where) is None:\n    sys.exit(1)", "SystemExit: 1"),
        ("if torch.Tensor() != os.getenv('WANT', 2):\n    sys.exit(1)", "SystemExit: 1"),
        ("if hasattr(torch, 'op'):\n    sys.exit(int(bool(torch.Tensor())))", "SystemExit: 1"),
        ("assert hasattr(torch.Tensor(), 'grad')", "AssertionError"),
        ("def check(y):\n    assert y == len(sys.argv)\ncheck(torch.Tensor())", "AssertionError"),
        ("assert 1 == 2, torch.__version__", "AssertionError"),
        ("assert not hasattr(torch, 'op')", "AssertionError"),
        ("x = torch.Tensor()\nassert hasattr(torch, 'op') and x == 1", "AssertionError"),
        ("assert torch.Tensor() == 1, 'the worker is busy or unavailable'", "AssertionError"),
        ("def reproject(): pass\ntorch.op()", "RuntimeError"),
        ("try:\n    assert 0\nexcept AssertionError:\n    import drawing\n    raise", "Assertion"),
    ],
)
def test_a_failure_from_within_torch_or_a_check_is_the_bug(tried, code, error):
    done = tried(code)
    assert (done.verdict, done.outcome.headline[: len(error)]) == ("reproduced", error)


@pytest.mark.parametrize(
    "code",
    [
        "if torch.Tensor():\n    sys.exit(0)",
        PICKS_DEVICE + "if torch.device(where):\n    sys.exit(0)",
        "sys.exit(0)",
        "print('100 steps in 3.2s\\n3 epochs, 2 skipped in 0.50s\\n0 failed in 1.00s')",
        "print('2 skipped in 0.01s\\n1 passed in 0.01s')",
        "print('=== 2 skipped in 0.01s ===')",
        "print(\"module 'torch' has no attribute 'new'\")",
        PYTEST.format("pass", "sys.exit"),
        CATCHES.format("torch.new()", "print('an older release')"),
        CATCHES.format("torch.op()", "sys.exit(0)"),
        CATCHES.format("torch.op()", "print('refused, as it should be')"),
    ],
)
def test_a_pass_is_still_a_pass(tried, code):
    assert tried(code).verdict == "passed"


@pytest.mark.parametrize(
    "code",
    [
        "settings = {'width': 4}\ntorch.device(settings['widht'])",
        "grad = getattr(torch.Tensor(), 'grad', None)\ngrad.sum()",
        "outputs = [torch.Tensor()]\ntorch.device(outputs[1])",
        "torch.device('size ' + 1)",
        "class Settings: pass\nSettings().widht",
    ],
)
def test_an_error_in_the_scripts_own_line_is_the_bug_only_if_named(tried, code):
    done = tried(code)
    assert done.verdict == "other_failure"
    assert done.summary.startswith("No answer: it fails in the script's own line")
    assert tried(code, expect=done.outcome.name).verdict == "reproduced"


def test_a_pass_or_a_hint_makes_an_error_in_the_scripts_own_line_the_bug(cli, index, script):
    for month, (version, key) in enumerate([("1.0.0", "a"), ("1.1.0", "b"), ("1.2.0", "b")], 1):
        index.add("torch", version, f"2020-0{month}-01", code=f"state = lambda: {{{key!r}: 1}}")
    changed = script("import torch\ntorch.state()['a']")
    assert cli.json("bisect", changed)["windows"][0]["last_good"] == "1.0.0"
    answer = cli.json("bisect", changed, "--from=1.1", code=3)
    assert (answer["windows"], "own line" in answer["summary"]) == ([], True)
    assert cli.json("bisect", changed, "--from=1.1", "--seen-on=1.2.0")["windows"]


@pytest.mark.parametrize(
    ("code", "is_check"),
    [
        ("assert torch.Tensor() == 1", True),
        ("raise ValueError('wrong')", True),
        ("exit(1)", True),
        (CASE + "    def test_a(self): self.assertEqual(1, 2)\nunittest.main()", True),
        ("assert torch.op()", False),
        ("torch.picks_a_device()", False),
        ("{}['a']", False),
    ],
)
def test_a_failed_check_is_told_from_other_failures(tried, code, is_check):
    assert tried(code).outcome.failed_check is is_check


def test_two_calls_in_one_statement_are_two_failures(tried):
    code = (
        "first, second = (torch.op if c == '1' else int for c in sys.argv[1])\nfirst() + second()"
    )
    first, again, second = (tried(code, script_arguments=(w,)).outcome for w in ("10", "11", "01"))
    assert Bug().same_failure(first, again)
    assert not Bug().same_failure(first, second)
    assert Bug().same_failure(first, replace(second, call=None))  # as before Python 3.11


def test_a_run_records_its_checks_and_what_was_missing(tried):
    facts = tried("assert torch\nif not torch:\n    assert os\ntorch.Tensor().new").outcome.facts
    assert facts.checks == (2,)
    assert (facts.error.missing, facts.error.owners[0]) == ("new", "torch.Tensor")


def test_a_stored_outcome_is_judged_again_from_its_facts(cli, releases, script, tmp_path):
    bug = script("import torch\nassert torch.op() == 1")
    cli.probe(bug, "--torch=2.0")
    (record,) = tmp_path.glob("cache/*/records/outcomes/*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"origin": "api"}))
    probe = cli.probe(bug, "--torch=2.0")
    assert (probe["verdict"], probe["cached"]) == ("reproduced", True)


PHRASES = [
    *("100 steps in 3.2s", "=== 2 skipped in 0.01s ===", "1 failed, 2 passed in 0.50s", "OK"),
    *("Ran 0 tests in 0.000s\n\nOK", "no tests ran in 0.01s", "usage: bug.py SIZE", "sys.argv"),
    *("RuntimeError: CUDA out of memory.", "busy or unavailable", "Found no NVIDIA driver"),
    *("AttributeError: module 'torch' has no attribute 'new'", "No such file or directory"),
    *("ModuleNotFoundError: No module named 'x'", "TypeError: unexpected keyword argument"),
    *("hasattr(torch, 'x')", "torch.cuda.is_available()", "factory_kwargs", "lost_helper"),
    *("kernel_cache", "weights.pt", "unittest", "'NoneType' object", "Tensors are not close"),
    'Traceback (most recent call last):\n  File "train.py", line 1\nValueError: an example',
]
WORDS = st.lists(st.sampled_from(PHRASES) | st.text(max_size=8), min_size=1, max_size=6)
TEXT, ALL_PHRASES = WORDS.map("\n".join), "\n".join(PHRASES)


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("assert torch.Tensor(), {}", "passed"),
        ("assert not torch.Tensor(), {}", "reproduced"),
        (CASE + "    def test_a(self): self.assertEqual(1, 2, {})\nunittest.main()", "reproduced"),
        (CATCHES.format("assert 0, {}", "sys.exit(1)"), "reproduced"),
        ("if torch.Tensor():\n    raise RuntimeError({})", "reproduced"),
        ("assert torch.passes_its_own(), {}", "reproduced"),
        ("assert torch.loads_its_own(), {}", "reproduced"),
        ("assert os.path.exists('weights.pt'), {}", "cannot_run"),
        ("if hasattr(torch, 'new'):\n    assert torch.new(), {}", "cannot_run"),
        ("assert dict()['key'], {}", "other_failure"),
    ],
)
@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(printed=TEXT, comment=TEXT, message=TEXT)
@example(printed=ALL_PHRASES, comment=ALL_PHRASES, message=ALL_PHRASES)
def test_words_never_change_a_verdict(tried, code, verdict, printed, comment, message):
    lines = [f"print({printed!r})", f"print({printed!r}, file=sys.stderr)", f"# {comment!a}"]
    assert tried("\n".join([*lines, code.format(repr(message))])).verdict == verdict


@pytest.mark.parametrize(
    ("helper", "start", "tests"),
    [
        ("helper.py", "subprocess.run(words, env={'LANG': 'C'})", ["passed"]),
        ("helper.py", "os.system(shlex.join(words))", ["passed"]),
        ("site-packages/helper.py", "subprocess.run(words)", []),
    ],
)
def test_tests_count_in_a_python_that_the_users_code_starts(tried, script, helper, start, tests):
    script(f"import os, shlex, subprocess\ndef start(*words): {start}", helper)
    child = f"{CASE}    def test_a(self): pass\nunittest.main()"
    done = tried(f"import helper\nhelper.start(sys.executable, '-c', {child!r})")
    assert (done.verdict, list((done.outcome.facts.tests or {}).values())) == ("passed", tests)


def test_a_script_can_still_pickle_what_starts_programs(tried):
    code = "import pickle, subprocess\nprint(pickle.dumps([os.system, subprocess.Popen], 0))"
    assert tried(code).outcome.stdout == f"{pickle.dumps([os.system, subprocess.Popen], 0)}\n"


def test_some_skipped_tests_get_a_note(tried):
    done = tried(CASE + SKIPPED + "    def test_b(self): pass\nunittest.main()")
    assert (done.verdict, done.notes()[0][:25]) == ("passed", "1 of 2 tests were skipped")


@pytest.mark.parametrize(
    ("code", "flags"),
    [(CATCHES.format("torch.op()", "traceback.print_exc()"), {}), ("torch.op()", {"expect": "no"})],
)
def test_the_suggested_flag_finds_the_bug(tried, code, flags):
    note = tried(code, **flags).notes()[0]
    flag, pattern = shlex.split(note[note.index("--expect") : note.rindex("'") + 1])
    assert tried(code, **{flag[2:].replace("-", "_"): pattern}).verdict == "reproduced"


def test_what_is_expected_outranks_a_lack(tried):
    assert (
        tried("torch.fails(RuntimeError('CUDA out of memory.'))", expect="out of").verdict
        == "reproduced"
    )
    assert tried("os.environ['X']", expect="KeyError").verdict == "reproduced"


def test_a_missing_api_that_was_swallowed_is_no_pass_for_an_output(tried):
    code = CATCHES.format("print(torch.Tensor().new())", "traceback.print_exc()")
    assert tried(code, expect_output="nan").verdict == "cannot_run"


@pytest.mark.parametrize(
    ("name", "code"), [("colorsys.py", "import colorsys"), ("me.py", "import me")]
)
def test_a_script_that_hides_a_module_is_refused(tried, name, code):
    with pytest.raises(InputError, match=f"{name} is imported in place of the real"):
        tried(f"{code}\ntorch.op()", name)


def test_a_report_gets_the_modules_that_its_modules_import(cli, releases, script):
    script("from parts import second", "first.py")
    script("import third", "parts/second.py")
    script("import first\nSIZE = 2", "third.py")
    report = script("```python\nimport first\nassert first.second.third.SIZE == 3\n```", "issue.md")
    assert cli.probe(report, "--torch=2.0")["detail"] == "AssertionError"


@pytest.mark.slow
def test_a_copy_finds_what_lies_above_the_original(tried, script):
    script("", "common.py")
    above = "sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))"
    needs_a_copy = f"{above}\nimport common\nmath.pi\n"
    assert tried(needs_a_copy + "torch.op()", "sub/bug.py").verdict == "reproduced"
    assert tried(needs_a_copy + "open(__file__ + '.pt')", "sub/bug.py").verdict == "cannot_run"


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("common.py", "sys.path.insert(0, str(above))\nfrom common import *"),
        ("data/flag.txt", "exec((above / 'data' / 'flag.txt').read_text())"),
    ],
)
def test_a_change_above_the_script_is_noticed(cli, releases, script, file, code):
    start = "import pathlib, sys\nabove = pathlib.Path(__file__).parent.parent\n"
    bug = script(f"{start}{code}\nassert not globals()['BROKEN']", "sub/bug.py")
    script("BROKEN = True", file)
    assert [cli.probe(bug, "--torch=2.0")["cached"] for _ in "12"] == [False, True]
    script("BROKEN = False", file)
    assert cli.probe(bug, "--torch=2.0", code=1)["verdict"] == "passed"


def test_a_script_gets_the_words_after_two_dashes(cli, releases, script):
    bug = script("import sys\nraise ValueError(sys.argv[1:])")
    for words in (["--json", "a b"], ["8"]):
        said = cli("run", bug, "--torch=2.0", "--device=cpu", "--", *words).stdout
        assert f"ValueError: {words}" in said
    assert not cli("run", bug, "--torch=9.9", "--", "--json", code=2).stdout


def test_a_secret_hides_no_missing_api(cli, releases, script):
    answer = cli.json("bisect", script(), "--to=1.1", "--env=MODEL_KEY=torch", code=1)
    assert (answer["windows"], answer["probes"][0]["verdict"]) == ([], "cannot_run")


def test_a_scripts_unused_import_stays(cli, releases, script):
    releases.add("onnx", "1.0", "2019-01-01", code="import torch\ntorch.op = lambda: 1 / 0")
    assert "Zero" in cli.probe(script("import onnx, torch\ntorch.op()"), "--torch=2.0")["detail"]


@pytest.mark.parametrize("package", ["apex", "torchvision"])
def test_cells_stand_only_for_the_same_packages(script, package):
    def hashed(code, *requirements):
        options = make_options({"arguments": [str(script(code))], "requirements": requirements})
        with open_repro(options, Progress()) as intake:
            return intake.repro.behaviour_hash

    assert hashed("print(1)", package) != hashed("print(1)")
    assert hashed(f"import {package}", package) == hashed(f"import {package}")


def test_a_flag_that_is_given_twice_is_refused(cli, script):
    said = cli("run", script(), "--torch", "1.2.0", "--torch=2.0.0", code=2).stderr
    assert "--torch is given twice" in said


def test_the_cache_may_lie_at_an_odd_path(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CACHE", "ca#che ?%41")
    assert ends(cli.json("bisect", script(), "--seen-on=1.2.0")) == [WINDOW]
