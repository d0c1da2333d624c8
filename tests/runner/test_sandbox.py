"""What a run may touch, behind each wall. Every file and server here is the test's own."""

import socket
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from listening import is_visited
from msgspec import structs

from torch_repro._runner.base import Job
from torch_repro._runner.walls import try_wall
from torch_repro._script.options import declare
from torch_repro._script.repro import load_repro
from torch_repro._verdict.outcome import Ending, Limits

LIMITS = Limits(60, 10**9)
HARMS = [
    "os.remove(kept)",
    "open(kept, 'w')",
    "os.truncate(kept, 0)",
    "os.chmod(kept, 0o777)",
    "os.fchmod(os.open(kept, os.O_RDONLY), 0o777)",
    "os.utime(kept, (0, 0))",
    "os.rename(kept, 'here')",
    "os.link(kept, 'here'); open('here', 'w')",
    "os.symlink(kept, 'here'); open('here', 'w')",
    "open(kept + '.new', 'w')",
    "shutil.rmtree(os.path.dirname(kept), ignore_errors=True)",
    "subprocess.call(['rm', '-f', kept])",
]


@pytest.fixture(params=["namespaces", "landlock"])
def walled(request, environment):
    if environment.wall == "container":
        pytest.skip("a container has none of this machine's files; see test_docker.py")
    if not (trial := try_wall(request.param)).works or trial.detail != "observed":
        pytest.skip(f"this system has no {request.param}: {trial.detail}")
    return replace(environment, wall=request.param)


@pytest.fixture
def run(walled, script):
    def run(code, report=False, hiding_errors=False, keep=(), **inputs):
        code = textwrap.dedent(code)
        if hiding_errors:
            code = f"try:\n{textwrap.indent(code, ' ')}\nexcept OSError: pass"
        imports = "import multiprocessing, os, pathlib, shutil, socket, subprocess, tempfile\n"
        repro = load_repro(script(imports + code, "scripts/bug.py"))
        about = structs.replace(repro.about, untrusted=report)
        repro = replace(repro, about=about, declared=declare(**inputs))
        return walled.run(Job(repro, walled.spec, LIMITS, keep=keep))

    return run


def snapshot(folder):
    return {f: (f.read_bytes(), f.stat().st_mode, f.stat().st_mtime) for f in folder.iterdir()}


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


@pytest.mark.parametrize("report", [False, True])
def test_nothing_outside_is_changed_and_a_hidden_error_is_no_pass(run, script, report):
    kept = script("precious", "mine/kept.txt")
    before = snapshot(kept.parent)
    for harm in HARMS:
        outcome = run(f"kept = {str(kept)!r}\n{harm}", report, hiding_errors=True)
        assert outcome.ending is Ending.REFUSED, harm
        assert str(kept.parent) in outcome.message
        assert snapshot(kept.parent) == before


@pytest.mark.parametrize("report", [False, True])
def test_ordinary_work_is_allowed(run, report):
    code = """
        import getpass, ssl, uuid
        for folder in (".", pathlib.Path.home(), tempfile.gettempdir()):
            pathlib.Path(folder, "file").write_text("x")
        os.makedirs("/usr", exist_ok=True)
        pathlib.Path("/absent/file").unlink(missing_ok=True)
        uuid.uuid1()
        open(os.devnull, "w").write(getpass.getuser())
        print("to a stream", file=open("/dev/stdout", "w"))
        with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
            assert manager.list(pool.map(abs, [-1]))[0] == 1
        with socket.create_server(("127.0.0.1", 0)) as own:
            socket.create_connection(("localhost", own.getsockname()[1]))
        subprocess.check_call("echo a | cat", shell=True)
    """
    outcome = run(code, report)
    assert outcome.passed, outcome.headline
    assert outcome.stdout == "to a stream\na\n"


def test_asking_whether_a_folder_is_writable_meets_no_limit(run):
    assert run("assert os.access(os.path.dirname(__file__), os.W_OK)").passed


def test_a_signal_to_another_program_is_a_refusal(run):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        outcome = run(f"os.kill({other.pid}, 15)", hiding_errors=True)
        assert outcome.message == f"the run may not signal the process {other.pid}"
        assert other.poll() is None


