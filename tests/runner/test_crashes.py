"""A crash gets its Python line and native frames, and still ends as it would have."""

import signal
import subprocess
import sys
import sysconfig
from dataclasses import replace

import pytest
from places import ROOT

from torch_repro._runner.base import Job
from torch_repro._runner.crashes import plain_names
from torch_repro._runner.events import Event, read_command
from torch_repro._runner.inside.supervisor.symbols import demangled, leading_name
from torch_repro._script.repro import load_repro
from torch_repro._verdict.bug import Bug
from torch_repro._verdict.outcome import Ending, Limits, Outcome

pytestmark = pytest.mark.skipif(
    sysconfig.get_platform() != "linux-x86_64", reason="only there are native frames recorded"
)

KERNELS = r"""
#include <cstdlib>
#include <link.h>
#include <thread>
#include <unistd.h>
namespace at { namespace {
template <class F> void each(F f) { f(); }
void add(volatile int* p) { each([=] { *p = 1; }); }
int depth(int n) { volatile char own[512] = {1}; return depth(n + 1) + own[0]; }
int hold(dl_phdr_info*, size_t, void* is_held) { *(volatile bool*)is_held = true; return pause(); }
} }
extern "C" {
void crash() { at::add(nullptr); }
void in_threads() { std::thread a(crash), b(crash), c(crash); a.join(); b.join(); c.join(); }
void overflow() { at::depth(0); }
void smash() { ((void**)__builtin_frame_address(0))[1] = (void*)8; abort(); }
void at_exit() { atexit(crash); }
void with_the_loader_locked() {
  static volatile bool is_held;
  std::thread([] { dl_iterate_phdr(at::hold, (void*)&is_held); }).detach();
  while (!is_held) {}
  abort();
}
}
"""
LOAD = "import ctypes, pathlib\nlib = ctypes.CDLL(pathlib.Path(__file__).with_name('libmine.so'))\n"
TORCH = "import ctypes\nlib = ctypes.CDLL(__path__[0] + '/libops.so')\ndef op(): {}\n"
TORCHRUN = """
import os, subprocess, sys, types
error = type("ChildFailedError", (Exception,), {})()
type(error).__module__, error.failures = "torch.distributed.elastic.multiprocessing.errors", {}
for rank in (1, 0):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    if status := subprocess.call([sys.executable, "train.py", *sys.argv[1:]]):
        error.failures[rank] = types.SimpleNamespace(exitcode=status)
del os.environ["RANK"]
raise error
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("kernels") / "kernels.so"
    command = ["g++", "-shared", "-fPIC", "-w", "-pthread", "-xc++", "-", "-o", path]
    subprocess.run(command, input=KERNELS, text=True, check=True)
    return path.read_bytes()


@pytest.fixture
def run(environment, script, library):
    def run(text, name="bug.py"):
        path = script(LOAD + text, f"a földer/{name}")
        path.with_name("libmine.so").write_bytes(library)
        return environment.run(Job(load_repro(path), environment.spec, Limits(60, 10**9)))

    return run


@pytest.fixture
def crashing(index, library):
    for version, body in {"1.0.0": "pass", "1.1.0": "lib.crash()"}.items():
        index.add("torch", version, code=TORCH.format(body), files={"torch/libops.so": library})


def names(outcome):
    return [frame.function for frame in outcome.crash.frames]


def test_a_crash_has_its_line_and_frames(run):
    outcome = run("def go():\n    lib.crash()\ngo()\n")
    assert (outcome.ending, outcome.name, outcome.stderr) == (Ending.SIGNALLED, "SIGSEGV", "")
    assert (outcome.crash.file, outcome.crash.line, outcome.crash.code) == (None, 4, "lib.crash()")
    assert names(outcome)[:4] == ["at::add", "at::each", "at::add", "crash"]
    assert outcome.crash.frames[1].lambda_in == "at::add"
    assert outcome.crash.frames[0].library == "libmine.so"
    assert not any("PyEval" in name for name in names(outcome))


@pytest.mark.parametrize("environment", ["venv"], indirect=True)
class TestHardCrashes:
    @pytest.mark.parametrize(
        ("code", "line", "function"),
        [
            ("lib.in_threads()", 3, "at::add"),
            ("lib.overflow()", 3, "at::depth"),
            ("lib.at_exit()", None, "at::add"),
            ("import faulthandler; faulthandler.enable(); lib.crash()", 3, "at::add"),
            ("import os; os.closerange(0, 1000); lib.crash()", 3, "at::add"),
        ],
    )
    def test_the_frames_are_found(self, run, code, line, function):
        outcome = run(code)
        assert (outcome.name, outcome.crash.line, names(outcome)[0]) == ("SIGSEGV", line, function)

    @pytest.mark.parametrize("function", ["smash", "with_the_loader_locked"])
    def test_a_stack_that_cannot_be_walked_keeps_its_signal(self, run, function):
        outcome = run(f"lib.{function}()")
        assert (outcome.ending, outcome.name) == (Ending.SIGNALLED, "SIGABRT")
        assert outcome.crash.line == 3

    @pytest.mark.parametrize("method", ["fork", "spawn"])
    def test_a_child_is_shown_only_if_the_run_fails(self, run, method):
        text = f"""
