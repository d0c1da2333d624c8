"""Each platform has cells and a history of its own. The other platforms' cells are made up."""

import json
from pathlib import Path

import pytest
from conftest import RELEASES, WINDOW, ends
from fake_results import cell, header
from msgspec.structs import replace

import torch_repro
from torch_repro._results.folder import ResultsFolder

BUG = "RuntimeError: broken"
ELSEWHERE = {
    "macos-arm64": {"hardware": "arm64"},
    "linux-aarch64": {"hardware": "Neoverse-V2", "stated_platform": "linux-aarch64"},
}


@pytest.mark.parametrize("platform", ELSEWHERE)
def test_a_merge_keeps_both_platforms_and_mixes_neither(cli, platform):
    other = {"day": "2026-02-02", **ELSEWHERE[platform]}
    ResultsFolder(Path("results")).add_cells("bug", header(), [cell("1.0.0"), cell("1.1.0")])
    ResultsFolder(Path("arm")).add_cells("bug", header(), [cell("1.1.0", BUG, **other)])
    (alone,) = torch_repro.read_results("arm")
    assert (alone.lane, alone.verdicts) == ("CPU", {"1.1.0": "reproduced"})

    assert json.loads(cli("merge", "arm", "--json").stdout)["changes"] == []
    usual, arm = torch_repro.read_results()
    assert (usual.lane, set(usual.verdicts.values())) == ("CPU", {"passed"})
    assert (arm.lane, arm.windows[0].last_good) == (f"CPU/{platform}", None)

    cli("publish", "--out=site")
    lanes = json.loads(Path("site/table.json").read_text())["repros"][0]["lanes"]
    assert [len(lanes[name]["cells"]) for name in ("CPU", arm.lane)] == [2, 1]
    assert f'id="{arm.lane}-1.1.0"' in Path("site/repros/bug.html").read_text()


def test_known_names_the_platform_if_it_is_not_this_one(cli):
    elsewhere = [cell("1.0.0", BUG, stated_platform="linux-riscv64")]
    ResultsFolder(Path("results")).add_cells("bug", header(), elsewhere)
    answer = json.loads(cli("known", "--torch=1.0.0", "--results=results", "--json").stdout)
    assert answer["summary"] == "torch 1.0.0 has 1 known problem (as run on linux-riscv64)."


@pytest.mark.slow
def test_another_platforms_cells_stand_for_no_run_here(cli, releases, script):
    cli("matrix", script(), "--device=cpu", "--results=here")
    file = ResultsFolder(Path("here")).read().repros["bug"]
    moved = [replace(own, stated_platform="linux-riscv64") for own in file.cells]
    ResultsFolder(Path("results")).add_cells("bug", file.header, moved)

    cli("cache", "prune", "--outcomes")
    answer = cli.json("bisect", script(), "--results=results")
    assert (ends(answer), {probe["source"] for probe in answer["probes"]}) == ([WINDOW], {"run"})
    assert json.loads(cli("plan", script(), "--json").stdout)["cpu"] == ["1/1"]
    assert cli.json("matrix", script())["written"] == len(RELEASES)
    assert len(ResultsFolder(Path("results")).read().repros["bug"].cells) == 2 * len(RELEASES)
