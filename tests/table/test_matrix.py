import json
import signal
from pathlib import Path

import pytest
from conftest import PRETEND_KERNEL, RELEASES, wait_for
from fake_results import cell
from packaging.version import Version

from torch_repro._common.errors import InputError
from torch_repro._common.progress import Progress
from torch_repro._results.folder import ResultsFile, ResultsFolder
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._table.matrix import matrix, open_scripts, plan
from torch_repro._verdict.outcome import Ending, Outcome

WITH_WORKAROUND = """\
    # /// script
    # [tool.torch-repro]
    # title = "Op breaks"
    # workaround-edit = { old = "torch.op()", new = "torch.op" }
    # ///
    import torch
    torch.op()
"""


def options_for(*paths, **more):
    return Options(arguments=tuple(map(str, paths)), device="cpu", backend="venv", **more)


def cells(name, folder="results"):
    return ResultsFolder(Path(folder)).read().repros[name].cells


def test_only_missing_and_stale_cells_run(cli, releases, script, monkeypatch):
    monkeypatch.setenv("TORCH_REPRO_CACHE_SIZE", "1")  # so that whatever is not in use is evicted
    bug = script(WITH_WORKAROUND, "repros/bug.py")
    script("raise OSError(__file__)", "repros/path.py")
    matrix = ("matrix", "--from", "1.1.1", "--to", "1.2")
    assert cli.json(*matrix)["written"] == 6
    assert len(releases.downloads()) == 2
    found = [(c.torch, c.workaround, c.name) for c in cells("bug")]
    assert found == [
        ("1.1.1", False, ""),
        ("1.2.0", False, "RuntimeError"),
        ("1.1.1", True, ""),
        ("1.2.0", True, ""),
    ]
    assert cells("path")[0].message == "path.py"
    assert Path("results/releases.txt").read_text().split() == RELEASES

    bug.write_text(bug.read_text().replace('breaks"', 'is broken"\n# cause = "Why"'))
    assert cli.json(*matrix)["written"] == 0
    bug.write_text(bug.read_text().replace('new = "torch.op"', 'new = "torch.other"'))
    assert cli.json("matrix", "--from", "1.2", "--to", "1.2")["written"] == 1
    assert [c.name for c in cells("bug")] == ["", "RuntimeError", "AttributeError"]

    cli("publish", "--out", "site")
    assert "[Op is broken](repros/bug.py)" in Path("site/table.md").read_text()
    repeated = cli.probe("site/repros/bug.py", "--torch", "1.2", "--workaround", code=3)
    assert (repeated["cached"], "other" in repeated["detail"]) == (True, True)


def test_a_workaround_that_breaks_the_script_is_named(cli, script):
    bug = script(WITH_WORKAROUND.replace('new = "torch.op"', 'new = "torch.op("'))
    said = cli("matrix", bug, code=2).stderr
    assert "workaround-edit of bug.py, the edited script has a syntax error" in said


def test_an_interrupted_matrix_resumes(cli, releases, script, tmp_path):
    marker = tmp_path / "seen"
    slow = script(f"""
        import os, time, torch
        if torch.__version__ == "1.3.1" and not os.path.exists({str(marker)!r}):
            os.mkdir({str(marker)!r})
            time.sleep(600)
    """)
    matrix = ("matrix", slow, "--from", "1.3", "--to", "1.3", "--unconfined")
    process = cli.start(*matrix, "--device", "cpu", "--jobs", "1")
    wait_for(marker.exists)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert (process.returncode, len(cells("bug"))) == (130, 1)
    assert cli.json(*matrix)["written"] == 1


def test_a_fault_leaves_the_cell_not_run(cli, releases, script):
    releases.faults = {"torch-2.0.0": [403, 403]}
    (gap,) = cli.json("matrix", script(), "--from", "2", code=3)["gaps"]
    assert (gap["torch"], "403" in gap["detail"], cells("bug")) == ("2.0.0", True, ())


def test_a_transient_error_is_tried_again_once_for_all_scripts(cli, releases, script):
    scripts = [script("pass", f"{name}.py") for name in "abc"]
    releases.faults = {"torch-2.0.0": [403], "torch-1.3.1": [403] * 9}
    tally = cli.json("matrix", *scripts, "--from", "1.3.1", code=3)
    assert (tally["written"], [gap["torch"] for gap in tally["gaps"]]) == (3, ["1.3.1"] * 3)
    assert len(releases.downloads()) == 4