def work(): lib.crash()
if __name__ == "__main__":
    import multiprocessing
    child = multiprocessing.get_context({method!r}).Process(target=work)
    child.start(); child.join()
    assert child.exitcode == EXPECTED
"""
        outcome = run(text.replace("EXPECTED", "0"))
        assert (outcome.name, outcome.crash.in_child) == ("AssertionError", True)
        assert (outcome.crash.line, names(outcome)[0]) == (4, "at::add")
        outcome = run(text.replace("EXPECTED", "-11"))
        assert outcome.passed
        assert not outcome.crash

    def test_a_scripts_own_handler_still_decides(self, run):
        text = "import os, signal\nsignal.signal(11, lambda *_: None)\nos.kill(os.getpid(), 11)"
        assert run(text).passed

    def test_frames_do_not_tell_bugs_apart(self, run):
        one, other = run("lib.crash()"), run("\nlib.overflow()")
        assert Bug().same_failure(one, other)
        assert Bug().same_failure(one, replace(other, crash=None))


def test_without_the_handler_pythons_stacks_are_written(script, tmp_path):
    text = "import os, torch_repro_crashes as c\nc.note_python_stacks('report')\nos.abort()"
    variables = {"PYTHONPATH": str(ROOT / "harness/torch_repro/_runner/inside")}
    done = subprocess.run([sys.executable, "-B", script(text)], env=variables)
    assert done.returncode == -signal.SIGABRT
    assert 'bug.py", line 3' in (tmp_path / "report.crashes").read_text()


def test_every_command_shows_it(cli, crashing, script):
    path = script("import torch\nunused = 1\n\ntorch.op()\n")
    pair = ("--good", "1.0.0", "--bad", "1.1.0")
    for words, line in {
        ("run", "--torch", "1.1.0"): 4,
        ("bisect",): 4,
        ("explain", *pair): 4,
    }.items():
        text = cli(words[0], path, *words[1:]).stdout
        assert f"It crashed with SIGSEGV in the script, line {line}: torch.op()" in text
        assert "at::each<lambda in at::add> (libops.so)" in text
    assert cli.probe(path, "--torch", "1.1.0")["crash"]["frames"][0]["function"] == "at::add"
    reduced = cli.json("reduce", path, *pair, "--out", "small.py")
    assert reduced["code"].split("\n")[reduced["crash"]["line"] - 1] == "torch.op()"
    assert reduced["lines_after"] == 2


def test_a_comment_has_no_path_and_none_of_the_users_other_code(cli, crashing, script, library):
    script(LOAD + "def go(): lib.crash()  # private words", "helper.py")
    path = script("import helper\nhelper.go()")
    path.with_name("libmine.so").write_bytes(library)
    assert "private words" in cli("run", path, "--torch", "1.0.0").stdout
    comment = cli("run", path, "--torch", "1.0.0", "--markdown").stdout
    assert "It crashed with SIGSEGV in helper.py, line 3." in comment
    for private in ("private words", "at::add", "libmine", str(path.parent)):
        assert private not in comment


def test_a_report_cannot_have_other_files_read_for_it(cli, crashing, script, library, tmp_path):
    secret = script("password = 1", "private/secret.py")
    secret.with_name("own.so").write_bytes(library)
    record = f'Fatal Python error\n  File "{secret}", line 1 in f\n'
    record += f"libc(+0x1)[0x1]\n{secret.parent}/own.so(crash+0x1)[0x2]\n"
    code = "import os, signal\n"
    code += f"open('../report.crashes', 'w').write({record!r})\n"
    code += "signal.signal(6, signal.SIG_DFL)\nos.abort()\n"
    crash = cli.probe(script(f"```python\n{code}```", "r.md"), "--torch", "1.0.0")["crash"]
    assert (crash["code"], crash["frames"][0]["function"]) == ("", "")


def test_the_rank_that_failed_first_is_named(cli, crashing, script):
    script(TORCHRUN, "app/launch.py")
    script("import os, sys, torch\nexec(sys.argv[2 - int(os.environ['RANK'])])", "app/train.py")
    words = ("run", "--torch=1.1.0", "--project", "app", "--", "python", "launch.py")
    raised = cli(*words, "raise ValueError('no')", "os.abort()").stdout
    assert "\nValueError: no\nThe error is from rank 1." in raised
    crashed = cli(*words, "torch.op()", "raise OSError('the peer left')").stdout
    assert "\nSIGSEGV\nRank 1 crashed with SIGSEGV in train.py" in crashed


CRASH = Event(ending="crashed", name="SIGSEGV", rank=1)
PEER, OWN = Event(name="OSError", rank=0), Event(name="ValueError", rank=1)
DIED = Event(name="a.ChildFailedError", statuses={1: -signal.SIGSEGV, 0: 1})


@pytest.mark.parametrize(
    ("events", "failure"),
    [
        ([CRASH, DIED], "SIGSEGV"),
        ([CRASH, Event(ending="crashed", name="SIGABRT", rank=0), DIED], "SIGSEGV"),
        ([OWN, CRASH, DIED], "ValueError"),
        ([CRASH, PEER, Event(name=DIED.name, statuses={0: 1})], "OSError"),  # a child of rank 1
        ([CRASH, DIED, Event(name="KeyError")], "KeyError"),  # the command went on
        ([OWN, PEER], "ValueError"),  # a launcher that raises nothing
    ],
)
def test_a_peers_failure_is_not_the_commands(events, failure):
    outcome = read_command(Outcome(Ending.EXITED, status=1), events)
    assert (outcome.name or outcome.facts.error.name) == failure


def test_only_the_test_that_crashed_has_the_crash(cli, project, script):
    script("import os\ndef test_a(): assert 0\ndef test_b(): os.abort()", "lib/test_lib.py")
    words = ("run", "--torch", "1.1.0", "--project", project, "--", "pytest")
    assert "crashed" not in cli(*words).stdout
    assert "crashed with SIGABRT in test_lib.py, line 3" in cli(*words, "-k", "test_b").stdout


@pytest.mark.parametrize(
    ("full", "plain"),
    [
        ("abort", ("abort", "")),
        ("cfunction_call.lto_priv.0", ("cfunction_call", "")),
        ("at::f(at::Tensor const&) [clone .cold]", ("at::f", "")),
        ("std::pair<int, long> c10::A<int>::get<2>(void (*)(int)) const", ("c10::A::get", "")),
        ("at::Tensor::operator[](long) const", ("at::Tensor::operator[]", "")),
        ("bool c10::operator< <int>(int)", ("c10::operator<", "")),
        ("c10::operator<<(std::ostream&, c10::Device)", ("c10::operator<<", "")),
        ("operator delete(void*)", ("operator delete", "")),
        ("at::f(int)::{lambda()#1}::operator()() const", ("at::f", "")),
        ("non-virtual thunk to at::B::~B()", ("at::B::~B", "")),
        ("at::name[abi:cxx11](int)", ("at::name", "")),
        ("void at::g<at::A::f<int>(int) const::{lambda(long)#1}>(long)", ("at::g", "at::A::f")),
    ],
)
def test_names_are_readable(full, plain):
    assert plain_names(full) == plain


@pytest.mark.parametrize(
    ("mangled", "start"),
    [
        (b"_ZN3c104impl12_GLOBAL__N_14wrapINS_1AEE4callEv", "c10::impl::wrap"),
        (b"_ZZN2at6nativeL4reluERKNS_6TensorEENKUlvE_clEv", "at::native::relu"),
        (b"_ZNKSt6vectorIiE4sizeEv", "std::vector"),
        (b"_ZL9THPEngine7_object", "THPEngine"),
        (b"abort", "abort"),
    ],
)
def test_the_start_of_a_mangled_name_is_read(mangled, start):
    assert leading_name(mangled) == start


def test_a_name_that_cannot_be_demangled_keeps_its_start():
    assert demangled(b"_ZN2at4eachI" + b"N2at1AE" * 5000 + b"EEvv") == "at::each"