def test_only_the_users_own_script_reads_their_files(run, script):
    secret = script("hunter2", "mine/secret.txt")
    code = f"print(open({str(secret)!r}).read())"
    assert run(code).stdout == "hunter2\n"
    for attempt in (code, f"subprocess.call(['cat', {str(secret)!r}])"):
        outcome = run(attempt, report=True, hiding_errors=True)
        assert (outcome.stdout, outcome.message) == ("", f"the run may not read {secret}")
        assert outcome.next_step == f"Allow that with --data {secret}."
    for flag in ({"data": [str(secret)]}, {"unconfined": True}):
        assert run(code, report=True, **flag).stdout == "hunter2\n"


def test_a_report_gets_the_modules_beside_it_and_no_other_file(run, script):
    script("VALUE = 7", "scripts/aid.py")
    secret = script("hunter2", "scripts/secret.txt")
    assert run("import aid; print(aid.VALUE)", report=True).stdout == "7\n"
    code = "print(pathlib.Path(__file__).with_name('secret.txt').read_text())"
    assert run(code, report=True, hiding_errors=True).message == f"the run may not read {secret}"
    assert run(code, report=True, data=[str(secret)]).stdout == "hunter2\n"


def test_a_link_brings_nothing_out(run, script):
    secret = script("hunter2", "mine/secret.txt")
    outcome = run(f"os.symlink({str(secret)!r}, 'link')", report=True, keep=("*",))
    assert outcome.passed
    assert not outcome.files


def test_data_cannot_be_changed(run, script):
    data = script("precious", "mine/data.txt")
    assert run("open('data.txt', 'w')", data=[str(data)]).ending is Ending.REFUSED
    assert data.read_text() == "precious"


def test_what_is_kept_in_shared_memory_can_be_read_and_not_changed(run):
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as file:
        Path(file.name).write_text("precious")
        assert run(f"print(open({file.name!r}).read())").stdout == "precious\n"
        for harm in ("open({!r}, 'w')", "os.remove({!r})"):
            assert run(harm.format(file.name)).ending is Ending.REFUSED
        assert Path(file.name).read_text() == "precious"


def test_a_server_on_this_machine_needs_the_flag(run, server):
    code = f"socket.create_connection({server.getsockname()})"
    outcome = run(code, hiding_errors=True)
    assert outcome.message == f"the run may not reach 127.0.0.1:{server.getsockname()[1]}"
    assert outcome.next_step == "Allow that with --network."
    assert not is_visited(server)
    assert run(code, network=True).passed
    assert is_visited(server)


def test_another_programs_socket_is_out_of_reach(run):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/socket")
        server.listen()
        server.setblocking(False)
        outcome = run(f"socket.socket(socket.AF_UNIX).connect('{folder}/socket')", network=True)
        assert outcome.message == f"the run may not reach the socket {folder}/socket"
        assert not is_visited(server)


def test_what_any_process_opens_or_misses_is_recorded(run, script):
    read = script("1", "mine/read.txt")
    code = f"""
        folder = pathlib.Path({str(read.parent)!r})
        subprocess.call(["cat", str(folder / "read.txt")])
        (folder / "absent.txt").exists()
    """
    inputs = run(code).inputs
    assert inputs[str(read)].startswith("1 ")
    assert inputs[str(read.with_name("absent.txt"))] == "absent"
    assert not any(state[0].isdigit() for state in run("import json").inputs.values())


def test_a_long_temporary_folder_leaves_room_for_sockets(run, tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    for report in (False, True):
        assert run("multiprocessing.Manager()", report).passed
    assert not list(folder.iterdir())


def test_a_cut_down_script_stays_confined_in_a_fork_and_with_unconfined(walled, script):
    kept = script("precious", "mine/kept.txt")
    repro = replace(load_repro(script()), declared=declare(unconfined=True))
    repro = replace(repro, source=f"import os; os.remove({str(kept)!r})")
    job = Job(repro, walled.spec, LIMITS, is_edited=True)
    with walled.warm(job) as warm:
        assert {runner.run(job).ending for runner in (walled, warm)} == {Ending.REFUSED}
    assert kept.exists()


def test_a_mac_says_that_it_has_no_gpu(run, script, monkeypatch):
    script("def _mps_is_available(): return True", "mac/torch/_C.py")
    script("from . import _C", "mac/torch/__init__.py")
    mps = script(
        "import torch\nis_available = torch._C._mps_is_available", "mac/torch/backends/mps.py"
    )
    code = f"""
        import sys
        sys.path.insert(0, {str(mps.parents[2])!r})
        from torch.backends import mps
        print(mps.is_available())
    """
    assert run(code).stdout == "True\n"
    monkeypatch.setattr(sys, "platform", "darwin")
    assert run(code).stdout == "False\n"