def test_a_crash_is_run_again(cli, releases, script):
    cli.json("matrix", script("import os; os.abort()"), "--from", "2")
    assert [(c.name, c.runs) for c in cells("bug")] == [("SIGABRT", 3)]


@pytest.mark.slow
def test_a_gpu_gets_a_cell_for_each_pinned_variant(cli, index, script, ada):
    for version, cuda in (
        ("2.1.0", "12.1"),
        ("2.1.0+cu118", "11.8"),
        ("2.2.0", "12.4"),
        ("2.11.0", "13.0"),
    ):
        index.add(
            "torch", version, code=PRETEND_KERNEL, files={"torch/version.py": f"cuda = '{cuda}'"}
        )
    tally = json.loads(cli("matrix", script("pass"), "--backend", "venv", "--json").stdout)
    builds = [(c.variant, c.torch, c.hardware) for c in cells("bug")]
    assert [build[:2] for build in builds] == [
        ("CUDA 11.8", "2.1.0"),
        ("CUDA 12.1", "2.1.0"),
        ("CUDA 12.4", "2.2.0"),
    ]
    assert {build[2] for build in builds} == {"Pretend GPU"}
    assert "too new for driver" in tally["gaps"][-1]["detail"]


def test_shards_are_even_and_cover_everything(index):
    for minor in range(53):
        index.add("torch", f"1.{minor}")
    sessions = [Session(options_for(shard=(number, 4)), Progress()) for number in (1, 2, 3, 4)]
    shares = [session.selected_releases for session in sessions]
    assert sorted(release.minor for share in shares for release in share) == list(range(53))
    assert {len(share) for share in shares} == {13, 14}


@pytest.mark.parametrize("ending", [Ending.TIMED_OUT, Ending.OUT_OF_MEMORY, Ending.HUNG])
def test_a_cell_that_met_a_limit_is_missing(script, ending):
    with open_scripts(options_for(script())) as (entry,):
        file = ResultsFile(entry.header, (cell("1.0.0", Outcome(ending), hash=entry.header.hash),))
        assert entry.is_missing({"bug": file}, Version("1.0.0"), "cpu", None) is (
            ending != Ending.HUNG
        )


def filled(path):
    """A folder that has every CPU cell of a script, on the one release 1.0.0."""
    folder = ResultsFolder(Path("results"))
    with open_scripts(options_for(path)) as entries:
        for e in entries:
            done = cell("1.0.0", hash=e.repro.behaviour_hash, workaround=e.workaround)
            folder.add_cells(e.name, e.header, [done])
    return folder


def test_cells_outlive_a_changed_script_that_does_not_run(index, script):
    index.add("torch", "1.0.0", tag="cp311-cp311-win_amd64")
    before = (folder := filled(script())).read()
    matrix(options_for(script("pass")), Progress(), folder.path)
    assert folder.read() == before


def test_flags_may_not_discard_cells(releases, script):
    folder = filled(script())
    options = options_for(script(), requirements=("scipy",), dry_run=True)
    matrix(options, Progress(), Path("other"))
    with pytest.raises(InputError, match="discard the cells of bug in results"):
        matrix(options, Progress(), folder.path)


@pytest.mark.parametrize(
    ("old", "new", "shards"), [("", "", []), ("Op", "It", ["1/1"]), ("workaround-", "# ", ["1/1"])]
)
def test_a_changed_header_is_work(index, script, old, new, shards):
    index.add("torch", "1.0.0")
    folder = filled(script(WITH_WORKAROUND))
    options = options_for(script(WITH_WORKAROUND.replace(old, new)))
    assert plan(options, Progress(), folder.path, 8)["cpu"] == shards


def test_the_results_file_of_a_renamed_script_is_named(releases, script):
    folder, renamed = filled(script()), script(name="repros/renamed.py")

    def orphans(*paths):
        return matrix(options_for(*paths, dry_run=True), Progress(), folder.path)[0].orphans

    assert orphans() == ["results/bug.jsonl"]
    assert orphans(renamed) == []
