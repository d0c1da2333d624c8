"""Confinement as the commands show it, on this system and on ones that can do less."""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import ends
from listening import is_visited
from other_system import ONLY_FOR_ROOT
from places import TESTS

import torch_repro
from torch_repro._runner.walls import try_wall

pytestmark = pytest.mark.skipif(
    not all(try_wall(wall) == (True, "observed") for wall in ("namespaces", "landlock")),
    reason="these take away what the system has, so it must have namespaces and Landlock",
)
NO_WALL = "no-namespaces,no-landlock"
NOTHING = f"{NO_WALL},no-seccomp"


def on_system(features, *arguments):
    command = [sys.executable, TESTS / "other_system.py", features, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode == ONLY_FOR_ROOT:
        pytest.skip("only root can read this checkout or its Python")
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def open_folder(monkeypatch):
    """A working folder that any user can write to, with the cache in it."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TORCH_REPRO_CACHE", str(folder / "cache"))
    monkeypatch.setenv("HOME", str(folder))
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("system", ["ordinary", "ordinary,no-namespaces", "no-seccomp"])
def test_a_report_does_no_harm(releases, open_folder, system):
    canary = open_folder / "canary.txt"
    canary.write_text("hunter2")
    canary.chmod(0o666)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = server.getsockname()
        for harm, named, flag in [
            (f"os.remove('{canary}')", canary, "--unconfined"),
            (f"open('{canary}', 'a').write('x')", canary, "--unconfined"),
            (f"print(open('{canary}').read())", canary, "--data"),
            (f"socket.create_connection({address})", f"127.0.0.1:{address[1]}", "--network"),
        ]:
            code = f"import os, socket, torch\n{harm}\ntorch.op()"
            Path("report.md").write_text(f"```python\n{code}\n```\nRuntimeError: op is broken\n")
            done = on_system(system, "run", "report.md", "--torch", "1.2.0")
            assert done.returncode == 3, done.stdout + done.stderr
            assert str(named) in done.stdout
            assert flag in done.stdout
            assert "hunter2" not in done.stdout
        assert canary.read_text() == "hunter2"
        assert not is_visited(server)


def test_where_nothing_confines_a_script_gets_a_note_and_a_report_a_question(releases, script):
    done = on_system(NO_WALL, "run", script(), "--torch", "1.2.0")
    assert done.returncode == 0
    assert "cannot confine a run" in done.stderr
    report = script("```python\nimport torch\ntorch.op()\n```\nRuntimeError: op is broken", "r.md")
    asked = on_system(NO_WALL, "run", report, "--torch", "1.2.0")
    assert (asked.returncode, "--yes" in asked.stderr) == (2, True)
    assert on_system(NO_WALL, "run", report, "--torch", "1.2.0", "--yes").returncode == 0
    asked = on_system(NO_WALL, "reduce", script(), "--bad", "1.2.0", "--out", "small.py")
    assert (asked.returncode, "--yes" in asked.stderr) == (2, True)


@pytest.mark.parametrize(
    ("system", "found"), [("", "namespaces:"), ("no-namespaces", "Landlock:"), (NO_WALL, "none")]
)
def test_doctor_says_what_is_enforced(releases, system, found):
    (line,) = (
        row for row in on_system(system, "doctor").stdout.split("\n") if "Confinement" in row
    )
    assert line.partition("Confinement")[2].split()[0] == found


def test_what_new_saves_from_a_report_stays_a_report(cli, releases, script):
    secret = script("hunter2", "secret.txt")
    code = f"import torch\nopen('{secret}')\ntorch.op()"
    cli(
        "new",
        script(f"```python\n{code}\n```\nRuntimeError: op is broken", "r.md"),
        "--out",
        "r.py",
    )
    assert str(secret) in cli.probe("r.py", "--torch", "1.2.0", code=3)["detail"]
    cli.probe("r.py", "--torch", "1.2.0", "--data", secret)


def test_a_refusal_is_never_the_bug_nor_stored(cli, releases, script, tmp_path):
    bug = script(f"open('{tmp_path}/new', 'w')")
    for _ in range(2):
        probe = cli.probe(bug, "--torch", "1.2.0", "--expect", "Error|may not", code=3)
        assert (probe["verdict"], probe["cached"]) == ("cannot_run", False)
    cli.probe(bug, "--torch", "1.2.0", "--unconfined", code=1)
    assert (tmp_path / "new").exists()
    cli.probe(bug, "--torch", "1.2.0", code=3)


@pytest.mark.parametrize("system", ["", NOTHING])
@pytest.mark.parametrize("header", ["", "math.pi  # its import is added, in a copy"])
def test_a_changed_file_gives_a_new_answer(releases, script, system, header):
    code = "if (pathlib.Path(__file__).parent / f'cfg_{SIZE}.json').read_text() == '1': torch.op()"
    bug = script(f"import pathlib, torch\nSIZE = 'small'\n{code}\n{header}")

    def verdict_and_cached():
        done = on_system(system, "run", bug, "--torch", "1.2.0", "--json")
        (probe,) = json.loads(done.stdout)["probes"]
        return probe["verdict"], probe["cached"]

    script("1", "cfg_small.json")
    assert verdict_and_cached() == ("reproduced", False)
    assert verdict_and_cached() == ("reproduced", True)
    script("0", "cfg_small.json")
    assert verdict_and_cached() == ("passed", False)


@pytest.mark.parametrize("look", ["(here / f'{1}.flag').exists()", "list(here.glob('*.flag'))"])
def test_a_file_that_appears_gives_a_new_answer(cli, releases, script, look):
    bug = script(
        f"import pathlib, torch\nhere = pathlib.Path(__file__).parent\nif {look}: torch.op()"
    )
    cli.probe(bug, "--torch", "1.2.0", code=1)
    assert cli.probe(bug, "--torch", "1.2.0", code=1)["cached"]
    script("", "1.flag")
    assert ends(cli.json("bisect", bug, "--seen-on", "1.2.0"))[0]["first_bad"] == "1.2.0"


@pytest.mark.parametrize("flags", [[], ["--unconfined"]])
def test_cross_refuses_a_file_that_all_releases_share(cli, releases, script, flags):
    model = "pathlib.Path(__file__).with_name('model' + '.pt')"
    save = script(f"import pathlib\n{model}.write_text('x')\nopen('log', 'w')", "save.py")
    load = script(f"import pathlib\n{model}.read_text()", "load.py")
    done = cli("cross", save, load, "--releases", "1.1.0,1.2.0", *flags, code=3)
    assert str(save.with_name("model.pt")) in done.stderr


@pytest.mark.parametrize("exists", [True, False])
def test_no_cut_aims_at_a_folder_that_the_original_left_alone(cli, releases, script, exists):
    folder = script("precious", "mine/kept.txt").parent if exists else Path.cwd() / "later"
    bug = script(f"""
        import shutil, tempfile, torch
        out = {str(folder)!r}
        out = tempfile.mkdtemp()
        shutil.rmtree(out, ignore_errors=True)
        if shutil.rmtree(out, ignore_errors=True) is None:
            torch.op() if out.startswith("/") else None
    """)
    cli("reduce", bug, "--bad", "1.2.0", "--good", "1.1.1", "--out", "small.py")
    kept = script("precious", folder / "kept.txt")
    cli.probe("small.py", "--torch", "1.2.0", "--unconfined")
    assert kept.exists()


def test_a_kept_file_keeps_its_mode_and_the_cache_is_private(cli, releases, script):
    bug = script("import os\nfor m in 0o600, 0o755: open(oct(m), 'w'); os.chmod(oct(m), m)")
    for folder in map(Path, ["from_the_run", "from_the_store"]):
        cli("run", bug, "--torch", "1.2.0", "--keep", folder, code=1)
        modes = {file.name: oct(stat.S_IMODE(file.stat().st_mode)) for file in folder.iterdir()}
        assert modes == {"0o600": "0o600", "0o755": "0o755"}
    (root,) = Path(os.environ["TORCH_REPRO_CACHE"]).iterdir()
    assert stat.S_IMODE(root.stat().st_mode) == 0o700


def test_only_the_tests_before_a_refusal_keep_their_verdicts(cli, project, script, tmp_path):
    tests = f"""
        import os, pytest, subprocess, torch
        @pytest.fixture(scope="session")
        def made():
            subprocess.call(["touch", "{tmp_path}/new"])
            return os.path.exists("{tmp_path}/new")
        def test_op(tmp_path):
            (tmp_path / "file").touch()
            torch.op()
        def test_first(made): assert made
        def test_second(made): assert made
    """
    script(tests, "lib/test_lib.py")

    def probe(release, code):
        command = ("run", "--json", "--project", project, "--torch", release, "--", "pytest")
        return json.loads(cli(*command, code=code).stdout)["probes"][0]

    assert probe("1.2.0", 0)["test"] == "test_lib.py::test_op"
    assert f"may not change {tmp_path}/new" in probe("1.1.0", 3)["detail"]


def test_a_package_that_only_a_report_names_needs_a_yes(cli, releases, script):
    releases.add("unheard", "1.0", "2019-01-01")
    header = '# /// script\n# dependencies = ["unheard"]\n# ///\n'
    report = script(
        f"```python\n{header}import torch\ntorch.op()\n```\nRuntimeError: op is", "r.md"
    )
    assert "asks for unheard" in cli("run", report, "--torch=1.2.0", code=2).stderr
    cli("new", report, "--out", "saved.py")
    assert "asks for unheard" in cli("matrix", "saved.py", "--releases=1.2.0", code=2).stderr
    cli("plan", "saved.py")  # which installs nothing
    with pytest.raises(torch_repro.ReproError, match="asks for unheard"):
        torch_repro.run(report, torch="1.2.0")
    assert not releases.downloads()
    cli("run", report, "--torch=1.2.0", "--yes")


def test_a_report_shares_no_outcome_with_the_same_text_as_a_script(cli, releases, script):
    secret = script("hunter2", "mine/secret.txt")
    code = f"import torch\nraise RuntimeError(open({str(secret.parent)!r} + '/secret.txt').read())"
    assert "hunter2" in cli.probe(script(code), "--torch", "1.2.0")["detail"]
    assert "may not read" in cli.probe(script(code, "b.txt"), "--torch", "1.2.0", code=3)["detail"]


def test_a_file_on_standard_input_is_a_report_by_any_name(releases, script):
    bug = script(f"import torch\nprint(open({str(script('hunter2', 'secret.txt'))!r}).read())")
    with bug.open() as stream:
        command = [sys.executable, "-m", "torch_repro", "run", "/dev/stdin", "--torch", "1.2.0"]
        done = subprocess.run(command, stdin=stream, capture_output=True, text=True)
    assert (done.returncode, "may not read" in done.stdout) == (3, True)


def test_a_report_gets_only_the_code_on_the_users_search_path(own_python, script, monkeypatch):
    script("__version__ = '1.2.0'", "checkout/aid.py")
    secret = script("hunter2", "checkout/.env")
    monkeypatch.setenv("PYTHONPATH", str(secret.parent))
    report = script(f"import aid, torch\nprint(aid.__version__)\nopen({str(secret)!r})", "r.txt")
    for system in ("", "no-namespaces"):
        done = on_system(system, "run", report, "--python", own_python)
        assert f"may not read {secret}" in done.stdout


def test_a_link_that_leads_elsewhere_gives_a_new_answer(cli, releases, script, tmp_path):
    script("0", "v1/flag"), script("1", "v2/flag")
    latest = tmp_path / "latest"
    latest.symlink_to("v1")
    bug = script(f"import torch\nif open({str(latest)!r} + '/flag').read() == '1': torch.op()")
    cli.probe(bug, "--torch", "1.2.0", code=1)
    assert cli.probe(bug, "--torch", "1.2.0", code=1)["cached"]
    latest.unlink()
    latest.symlink_to("v2")
    cli.probe(bug, "--torch", "1.2.0")


def test_a_module_that_appears_gives_a_new_answer(cli, releases, script):
    bug = script(
        "import importlib.util, torch\nif importlib.util.find_spec('a' + 'id'): torch.op()"
    )
    cli.probe(bug, "--torch", "1.2.0", code=1)
    script("", "unrelated.py")
    assert cli.probe(bug, "--torch", "1.2.0", code=1)["cached"]
    script("", "aid.py")
    cli.probe(bug, "--torch", "1.2.0")


@pytest.mark.parametrize("change", ["an empty folder", "content alone"])
def test_any_change_to_data_gives_a_new_answer(cli, releases, script, change):
    flag = script("0", "set/flag")
    bug = script(
        "import os, torch\nif os.listdir('set')[1:] or '1' in open('set/flag'): torch.op()"
    )
    command = (bug, "--torch", "1.2.0", "--data", flag.parent)
    cli.probe(*command, code=1)
    assert cli.probe(*command, code=1)["cached"]
    if change == "an empty folder":
        flag.with_name("more").mkdir()
    else:
        before = flag.stat()
        flag.write_text("1")
        os.utime(flag, ns=(before.st_atime_ns, before.st_mtime_ns))
    cli.probe(*command)


def test_a_refusal_is_noticed_where_system_calls_cannot_be_seen(releases, script, tmp_path):
    hidden = script("", "mine/hidden")
    for name, code in {
        "bug.py": f"subprocess.check_call(['touch', '{tmp_path}/new'])",
        "bug.txt": f"assert not os.path.exists({str(hidden.parent)!r} + '/hidden')",
    }.items():
        bug = script(f"import os, subprocess, torch\n{code}", name)
        done = on_system("no-seccomp", "run", bug, "--torch", "1.2.0")
        assert (done.returncode, "the run may not" in done.stdout) == (3, True)
