"""What a bisect expects to install, and which of its runs may overlap."""

import threading

import pytest
from conftest import WINDOW, wait_for

import torch_repro
from torch_repro._common.threads import TaskGroup

ON_CPU = {"device": "cpu", "backend": "venv"}


@pytest.mark.parametrize("command", ["bisect", "matrix"])
def test_a_dry_run_only_says_the_cost(cli, releases, script, tmp_path, command):
    releases.claimed_size = 4 * 10**9
    bounds = ("--to", "1.1", *["--exhaustive"] * (command == "bisect"))
    assert cli.json(command, script(), "--dry-run", *bounds)["estimate"] == {
        "releases": 3,
        "download_bytes": 12 * 10**9,
        "disk_bytes": 26_400_000_000,
        "cap_bytes": 20 * 10**9,
        "fits_cache": False,
    }
    assert not [path for path, _ in releases.requests if path.endswith(".whl")]
    assert not (tmp_path / "results").exists()


def test_a_slow_download_holds_up_no_other_release(releases, script):
    releases.held["torch-2.0.0"] = newest = threading.Event()
    with TaskGroup() as group:
        group.start("search", lambda: torch_repro.bisect(script(), seen_on="1.2.0", **ON_CPU))
        wait_for(lambda: "torch-1.1.1-py3-none-any.whl" in releases.downloads())
        newest.set()
        _, found = group.next_result()
    assert found.windows == [torch_repro.Window(**WINDOW)]


def test_runs_of_one_script_take_turns(releases, script, tmp_path):
    jealous = script(f"""
        import os, time
        os.mkdir({str(tmp_path / "mine")!r})
        time.sleep(0.1)
        os.rmdir({str(tmp_path / "mine")!r})
    """)
    bounds = {"seen_on": "1.0.0", "newest": "1.2", "exhaustive": True}
    found = torch_repro.bisect(jealous, unconfined=True, jobs=4, **bounds, **ON_CPU)
    assert [probe.verdict for probe in found.probes].count("passed") == 4
