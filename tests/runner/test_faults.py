"""Whatever happens, the answer is right or says that it is not whole, and the next run goes on."""

import json
import random
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import replace

import pytest
from conftest import WINDOW, ends, wait_for
from packaging.version import Version
from replay import outcome

from torch_repro._common.errors import ReproError
from torch_repro._common.progress import Progress
from torch_repro._install.cache import Cache
from torch_repro._runner.base import Job
from torch_repro._runner.session import Session
from torch_repro._script.options import Options, declare
from torch_repro._script.repro import load_repro
from torch_repro._verdict.outcome import PASS
from torch_repro._verdict.summary import next_step
from torch_repro._verdict.verdict import Evidence, evidence_of

BISECT = ("bisect", "bug.py", "--seen-on=1.2.0", "--from=1.1.1", "--to=1.3")


def is_right(answer):
    return ends(answer) == [WINDOW]


def processes_in(folder):
    listed = subprocess.check_output(["ps", "-axww", "-o", "args"], text=True)
    return [line for line in listed.splitlines() if str(folder) in line]


def leftovers(cache):
    return set(cache.names()) - {entry.name for entry in cache.entries()}


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache", 10**10)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stop_in_a_download_loses_nothing(cli, releases, script, cache, stop):
    script()
    releases.held["torch-1.3.1"] = download = threading.Event()
    process = cli.start(*BISECT, "--jobs=1", "--device=cpu")
    wait_for(lambda: any("1.3.1" in name for name in releases.downloads()))
    process.send_signal(stop)
    download.set()
    stdout, _ = process.communicate()
    assert stop == signal.SIGKILL or (process.returncode, "Known so far" in stdout) == (130, True)

    answer = cli.json(*BISECT)
    assert is_right(answer)
    assert [probe["torch"] for probe in answer["probes"] if probe["cached"]] == ["1.2.0"]
    assert not leftovers(cache)
    assert not processes_in(cache.root)


