"""What users rely on, as two earlier releases made it. A change may add to it, and no more."""

import json
import shutil
import sys

import pytest
from golden import released
from golden.released import FIRST, SECOND

import torch_repro

RECORDINGS = (FIRST, SECOND)

# What was changed on purpose. The changelog lists each.
REMOVED_KEYS = {".scouted"}
CHANGED_PARAMETERS = {("reduce", "keyword-only unconfined = False"): "option unconfined"}
RUN_AGAIN = {(FIRST.name, "gpu")}  # its outcome names no driver, so its GPU was never checked
# The tiny torch's kernel is set on import, so it is now proven where an operator was suspected.
NOW_PROVEN = {"explain an operator": [["torch/__init__.py", "kernels", True]]}

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the keys are those of a Linux")
each_recording = pytest.mark.parametrize("recording", RECORDINGS, ids=lambda one: one.name)


def each(names_of):
    cases = [
        pytest.param(recording, name, id=f"{recording.name}-{name}")
        for recording in RECORDINGS
        for name in names_of(recording)
    ]
    return pytest.mark.parametrize(("recording", "name"), cases)


@pytest.fixture
def folder(recording, tmp_path):
    recording.lay_out(tmp_path)
    return tmp_path


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}


def check(recording, name, folder, index=None):
    expected = recording.expected["commands"][name]
    status, answer = released.call(recording.commands[name], folder, index)
    assert status == expected["status"], answer
    if name in NOW_PROVEN:
        assert released.conclusions(answer)["functions"] == NOW_PROVEN[name]
        return
    assert released.key_paths(answer) >= set(expected["keys"]) - REMOVED_KEYS
    if "findings" in expected:
        assert released.findings(answer) == expected["findings"]
    if "conclusions" in expected:
        assert released.conclusions(answer) == expected["conclusions"]


@on_linux
@each(lambda recording: recording.stored)
def test_the_stored_cache_answers_offline(recording, name, folder):
    records = folder / "cache/torch-repro-v1/records"
    before = contents(records)
    if (recording.name, name) in RUN_AGAIN:
        _, answer = released.call(recording.stored[name], folder)
        assert [probe["detail"] for probe in answer["probes"]] == ["uv is set to be offline."]
    else:
        check(recording, name, folder)
    assert contents(records).items() >= before.items()


@on_linux
@each_recording
def test_the_runs_with_swapped_pins_are_found(recording, folder):
    shutil.rmtree(folder / "cache/torch-repro-v1/records/blame")
    check(recording, "bisect with blame", folder)


@on_linux
@each(lambda recording: recording.others)
def test_json_keeps_its_keys(recording, name, folder):
    check(recording, name, folder)


@on_linux
@each(lambda recording: recording.live)
@pytest.mark.slow
def test_json_of_new_runs_keeps_its_keys(recording, name, folder):
    with released.serving() as index:
        check(recording, name, folder, index)


@pytest.mark.docker
def test_json_about_images_keeps_its_keys(cli, engine, releases):
    def keys(*command):
        return released.key_paths(json.loads(cli(*command, "--json").stdout))

    built = keys("images", "build", "1.2", "--device", "cpu")
    assert built >= {".images[].image", ".images[].tag", ".images[].error"}
    assert keys("images", "list") >= {".built[].tag", ".built[].size_bytes", ".built[].packages"}
    assert keys("cache", "info") >= {".entries[].name", ".entries[].size_bytes"}


@each_recording
def test_results_open_whole(cli, recording, folder):
    cli("merge", "results", "--results", "copy")
    assert contents(folder / "copy") == contents(recording.folder / "results")

    cli("publish", "--out", "site")
    old = json.loads((recording.folder / "table.json").read_text())
    new = json.loads((folder / "site/table.json").read_text())
    assert released.key_paths(new) >= released.key_paths(old)
    for old_repro, new_repro in zip(old["repros"], new["repros"], strict=True):
        for device, was in old_repro["lanes"].items():
            for key in ("windows", "cells", "workaround_cells"):
                assert new_repro["lanes"][device][key] == was[key]

    rows = [(row.name, row.lane, row.verdicts) for row in torch_repro.read_results()]
    recorded = recording.expected["rows"]
    assert rows == [(row["name"], row["lane"], row["verdicts"]) for row in recorded]


@on_linux
@each_recording
def test_the_cells_of_unchanged_scripts_are_not_stale(recording, folder):
    command = recording.stored["matrix"].removesuffix(" --results new")
    _, answer = released.call(command, folder)
    assert (answer["written"], answer["gaps"]) == (0, [])
    assert contents(folder / "results") == contents(recording.folder / "results")


@each(lambda recording: recording.expected["flags"])
def test_flags_stay(recording, name):
    assert set(released.flags(name)) >= set(recording.expected["flags"][name])


@each(lambda recording: recording.expected["api"])
def test_the_api_keeps_its_signatures(recording, name):
    assert name in torch_repro.__all__
    was, now = list(recording.expected["api"][name]), released.interface(name)
    for (changed, old), new in CHANGED_PARAMETERS.items():
        if changed == name:
            was.remove(old)
            assert new in now
    assert [part for part in now if part in was] == was


@each(lambda recording: recording.expected.get("attributes", ()))
def test_the_api_keeps_its_attributes(recording, name):
    attributes = released.attributes(getattr(torch_repro, name))
    assert set(attributes) >= set(recording.expected["attributes"][name])
