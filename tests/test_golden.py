"""What users rely on, as the release e43fb00 made it. A change may add to it, and no more."""

import json
import shutil
import sys

import pytest
from golden import released

import torch_repro

EXPECTED = json.loads((released.GOLDEN / "expected.json").read_text())
BREAKS = {".scouted"}
"""The JSON keys that were removed on purpose. The changelog lists each."""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the keys are those of a Linux")


@pytest.fixture
def folder(tmp_path):
    released.lay_out(tmp_path)
    return tmp_path


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}


def check(name, command, folder):
    status, answer = released.call(command, folder)
    assert status == EXPECTED["commands"][name]["status"], answer
    assert released.key_paths(answer) >= set(EXPECTED["commands"][name]["keys"]) - BREAKS
    return answer


@on_linux
@pytest.mark.parametrize("name", released.STORED)
def test_the_stored_cache_answers_offline(folder, name):
    records = folder / "cache/torch-repro-v1/records"
    before = contents(records)
    answer = check(name, released.STORED[name], folder)
    assert released.findings(answer) == EXPECTED["commands"][name]["findings"]
    assert contents(records) == before


@on_linux
def test_the_runs_with_swapped_pins_are_found(folder):
    shutil.rmtree(folder / "cache/torch-repro-v1/records/blame")
    name = "bisect with blame"
    answer = check(name, released.STORED[name], folder)
    assert released.findings(answer) == EXPECTED["commands"][name]["findings"]


@on_linux
@pytest.mark.parametrize("name", released.OTHERS)
def test_json_keeps_its_keys(folder, name):
    check(name, released.OTHERS[name], folder)


@pytest.mark.docker
def test_json_about_images_keeps_its_keys(cli, engine, releases):
    def keys(*command):
        return released.key_paths(json.loads(cli(*command, "--json").stdout))

    built = keys("images", "build", "1.2", "--device", "cpu")
    assert built >= {".images[].image", ".images[].tag", ".images[].error"}
    assert keys("images", "list") >= {".built[].tag", ".built[].size_bytes", ".built[].packages"}
    assert keys("cache", "info") >= {".entries[].name", ".entries[].size_bytes"}


def test_results_open_whole(cli, folder):
    cli("merge", "results", "--results", "copy")
    assert contents(folder / "copy") == contents(released.GOLDEN / "results")

    cli("publish", "--out", "site")
    old = json.loads((released.GOLDEN / "table.json").read_text())
    new = json.loads((folder / "site/table.json").read_text())
    assert released.key_paths(new) >= released.key_paths(old)
    for old_repro, new_repro in zip(old["repros"], new["repros"], strict=True):
        for device, was in old_repro["lanes"].items():
            for key in ("windows", "cells", "workaround_cells"):
                assert new_repro["lanes"][device][key] == was[key]

    rows = [(row.name, row.lane, row.verdicts) for row in torch_repro.read_results()]
    assert rows == [(row["name"], row["lane"], row["verdicts"]) for row in EXPECTED["rows"]]


@on_linux
def test_the_cells_of_unchanged_scripts_are_not_stale(folder):
    _, answer = released.call("matrix bug.py prints.py --device cpu", folder)
    assert (answer["written"], answer["gaps"]) == (0, [])
    assert contents(folder / "results") == contents(released.GOLDEN / "results")


@pytest.mark.parametrize("command", released.COMMANDS)
def test_flags_stay(command):
    assert set(released.flags(command)) >= set(EXPECTED["flags"][command])


@pytest.mark.parametrize("name", EXPECTED["api"])
def test_the_api_keeps_its_signatures(name):
    assert name in torch_repro.__all__
    was = EXPECTED["api"][name]
    assert [part for part in released.interface(name) if part in was] == was