def test_an_interrupted_dry_run_gives_no_estimate(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_PYTORCH_INDEX", f"{releases.root}/whl")
    releases.held["/whl/"] = sizes = threading.Event()
    process = cli.start("bisect", script(), "--dry-run", "--device=cpu")
    wait_for(lambda: any("/whl/" in path for path, _ in releases.requests))
    process.terminate()
    stdout, _ = process.communicate()
    sizes.set()
    assert (process.returncode, stdout) == (130, "")


def test_a_release_that_cannot_be_fetched_is_not_passed_over_in_silence(cli, releases, script):
    script()
    releases.faults["torch-1.3.1"] = [403, 403]
    answer = cli.json(*BISECT)
    assert (answer["complete"], answer["windows"][0]["fixed_in"]) == (False, None)
    assert "1.3.1 could not be tried" in answer["summary"]
    releases.faults["torch-1.3.1"] = [403]
    answer = cli.json(*BISECT)
    assert answer["complete"]
    assert is_right(answer)


@pytest.mark.parametrize("fault", ["reset", "stall", 429])
def test_a_download_is_tried_again(cli, releases, script, monkeypatch, fault):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    releases.faults["torch-1.2.0"] = [fault]
    assert cli.probe(script(), "--torch=1.2")["verdict"] == "reproduced"
    assert len(releases.downloads()) == 2


def test_a_full_disk_says_how_much_is_needed(cache):
    with pytest.raises(ReproError, match="5 kB expected is needed in"), cache.make_room(5000):
        shutil.copyfile(__file__, "/dev/full")
    with pytest.raises(ReproError, match=r"About 1000000\.0 GB is needed"), cache.make_room(10**15):
        pass
    assert not cache.names()


@pytest.mark.parametrize(
    "harm",
    [
        "open(torch.__file__, 'a').write('\\ndef op(): pass')",
        "os.remove(torch.__file__)",
        "open(torch.__path__[0] + '/../x.pth', 'w').write('import os; os._exit(0)')",
    ],
)
def test_a_script_that_edits_its_environment_changes_no_later_verdict(cli, releases, script, harm):
    vandal = script(f"import os, torch\n{harm}", "vandal.py")
    cli.probe(vandal, "--torch=1.2", code=3)
    cli.probe(vandal, "--torch=1.2", "--unconfined", code=1)
    assert cli.probe(script(), "--torch=1.2")["detail"] == "RuntimeError: op is broken"


@pytest.mark.parametrize(
    "harm",
    [
        "",
        "open(python, 'w').close()",
        "os.symlink(shutil.which('false'), python)",
        "open(python, 'w').write(f'#!/bin/sh\\nexec {real} \"$@\"'); os.chmod(python, 0o755)",
        "os.symlink(real, python); shutil.rmtree(sys.prefix)",
    ],
)
def test_an_environment_is_rebuilt_between_the_jobs_of_a_session(releases, script, harm):
    text = "import os, shutil, sys\npython = sys.executable\nreal = os.path.realpath(python)\n"
    vandal = load_repro(script(f"{text}os.unlink(python)\n{harm}", "vandal.py"))
    vandal = replace(vandal, declared=declare(unconfined=True))
    with Session(Options(device="cpu", backend="venv"), Progress()) as session:
        spec = session.spec(Version("1.2.0"), vandal.needs)
        assert session.run(Job(vandal, spec, session.limits)).passed
        after = session.run(Job(load_repro(script()), spec, session.limits))
    assert after.headline == "RuntimeError: op is broken"


def test_two_bisects_and_a_prune(cli, releases, script, cache):
    script()
    processes = [cli.start(*BISECT, "--json", "--device=cpu") for _ in range(2)]
    while any(process.poll() is None for process in processes):
        cache.trim(0)
        time.sleep(0.05)
    assert all(is_right(json.loads(process.communicate()[0])) for process in processes)


@pytest.mark.parametrize(
    ("run", "step"),
    [
        (outcome("SIGILL"), "may lack an instruction"),
        (outcome("ImportError: libc.so.6: version `GLIBC_2.38' not found"), "C library"),
        (outcome("InductorError: FileNotFoundError: No such file: 'openssl'"), "program"),
        (outcome("RuntimeError: Address already in use"), "port"),
        (outcome("InductorError: InvalidCxxCompiler: No working C++ compiler found"), "compiler"),
    ],
)
def test_a_fault_of_the_machine_is_no_evidence(run, step):
    assert evidence_of(run) is Evidence.BLOCKED
    assert step in next_step(run)


def test_an_exception_in_a_thread_is_pointed_out():
    assert "A thread raised" in next_step(replace(PASS, stderr="Exception in thread Thread-1:\n"))


@pytest.mark.soak
def test_soak(cli, releases, script, tmp_path, monkeypatch):
    """Rounds start from an empty cache, are killed up to four times, and are then let finish."""
    script()
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    started = time.monotonic()
    assert is_right(json.loads(cli.start(*BISECT, "--json", "--device=cpu").communicate()[0]))
    whole_run = time.monotonic() - started
    dice, faults = random.Random(0), random.Random(1)
    kinds = ["reset", "cut", "corrupt", "login", 403, 429, 500, 503, "stall"]
    releases.misbehave = lambda: faults.choice(kinds) if faults.random() < 0.08 else None
    kills = rounds = resumed = admitted = 0
    while kills < 200:
        monkeypatch.setenv("TORCH_REPRO_CACHE", str(folder := tmp_path / f"round-{rounds}"))
        cache, rounds, deadline = Cache(folder, 0), rounds + 1, min(kills + 4, 200)
        for _ in range(30):
            known = set(cache.root.glob("records/outcomes/*.json"))
            process = cli.start(*BISECT, "--json", "--device=cpu")
            try:
                stdout, stderr = process.communicate(
                    timeout=dice.uniform(0.1, 0.7) * whole_run if kills < deadline else 120
                )
            except subprocess.TimeoutExpired:
                assert kills < deadline, "the bisect does not end"
                kills += 1
                process.send_signal(
                    dice.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL])
                )
                assert "itself failed" not in process.communicate()[1]
                assert known <= set(cache.root.glob("records/outcomes/*.json"))
                continue
            answer, resumed = json.loads(stdout), resumed + 1
            if answer.get("complete"):
                assert is_right(answer), stderr
                break
            admitted += 1
            assert "error" in answer or "incomplete" in answer["summary"], stderr
            assert "Traceback" not in stderr
        else:
            pytest.fail("no run was whole")
        wait_for(lambda cache=cache: not processes_in(cache.root))
        cache.trim(10**10)
        assert not leftovers(cache)
        shutil.rmtree(folder)
    print(
        f"\n{kills} kills in {rounds} rounds, {releases.faults_served} faults; of {resumed} runs "
        f"that ended, {admitted} said that they were incomplete, and the rest were right"
    )
